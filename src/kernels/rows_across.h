/* Softmax and the norms with a row in each lane, for rows that are short or lie side by side. Each
 * sum is in the order of rows.h, so a row has the same bits either way. */
#pragma once

#include "kernels/rows.h"

/* LANES rows. Element i of each is in the vector at i times the pace. */
typedef struct row_strip {
    char *to;
    const char *from;
    int64_t to_pace, from_pace, length;
} row_strip;

MF_INLINE row_view strip_element(row_strip strip, int64_t i) {
    return (row_view){strip.to + i * strip.to_pace, .from = strip.from + i * strip.from_pace};
}

/* Takes one element into a sum, which it starts if `is_first`. */
MF_INLINE void strip_step(row_pass pass, row_strip strip, int64_t i, vector shift, bool is_first,
                          row_totals *totals) {
    row_totals sum = row_start(pass);
    if (!is_first) sum = *totals;
    row_step(pass, strip_element(strip, i), 0, LANES, shift, &sum);
    *totals = sum;
}

/* row_reduce, with a vector for each sum that has a lane there. */
MF_INLINE row_totals strip_reduce(row_pass pass, row_strip strip, vector shift) {
    const int64_t sums = (int64_t)row_chains(pass) * LANES;
    const int64_t chained = strip.length - strip.length % sums;
    row_totals lanes[LANES];
    for (int64_t first = 0; first < chained; first += ROW_BLOCK_BYTES / (int64_t)sizeof(real)) {
        row_totals chains[ROW_CHAINS * LANES];
        int64_t count = mf_min(ROW_BLOCK_BYTES / sizeof(real), chained - first);
        for (int64_t i = 0; i < count; i++)
            strip_step(pass, strip, first + i, shift, i < sums, &chains[i & (sums - 1)]);
        MF_NO_UNROLL
        for (int lane = 0; lane < LANES; lane++) {
            row_totals all = first ? lanes[lane] : row_start(pass);
            for (int i = lane; i < sums; i += 2 * LANES)
                all = row_merge(pass, all, row_merge(pass, chains[i], chains[i + LANES]));
            lanes[lane] = all;
        }
    }
    for (int64_t i = chained; i < strip.length; i++)
        strip_step(pass, strip, i, shift, i < LANES, &lanes[i & (LANES - 1)]);
    /* The lanes past a short row's end would add zeros. */
    MF_NO_UNROLL
    for (int64_t used = mf_min(strip.length, LANES), half = LANES / 2; used > 1; half /= 2) {
        MF_NO_UNROLL
        for (; used > half; used--)
            lanes[used - 1 - half] = row_merge(pass, lanes[used - 1 - half], lanes[used - 1]);
    }
    return lanes[0];
}

MF_INLINE void softmax_strip(row_strip strip) {
    vector largest = vector_load(strip.from);
    for (int64_t i = 1; i < strip.length; i++)
        largest = vector_max(vector_load(strip_element(strip, i).from), largest);
    vector scale = 1 / strip_reduce(EXPONENTIALS, strip, largest).first;
    for (int64_t i = 0; i < strip.length; i++) {
        char *to = strip_element(strip, i).to;
        vector_store(to, vector_load(to) * scale);
    }
}

/* The sums of x - shift and of its square. With no shift, they are those of TOTAL and SQUARES. */
static MF_NOINLINE void find_moments(row_totals *moments, const row_strip *strip,
                                     const vector *shift) {
    *moments = strip_reduce(MOMENTS, *strip, *shift);
}

MF_INLINE bool any_lane(vector_bits holds) {
    MF_UNROLL
    for (int bytes = VECTOR_BYTES / 2; bytes >= (int)sizeof(real); bytes /= 2)
        holds |= (vector_bits)vector_swap((vector)holds, bytes);
    return holds[0];
}

/* measure_row, in each lane. Returns false if a row needs rescaling. */
MF_INLINE bool measure_strip(const row_strip *strip, real eps, row_map *map) {
    const vector zero = vector_splat(0);
    const real length = (real)strip->length;
    row_totals moments;
    vector error = zero;
    vector variance;
    map->mean = zero;
    if (map->centred) {
        find_moments(&moments, strip, &map->mean);
        map->mean = moments.first / length;
    }
    for (bool again = false;; again = true) {
        find_moments(&moments, strip, &map->mean);
        if (map->centred) error = moments.first / length;
        variance = moments.squares / length - error * error;
        if (!map->centred || again || !any_lane((vector_bits)(error * error > variance))) break;
        map->mean = vector_select_less(variance, error * error, map->mean + error, map->mean);
    }
    vector_bits sound = (vector_bits)(variance > -largest_real);
    variance = vector_select_less(variance, zero, zero, variance) + eps;
    sound &= (vector_bits)(variance >= least_variance) & (vector_bits)(variance <= largest_real);
    if (any_lane(~sound)) return false;
    map->root = vector_sqrt(variance);
    map->scale = map->divides ? vector_splat(1) : 1 / map->root;
    map->offset = -error * map->scale;
    return true;
}

MF_INLINE bool norm_strip(const mf_row_work *work, row_strip strip, const char *residual) {
    for (int64_t i = 0; residual && i < strip.length; i++) {
        row_view at = strip_element(strip, i);
        vector_store(at.to,
                     vector_load(at.from) + vector_load(residual + i * work->residual.column));
    }
    if (residual) {
        strip.from = strip.to;
        strip.from_pace = strip.to_pace;
    }
    row_map map = {.centred = work->kind == MF_ROW_LAYER_NORM,
                   .divides = work->divides,
                   .weight = work->weight,
                   .bias = work->bias};
    if (!measure_strip(&strip, (real)work->eps, &map)) return false;
    for (int64_t i = 0; i < strip.length; i++) {
        row_view at = strip_element(strip, i);
        vector x = vector_load(at.from);
        vector weight = map.weight ? splat_word(map.weight + i * (int64_t)sizeof(real)) : x;
        vector bias = map.bias ? splat_word(map.bias + i * (int64_t)sizeof(real)) : x;
        vector_store(at.to, map_value(&map, x, weight, bias));
    }
    return true;
}

/* The last strip overlaps the one before, so that no lane is idle. */
MF_INLINE bool apply_across_rows(const mf_row_work *work) {
    const mf_matrix to = work->to, from = work->from;
    const int64_t rows = work->rows, length = work->columns;
    const bool is_softmax = work->kind == MF_ROW_SOFTMAX;
    for (int64_t r = 0; r < rows; r += LANES) {
        int64_t offset = mf_min(r, rows - LANES) * (int64_t)sizeof(real);
        row_strip strip = {to.data + offset, from.data + offset, to.column, from.column, length};
        if (is_softmax)
            softmax_strip(strip);
        else if (!norm_strip(work, strip,
                             work->residual.data ? work->residual.data + offset : NULL))
            return false;
    }
    return true;
}
