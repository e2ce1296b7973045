/* A thread's floating-point mode: how it rounds, whether it keeps subnormal numbers, and the flags
 * that it has raised. The memory clobbers keep the compiler from moving a kernel's loads and stores
 * across a change. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)

typedef uint32_t mf_float_mode; /* MXCSR */

enum { MF_FLOAT_FLAGS = 0x3f };
#define MF_FLOAT_FLUSHING (1U << 6 | 1U << 15) /* subnormal inputs, and results, are zero */

static inline mf_float_mode mf_float_mode_get(void) {
    mf_float_mode mode = 0;
    __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
    return mode;
}

static inline void mf_float_mode_set(mf_float_mode mode) {
    __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

#elif defined(__aarch64__)

typedef uint64_t mf_float_mode; /* FPCR, and below it FPSR */

enum { MF_FLOAT_FLAGS = 0x9f };
#define MF_FLOAT_FLUSHING (UINT64_C(1) << 24 << 32) /* FPCR has one bit for both */

static inline mf_float_mode mf_float_mode_get(void) {
    uint64_t control = 0;
    uint64_t status = 0;
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control), "=r"(status) : : "memory");
    return control << 32 | status;
}

static inline void mf_float_mode_set(mf_float_mode mode) {
    /* A write to FPCR can stall the core, and often only the flags change. */
    if (mode >> 32 != mf_float_mode_get() >> 32)
        __asm__ volatile("msr fpcr, %0" : : "r"(mode >> 32) : "memory");
    __asm__ volatile("msr fpsr, %0" : : "r"(mode & UINT32_MAX) : "memory");
}

#else
#error "matfuse runs on x86-64 and on 64-bit Arm"
#endif
