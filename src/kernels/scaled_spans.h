/* Makes spans of words from FP8, as scaled_family.h lays them out. */
#pragma once

#include "kernels/fp8_codes.h"
#include "kernels/scaled_family.h"

enum {
    SPAN_STEPS = MF_SPAN / WORD_ELEMENTS,
    SPAN_BYTES = SPAN_STEPS * sizeof(real) + MF_CACHE_LINE, /* of a row */
    STEP_BYTES = TILE_VECTORS * VECTOR_BYTES,
    SCALES_START = SPAN_STEPS * STEP_BYTES, /* in a panel */
    PANEL_BYTES = SCALES_START + MF_SPAN_BLOCKS * STEP_BYTES,
};

/* Calls a function whose first parameter is a type of FP8, with that as a constant. */
#define WITH_FP8(dtype, function, ...)                             \
    ((dtype) == MF_F8_E4M3FN ? function(MF_F8_E4M3FN, __VA_ARGS__) \
                             : function(MF_F8_E5M2, __VA_ARGS__))

MF_INLINE const mf_span_tail *tail_of(const char *row) {
    return (const mf_span_tail *)(row + SPAN_STEPS * sizeof(real));
}

MF_INLINE bool has_any(vector_bits lanes) {
    return vector_has_nan((vector)lanes, (vector)lanes); /* a true comparison is a NaN */
}

MF_INLINE vector_bits is_subnormal(vector scales) {
    return (vector_bits)(((vector_bits)scales & 0x7fffffff) - 1 < 0x7fffff);
}

static bool is_usual(const char *words) {
    const uint32_t least = (127U - MF_USUAL_INPUT_EXPONENT) << 24;
    vector_bits unusual = {0};
    for (int64_t i = 0; i < MF_SPAN / LANES; i++) {
        vector inputs = vector_load(words + i / WORD_ELEMENTS * VECTOR_BYTES);
        if (BF16_WORDS) inputs = split_half(MF_BF16, inputs, (int)(i & 1));
        vector_bits doubled = (vector_bits)inputs << 1;
        unusual |=
            (vector_bits)((doubled != 0) & (doubled - least >= 2U * MF_USUAL_INPUT_EXPONENT << 24));
    }
    return !has_any(unusual);
}

/* For values that are exact in bf16. */
MF_INLINE vector join_pair(vector first, vector second) {
    return (vector)((vector_bits)first >> 16 | (vector_bits)second);
}

/* One vector of words from neighbouring inputs, times a power of two. */
MF_INLINE vector load_along_k(mf_dtype fp8, const char *from, float factor) {
    if (!BF16_WORDS) return load_as_f32(fp8, from) * factor;
    vector_halves codes;
    memcpy(&codes, from, sizeof codes);
    factor *= code_divisor(fp8);
    return join_pair(from_upper_bytes(fp8, codes << 8) * factor,
                     from_upper_bytes(fp8, codes & 0xff00) * factor);
}

MF_INLINE void widen_rows(mf_dtype fp8, char *to, mf_matrix from, int64_t rows, int64_t length) {
    for (int64_t r = 0; r < rows; r++, to += SPAN_BYTES) {
        const char *codes = mf_row_of(&from, r);
        mf_span_tail *tail = (mf_span_tail *)tail_of(to);
        bool takes_scales = length && !tail->is_unusual;
        for (int64_t k = 0; k < MF_SPAN; k += (int64_t)LANES * WORD_ELEMENTS) {
            float scale = tail->scales[length == MF_SPAN ? 0 : k / MF_CODE_BLOCK];
            vector_store(to + k * (int64_t)sizeof(real) / WORD_ELEMENTS,
                         load_along_k(fp8, codes + k, takes_scales ? scale : 1));
        }
        for (int i = 0; takes_scales && i < MF_SPAN_BLOCKS; i++) tail->scales[i] = 1;
    }
}

static void pack_a(char *to, const mf_matrix *from, int64_t rows, int64_t length) {
    WITH_FP8(from->dtype, widen_rows, to, *from, rows, length);
}

MF_INLINE void transpose_columns(mf_dtype fp8, char *to, mf_matrix from) {
    for (int64_t v = 0; v < TILE_VECTORS; v++) {
        MF_NO_UNROLL
        for (int64_t step = 0; step < SPAN_STEPS; step += LANES) {
            const char *codes = mf_matrix_at(from, step * WORD_ELEMENTS, v * LANES).data;
            vector square[LANES];
            MF_UNROLL
            for (int j = 0; j < LANES; j++, codes = opaque(codes + from.column))
                square[j] = load_along_k(fp8, codes, 1);
            vector_transpose(square);
            MF_UNROLL
            for (int64_t i = 0; i < LANES; i++)
                vector_store(to + (step + i) * STEP_BYTES + v * VECTOR_BYTES, square[i]);
        }
    }
}

/* One vector of outputs, for two neighbouring inputs. */
MF_INLINE void store_two_inputs(mf_dtype fp8, char *to, vector first, vector second) {
    first *= code_divisor(fp8);
    second *= code_divisor(fp8);
    vector_store(to, BF16_WORDS ? join_pair(first, second) : first);
    if (!BF16_WORDS) vector_store(to + STEP_BYTES, second);
}

MF_INLINE void interleave_rows(mf_dtype fp8, char *to, mf_matrix from) {
    for (int64_t k = 0; k < MF_SPAN; k += 2, to += 2 * STEP_BYTES / WORD_ELEMENTS) {
        MF_UNROLL
        for (int64_t v = 0; v < TILE_VECTORS; v += 2) {
            vector first[2];
            vector second[2];
            load_two_vectors(fp8, mf_matrix_at(from, k, v * LANES).data, first);
            load_two_vectors(fp8, mf_matrix_at(from, k + 1, v * LANES).data, second);
            store_two_inputs(fp8, to + v * VECTOR_BYTES, first[0], second[0]);
            store_two_inputs(fp8, to + (v + 1) * VECTOR_BYTES, first[1], second[1]);
        }
    }
}

static void pack_b(char *to, const mf_matrix *from) {
    if (from->column == 1)
        WITH_FP8(from->dtype, interleave_rows, to, *from);
    else
        WITH_FP8(from->dtype, transpose_columns, to, *from);
}

/* One block of a panel of codes, which fills CODE_VECTORS vectors of each step. */
MF_INLINE void expand_block(mf_dtype fp8, char *to, const char *from) {
    for (int64_t k = 0; k < MF_CODE_BLOCK; k += LOADED_STEPS, from += VECTOR_BYTES) {
        vector steps[LOADED_STEPS][CODE_VECTORS];
        load_steps(fp8, true, from, steps);
        MF_UNROLL
        for (int step = 0; step < LOADED_STEPS; step += 2, to += 2 * STEP_BYTES / WORD_ELEMENTS) {
            MF_UNROLL
            for (int64_t v = 0; v < CODE_VECTORS; v++)
                store_two_inputs(fp8, to + v * VECTOR_BYTES, steps[step][v], steps[step + 1][v]);
        }
    }
}

/* Past the last panel of codes, that one is repeated. */
static bool expand(char *to, const mf_panels *b) {
    const int64_t in_panel = TILE_VECTORS / CODE_VECTORS;
    const int64_t blocks = mf_blocks_in(b->depth);
    vector_bits subnormal = {0};
    for (int64_t p = 0; p < mf_round_up(b->count, in_panel); p++) {
        char *panel = to + p / in_panel * PANEL_BYTES + p % in_panel * WORD_ROW;
        code_cursor at = begin_codes(b, mf_min(p, b->count - 1));
        for (int64_t block = 0; block < blocks; block++, next_block(&at)) {
            WITH_FP8(mf_fp8_type(b->coding->kind), expand_block,
                     panel + block * (SCALES_START / MF_SPAN_BLOCKS), at.words);
            for (int64_t v = 0; v < CODE_VECTORS; v++) {
                vector scales = load_fp8_scales(b->coding->scale_type, at.head, v);
                subnormal |= is_subnormal(scales);
                vector_store(panel + SCALES_START + block * STEP_BYTES + v * VECTOR_BYTES, scales);
            }
        }
    }
    return has_any(subnormal);
}
