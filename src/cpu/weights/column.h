/* Writes and reads one output's codes in its panel, from the first group to the last.
 * core/coding.h has the layout. */
#pragma once

#include "core/coding.h"

#include <string.h>

typedef struct mf_column {
    const mf_coding *coding;
    char *row;            /* the next row of fields */
    int64_t index, width; /* of the output in its panel, and of the panel */
    int piece;            /* the bytes of a word that stay together: 1, 2 or 4 */
} mf_column;

/* The bits of a group's scale, and of its offset or zero point. */
typedef struct mf_group_head {
    char scale[sizeof(float)], offset[sizeof(float)];
} mf_group_head;

typedef struct mf_code_block {
    union {
        uint8_t codes[MF_CODE_BLOCK];
        uint32_t quads[MF_BLOCK_QUADS];
    };
    uint8_t factors[2];
} mf_code_block;

MF_INLINE char *mf_next_field(mf_column *column, int64_t size) {
    char *field = column->row + column->index * size;
    column->row += column->width * size;
    return field;
}

MF_INLINE void mf_put_pieces(mf_column *column, uint32_t word, size_t piece) {
    for (size_t i = 0; i < sizeof word; i += piece)
        memcpy(mf_next_field(column, (int64_t)piece), (char *)&word + i, piece);
}

/* Each size is a constant, so that a copy is one move. */
MF_INLINE void mf_put_word(mf_column *column, uint32_t word) {
    if (column->piece == 4)
        mf_put_pieces(column, word, 4);
    else if (column->piece == 2)
        mf_put_pieces(column, word, 2);
    else
        mf_put_pieces(column, word, 1);
}

MF_INLINE uint32_t mf_get_pieces(mf_column *column, size_t piece) {
    uint32_t word = 0;
    for (size_t i = 0; i < sizeof word; i += piece) {
        uint32_t bits = 0;
        memcpy(&bits, mf_next_field(column, (int64_t)piece), piece);
        word |= bits << 8 * i;
    }
    return word;
}

MF_INLINE uint32_t mf_get_word(mf_column *column) {
    return column->piece == 4   ? mf_get_pieces(column, 4)
           : column->piece == 2 ? mf_get_pieces(column, 2)
                                : mf_get_pieces(column, 1);
}

/* A copy of a constant size is one move. */
MF_INLINE void mf_copy_float(void *to, const void *from, mf_dtype dtype) {
    if (dtype == MF_F32)
        memcpy(to, from, 4);
    else if (dtype == MF_U8)
        memcpy(to, from, 1);
    else
        memcpy(to, from, 2);
}

/* Whether a group's head comes before this block. */
MF_INLINE bool mf_starts_group(const mf_coding *coding, int64_t block) {
    return coding->group_blocks == 1 || block % coding->group_blocks == 0;
}

/* All of a head, if the coding has no offsets. */
MF_INLINE void mf_put_scale(mf_column *column, const void *scale) {
    mf_dtype dtype = column->coding->scale_type;
    mf_copy_float(mf_next_field(column, mf_types[dtype].size), scale, dtype);
}

/* `offset` is read only if the coding has offsets or zero points. */
MF_INLINE void mf_put_head(mf_column *column, const void *scale, const void *offset) {
    mf_put_scale(column, scale);
    mf_dtype dtype = column->coding->offset_type;
    if (dtype) mf_copy_float(mf_next_field(column, mf_types[dtype].size), offset, dtype);
}

MF_INLINE mf_group_head mf_get_head(mf_column *column) {
    mf_group_head head = {0};
    mf_dtype dtype = column->coding->scale_type;
    mf_copy_float(head.scale, mf_next_field(column, mf_types[dtype].size), dtype);
    dtype = column->coding->offset_type;
    if (dtype) mf_copy_float(head.offset, mf_next_field(column, mf_types[dtype].size), dtype);
    return head;
}

/* `bits` are those that a code is stored in. Where they are a constant, no loop is left. */
MF_INLINE void mf_put_block(mf_column *column, int bits, const mf_code_block *block) {
    if (mf_factor_bytes(column->coding)) {
        *mf_next_field(column, 1) = (char)block->factors[0];
        *mf_next_field(column, 1) = (char)block->factors[1];
    }
    uint32_t words[MF_BLOCK_QUADS] = {0};
    MF_UNROLL
    for (int q = 0; q < MF_BLOCK_QUADS; q++) {
        uint32_t quad = block->quads[q];
        if (bits == 8) words[q] = quad;
        if (bits < 8) words[q % 4] |= (quad & 0x0f0f0f0f) << (q & 4);
        if (bits == 5) words[4] |= (quad >> 4 & 0x01010101) << q;
        if (bits == 6) words[4 + q / 4] |= (quad >> 4 & 0x03030303) << 2 * (q % 4);
    }
    MF_UNROLL
    for (int i = 0; i < MF_BLOCK_QUADS; i++)
        if (i < bits) mf_put_word(column, words[i]);
}

MF_INLINE mf_code_block mf_get_block(mf_column *column) {
    mf_code_block block = {0};
    int bits = mf_stored_bits(column->coding->kind);
    for (int i = 0; i < mf_factor_bytes(column->coding); i++)
        block.factors[i] = (uint8_t)*mf_next_field(column, 1);
    uint32_t words[MF_BLOCK_QUADS] = {0};
    for (int i = 0; i < bits; i++) words[i] = mf_get_word(column);
    for (int q = 0; q < MF_BLOCK_QUADS; q++) {
        uint32_t quad = bits == 8 ? words[q] : words[q % 4] >> (q & 4) & 0x0f0f0f0f;
        if (bits == 5) quad |= (words[4] >> q & 0x01010101) << 4;
        if (bits == 6) quad |= (words[4 + q / 4] >> 2 * (q % 4) & 0x03030303) << 4;
        block.quads[q] = quad;
    }
    return block;
}

/* Reads `count` codes that follow each other from the lowest bit of `from` up. */
static inline mf_code_block mf_read_bits(const char *from, int bits, int64_t count) {
    char bytes[MF_CODE_BLOCK + sizeof(uint64_t)] = {0};
    memcpy(bytes, from, (size_t)(count * bits + 7) / 8);
    mf_code_block block = {0};
    for (int64_t eighth = 0; eighth < MF_CODE_BLOCK / 8; eighth++) {
        uint64_t word = 0;
        memcpy(&word, bytes + eighth * bits, sizeof word);
        MF_UNROLL
        for (int i = 0; i < 8; i++, word >>= bits)
            block.codes[8 * eighth + i] = (uint8_t)(word & ((1U << bits) - 1));
    }
    if (count < MF_CODE_BLOCK) memset(block.codes + count, 0, (size_t)(MF_CODE_BLOCK - count));
    return block;
}

/* Writes a whole block in that way. */
static inline void mf_write_bits(char *to, int bits, const mf_code_block *block) {
    for (int64_t eighth = 0; eighth < MF_CODE_BLOCK / 8; eighth++) {
        uint64_t word = 0;
        for (int i = 0; i < 8; i++) word |= (uint64_t)block->codes[8 * eighth + i] << i * bits;
        memcpy(to + eighth * bits, &word, (size_t)bits);
    }
}
