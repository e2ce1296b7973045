/* What the formats that round to small integers share. A column with an infinity or a NaN gets a
 * scale of NaN, so that its results show it. */
#pragma once

#include "cpu/weights/format.h"

#include <math.h>
#include <string.h>

enum { MOST_COLUMNS = MF_MAX_TILE_BYTES / sizeof(float) };

/* The nearest integer in a range, with ties to even. NaN, as from 0 / 0, gives 0. */
static inline float nearest(float value, float low, float high) {
    const float shift = 0x1.8p23F; /* leaves no room for a fraction */
    value = value == value ? value : 0;
    value = value > low ? value : low;
    value = value < high ? value : high;
    return (value + shift) - shift;
}

/* Raises each column's extreme to the weight of the largest magnitude, or to NaN. */
static inline void find_extremes(const float *values, int64_t steps, int64_t width,
                                 float *restrict extremes) {
    for (int64_t k = 0; k < steps; k++) {
        for (int64_t j = 0; j < width; j++) {
            float value = values[k * width + j];
            extremes[j] = fabsf(value) > fabsf(extremes[j]) || value != value ? value : extremes[j];
        }
    }
}
