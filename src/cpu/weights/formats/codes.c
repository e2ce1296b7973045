/* Codes of 2 to 8 bits, with a scale and perhaps a zero point for each group. The source's rows are
 * those three, and its argument is the codes' mf_code_layout. */
#include "cpu/weights/format.h"

/* The exponent's bits are all set only in an infinity or a NaN. */
static bool is_finite(mf_dtype dtype, const char *value) {
    uint16_t top = 0;
    memcpy(&top, value + mf_types[dtype].size - sizeof top, sizeof top);
    uint16_t exponent = dtype == MF_F16 ? 0x7c00 : 0x7f80;
    return (top & exponent) != exponent;
}

static mf_code_block read_block(const mf_column_source *source, int bits, int64_t first) {
    const char *row = source->rows[0];
    int64_t count = mf_min(source->header->k - first, MF_CODE_BLOCK);
    mf_code_block block = {0};
    switch (*(const mf_code_layout *)source->argument) {
    case MF_CODES_IN_BYTES: memcpy(block.codes, row + first, (size_t)count); break;
    case MF_CODES_PACKED: return mf_read_bits(row + first / 8 * bits, bits, count);
    case MF_CODES_AWQ:
        for (int64_t i = 0, nibble = source->output % 8 / 2 + source->output % 2 * 4; i < count;
             i++)
            block.codes[i] = ((const uint32_t *)row)[first + i] >> 4 * nibble & 15;
    }
    return block;
}

static bool put_head(const mf_column_source *source, int64_t group, mf_column *column) {
    const mf_coding *coding = column->coding;
    const char *scale = source->rows[1] + group * mf_types[coding->scale_type].size;
    if (!coding->offsets) {
        mf_put_scale(column, scale);
        return is_finite(coding->scale_type, scale);
    }
    const char *zero_point = source->rows[2] + group * mf_types[coding->offset_type].size;
    mf_put_head(column, scale, zero_point);
    return is_finite(coding->scale_type, scale) && is_finite(coding->offset_type, zero_point);
}

static bool pack(const mf_column_source *source, mf_column column) {
    int bits = mf_formats[source->header->format]->bits;
    uint32_t all = 0;
    for (int64_t b = 0, group = 0; b < mf_blocks_in(source->header->k); b++) {
        if (mf_starts_group(column.coding, b) && !put_head(source, group++, &column)) return false;
        mf_code_block block = read_block(source, bits, b * MF_CODE_BLOCK);
        for (int q = 0; q < MF_BLOCK_QUADS; q++) all |= block.quads[q];
        mf_put_block(&column, mf_stored_bits(column.coding->kind), &block);
    }
    return !(all & ~(0x01010101U * ((1U << bits) - 1)));
}

#define FORMAT(width, stored)                                   \
    const mf_weight_format mf_format_codes##width = {           \
        .name = "codes" #width,                                 \
        .coding = {.kind = (stored), .zero = 1 << ((width)-1)}, \
        .bits = (width),                                        \
        .pack = pack,                                           \
    };

FORMAT(2, MF_4_BITS)
FORMAT(3, MF_4_BITS)
FORMAT(4, MF_4_BITS)
FORMAT(5, MF_5_BITS)
FORMAT(6, MF_8_BITS)
FORMAT(7, MF_8_BITS)
FORMAT(8, MF_8_BITS)
