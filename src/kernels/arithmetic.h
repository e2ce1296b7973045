/* What sets one arithmetic apart from another. The build defines ARITHMETIC. Whatever a word holds,
 * kernels carry it in the bits of a `real`. */
#pragma once

#include "kernels/set.h"
#include "kernels/vector.h"

#include <string.h>

#define REALS 1
#define INTEGERS 2
#define I16_PAIRS 3
#define BF16_PAIRS 4
#define BYTE_QUADS 5
#define BF16_FMA 6      /* the words and sums of BF16_PAIRS, with subnormal numbers kept */
#define BYTE_MATRICES 7 /* those of BYTE_QUADS, with matrices.h where there are rows enough */

#define BYTE_WORDS (ARITHMETIC == BYTE_QUADS || ARITHMETIC == BYTE_MATRICES)
#define BF16_WORDS (ARITHMETIC == BF16_PAIRS || ARITHMETIC == BF16_FMA)
#define FLOAT_SUMS (ARITHMETIC == REALS || BF16_WORDS)

/* A product that is not fused with its sum takes a register on the way. */
#define FREE_REGISTERS (TILE_REGISTERS - (ARITHMETIC == INTEGERS || ARITHMETIC == I16_PAIRS))

#if MF_REAL_BITS == 32
#include "kernels/narrow.h"
#endif

/* How far ahead a kernel that waits on memory prefetches, as measured with AVX2 on Zen 3, where
 * 1024 is 15% slower, and with AVX-512 on Ice Lake. There it must fetch into L1: a line that is
 * sent to L2, and is already there, takes up to 1.6 times as long. */
enum { STREAM_AHEAD = VECTOR_BYTES < MF_CACHE_LINE ? 256 : 512 };

/* Hides a value's origin. Else the compiler gives each row a pointer of its own to step. */
MF_INLINE const char *opaque(const char *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* Likewise. Else the compiler works out values that follow from it ahead, and spills them. */
MF_INLINE int64_t opaque_stride(int64_t stride) {
    __asm__ volatile("" : "+r"(stride));
    return stride;
}

MF_INLINE vector splat_word(const char *from) {
    real word;
    memcpy(&word, from, sizeof word);
    return vector_splat(word);
}

MF_INLINE vector add_products(vector a, vector b, vector sums) {
#if ARITHMETIC == REALS
    return vector_accumulate(a, b, sums);
#elif ARITHMETIC == INTEGERS
    return (vector)((vector_bits)a * (vector_bits)b + (vector_bits)sums);
#elif ARITHMETIC == I16_PAIRS
    return (vector)vector_dot_pairs((vector_bits)a, (vector_bits)b, (vector_bits)sums);
#elif ARITHMETIC == BF16_PAIRS
    return vector_dot_bf16((vector_bits)a, (vector_bits)b, sums);
#elif ARITHMETIC == BF16_FMA
    sums = vector_accumulate((vector)((vector_bits)a & 0xffff0000),
                             (vector)((vector_bits)b & 0xffff0000), sums);
    return vector_accumulate((vector)((vector_bits)a << 16), (vector)((vector_bits)b << 16), sums);
#else
    return (vector)vector_dot_quads((vector_bits)a, (vector_bits)b, (vector_bits)sums);
#endif
}

MF_INLINE vector add_sums(vector a, vector b) {
    return FLOAT_SUMS ? a + b : (vector)((vector_bits)a + (vector_bits)b);
}

/* The elements in a word. */
enum { WORD_ELEMENTS = BYTE_WORDS ? 4 : ARITHMETIC == I16_PAIRS || BF16_WORDS ? 2 : 1 };

/* The narrower types that words can be loaded from. As a stored type, MF_DTYPE_NONE stands for
 * words. Each gets its own function, since compilers take less care over loops in a huge one. */
#if ARITHMETIC == REALS && MF_REAL_BITS == 32
#define EACH_NARROW_TYPE(X) X(MF_BF16) X(MF_F16) X(MF_F8_E4M3FN) X(MF_F8_E5M2)
#elif ARITHMETIC == I16_PAIRS
#define EACH_NARROW_TYPE(X) X(MF_I8) X(MF_U8)
#else
#define EACH_NARROW_TYPE(X)
#endif

/* The 16-bit floats that tiles take as addends, and round their sums to. */
#if !defined(TILE_NARROWS) || !FLOAT_SUMS || MF_REAL_BITS != 32
#define EACH_HALF_TYPE(X)
#elif BF16_WORDS
#define EACH_HALF_TYPE(X) X(MF_BF16)
#define TILE_HAS_HALVES
#else
#define EACH_HALF_TYPE(X) X(MF_BF16) X(MF_F16)
#define TILE_HAS_HALVES
#endif

/* The bytes that one vector of words is stored in. */
MF_INLINE int64_t stored_bytes(mf_dtype stored) {
#if MF_REAL_BITS == 32
    if (stored) return bytes_of(stored) * LANES * WORD_ELEMENTS;
#endif
    (void)stored;
    return VECTOR_BYTES;
}

/* Whether a kernel that waits on memory reads MF_MANY_STREAMS runs at once. On Ice Lake those come
 * a fifth faster than four. It takes AVX-512's registers, and a type that is quick to widen. */
MF_INLINE bool reads_many_streams(mf_dtype stored) {
    return VECTOR_BYTES >= MF_CACHE_LINE && ARITHMETIC != INTEGERS && ARITHMETIC != I16_PAIRS &&
           stored_bytes(stored) >= VECTOR_BYTES / 2;
}

/* On Zen 4, one run with no prefetch comes twice as fast as 16 with it. With AVX2, a few rows need
 * several runs for their chains. */
MF_INLINE bool reads_few_streams(uint32_t flags) {
    return VECTOR_BYTES >= MF_CACHE_LINE && flags & MF_FETCH_FEW;
}

MF_INLINE void prefetch_line(const char *line, bool only_to_l2) {
    if (only_to_l2)
        __builtin_prefetch(line, 0, 2);
    else
        __builtin_prefetch(line, 0, 3);
}

MF_INLINE vector load_words(mf_dtype stored, const char *from) {
#if ARITHMETIC == REALS && MF_REAL_BITS == 32
    return load_as_f32(stored, from);
#elif ARITHMETIC == I16_PAIRS
    return stored ? (vector)vector_widen_8_to_pairs(from, stored == MF_I8) : vector_load(from);
#else
    (void)stored;
    return vector_load(from);
#endif
}

/* The first `count` elements of a vector, and zeros for the rest. */
MF_INLINE vector load_first_words(mf_dtype stored, const char *from, int count) {
    if (!stored && WORD_ELEMENTS == 1) return vector_load_first(from, vector_first(count));
    int most = (int)stored_bytes(stored);
    vector padded = vector_load_bytes(from, count * most / (LANES * WORD_ELEMENTS), most);
    return load_words(stored, (const char *)&padded);
}
