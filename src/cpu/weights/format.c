#include "cpu/weights/format.h"

#include "cpu/elementwise/convert.h"
#include "cpu/weights/panels.h"

/* Each is defined in formats/. */
/* clang-format off */
#define EACH_FORMAT(X) \
    X(plain) X(bf16) X(int8) X(int4) \
    X(codes2) X(codes3) X(codes4) X(codes5) X(codes6) X(codes7) X(codes8) \
    X(q4_0) X(q4_1) X(q5_0) X(q5_1) X(q8_0) X(q4_K) X(q5_K) X(q6_K) X(iq4_nl) X(mxfp4) \
    X(fp8_e4m3fn) X(fp8_e5m2) X(fp8_e4m3fn_e8m0) X(fp8_e5m2_e8m0)
/* clang-format on */

#define DECLARE(name) extern MF_HIDDEN const mf_weight_format mf_format_##name;
#define ENTRY(name) &mf_format_##name,
EACH_FORMAT(DECLARE)
const mf_weight_format *const mf_formats[] = {EACH_FORMAT(ENTRY)};
const int mf_format_count = MF_COUNT(mf_formats);

int mf_format_named(const char *name) {
    for (int i = 0; i < mf_format_count; i++)
        if (strcmp(mf_formats[i]->name, name) == 0) return i;
    return -1;
}

int mf_format_of_blocks(mf_block_format number) {
    for (int i = 0; number && i < mf_format_count; i++)
        if (mf_formats[i]->number == number) return i;
    return -1;
}

/* These are the formats that leave the type of the scales to the weight. */
int mf_format_of_codes(int bits) {
    for (int i = 0; bits && i < mf_format_count; i++)
        if (mf_formats[i]->bits == bits && !mf_formats[i]->coding.scale_type) return i;
    return -1;
}

int mf_format_of_fp8(mf_dtype codes, mf_dtype scales) {
    for (int i = 0; codes && i < mf_format_count; i++) {
        const mf_coding *coding = &mf_formats[i]->coding;
        if (mf_fp8_type(coding->kind) == codes && coding->scale_type == scales) return i;
    }
    return -1;
}

static mf_panels find_codes(int64_t width, const mf_packed *packed, const char *panel, int64_t k,
                            int64_t depth, int64_t columns) {
    const mf_coding *coding = &packed->coding;
    int64_t block = k / MF_CODE_BLOCK;
    return (mf_panels){
        .data = panel + width * (mf_coded_bytes(coding, block + 1) - mf_block_bytes(coding)),
        .count = mf_divide_up(columns, width),
        .next = width * packed->column,
        .depth = depth,
        .step_bytes = mf_divide_up(width * packed->column, packed->k),
        .coding = coding,
        .into_group = block ? block % coding->group_blocks : 0,
    };
}

mf_panels mf_find_panels(const mf_kernel_set *set, const mf_family *family, const mf_packed *packed,
                         const char *origin, int64_t k, int64_t depth, int64_t column,
                         int64_t columns) {
    const char *panel = origin + column * packed->column;
    if (mf_has_codes(packed)) return find_codes(set->code_panel, packed, panel, k, depth, columns);
    mf_dtype stored = mf_stored_type(family, packed);
    int64_t bytes = mf_step_bytes(family, packed);
    return (mf_panels){
        .data = panel + mf_steps(family, k) * bytes,
        .count = mf_panel_count(family, columns),
        .next = packed->column * family->panel,
        .dtype = stored,
        .depth = mf_steps(family, depth),
        .step_bytes = bytes,
        .fetch = mf_fetch_of(packed->n, packed->k, stored),
    };
}

void mf_expand_panels(const mf_kernel_set *set, const mf_family *family, char *to, int64_t row,
                      const mf_panels *from) {
    if (from->coding) {
        set->expand_codes(to, from);
        return;
    }
    mf_matrix words = mf_dense_matrix(to, from->depth * row, family->factor);
    mf_matrix stored = mf_dense_matrix((char *)from->data, from->next, from->dtype);
    mf_convert(set, &words, &stored, from->count, words.row / words.column);
}

mf_column mf_find_column(const mf_packed *packed, int64_t output) {
    int64_t width = mf_set_of_packed(packed)->code_panel;
    int64_t index = output & (width - 1);
    char *panel = (char *)packed + MF_PACKED_HEADER + (output - index) * packed->column;
    int piece = packed->rounds_input ? 4 : mf_fp8_type(packed->coding.kind) ? 2 : 1;
    return (mf_column){&packed->coding, panel, index, width, piece};
}
