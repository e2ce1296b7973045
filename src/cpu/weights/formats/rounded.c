/* int8 and int4, which are rounded from a row of f32. Their scales are f32, so they keep its range.
 * A group with an infinity or a NaN gets a scale of NaN, so that its results show it. The code is
 * the same for every instruction set, and so are the codes. */
#include "cpu/weights/format.h"

#include <float.h>
#include <math.h>

enum { LANES = 4, LONGEST_GROUP = 512 };
typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t integers __attribute__((vector_size(sizeof(floats))));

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
    mf_put_head(column, &scale, NULL);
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

static float sum_lanes(floats sums) { return (sums[0] + sums[1]) + (sums[2] + sums[3]); }

static floats at_most(floats values, float most) {
    integers less = values < most;
    return (floats)((less & (integers)values) | (~less & (integers)(most + (floats){0})));
}

/* The least factor of the plain scale at which no weight is clipped by more than the plain scale's
 * own bound: half a step, or a whole one past 7.5. `x` is the weights in those steps. */
static float least_factor(const float *x, int64_t count) {
    float reach = 0;
    for (int64_t i = 0; i < count; i++) {
        float needed = x[i] - (x[i] > 7.5F ? 1 : 0.5F);
        reach = needed > reach ? needed : reach;
    }
    return fminf(fmaxf(reach / 7, 7.5F / 8) + 0x1p-18F, 1); /* with room for roundings */
}

/* Tries some factors from 1 down, fits each to its codes by least squares, and keeps the best.
 * Large weights count for more, which does more for a model than the plain squared error does. */
static float search_factor(const float *x, int64_t count) {
    enum { TRIES = 6 };
    floats values[LONGEST_GROUP / LANES] = {0};
    floats importance[LONGEST_GROUP / LANES];
    int64_t vectors = mf_divide_up(count, LANES);
    memcpy(values, x, (size_t)count * sizeof *x);
    for (int64_t v = 0; v < vectors; v++) importance[v] = values[v] * values[v] + 8;

    float least = least_factor(x, count);
    float best = 1;
    float best_loss = 0;
    for (int i = 0; i < TRIES; i++) {
        float inverse = 1 / (1 - (1 - least) * (float)i / (TRIES - 1));
        floats products = {0};
        floats squares = {0};
        for (int64_t v = 0; v < vectors; v++) {
            floats held = -at_most(-at_most(values[v] * inverse, 7), 8);
            floats codes = (held + 0x1.8p23F) - 0x1.8p23F;
            products += importance[v] * codes * values[v];
            squares += importance[v] * codes * codes;
        }
        float product = sum_lanes(products);
        float square = sum_lanes(squares);
        /* A gain that rounding could explain is none, so weights that fit their codes stay. */
        if (i == 0) best_loss = (square - 2 * product) - square * 0x1p-18F;
        float factor = fminf(fmaxf(product / square, least), 1);
        float loss = factor * (factor * square - 2 * product);
        if (loss >= best_loss) continue;
        best = factor;
        best_loss = loss;
    }
    return best;
}

/* The plain scale takes the first weight of the largest magnitude to -8, so that all 16 codes are
 * of use. The search only shrinks it, and so keeps its bound on the error. */
static float choose_scale(const float *weights, int64_t count) {
    float largest = largest_magnitude(weights, count);
    if (isnan(largest)) return NAN;
    const float *extreme = weights;
    while (fabsf(*extreme) != largest) extreme++;
    float scale = *extreme / -8;
    if (largest < 16 * FLT_MIN) return scale; /* too coarse to be tuned */
    float x[LONGEST_GROUP];
    for (int64_t i = 0; i < count; i++) x[i] = weights[i] / scale;
    return scale * search_factor(x, count);
}

static bool pack_int4(const mf_column_source *source, mf_column column) {
    int64_t k = source->header->k;
    int64_t group = column.coding->group_blocks * MF_CODE_BLOCK;
    for (int64_t first = 0; first < k; first += group) {
        const float *weights = (const float *)source->rows[0] + first;
        int64_t count = mf_min(group, k - first);
        put_group(&column, 4, weights, count, choose_scale(weights, count), -8, 7);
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
