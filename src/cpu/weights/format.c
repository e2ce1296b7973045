#include "cpu/weights/format.h"

#include "cpu/weights/panels.h"

#include <string.h>

/* Each is defined in formats/. */
#define EACH_FORMAT(X)                   \
    X(MF_QUANTIZE_NONE, mf_format_plain) \
    X(MF_QUANTIZE_BF16, mf_format_bf16)  \
    X(MF_QUANTIZE_INT8, mf_format_int8)  \
    X(MF_QUANTIZE_INT4, mf_format_int4)

#define DECLARE(number, format) extern MF_HIDDEN const mf_weight_format format;
#define ENTRY(number, format) [number] = &(format),
EACH_FORMAT(DECLARE)
const mf_weight_format *const mf_formats[] = {EACH_FORMAT(ENTRY)};
const unsigned mf_format_count = MF_COUNT(mf_formats);

static int64_t block_steps(const mf_packed *packed) {
    return packed->group_size ? packed->group_size : MF_CHAIN_BLOCK;
}

MF_INLINE int64_t step_bytes(const mf_family *family, const mf_packed *packed) {
    int bits = mf_formats[packed->format]->bits;
    if (!bits) bits = 8 * mf_types[mf_stored_type(family, packed)].size;
    return packed->row / 8 * bits >> __builtin_ctz((unsigned)mf_types[family->factor].size);
}

int64_t mf_panel_bytes(const mf_family *family, const mf_packed *packed, int64_t steps) {
    const mf_weight_format *format = mf_formats[packed->format];
    int64_t scales = format->scaled ? mf_divide_up(steps, block_steps(packed)) : 0;
    if (format->input_steps) steps = mf_round_up(steps, format->input_steps);
    return scales * packed->row + steps * step_bytes(family, packed);
}

mf_panels mf_find_panels(const mf_family *family, const mf_packed *packed, const char *origin,
                         int64_t k, int64_t depth, int64_t column, int64_t columns) {
    mf_dtype stored = mf_stored_type(family, packed);
    int64_t bytes = step_bytes(family, packed);
    return (mf_panels){
        .data = origin + column * packed->column +
                (k ? mf_panel_bytes(family, packed, mf_steps(family, k)) : 0),
        .count = mf_panel_count(family, columns),
        .next = packed->column * family->panel,
        .dtype = stored,
        .format = packed->format,
        .depth = mf_steps(family, depth),
        .block = block_steps(packed),
        .block_bytes =
            mf_formats[packed->format]->scaled * packed->row + block_steps(packed) * bytes,
        .step_bytes = bytes,
        .fetch = mf_fetch_of(packed->n, packed->k, stored),
    };
}

int64_t mf_read_block(const mf_panel_source *source, const mf_panels *panel, int64_t step) {
    const mf_family *family = source->family;
    int64_t steps = mf_min(panel->block, panel->depth - step);
    int64_t k = mf_length_of(family, step);
    mf_matrix from = mf_matrix_at(source->weight, k, 0);
    if (source->columns < family->panel)
        memset(source->words, 0, (size_t)(steps * family->panel * family->size));
    mf_pack_panels(source->set, family, source->words, 0, &from,
                   mf_min(mf_length_of(family, steps), source->k - k), source->columns);
    return steps;
}
