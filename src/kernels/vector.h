/* The vector operations that kernel bodies are written over.
 *
 * The build defines MF_REAL_BITS (32 or 64), and MF_VECTOR_HEADER, one of the headers in vector/.
 * That header gives the register width and tile sizes, includes vector/types.h, and defines the
 * operations declared here. All else is the compiler's own vector arithmetic: + - * / on `vector`,
 * and the integer operators on `vector_bits`. */
#pragma once

#include MF_VECTOR_HEADER

/* Every lane is `value`. */
static vector vector_splat(real value);

/* a * b + c: one rounding if VECTOR_FMA, else two. */
static vector vector_multiply_add(vector a, vector b, vector c);

/* The same, with the result in c's register. In an unrolled loop, GCC otherwise moves sums about
 * until it has to spill them. */
static vector vector_accumulate(vector a, vector b, vector c);

/* a > b ? a : b, and a < b ? a : b. So a NaN in either gives b. */
static vector vector_max(vector a, vector b);
static vector vector_min(vector a, vector b);

/* a < b ? less : otherwise */
static vector vector_select_less(vector a, vector b, vector less, vector otherwise);

/* Correctly rounded. */
static vector vector_sqrt(vector a);

/* Names the first `count` lanes, from 1 to LANES. */
static vector_mask vector_first(int count);

/* Every bit is set in the mask's lanes, and none in the others. */
static vector_bits vector_lanes(vector_mask mask);

/* Quiet NaNs in the lanes outside the mask. Multiplying those raises no flag, where a zero would
 * raise "invalid" against an infinity. */
MF_INLINE vector vector_pad_quietly(vector value, vector_mask mask) {
    return (vector)((vector_bits)value | ~vector_lanes(mask));
}

/* Whether the multiply-add of zero, infinity and a quiet NaN raises no flag. IEEE 754 leaves that
 * open. */
#ifndef VECTOR_QUIET_SUMS
#define VECTOR_QUIET_SUMS 0
#endif

/* These touch no memory outside the mask. The other lanes load as zero. */
static vector vector_load_first(const void *from, vector_mask mask);
static void vector_store_first(void *to, vector value, vector_mask mask);

/* vector_store_first for a constant `count` of values, `stride` bytes apart. It spoils `values`. */
static void vector_store_firsts(char *to, int64_t stride, vector values[], int count,
                                vector_mask mask);

#ifndef VECTOR_HAS_STORE_FIRSTS
MF_INLINE void vector_store_firsts(char *to, int64_t stride, vector values[], int count,
                                   vector_mask mask) {
    MF_UNROLL
    for (int i = 0; i < count; i++) vector_store_first(to + i * stride, values[i], mask);
}
#endif

/* The first `count` bytes, from 1 to the constant `most`, and zeros for the rest. */
static vector vector_load_bytes(const void *from, int count, int most);

#ifndef VECTOR_HAS_LOAD_BYTES
MF_INLINE vector vector_load_bytes(const void *from, int count, int most) {
    (void)most;
    vector value = {0};
    __builtin_memcpy(&value, from, (size_t)count);
    return value;
}
#endif

/* Stores the first `count` bytes, from 1 to the constant `most`. */
static void vector_store_bytes(void *to, vector value, int count, int most);

#ifndef VECTOR_HAS_STORE_BYTES
MF_INLINE void vector_store_bytes(void *to, vector value, int count, int most) {
    (void)most;
    __builtin_memcpy(to, &value, (size_t)count);
}
#endif

/* Stores to an aligned address, past the caches where it can. Other threads may not see that until
 * after a fence. */
static void vector_store_around(void *to, vector value);

/* Swaps each run of `bytes` with its neighbour. `bytes` is constant: a lane to half a vector. */
static vector vector_swap(vector value, int bytes);

/* Swaps lane j of rows[i] with lane i of rows[j]. */
static void vector_transpose(vector rows[LANES]);

/* sums[i] is the sum of the lanes of values[i], in an order that is the same for each i. */
static void vector_sum_four(real sums[4], const vector values[4]);

#if MF_REAL_BITS == 32

/* LANES integers of 8 or 16 bits, each extended to its lane. */
static vector_bits vector_widen_8(const void *from, bool is_signed);
static vector_bits vector_widen_16(const void *from, bool is_signed);

/* Integers of 8 bits, extended to 16: a whole vector of them, and LANES with their signs. */
static vector_bits vector_widen_8_to_pairs(const void *from, bool is_signed);
static vector_halves vector_widen_8_to_halves(const void *from);

#ifdef VECTOR_HAS_INTERLEAVE
/* Lane j has element j of each row, the first lowest. The elements have 16 bits, or 8. */
static vector_bits vector_interleave_16(const vector rows[2]);
static vector_bits vector_interleave_8(const vector rows[4]);
#endif

/* The lanes of both, which hold no NaN, rounded to nearest even as one vector of bf16. */
static vector_bits vector_to_bf16(vector first, vector second);

#ifdef TILE_NARROWS
/* The same for results of arithmetic, whose NaNs are quiet. Those stay NaNs. */
static vector_bits vector_sums_to_bf16(vector first, vector second);

/* Stores the first `count` of them, from 1 to LANES. */
static void vector_store_halves(void *to, vector_halves halves, int count);

/* The first or the second half of a vector. */
static vector_halves vector_half(vector_bits both, int half);
#endif

static bool vector_has_nan(vector first, vector second);

/* Exact, and rounded to nearest even. A NaN stays a NaN. */
static vector vector_from_f16(vector_halves halves);
static vector_halves vector_to_f16(vector value);

/* In each lane, sums plus the products of the signed halves of a and b. It wraps. */
static vector_bits vector_dot_pairs(vector_bits a, vector_bits b, vector_bits sums);

/* In each half of a lane, the sum of the products of two unsigned bytes of a and two signed ones of
 * b. It must fit 16 bits with its sign. */
static vector_bits vector_dot_byte_pairs(vector_bits a, vector_bits b);

#ifndef VECTOR_HAS_BYTE_PAIRS
MF_INLINE vector_bits vector_dot_byte_pairs(vector_bits a, vector_bits b) {
    typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
    typedef int16_t with_signs __attribute__((vector_size(VECTOR_BYTES)));
    halves low = (halves)((with_signs)((halves)b << 8) >> 8);
    halves high = (halves)((with_signs)b >> 8);
    return (vector_bits)(((halves)a & 0xff) * low + ((halves)a >> 8) * high);
}
#endif

/* Each byte, which is under 16, becomes that entry of the table. */
static vector_bits vector_look_up(const uint8_t table[16], vector_bits bytes);

/* Stores each lane, which is from -128 to 127, as a byte. */
static void vector_narrow_8(void *to, vector_bits lanes);

#ifdef VECTOR_HAS_QUADS
/* The same for bytes. Those of b are signed, and those of a if VECTOR_SIGNED_QUADS is 1. */
static vector_bits vector_dot_quads(vector_bits a, vector_bits b, vector_bits sums);
#endif

#ifdef VECTOR_HAS_MATRICES
/* For vectors of 16 bytes. Lane 2 * i + j is that of sums, plus the products of the signed bytes in
 * half i of a and half j of b. It wraps. */
static vector_bits vector_dot_matrices(vector_bits a, vector_bits b, vector_bits sums);

/* Runs of 4 or 8 `bytes` from a and b in turn, from the first or the second half of each. */
static vector_bits vector_zip(vector_bits a, vector_bits b, int bytes, int half);
#endif

#ifdef VECTOR_HAS_BF16_PAIRS
/* Two fused multiply-adds of bf16 halves, the upper first, with every subnormal number as zero. */
static vector vector_dot_bf16(vector_bits a, vector_bits b, vector sums);

/* The lesser of each two unsigned halves. */
static vector_bits vector_min_halves(vector_bits a, vector_bits b);
#endif

#endif
