/* What the library asks of GCC and Clang beyond C11. */
#pragma once

/* Kernel bodies take their tile sizes as arguments, which are constants only once inlined. */
#define MF_INLINE static inline __attribute__((always_inline))
#define MF_NOINLINE __attribute__((noinline))
#define MF_HIDDEN __attribute__((visibility("hidden"))) /* on data, saves a load of its address */
#define MF_COLD __attribute__((cold))
#define MF_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define MF_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* A function that the GPU's kernels call too. */
#ifdef __CUDACC__
#define MF_SHARED static inline __host__ __device__
#else
#define MF_SHARED static inline
#endif

/* Unrolls a loop of constant length in full, so that the arrays it indexes live in registers. */
#ifdef __clang__
#define MF_UNROLL _Pragma("clang loop unroll(full)")
#define MF_NO_UNROLL _Pragma("clang loop unroll(disable)")
#else
#define MF_UNROLL _Pragma("GCC unroll 16")
#define MF_NO_UNROLL _Pragma("GCC unroll 1")
#endif

/* For a loop of any length, whose body is no longer than its counting. */
#define MF_UNROLL_BY_FOUR _Pragma("GCC unroll 4")

#define MF_CASE(value) case value:
#define MF_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { MF_CACHE_LINE = 64 };
