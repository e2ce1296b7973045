/* FP8 codes, with a scale in f32 or E8M0 for each 32 or 128. The source's rows are those two, and
 * its argument is the scales' mf_blocking. */
#include "cpu/weights/format.h"

static bool pack(const mf_column_source *source, mf_column column) {
    const mf_blocking *blocking = source->argument;
    int64_t k = source->header->k;
    int64_t size = mf_types[column.coding->scale_type].size;
    for (int64_t first = 0; first < k; first += MF_CODE_BLOCK) {
        if (mf_starts_group(column.coding, first / MF_CODE_BLOCK))
            mf_put_scale(&column, source->rows[1] + (first >> blocking->input_shift) * size);
        mf_code_block block = {0};
        memcpy(block.codes, source->rows[0] + first, (size_t)mf_min(k - first, MF_CODE_BLOCK));
        mf_put_block(&column, 8, &block);
    }
    return true;
}

static bool is_subnormal(mf_dtype dtype, const char *scales, int64_t index) {
    if (dtype == MF_U8) return !scales[index];
    uint32_t bits = 0;
    memcpy(&bits, scales + index * 4, sizeof bits);
    return (bits & 0x7fffffff) - 1 < 0x7fffff;
}

/* The quickest kernels read e4m3's NaN as a number, and may read a subnormal scale as 0. */
static bool is_unusual(const mf_packed *header, mf_column first) {
    const mf_coding *coding = first.coding;
    int64_t blocks = mf_blocks_in(header->k);
    for (int64_t block = 0; block < blocks; block += coding->group_blocks) {
        int64_t count = mf_min(coding->group_blocks, blocks - block) * MF_CODE_BLOCK * first.width;
        const char *scales = mf_next_field(&first, mf_head_bytes(coding));
        const uint8_t *codes = (const uint8_t *)mf_next_field(&first, count / first.width);
        uint8_t carries = 0; /* only a NaN's magnitude reaches the top bit */
        for (int64_t i = 0; i < count; i++) carries |= (uint8_t)((codes[i] & 0x7f) + 1);
        if (coding->kind == MF_E4M3_BITS && carries & 0x80) return true;
        for (int64_t output = 0; output < first.width; output++) {
            if (!is_subnormal(coding->scale_type, scales, output)) continue;
            for (int64_t i = 2 * output; i < count; i += 2 * first.width)
                if ((codes[i] | codes[i + 1]) & 0x7f) return true;
        }
    }
    return false;
}

#define FORMAT(id, codes, scales)                            \
    const mf_weight_format mf_format_##id = {                \
        .name = #id,                                         \
        .coding = {.kind = (codes), .scale_type = (scales)}, \
        .bits = 8,                                           \
        .pack = pack,                                        \
        .is_unusual = is_unusual,                            \
    };

FORMAT(fp8_e4m3fn, MF_E4M3_BITS, MF_F32)
FORMAT(fp8_e5m2, MF_E5M2_BITS, MF_F32)
FORMAT(fp8_e4m3fn_e8m0, MF_E4M3_BITS, MF_U8)
FORMAT(fp8_e5m2_e8m0, MF_E5M2_BITS, MF_U8)
