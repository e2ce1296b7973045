/* The operations of vector.h in plain C, for any lane count. They define what the other headers
 * must compute. Without a shape from the build, a vector is 16 bytes, which every target has. */
#pragma once

#ifndef VECTOR_BYTES
#define VECTOR_NAME "portable"
#define VECTOR_ISA MF_ISA_PORTABLE
#define VECTOR_BYTES 16

/* 4 rows of 2 vectors leave room in 16 registers for products that are rounded before the add. */
#define TILE_VECTORS 2
#define TILE_REGISTERS 12
#endif

#define VECTOR_FEATURES 0

/* A fused multiply-add in software is many times slower, so only reproducible mode asks for it. */
#ifndef VECTOR_FMA
#define VECTOR_FMA 0
#endif

#include "types.h"

/* Each fused multiply-add is a call, which spills every vector. A kernel that does little else
 * gains only size from being unrolled, so the build has it keep its loops. */
#ifdef KEEPS_LOOPS
#undef MF_UNROLL
#define MF_UNROLL MF_NO_UNROLL
#endif

#include <string.h>
#include <tgmath.h>

/* A loop over lanes is expanded once if it would not become one or two instructions. */
#define LANE_BY_LANE static MF_NOINLINE __attribute__((unused))

typedef int vector_mask;

/* By way of its bits, since a word of integers may look like a signalling NaN. */
MF_INLINE vector vector_splat(real value) {
    real_bits bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return (vector)(bits + (vector_bits){0});
}

LANE_BY_LANE vector fused_multiply_add(vector a, vector b, vector c) {
    for (int i = 0; i < LANES; i++) c[i] = fma(a[i], b[i], c[i]);
    return c;
}

MF_INLINE vector vector_multiply_add(vector a, vector b, vector c) {
    return VECTOR_FMA ? fused_multiply_add(a, b, c) : a * b + c;
}

MF_INLINE vector vector_accumulate(vector a, vector b, vector c) {
    return vector_multiply_add(a, b, c);
}

#if VECTOR_BYTES == 16
MF_INLINE
#else
LANE_BY_LANE
#endif
vector vector_select_less(vector a, vector b, vector less, vector otherwise) {
    vector_bits is_less = (vector_bits)(a < b);
    return (vector)((is_less & (vector_bits)less) | (~is_less & (vector_bits)otherwise));
}

MF_INLINE vector vector_max(vector a, vector b) { return vector_select_less(b, a, a, b); }
MF_INLINE vector vector_min(vector a, vector b) { return vector_select_less(a, b, a, b); }

MF_INLINE vector vector_sqrt(vector a) {
    for (int i = 0; i < LANES; i++) a[i] = sqrt(a[i]);
    return a;
}

MF_INLINE vector_mask vector_first(int count) { return count; }

MF_INLINE vector_bits vector_lanes(vector_mask mask) {
    static const real_bits window[2 * LANES] = {[LANES... 2 * LANES - 1] = ~(real_bits)0};
    return ~(vector_bits)vector_load(window + LANES - mask);
}

LANE_BY_LANE vector vector_load_first(const void *from, vector_mask mask) {
    vector value = {0};
    for (int i = 0; i < LANES; i++)
        if (i < mask)
            memcpy((real *)&value + i, (const char *)from + i * sizeof(real), sizeof(real));
    return value;
}

LANE_BY_LANE void vector_store_first(void *to, vector value, vector_mask mask) {
    for (int i = 0; i < LANES; i++)
        if (i < mask) memcpy((char *)to + i * sizeof(real), (real *)&value + i, sizeof(real));
}

MF_INLINE void vector_store_around(void *to, vector value) { vector_store(to, value); }

MF_INLINE vector vector_swap(vector value, int bytes) {
    vector swapped = value;
    for (int i = 0; i < LANES; i++) swapped[i] = value[i ^ (bytes / (int)sizeof(real))];
    return swapped;
}

MF_INLINE void vector_transpose(vector rows[LANES]) {
    vector before[LANES];
    memcpy(before, rows, sizeof before);
    for (int i = 0; i < LANES; i++)
        for (int j = 0; j < LANES; j++) rows[i][j] = before[j][i];
}

MF_INLINE void vector_sum_four(real sums[4], const vector values[4]) {
    for (int i = 0; i < 4; i++) {
        sums[i] = values[i][0];
        for (int j = 1; j < LANES; j++) sums[i] += values[i][j];
    }
}

#if MF_REAL_BITS == 32
#include "portable_narrow.h"
#endif
