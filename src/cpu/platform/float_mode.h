/* A thread's floating-point mode: how it rounds, whether it keeps subnormal numbers, and the flags
 * that it has raised. The memory clobbers keep the compiler from moving a kernel's loads and stores
 * across a change. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)

typedef uint32_t mf_float_mode; /* MXCSR */

enum { MF_FLOAT_FLAGS = 0x3f };

static inline mf_float_mode mf_float_mode_get(void) {
    mf_float_mode mode = 0;
    __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
    return mode;
}

static inline void mf_float_mode_set(mf_float_mode mode) {
    __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

/* `mode`, but reading and writing subnormal numbers as zero. */
static inline mf_float_mode mf_float_mode_flushing(mf_float_mode mode) {
    enum { FLUSH_INPUTS = 1 << 6, FLUSH_RESULTS = 1 << 15 };
    return mode | FLUSH_INPUTS | FLUSH_RESULTS;
}

#elif defined(__aarch64__)

typedef uint64_t mf_float_mode; /* FPCR, and below it FPSR */

enum { MF_FLOAT_FLAGS = 0x9f };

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

/* `mode`, but reading and writing subnormal numbers as zero. */
static inline mf_float_mode mf_float_mode_flushing(mf_float_mode mode) {
    enum { FLUSH_INPUTS_AND_RESULTS = 1 << 24 };
    return mode | (mf_float_mode)FLUSH_INPUTS_AND_RESULTS << 32;
}

#else
#error "matfuse runs on x86-64 and on 64-bit Arm"
#endif
