/* Reads panels of codes, as core/coding.h lays them out, into registers. */
#pragma once

#include "kernels/exports.h"

/* A block of one panel takes half of the registers. */
enum { CODE_VECTORS = TILE_REGISTERS / 32 + 1, CODE_PANEL = CODE_VECTORS * LANES };
enum { WORD_ROW = CODE_VECTORS * VECTOR_BYTES };

/* clang-format off */
#define EACH_CODE_KIND(X) \
    X(MF_4_BITS) X(MF_4_BITS_TO_5) X(MF_4_BITS_TO_8) X(MF_5_BITS) X(MF_6_BITS) X(MF_8_BITS)
/* clang-format on */

/* A place along k, in the first of some panels. */
typedef struct code_cursor {
    const char *head, *block;
    int64_t left; /* of the group's blocks, with this one */
    int64_t head_bytes, factor_bytes, block_bytes, group_blocks;
} code_cursor;

MF_INLINE code_cursor begin_codes(const mf_panels *b, int64_t panel) {
    const mf_coding *coding = b->coding;
    code_cursor at = {.block = b->data + panel * b->next,
                      .left = coding->group_blocks - b->into_group,
                      .head_bytes = CODE_PANEL * mf_head_bytes(coding),
                      .factor_bytes = CODE_PANEL * mf_factor_bytes(coding),
                      .block_bytes = CODE_PANEL * mf_block_bytes(coding),
                      .group_blocks = coding->group_blocks};
    at.head = at.block - b->into_group * at.block_bytes - at.head_bytes;
    return at;
}

MF_INLINE void next_block(code_cursor *at) {
    at->block += at->block_bytes;
    if (--at->left) return;
    at->head = at->block;
    at->block += at->head_bytes;
    at->left = at->group_blocks;
}

MF_INLINE vector as_floats(vector_bits integers) {
    return __builtin_convertvector((vector_integers)integers, vector);
}

MF_INLINE vector load_field(mf_dtype dtype, const char *row, int64_t v) {
    if (dtype == MF_F16) return load_as_f32(MF_F16, row + v * LANES * 2);
    if (dtype == MF_BF16) return load_as_f32(MF_BF16, row + v * LANES * 2);
    return vector_load(row + v * VECTOR_BYTES);
}

/* In the three functions below, `shift` leads from the cursor's panel to the one that is read, and
 * `v` counts its vectors. */

MF_INLINE vector load_scales(mf_code_kind kind, const mf_coding *coding, const code_cursor *at,
                             int64_t shift, int64_t v, int64_t half) {
    vector scales = load_field(coding->scale_type, at->head + shift, v);
    const char *factors = at->block + shift + v * LANES;
    if (kind == MF_6_BITS)
        return scales * as_floats(vector_widen_8(factors + half * CODE_PANEL, true));
    if (coding->offsets != MF_FACTORED_OFFSETS) return scales;
    return scales * as_floats(vector_widen_8(factors, false));
}

/* Or the zero points. */
MF_INLINE vector load_offsets(const mf_coding *coding, const code_cursor *at, int64_t shift,
                              int64_t v) {
    const char *row = at->head + shift + CODE_PANEL * (coding->scale_type == MF_F32 ? 4L : 2L);
    vector offsets = load_field(coding->offset_type, row, v);
    if (coding->offsets != MF_FACTORED_OFFSETS) return offsets;
    return offsets * as_floats(vector_widen_8(at->block + shift + CODE_PANEL + v * LANES, false));
}

/* The levels of quad `q`, one to a byte. */
MF_INLINE vector_bits load_quad(mf_code_kind kind, const mf_coding *coding, const code_cursor *at,
                                int64_t shift, int64_t v, int64_t q) {
    const char *words = at->block + shift + at->factor_bytes + v * VECTOR_BYTES;
    if (kind == MF_8_BITS) return (vector_bits)vector_load(words + q * WORD_ROW);
    vector_bits low = (vector_bits)vector_load(words + q % 4 * WORD_ROW) >> (q & 4) & 0x0f0f0f0f;
    if (mf_has_table(kind)) return vector_look_up(coding->levels, low);
    if (kind == MF_4_BITS) return low;
    bool six = kind == MF_6_BITS;
    vector_bits high = (vector_bits)vector_load(words + (4 + (six ? q / 4 : 0)) * WORD_ROW);
    int64_t from = six ? 2 * (q % 4) : q;
    high = from < 4 ? high << (4 - from) : high >> (from - 4);
    return low | (high & (six ? 0x30303030 : 0x10101010));
}
