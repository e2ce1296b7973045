#include "ops/blocking.h"

#include <stdio.h>

/* Where two of these give the same shape, they mean the same. Only a weight has the last. */
static const struct {
    mf_blocking blocking;
    const char *meaning;
} blockings[] = {
    {{MF_WHOLE_SHIFT, MF_WHOLE_SHIFT}, "each weight"},
    {{0, MF_WHOLE_SHIFT}, "all inputs"},
    {{0, MF_LONG_BLOCK_SHIFT}, "each 128 inputs"},
    {{0, MF_SHORT_BLOCK_SHIFT}, "each 32"},
    {{MF_LONG_BLOCK_SHIFT, MF_LONG_BLOCK_SHIFT}, "each 128 x 128"},
};

static int64_t count_of(int64_t size, int shift) {
    return shift == MF_WHOLE_SHIFT ? 1 : mf_divide_up(size, INT64_C(1) << shift);
}

static void find_shape(const mf_scaled_factor *factor, mf_blocking blocking, int64_t shape[2]) {
    shape[factor->is_transposed] = count_of(factor->outputs, blocking.output_shift);
    shape[!factor->is_transposed] = count_of(factor->inputs, blocking.input_shift);
}

static int count_blockings(const mf_scaled_factor *factor) {
    return MF_COUNT(blockings) - !factor->is_weight;
}

/* The first row that gives this shape, or -1. */
static int find_row(const mf_scaled_factor *factor, int64_t rows, int64_t columns) {
    for (int i = 0; i < count_blockings(factor); i++) {
        int64_t shape[2];
        find_shape(factor, blockings[i].blocking, shape);
        if (shape[0] == rows && shape[1] == columns) return i;
    }
    return -1;
}

static MF_COLD mf_list_text shape_text(const mf_scaled_factor *factor, mf_blocking blocking) {
    int64_t shape[3] = {factor->count};
    find_shape(factor, blocking, &shape[factor->is_stack]);
    return mf_format_list(2 + factor->is_stack, shape);
}

/* Scales that lie the other way round are never taken, since a square of them would be misread. */
static MF_COLD mf_status refuse_shape(const char *function, const mf_scaled_factor *factor,
                                      const mf_tensor *scales, bool would_do_transposed) {
    char list[MF_COUNT(blockings) * 96] = "";
    for (int i = !factor->is_stack, used = 0; i < count_blockings(factor); i++) {
        int64_t shape[2];
        find_shape(factor, blockings[i].blocking, shape);
        if (find_row(factor, shape[0], shape[1]) == i)
            used += snprintf(list + used, sizeof list - (size_t)used, ", or %s for %s",
                             shape_text(factor, blockings[i].blocking).text, blockings[i].meaning);
    }
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "%s has shape %s, but for %s of shape %s it must have one element%s%s",
                   factor->scales_name, mf_format_shape(scales).text, factor->name,
                   shape_text(factor, (mf_blocking){0, 0}).text, list,
                   would_do_transposed ? ": transpose it" : "");
}

mf_status mf_find_blocking(const char *function, const mf_scaled_factor *factor,
                           const mf_tensor *scales, mf_blocking *blocking) {
    *blocking = blockings[0].blocking;
    if (mf_element_count(scales) == 1) return MF_OK;
    if (scales->rank != 2 + factor->is_stack ||
        (factor->is_stack && scales->sizes[0] != factor->count))
        return refuse_shape(function, factor, scales, false);
    const int64_t *sizes = &scales->sizes[factor->is_stack];
    int row = find_row(factor, sizes[0], sizes[1]);
    if (row < 0)
        return refuse_shape(function, factor, scales, find_row(factor, sizes[1], sizes[0]) >= 0);
    *blocking = blockings[row].blocking;
    return MF_OK;
}

mf_status mf_check_e8m0(const char *function, const char *name, const mf_tensor *scales) {
    if (scales->dtype != MF_U8 || !mf_value_flags(scales)) return MF_OK;
    return MF_FAIL(MF_ERROR_VALUE, function, "%s is negated, but E8M0 has no sign", name);
}
