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

MF_INLINE bool may_have_offsets(mf_code_kind kind) {
    return !mf_has_table(kind) && kind != MF_6_BITS;
}

/* A place along k, in the first of some panels. */
typedef struct code_cursor {
    const char *head, *words; /* of the group, and of the block */
    int64_t left;             /* of the group's blocks, with this one */
    int64_t head_bytes, factor_bytes, block_bytes, group_blocks;
} code_cursor;

MF_INLINE code_cursor begin_codes(const mf_panels *b, int64_t panel) {
    const mf_coding *coding = b->coding;
    code_cursor at = {.left = coding->group_blocks - b->into_group,
                      .head_bytes = CODE_PANEL * mf_head_bytes(coding),
                      .factor_bytes = CODE_PANEL * mf_factor_bytes(coding),
                      .block_bytes = CODE_PANEL * mf_block_bytes(coding),
                      .group_blocks = coding->group_blocks};
    const char *block = b->data + panel * b->next;
    at.words = block + at.factor_bytes;
    at.head = block - b->into_group * at.block_bytes - at.head_bytes;
    return at;
}

MF_INLINE void next_block(code_cursor *at) {
    at->words += at->block_bytes;
    if (--at->left) return;
    at->head = at->words - at->factor_bytes;
    at->words += at->head_bytes;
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
    const char *factors = at->words + shift - 2L * CODE_PANEL + v * LANES;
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
    return offsets * as_floats(vector_widen_8(at->words + shift - CODE_PANEL + v * LANES, false));
}

/* The levels of each quad, one to a byte. */
MF_INLINE void load_quads(mf_code_kind kind, const mf_coding *coding, const code_cursor *at,
                          int64_t shift, int64_t v, vector_bits quads[MF_BLOCK_QUADS]) {
    const int bits = mf_stored_bits(kind);
    vector_bits rows[MF_BLOCK_QUADS];
    MF_UNROLL
    for (int64_t i = 0; i < bits; i++)
        rows[i] =
            (vector_bits)vector_load_once(at->words + shift + i * WORD_ROW + v * VECTOR_BYTES);
    MF_UNROLL
    for (int q = 0; q < MF_BLOCK_QUADS; q++) {
        vector_bits codes = bits == 8 ? rows[q] : rows[q % 4] >> (q & 4) & 0x0f0f0f0f;
        if (bits == 5 || bits == 6) {
            vector_bits high = rows[bits == 6 ? 4 + q / 4 : 4];
            int from = bits == 6 ? 2 * (q % 4) : q;
            high = from < 4 ? high << (4 - from) : high >> (from - 4);
            codes |= high & (bits == 6 ? 0x30303030 : 0x10101010);
        }
        quads[q] = mf_has_table(kind) ? vector_look_up(coding->levels, codes) : codes;
    }
}

/* Levels less their zero, as signed bytes. */
MF_INLINE vector_bits centred(vector_bits levels, const mf_coding *coding) {
    typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
    return (vector_bits)((bytes)levels - (uint8_t)coding->zero);
}
