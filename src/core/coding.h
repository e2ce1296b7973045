/* The one description of weights that are small codes with scales:
 *
 *     weight = (level - zero) * scale + offset
 *
 * A code is its own level, an index into a table of levels, or an FP8 number. An output's codes
 * come in blocks of 32 inputs, and its blocks in groups, which share a scale.
 *
 * In memory, a panel of outputs is its groups, one after another. Each field below is a row, with
 * one entry for each output of the panel.
 *
 *     group   the scales; the offsets or zero points, if any; the blocks
 *     block   two rows of factors, if any; as many rows of 32-bit words as a code has bits
 *
 * A quad is the codes of four neighbouring inputs, with one in each byte of a word. With 8 bits,
 * row q is quad q. Otherwise row q % 4 has the low four bits of quad q, in its low nibbles if
 * q < 4. A fifth bit is bit q of row 4. A fifth and a sixth start at bit 2 * (q % 4) of row
 * 4 + q / 4.
 *
 * A weight that rounds its inputs keeps each word whole, for the dot product of bytes. FP8 stores
 * a row of words as two rows of their halves. Any other has four rows of their bytes, each of which
 * widens to one step of f32. */
#pragma once

#include "core/arithmetic.h"
#include "core/types.h"

enum { MF_CODE_BLOCK = 32, MF_BLOCK_QUADS = MF_CODE_BLOCK / 4 };

/* Each has kernels of its own. */
typedef enum mf_code_kind {
    MF_NO_CODES,
    MF_4_BITS,
    MF_4_BITS_TO_5, /* through a table of levels that have 5 bits */
    MF_4_BITS_TO_8,
    MF_5_BITS,
    MF_6_BITS, /* with a signed factor of the scale for each half of a block */
    MF_8_BITS,
    MF_E4M3_BITS, /* these two are FP8. They have groups of 1 or 4 blocks, and no offsets */
    MF_E5M2_BITS,
    MF_CODE_KIND_COUNT,
} mf_code_kind;

/* What a group has beside its scale. */
typedef enum mf_offsets {
    MF_NO_OFFSETS,
    MF_ZERO_POINTS, /* which take the place of `zero` */
    MF_OFFSETS,
    MF_FACTORED_OFFSETS, /* each block has an unsigned factor of the scale, and one of the offset */
} mf_offsets;

typedef struct mf_coding {
    mf_code_kind kind;
    mf_offsets offsets;
    mf_dtype scale_type, offset_type; /* f32, bf16 or f16; or u8 for E8M0, and none */
    int64_t group_blocks;
    int64_t zero;
    const uint8_t *levels; /* 16, for the kinds that have a table */
} mf_coding;

MF_INLINE int64_t mf_blocks_in(int64_t inputs) { return mf_divide_up(inputs, MF_CODE_BLOCK); }

MF_INLINE bool mf_has_table(mf_code_kind kind) {
    return kind == MF_4_BITS_TO_5 || kind == MF_4_BITS_TO_8;
}

/* The type of the codes, or none if they are integers. */
MF_INLINE mf_dtype mf_fp8_type(mf_code_kind kind) {
    return kind == MF_E4M3_BITS ? MF_F8_E4M3FN : kind == MF_E5M2_BITS ? MF_F8_E5M2 : MF_DTYPE_NONE;
}

/* An E8M0 scale as an f32: 2^(code - 127), which is subnormal for 0, or NaN for 255. */
MF_INLINE uint32_t mf_e8m0_bits(uint8_t code) {
    return (uint32_t)code << 23 | (uint32_t)(code == 0 || code == 255) << 22;
}

MF_INLINE int mf_stored_bits(mf_code_kind kind) {
    return kind >= MF_8_BITS ? 8 : kind == MF_6_BITS ? 6 : kind == MF_5_BITS ? 5 : 4;
}

/* These count the bytes of one output. */

MF_INLINE int64_t mf_factor_bytes(const mf_coding *coding) {
    return coding->kind == MF_6_BITS || coding->offsets == MF_FACTORED_OFFSETS ? 2 : 0;
}

MF_INLINE int64_t mf_block_bytes(const mf_coding *coding) {
    return mf_factor_bytes(coding) + 4 * (int64_t)mf_stored_bits(coding->kind);
}

MF_INLINE int64_t mf_head_bytes(const mf_coding *coding) {
    return mf_types[coding->scale_type].size +
           (coding->offsets ? mf_types[coding->offset_type].size : 0);
}

/* In the first `blocks`, and the heads of their groups. */
static inline int64_t mf_coded_bytes(const mf_coding *coding, int64_t blocks) {
    return mf_divide_up(blocks, coding->group_blocks) * mf_head_bytes(coding) +
           blocks * mf_block_bytes(coding);
}
