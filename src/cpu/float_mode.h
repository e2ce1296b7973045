/* A thread's floating-point mode: how it rounds, and whether it keeps subnormal numbers. The memory
 * clobbers keep the compiler from moving a kernel's loads and stores across a change. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)

typedef uint32_t mf_float_mode; /* MXCSR */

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

typedef uint64_t mf_float_mode; /* FPCR */

static inline mf_float_mode mf_float_mode_get(void) {
    mf_float_mode mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
    return mode;
}

static inline void mf_float_mode_set(mf_float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

/* `mode`, but reading and writing subnormal numbers as zero. */
static inline mf_float_mode mf_float_mode_flushing(mf_float_mode mode) {
    enum { FLUSH_INPUTS_AND_RESULTS = 1 << 24 };
    return mode | FLUSH_INPUTS_AND_RESULTS;
}

#else
#error "matfuse runs on x86-64 and on 64-bit Arm"
#endif
