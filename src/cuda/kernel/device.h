/* What differs between a GPU and the host. The other headers of this folder are built on it, and
 * compile both as CUDA C++ and as C11, so that they can be tested with no GPU. */
#pragma once

#include "cuda/launch.h"

#include <math.h>
#include <string.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define DEVICE static __device__ __forceinline__
#define DEVICE_UNROLL _Pragma("unroll")
#define DEVICE_NO_UNROLL _Pragma("unroll 1")
#else
#define DEVICE static inline
#define DEVICE_UNROLL
#define DEVICE_NO_UNROLL
#endif

/* The tests define this, to refuse what a GPU would. */
#ifndef CHECK_ACCESS
#define CHECK_ACCESS(address, bytes) ((void)0)
#endif

/* One access, of 1, 2, 4, 8 or 16 bytes at a multiple of that size, to or from the low bytes of
 * `words`. */
DEVICE void load_words(uint32_t *words, const char *from, int bytes) {
#ifdef __CUDACC__
    __builtin_assume(__isGlobal(from));
    if (bytes == 16) {
        uint4 four = *(const uint4 *)from;
        words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
    } else if (bytes == 8) {
        uint2 two = *(const uint2 *)from;
        words[0] = two.x, words[1] = two.y;
    } else {
        words[0] = bytes == 4   ? *(const uint32_t *)from
                   : bytes == 2 ? *(const uint16_t *)from
                                : *(const uint8_t *)from;
    }
#else
    CHECK_ACCESS(from, bytes);
    words[0] = 0;
    memcpy(words, from, (size_t)bytes);
#endif
}

DEVICE void store_words(char *to, const uint32_t *words, int bytes) {
#ifdef __CUDACC__
    __builtin_assume(__isGlobal(to));
    if (bytes == 16)
        *(uint4 *)to = make_uint4(words[0], words[1], words[2], words[3]);
    else if (bytes == 8)
        *(uint2 *)to = make_uint2(words[0], words[1]);
    else if (bytes == 4)
        *(uint32_t *)to = words[0];
    else if (bytes == 2)
        *(uint16_t *)to = (uint16_t)words[0];
    else
        *(uint8_t *)to = (uint8_t)words[0];
#else
    CHECK_ACCESS(to, bytes);
    memcpy(to, words, (size_t)bytes);
#endif
}

DEVICE uint64_t high_product(uint64_t a, uint64_t b) {
#ifdef __CUDACC__
    return __umul64hi(a, b);
#else
    return (uint64_t)((unsigned __int128)a * b >> 64);
#endif
}

/* As in libm, a name that ends in f is for f32, and the same without is for f64. */
DEVICE float from_bitsf(uint64_t bits) {
    uint32_t word = (uint32_t)bits;
    float value = 0;
    memcpy(&value, &word, sizeof value);
    return value;
}

DEVICE double from_bits(uint64_t bits) {
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

DEVICE uint32_t to_bitsf(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

DEVICE uint64_t to_bits(double value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
