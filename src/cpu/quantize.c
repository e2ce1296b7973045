/* A column with an infinity or a NaN gets a scale of NaN, so that its results show it. */
#include "cpu/quantize.h"

#include "kernels/kernels.h"

#include <math.h>
#include <string.h>

enum { MOST_COLUMNS = MF_MAX_TILE_BYTES / sizeof(float) };

/* The nearest integer in a range, with ties to even. NaN, as from 0 / 0, gives 0. */
static float nearest(float value, float low, float high) {
    const float shift = 0x1.8p23F; /* leaves no room for a fraction */
    value = value == value ? value : 0;
    value = value > low ? value : low;
    value = value < high ? value : high;
    return (value + shift) - shift;
}

void mf_find_largest(mf_weight_block block, float *largest) {
    for (int64_t k = 0; k < block.steps; k++) {
        for (int64_t j = 0; j < block.width; j++) {
            float magnitude = fabsf(block.values[k * block.width + j]);
            largest[j] = magnitude > largest[j] || magnitude != magnitude ? magnitude : largest[j];
        }
    }
}

void mf_quantize_int8(mf_weight_block block, const float *largest, char *to) {
    float scales[MOST_COLUMNS];
    for (int64_t j = 0; j < block.width; j++)
        scales[j] = isfinite(largest[j]) ? largest[j] / 127 : NAN;
    memcpy(to, scales, (size_t)block.width * sizeof(float));
    int8_t *codes = (int8_t *)to + block.width * (int64_t)sizeof(float);
    for (int64_t k = 0; k < block.steps; k++)
        for (int64_t j = 0; j < block.width; j++)
            codes[k * block.width + j] =
                (int8_t)nearest(block.values[k * block.width + j] / scales[j], -127, 127);
}

/* The weight of the largest magnitude becomes -8, so that all 16 codes are of use. One that is as
 * large with the other sign is clipped to 7, which costs it one step. */
static void find_int4_scales(mf_weight_block block, float *scales) {
    float extremes[MOST_COLUMNS] = {0};
    for (int64_t k = 0; k < block.steps; k++) {
        for (int64_t j = 0; j < block.width; j++) {
            float value = block.values[k * block.width + j];
            extremes[j] = fabsf(value) > fabsf(extremes[j]) || value != value ? value : extremes[j];
        }
    }
    for (int64_t j = 0; j < block.width; j++)
        scales[j] = isfinite(extremes[j]) ? extremes[j] / -8 : NAN;
}

void mf_quantize_int4(mf_weight_block block, char *to) {
    float scales[MOST_COLUMNS];
    size_t row_bytes = (size_t)block.width * sizeof(float);
    find_int4_scales(block, scales);
    memcpy(to, scales, row_bytes);
    for (int64_t first = 0; first < block.steps; first += MF_INT4_STEPS) {
        uint32_t words[MOST_COLUMNS] = {0};
        for (int64_t k = first; k < mf_min(first + MF_INT4_STEPS, block.steps); k++)
            for (int64_t j = 0; j < block.width; j++)
                words[j] |= ((uint32_t)(int32_t)nearest(
                                 block.values[k * block.width + j] / scales[j], -8, 7) &
                             15)
                            << (4 * (k - first));
        to += row_bytes;
        memcpy(to, words, row_bytes);
    }
}
