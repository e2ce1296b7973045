/* Sums and maxima of f32, bf16 and f16. Vectors run along the lines or across them, whichever way
 * is contiguous, and both ways give the same bits. docs/numerics.md has the order of summation. */
#include "core/arithmetic.h"
#include "kernels/doubles.h"
#include "kernels/exports.h"

#include <math.h>

/* A group is neighbours in memory: one element of each chain of a line, or of as many lines. A run
 * is four terms of each chain. */
enum { GROUP = MF_SUM_CHAINS, GROUP_VECTORS = GROUP / LANES, RUN = 4 * GROUP };

static const uint32_t lane_numbers[GROUP] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

MF_INLINE vector load_part(mf_dtype dtype, const char *group, int64_t v) {
    return load_as_f32(dtype, group + v * LANES * bytes_of(dtype));
}

/* The last `count` elements of a line, as a group of f32 that is filled up with `padding`. */
static MF_NOINLINE const char *pad_group(vector group[GROUP_VECTORS], mf_dtype dtype,
                                         const char *from, int64_t count, real padding) {
    for (int64_t v = 0; v < GROUP_VECTORS; v++) {
        int left = (int)mf_min(count - v * LANES, LANES);
        group[v] = vector_splat(padding);
        if (left <= 0) continue;
        const char *part = from + v * LANES * bytes_of(dtype);
        vector some = dtype == MF_F32    ? load_first_words(MF_DTYPE_NONE, part, left)
                      : dtype == MF_BF16 ? load_first_words(MF_BF16, part, left)
                                         : load_first_words(MF_F16, part, left);
        group[v] = (vector)select_bits((vector_integers)vector_lanes(vector_first(left)),
                                       (vector_bits)some, (vector_bits)group[v]);
    }
    return (const char *)group;
}

/* The totals of a group's chains: maxima in f32, or sums in f64. */
typedef struct chains {
    vector largest[GROUP_VECTORS];
    doubles sums[GROUP_VECTORS][2];
} chains;

/* What changes no total. */
MF_INLINE real neutral(bool picks) { return picks ? -INFINITY : -0.0F; }

/* With every bit set, a lane is NaN. */
MF_INLINE vector combine(bool picks, vector a, vector b) {
    vector_integers is_nan = a != a; // NOLINT(misc-redundant-expression)
    return picks ? (vector)((vector_integers)vector_max(a, b) | is_nan) : a + b;
}

MF_INLINE void clear_chains(bool picks, chains *all) {
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) {
        all->largest[v] = vector_splat(neutral(picks));
        widen(all->sums[v], all->largest[v]);
    }
}

/* Takes one group, or four that are `stride` bytes apart. On Zen 1, widening each of the four takes
 * twice as long. */
MF_INLINE void take_groups(bool picks, mf_dtype dtype, chains *all, const char *from,
                           int64_t stride, int groups) {
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) {
        vector term = load_part(dtype, from, v);
        if (groups == 4)
            term = combine(picks, combine(picks, term, load_part(dtype, from + stride, v)),
                           combine(picks, load_part(dtype, from + 2 * stride, v),
                                   load_part(dtype, from + 3 * stride, v)));
        doubles halves[2];
        widen(halves, term);
        if (picks) all->largest[v] = combine(picks, term, all->largest[v]);
        MF_UNROLL
        for (int h = 0; h < 2; h++)
            if (!picks) all->sums[v][h] += halves[h];
    }
}

MF_INLINE double add_chains(const chains *all, double total) {
    MF_UNROLL
    for (int i = 0; i < GROUP; i++)
        total += all->sums[i / LANES][i % LANES / (LANES / 2)][i % (LANES / 2)];
    return total;
}

MF_INLINE double largest_chain(const chains *all, double total) {
    vector largest = vector_splat((real)total);
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) largest = combine(true, largest, all->largest[v]);
    MF_UNROLL
    for (int bytes = VECTOR_BYTES / 2; bytes >= (int)sizeof(real); bytes /= 2)
        largest = combine(true, largest, vector_swap(largest, bytes));
    return largest[0];
}

MF_INLINE double fold_along(bool picks, mf_dtype dtype, double total, const char *from,
                            int64_t length) {
    const int64_t size = bytes_of(dtype);
    vector room[GROUP_VECTORS];
    const char *last = length % GROUP ? pad_group(room, dtype, from + length / GROUP * GROUP * size,
                                                  length % GROUP, neutral(picks))
                                      : NULL;
    for (int64_t i = 0, end = 0; end < length;) {
        chains all;
        clear_chains(picks, &all);
        end = picks ? length : mf_min(i + MF_SUM_BLOCK, length);
        MF_NO_UNROLL
        for (; i + RUN <= end; i += RUN)
            take_groups(picks, dtype, &all, from + i * size, GROUP * size, 4);
        MF_NO_UNROLL
        for (; i + GROUP <= end; i += GROUP) take_groups(picks, dtype, &all, from + i * size, 0, 1);
        if (last && end == length) take_groups(picks, MF_F32, &all, last, 0, 1);
        total = picks ? largest_chain(&all, total) : add_chains(&all, total);
    }
    return total;
}

/* Takes one chain of each of a group of lines. The first `fours` of its terms go four at a time. */
MF_INLINE void fold_chain(bool picks, mf_dtype dtype, double *totals, const char *from,
                          int64_t stride, int64_t fours, int64_t terms) {
    chains all;
    clear_chains(picks, &all);
    MF_NO_UNROLL
    for (int64_t i = 0; i < fours; i += 4)
        take_groups(picks, dtype, &all, from + i * stride, stride, 4);
    MF_NO_UNROLL
    for (int64_t i = fours; i < terms; i++)
        take_groups(picks, dtype, &all, from + i * stride, 0, 1);
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++, totals += LANES) {
        doubles halves[2] = {(doubles)vector_load(totals),
                             (doubles)vector_load(totals + LANES / 2)};
        if (picks) widen(halves, combine(picks, narrow(halves), all.largest[v]));
        vector_store(totals, (vector)(picks ? halves[0] : halves[0] + all.sums[v][0]));
        vector_store(totals + LANES / 2, (vector)(picks ? halves[1] : halves[1] + all.sums[v][1]));
    }
}

/* A maximum has no order to keep, so its chain is neighbouring rows. */
MF_INLINE void fold_across(bool picks, mf_dtype dtype, double *totals, mf_matrix from,
                           int64_t length, int64_t lines) {
    const int64_t count = picks ? 1 : MF_SUM_CHAINS;
    const int64_t most = picks ? GROUP : MF_SUM_BLOCK;
    for (int64_t block = 0; block < length; block += most) {
        int64_t rows = mf_min(most, length - block);
        for (int64_t i = 0; i < mf_min(count, rows); i++)
            for (int64_t j = 0; j < lines; j += GROUP)
                fold_chain(picks, dtype, totals + j,
                           mf_matrix_at(from, block + i, mf_min(j, lines - GROUP)).data,
                           count * from.row, rows / (4 * count) * 4, (rows - i - 1) / count + 1);
    }
}

/* The first of the largest in each lane so far, and its place. */
typedef struct leader {
    vector value;
    vector_bits place;
} leader;

/* The first NaN is the largest of all. */
MF_INLINE vector_integers is_larger(vector one, vector other) {
    return ~(one <= other) & (other == other); // NOLINT(misc-redundant-expression)
}

MF_INLINE leader choose_leader(vector_integers condition, leader chosen, leader otherwise) {
    return (leader){
        (vector)select_bits(condition, (vector_bits)chosen.value, (vector_bits)otherwise.value),
        select_bits(condition, chosen.place, otherwise.place)};
}

MF_INLINE leader merge_leaders(leader one, leader other) {
    vector_integers earlier = (vector_integers)one.place < (vector_integers)other.place;
    return choose_leader(is_larger(one.value, other.value) |
                             (earlier & ~is_larger(other.value, one.value)),
                         one, other);
}

MF_INLINE void challenge_as(mf_dtype dtype, leader kept[GROUP_VECTORS], const char *from,
                            int64_t stride, int64_t first, int64_t count) {
    leader leaders[GROUP_VECTORS];
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) leaders[v] = kept[v];
    for (int64_t i = 0; i < count; i++) {
        MF_UNROLL
        for (int v = 0; v < GROUP_VECTORS; v++) {
            leader next = {load_part(dtype, from + i * stride, v),
                           (vector_bits){0} + (uint32_t)(first + i)};
            leaders[v] = choose_leader(is_larger(next.value, leaders[v].value), next, leaders[v]);
        }
    }
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) kept[v] = leaders[v];
}

/* Takes `count` groups, whose places run from `first`. */
static MF_NOINLINE void challenge(mf_dtype dtype, leader *kept, const char *from, int64_t stride,
                                  int64_t first, int64_t count) {
    if (dtype == MF_F32) challenge_as(MF_F32, kept, from, stride, first, count);
    if (dtype == MF_BF16) challenge_as(MF_BF16, kept, from, stride, first, count);
    if (dtype == MF_F16) challenge_as(MF_F16, kept, from, stride, first, count);
}

static leader lead_along(mf_dtype dtype, leader leaders[GROUP_VECTORS], const char *from,
                         int64_t length) {
    int64_t stride = GROUP * bytes_of(dtype);
    int64_t whole = length / GROUP;
    vector room[GROUP_VECTORS];
    for (int v = 0; v < GROUP_VECTORS; v++) leaders[v] = (leader){vector_splat(-INFINITY), {0}};
    challenge(dtype, leaders, from, stride, 0, whole);
    if (length % GROUP)
        challenge(MF_F32, leaders,
                  pad_group(room, dtype, from + whole * stride, length % GROUP, -INFINITY), 0,
                  whole, 1);
    leader all = leaders[0];
    MF_UNROLL
    for (int64_t v = 0; v < GROUP_VECTORS; v++) {
        leaders[v].place =
            leaders[v].place * GROUP + (vector_bits)vector_load(lane_numbers + v * LANES);
        all = v ? merge_leaders(all, leaders[v]) : leaders[v];
    }
    MF_UNROLL
    for (int bytes = VECTOR_BYTES / 2; bytes >= (int)sizeof(real); bytes /= 2)
        all = merge_leaders(all, (leader){vector_swap(all.value, bytes),
                                          (vector_bits)vector_swap((vector)all.place, bytes)});
    return all;
}

static void record(mf_line_totals *totals, int64_t line, double value, int64_t place) {
    if (value <= totals->reals[line] || isnan(totals->reals[line])) return;
    totals->reals[line] = value;
    totals->places[line] = place;
}

static MF_NOINLINE void lead_lines(mf_line_totals *totals, mf_matrix from, int64_t start,
                                   int64_t length, int64_t lines, bool across) {
    leader leaders[MF_MAX_LINES / LANES];
    if (!across) {
        for (int64_t j = 0; j < lines; j++) {
            leader found = lead_along(from.dtype, leaders, from.data + j * from.column, length);
            record(totals, j, found.value[0], start + found.place[0]);
        }
        return;
    }
    for (int64_t v = 0; v < mf_round_up(lines, GROUP) / LANES; v++)
        leaders[v] = (leader){vector_splat(-INFINITY), {0}};
    for (int64_t i = 0; i < length; i += GROUP)
        for (int64_t j = 0; j < lines; j += GROUP)
            challenge(from.dtype, leaders + j / LANES,
                      mf_matrix_at(from, i, mf_min(j, lines - GROUP)).data, from.row, i,
                      mf_min(GROUP, length - i));
    for (int64_t j = 0; j < lines; j++) {
        int64_t lane = j < lines / GROUP * GROUP ? j : j + mf_round_up(lines, GROUP) - lines;
        record(totals, j, leaders[lane / LANES].value[lane % LANES],
               start + leaders[lane / LANES].place[lane % LANES]);
    }
}

MF_INLINE void fold_as(bool picks, mf_dtype dtype, double *totals, mf_matrix from, int64_t length,
                       int64_t lines, bool across) {
    if (across) fold_across(picks, dtype, totals, from, length, lines);
    for (int64_t j = 0; !across && j < lines; j++)
        totals[j] = fold_along(picks, dtype, totals[j], from.data + j * from.column, length);
}

MF_INLINE void fold(bool picks, double *totals, mf_matrix from, int64_t length, int64_t lines,
                    bool across) {
    /* Across lines, the last group overlaps the one before, so its totals lie apart for now. */
    double *last = across ? totals + lines - GROUP : NULL;
    double *apart = totals + (lines - 1) / GROUP * GROUP;
    if (across) memmove(apart, last, GROUP * sizeof *last);
    if (from.dtype == MF_F32) fold_as(picks, MF_F32, totals, from, length, lines, across);
    if (from.dtype == MF_BF16) fold_as(picks, MF_BF16, totals, from, length, lines, across);
    if (from.dtype == MF_F16) fold_as(picks, MF_F16, totals, from, length, lines, across);
    if (across) memmove(last, apart, GROUP * sizeof *last);
}

void IN_SET(reduce)(mf_reduction reduction, mf_line_totals *totals, const mf_matrix *from,
                    int64_t start, int64_t length, int64_t lines) {
    bool across = from->column == bytes_of(from->dtype) && lines >= GROUP;
    switch (reduction) {
    case MF_REDUCE_SUM:
    case MF_REDUCE_MEAN: fold(false, totals->reals, *from, length, lines, across); break;
    case MF_REDUCE_AMAX: fold(true, totals->reals, *from, length, lines, across); break;
    case MF_REDUCE_ARGMAX: lead_lines(totals, *from, start, length, lines, across); break;
    case MF_REDUCE_CUMSUM: break;
    }
}
