/* int8 and int4, which are rounded from a row of f32. Their scales are f32, so they keep its range.
 * A group with an infinity or a NaN gets a scale of NaN, so that its results show it. The codes are
 * the same on every instruction set. */
#include "cpu/weights/format.h"

#include <float.h>
#include <math.h>

enum { LONGEST_GROUP = 512 };

/* The nearest integer in a range, with ties to even. NaN, as from 0 / 0, gives 0. */
static float nearest(float value, float low, float high) {
    const float shift = 0x1.8p23F; /* leaves no room for a fraction */
    value = value == value ? value : 0;
    value = value > low ? value : low;
    value = value < high ? value : high;
    return (value + shift) - shift;
}

/* As integers, magnitudes are in order, with NaN above them all. */
static float largest_magnitude(const float *weights, int64_t count) {
    int32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t bits = 0;
        memcpy(&bits, &weights[i], sizeof bits);
        largest = (bits & INT32_MAX) > largest ? bits & INT32_MAX : largest;
    }
    float magnitude = 0;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return isfinite(magnitude) ? magnitude : NAN;
}

MF_INLINE void put_group(mf_column *column, int bits, const float *weights, int64_t count,
                         float scale, float low, float high) {
    mf_put_scale(column, &scale);
    float zero = (float)column->coding->zero;
    for (int64_t first = 0; first < count; first += MF_CODE_BLOCK) {
        mf_code_block block = {0};
        for (int64_t i = 0; i < mf_min(count - first, MF_CODE_BLOCK); i++)
            block.codes[i] = (uint8_t)(nearest(weights[first + i] / scale, low, high) + zero);
        mf_put_block(column, bits, &block);
    }
}

static bool pack_int8(const mf_column_source *source, mf_column column) {
    const float *weights = (const float *)source->rows[0];
    int64_t k = source->header->k;
    float scale = largest_magnitude(weights, k) / 127;
    if (isinf(127 * scale)) scale = nextafterf(scale, 0);
    put_group(&column, 8, weights, k, scale, -127, 127);
    return true;
}

/* The plain scale takes the first weight of the largest magnitude to -8, so that all 16 codes are
 * of use. The search keeps its bound on the error. */
static float choose_scale(const mf_kernel_set *set, const float *weights, int64_t count) {
    float largest = largest_magnitude(weights, count);
    if (isnan(largest)) return NAN;
    const float *extreme = weights;
    while (fabsf(*extreme) != largest) extreme++;
    float scale = *extreme / -8;
    /* Another scale might then be rounded coarsely, or take a weight past the largest f32. */
    if (largest < 16 * FLT_MIN || largest > FLT_MAX / 2) return scale;
    float steps[LONGEST_GROUP];
    for (int64_t i = 0; i < count; i++) steps[i] = weights[i] / scale;
    return scale * set->search_scale(steps, count);
}

static bool pack_int4(const mf_column_source *source, mf_column column) {
    int64_t k = source->header->k;
    const mf_kernel_set *set = mf_set_of_packed(source->header);
    int64_t length = column.coding->group_blocks * MF_CODE_BLOCK;
    for (int64_t first = 0; first < k; first += length) {
        const float *weights = (const float *)source->rows[0] + first;
        int64_t count = mf_min(length, k - first);
        put_group(&column, 4, weights, count, choose_scale(set, weights, count), -8, 7);
    }
    return true;
}

const mf_weight_format mf_format_int8 = {
    .name = "int8",
    .coding = {.kind = MF_8_BITS, .scale_type = MF_F32, .zero = 128},
    .bits = 8,
    .pack = pack_int8,
};

const mf_weight_format mf_format_int4 = {
    .name = "int4",
    .coding = {.kind = MF_4_BITS, .scale_type = MF_F32, .group_blocks = 1, .zero = 8},
    .bits = 4,
    .has_group_size = true,
    .pack = pack_int4,
};
