/* Softmax and the norms. Each passes over a row a few times, and finds it in the cache. */
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/elementary.h"

#include <tgmath.h>

/* A row is summed in blocks of this many bytes, so that a long one stays accurate. */
enum { ROW_BLOCK_BYTES = 16384, ROW_CHAINS = 4 };

typedef enum row_pass {
    LARGEST,       /* max(x) */
    MAGNITUDE,     /* max(|x|) */
    EXPONENTIALS,  /* to = exp(x - shift), and their sum */
    TOTAL,         /* sum(x) */
    WITH_RESIDUAL, /* to = x + residual, and their sum */
    MOMENTS,       /* the sums of x - shift and of its square */
    SQUARES,       /* the sum of x^2 alone */
} row_pass;

typedef struct row_view {
    char *to;
    const char *from, *residual;
    int64_t bytes;
} row_view;

/* What a pass finds. Once it is done, every lane holds the same. */
typedef struct row_totals {
    vector first, squares;
} row_totals;

MF_INLINE vector row_load(const char *from, int count) {
    return count < LANES ? vector_load_first(from, vector_first(count)) : vector_load(from);
}

MF_INLINE void row_store(char *to, vector value, int count) {
    if (count < LANES)
        vector_store_first(to, value, vector_first(count));
    else
        vector_store(to, value);
}

MF_INLINE row_totals row_start(row_pass pass) {
    return (row_totals){vector_splat(pass == LARGEST ? -__builtin_inff() : 0), vector_splat(0)};
}

MF_INLINE vector row_combine(row_pass pass, vector one, vector other) {
    return pass == LARGEST || pass == MAGNITUDE ? vector_max(one, other) : one + other;
}

MF_INLINE row_totals row_merge(row_pass pass, row_totals one, row_totals other) {
    return (row_totals){row_combine(pass, one.first, other.first), one.squares + other.squares};
}

/* Merges the lanes, so that each holds the result. */
MF_INLINE row_totals across_lanes(row_pass pass, row_totals all) {
    MF_UNROLL
    for (int bytes = VECTOR_BYTES / 2; bytes >= (int)sizeof(real); bytes /= 2)
        all =
            row_merge(pass, all,
                      (row_totals){vector_swap(all.first, bytes), vector_swap(all.squares, bytes)});
    return all;
}

/* The first `count` lanes of x, and then those of `otherwise`. */
MF_INLINE vector first_lanes_or(vector x, int count, vector otherwise) {
    static const real lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vector_select_less(vector_load(lane_numbers), vector_splat((real)count), x, otherwise);
}

/* exp(x), for an x that is at most 0, or NaN. */
MF_INLINE vector exp_of_negative(vector x) {
    exponential split = split_exponential(vector_max(vector_splat(exponential_lowest), x));
    return small_exp(split.rest) * split.power;
}

MF_INLINE void row_step(row_pass pass, row_view at, int64_t offset, int count, vector shift,
                        row_totals *totals) {
    vector x = row_load(at.from + offset, count);
    if (pass == MAGNITUDE) x = vector_abs(x);
    if (pass == MOMENTS) x -= shift;
    if (pass == WITH_RESIDUAL) x += row_load(at.residual + offset, count);
    if (pass == EXPONENTIALS) x = exp_of_negative(x - shift);
    if (pass == EXPONENTIALS || pass == WITH_RESIDUAL) row_store(at.to + offset, x, count);
    if (count < LANES) x = first_lanes_or(x, count, row_start(pass).first);
    totals->first = row_combine(pass, x, totals->first);
    if (pass == MOMENTS || pass == SQUARES)
        totals->squares = vector_multiply_add(x, x, totals->squares);
}

MF_INLINE int row_chains(row_pass pass) { return pass == EXPONENTIALS ? 2 : ROW_CHAINS; }

/* rows_across.h sums in this order too. */
MF_INLINE row_totals row_reduce(row_pass pass, row_view at, vector shift) {
    const int64_t count = row_chains(pass);
    row_totals all = row_start(pass);
    int64_t offset = 0;
    while (offset + count * VECTOR_BYTES <= at.bytes) {
        row_totals chains[ROW_CHAINS];
        MF_UNROLL
        for (int i = 0; i < count; i++) chains[i] = row_start(pass);
        for (int64_t end = mf_min(offset + ROW_BLOCK_BYTES, at.bytes);
             offset + count * VECTOR_BYTES <= end; offset += count * VECTOR_BYTES) {
            MF_UNROLL
            for (int i = 0; i < count; i++)
                row_step(pass, at, offset + (int64_t)i * VECTOR_BYTES, LANES, shift, &chains[i]);
        }
        MF_UNROLL
        for (int i = 0; i < count; i += 2)
            all = row_merge(pass, all, row_merge(pass, chains[i], chains[i + 1]));
    }
    for (; offset + VECTOR_BYTES <= at.bytes; offset += VECTOR_BYTES)
        row_step(pass, at, offset, LANES, shift, &all);
    if (offset < at.bytes)
        row_step(pass, at, offset, (int)((at.bytes - offset) / (int64_t)sizeof(real)) & (LANES - 1),
                 shift, &all);
    return across_lanes(pass, all);
}

/* to = ((x - mean) * scale + offset) / root * weight + bias, of which a form has some parts. */
typedef struct row_map {
    vector mean, scale, offset, root;
    const char *weight, *bias;
    bool centred, divides;
} row_map;

MF_INLINE vector map_value(const row_map *map, vector x, vector weight, vector bias) {
    x = map->centred ? vector_multiply_add(x - map->mean, map->scale, map->offset) : x * map->scale;
    if (map->divides) x /= map->root;
    if (map->weight && map->bias) return vector_multiply_add(x, weight, bias);
    return map->weight ? x * weight : map->bias ? x + bias : x;
}

MF_INLINE void map_step(row_view at, const row_map *map, int64_t offset, int count) {
    vector x = row_load(at.from + offset, count);
    vector weight = map->weight ? row_load(map->weight + offset, count) : x;
    vector bias = map->bias ? row_load(map->bias + offset, count) : x;
    row_store(at.to + offset, map_value(map, x, weight, bias), count);
}

MF_INLINE void map_row(row_view at, row_map map) {
    int64_t offset = 0;
    for (; offset + 2 * (int64_t)VECTOR_BYTES <= at.bytes; offset += 2 * (int64_t)VECTOR_BYTES) {
        map_step(at, &map, offset, LANES);
        map_step(at, &map, offset + VECTOR_BYTES, LANES);
    }
    for (; offset < at.bytes; offset += VECTOR_BYTES)
        map_step(at, &map, offset, (int)mf_min((at.bytes - offset) / (int64_t)sizeof(real), LANES));
}

/* The same steps for a row of one vector, which need not wait for its own stores. */
MF_INLINE void softmax_vector(row_view at, int count) {
    const vector none = row_start(LARGEST).first;
    vector x = first_lanes_or(row_load(at.from, count), count, none);
    vector largest = across_lanes(LARGEST, (row_totals){.first = x}).first;
    x = exp_of_negative(x - largest);
    row_store(at.to, x * (1 / across_lanes(TOTAL, (row_totals){.first = x}).first), count);
}

MF_INLINE void softmax_row(row_view at) {
    if (at.bytes < VECTOR_BYTES) {
        softmax_vector(at, (int)(at.bytes / (int64_t)sizeof(real)) & (LANES - 1));
        return;
    }
    vector largest = row_reduce(LARGEST, at, vector_splat(0)).first;
    vector total = row_reduce(EXPONENTIALS, at, largest).first;
    at.from = at.to;
    map_row(at, (row_map){.scale = 1 / total});
}

/* The rounded mean is off by as much as the sum of the differences from it says. Taking that away
 * too keeps a row accurate however large its mean is. Returns the variance plus `eps`. */
MF_INLINE real measure_row(row_view at, vector total, real length, real eps, row_map *map) {
    map->mean = total / length;
    real error = 0;
    real variance = 0;
    for (bool again = false;; again = true) {
        row_totals moments =
            map->centred ? row_reduce(MOMENTS, at, map->mean) : row_reduce(SQUARES, at, map->mean);
        error = map->centred ? moments.first[0] / length : 0;
        variance = moments.squares[0] / length - error * error;
        /* In a nearly constant row the two terms cancel, unless the mean is corrected first. */
        if (!map->centred || !MF_UNLIKELY(error * error > variance) || again) break;
        map->mean += error;
    }
    variance = (variance < 0 && variance > -largest_real ? 0 : variance) + eps;
    real root = sqrt(variance);
    real scale = map->divides ? 1 : 1 / root;
    map->root = vector_splat(root);
    map->scale = vector_splat(scale);
    map->offset = vector_splat(-error * scale);
    return variance;
}

/* Below this, squares have lost bits to underflow. */
static const real least_variance = MF_REAL_BITS == 32 ? 0x1p-100 : (real)0x1p-960;

/* For a row whose squares overflow or vanish: scales it by a power of two, which a norm undoes. */
static MF_NOINLINE MF_COLD void rescale_row(row_view at, real length, real eps, row_map *map) {
    real largest = row_reduce(MAGNITUDE, at, vector_splat(0)).first[0];
    int exponent = 0;
    if (largest <= largest_real) (void)frexp(largest, &exponent);
    real scale = ldexp((real)1, (int)mf_clamp(-exponent, 2 - EXPONENT_BIAS, EXPONENT_BIAS - 2));
    if (eps >= least_variance && scale > 1) scale = 1;
    map_row(at, (row_map){.scale = vector_splat(scale)});
    at.from = at.to;
    real scaled_eps = eps * scale * scale;
    if (eps > 0 && scaled_eps < least_variance) scaled_eps = least_variance;
    measure_row(at, row_reduce(TOTAL, at, vector_splat(0)).first, length, scaled_eps, map);
}

MF_INLINE void norm_row(const mf_row_work *work, row_view at, bool centred, bool divides) {
    real length = (real)work->columns;
    row_map map = {
        .centred = centred, .divides = divides, .weight = work->weight, .bias = work->bias};
    vector total = vector_splat(0);
    if (at.residual) {
        total = row_reduce(WITH_RESIDUAL, at, total).first;
        at.from = at.to;
    } else if (centred) {
        total = row_reduce(TOTAL, at, total).first;
    }
    real variance = measure_row(at, total, length, (real)work->eps, &map);
    if (MF_UNLIKELY(!(variance >= least_variance && variance <= largest_real))) {
        row_map rescaled = map;
        rescale_row(at, length, (real)work->eps, &rescaled);
        map.mean = rescaled.mean;
        map.scale = rescaled.scale;
        map.offset = rescaled.offset;
        map.root = rescaled.root;
        at.from = at.to;
    }
    map_row(at, map);
}

MF_INLINE void apply_to_rows(mf_row_work work) {
    for (int64_t r = 0; r < work.rows; r++) {
        row_view at = {work.to.data + r * work.to.row, work.from.data + r * work.from.row,
                       work.residual.data ? work.residual.data + r * work.residual.row : NULL,
                       work.columns * (int64_t)sizeof(real)};
        if (work.kind == MF_ROW_SOFTMAX)
            softmax_row(at);
        else if (work.divides)
            norm_row(&work, at, work.kind == MF_ROW_LAYER_NORM, true);
        else if (work.kind == MF_ROW_LAYER_NORM)
            norm_row(&work, at, true, false);
        else
            norm_row(&work, at, false, false);
    }
}
