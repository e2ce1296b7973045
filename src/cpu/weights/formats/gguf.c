/* GGUF's blocks. Each is one group here. Their scales stay as narrow as they come, since a product
 * of one row takes as long as its weight takes to read. */
#include "cpu/weights/format.h"

/* In a block of 32, byte i has code i in its low nibble, and code i + 16 in its high one. */
MF_INLINE mf_code_block read_nibbles(const uint8_t *bytes) {
    mf_code_block block = {0};
    uint32_t words[4];
    memcpy(words, bytes, sizeof words);
    MF_UNROLL
    for (int q = 0; q < MF_BLOCK_QUADS; q++) block.quads[q] = words[q % 4] >> (q & 4) & 0x0f0f0f0f;
    return block;
}

/* Bit i of the four bytes at `fifths` is that of code i. */
MF_INLINE mf_code_block read_five_bits(const uint8_t *fifths) {
    mf_code_block block = read_nibbles(fifths + 4);
    uint32_t bits = 0;
    memcpy(&bits, fifths, sizeof bits);
    MF_UNROLL
    for (int q = 0; q < MF_BLOCK_QUADS; q++) /* the product moves each of 4 bits to its own byte */
        block.quads[q] |= ((bits >> 4 * q & 15) * 0x00204081 & 0x01010101) << 4;
    return block;
}

/* Adds some bits of each of 32 bytes to the codes, from bit `from` of a byte to bit `to`. */
MF_INLINE void add_bits(mf_code_block *block, const uint8_t *bytes, int from, int count, int to) {
    uint32_t words[MF_BLOCK_QUADS];
    memcpy(words, bytes, sizeof words);
    for (int q = 0; q < MF_BLOCK_QUADS; q++)
        block->quads[q] |= (words[q] >> from & 0x01010101U * ((1U << count) - 1)) << to;
}

/* An f16 scale, an f16 offset if the coding has one, and the codes. */
MF_INLINE void put_simple(mf_column *column, int bits, const uint8_t *from) {
    mf_put_head(column, from, from + 2);
    const uint8_t *codes = from + (column->coding->offsets ? 4 : 2);
    mf_code_block block = {0};
    if (bits == 8) add_bits(&block, codes, 0, 8, 0);
    for (int q = 0; bits == 8 && q < MF_BLOCK_QUADS; q++) block.quads[q] ^= 0x80808080;
    if (bits < 8) block = bits == 4 ? read_nibbles(codes) : read_five_bits(codes);
    mf_put_block(column, bits, &block);
}

/* A byte e for the scale 2^(e - 128), which bf16 holds, and the codes. */
MF_INLINE void put_microscaled(mf_column *column, int bits, const uint8_t *from) {
    uint16_t scale = (uint16_t)(from[0] < 2 ? 0x20 << from[0] : (from[0] - 1) << 7);
    mf_put_scale(column, &scale);
    mf_code_block block = read_nibbles(from + 1);
    mf_put_block(column, bits, &block);
}

/* An f16 scale, an f16 that is the negative of the offset, 6-bit factors of both for 8 blocks in 12
 * bytes, any fifth bits, and the nibbles of two blocks in each 32 bytes. */
MF_INLINE void put_factored(mf_column *column, int bits, const uint8_t *from) {
    mf_put_head(column, from, (uint8_t[sizeof(float)]){from[2], from[3] ^ 0x80});
    const uint8_t *factors = from + 4;
    const uint8_t *nibbles = from + (bits == 5 ? 48 : 16);
    for (int b = 0; b < 8; b++) {
        mf_code_block block = {0};
        for (int i = 0; i < 2; i++) {
            int first = factors[4 * i + b % 4];
            block.factors[i] =
                (uint8_t)(b < 4 ? first & 63 : (factors[4 + b] >> 4 * i & 15) | first >> 6 << 4);
        }
        add_bits(&block, nibbles + b / 2 * 32L, b % 2 * 4, 4, 0);
        if (bits == 5) add_bits(&block, from + 16, b, 1, 4);
        mf_put_block(column, bits, &block);
    }
}

/* 128 bytes of nibbles, 64 of the upper two bits, 16 signed factors, and an f16 scale. */
MF_INLINE void put_halved(mf_column *column, int bits, const uint8_t *from) {
    mf_put_scale(column, from + 208);
    for (int64_t b = 0; b < 8; b++) {
        mf_code_block block = {.factors = {from[192 + 2 * b], from[193 + 2 * b]}};
        add_bits(&block, from + b / 4 * 64 + b % 2 * 32, b & 2 ? 4 : 0, 4, 0);
        add_bits(&block, from + 128 + b / 4 * 32, (int)(b % 4 * 2), 2, 4);
        mf_put_block(column, bits, &block);
    }
}

/* The values of the codes, plus their format's zero. MXFP4's are twice those of E2M1. */
static const uint8_t nonlinear_levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                             129, 141, 153, 166, 181, 197, 217, 241};
static const uint8_t e2m1_levels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

/* The coding is a constant in each packer, so that no test of it is left. */
#define FORMAT(id, NUMBER, bytes, put, width, ...)                            \
    extern MF_HIDDEN const mf_weight_format mf_format_##id;                   \
    static bool pack_##id(const mf_column_source *source, mf_column column) { \
        column.coding = &mf_format_##id.coding;                               \
        const uint8_t *from = (const uint8_t *)source->rows[0];               \
        for (int64_t left = source->header->k / MF_CODE_BLOCK; left > 0;      \
             left -= column.coding->group_blocks, from += (bytes))            \
            put(&column, width, from);                                        \
        return true;                                                          \
    }                                                                         \
    const mf_weight_format mf_format_##id = {                                 \
        .name = #id,                                                          \
        .coding = {__VA_ARGS__},                                              \
        .bits = (width),                                                      \
        .number = (NUMBER),                                                   \
        .group_bytes = (bytes),                                               \
        .pack = pack_##id,                                                    \
    };
#define OF_32 .scale_type = MF_F16, .group_blocks = 1
#define OF_256 .scale_type = MF_F16, .group_blocks = 8
#define WITH(kind) .offsets = (kind), .offset_type = MF_F16

FORMAT(q4_0, MF_Q4_0, 18, put_simple, 4, .kind = MF_4_BITS, OF_32, .zero = 8)
FORMAT(q4_1, MF_Q4_1, 20, put_simple, 4, .kind = MF_4_BITS, OF_32, WITH(MF_OFFSETS))
FORMAT(q5_0, MF_Q5_0, 22, put_simple, 5, .kind = MF_5_BITS, OF_32, .zero = 16)
FORMAT(q5_1, MF_Q5_1, 24, put_simple, 5, .kind = MF_5_BITS, OF_32, WITH(MF_OFFSETS))
FORMAT(q8_0, MF_Q8_0, 34, put_simple, 8, .kind = MF_8_BITS, OF_32, .zero = 128)
FORMAT(q4_K, MF_Q4_K, 144, put_factored, 4, .kind = MF_4_BITS, OF_256, WITH(MF_FACTORED_OFFSETS))
FORMAT(q5_K, MF_Q5_K, 176, put_factored, 5, .kind = MF_5_BITS, OF_256, WITH(MF_FACTORED_OFFSETS))
FORMAT(q6_K, MF_Q6_K, 210, put_halved, 6, .kind = MF_6_BITS, OF_256, .zero = 32)
FORMAT(iq4_nl, MF_IQ4_NL, 18, put_simple, 4, .kind = MF_4_BITS_TO_8, OF_32, .zero = 128,
       .levels = nonlinear_levels)
FORMAT(mxfp4, MF_MXFP4, 17, put_microscaled, 4, .kind = MF_4_BITS_TO_5, .scale_type = MF_BF16,
       .group_blocks = 1, .zero = 12, .levels = e2m1_levels)
