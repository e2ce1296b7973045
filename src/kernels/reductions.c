/* Sums and maxima of f32, bf16 and f16. Vectors run along the lines or across them, whichever way
 * is contiguous, and both ways give the same bits. docs/numerics.md has the order of summation. */
#include "core/arithmetic.h"
#include "kernels/doubles.h"
#include "kernels/exports.h"

#include <math.h>

/* A group is MF_SUM_CHAINS neighbours in memory: one for each chain of a line, or for as many
 * lines. */
enum { GROUP = MF_SUM_CHAINS, GROUP_VECTORS = GROUP / LANES, LARGEST_ROWS = 8 };

/* A group that is not whole is filled up with `padding`. */
MF_INLINE void load_group(vector group[GROUP_VECTORS], mf_dtype dtype, const char *from,
                          int64_t count, real padding) {
    static const int32_t lanes[GROUP] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    MF_UNROLL
    for (int64_t v = 0; v < GROUP_VECTORS; v++) {
        const char *source = from + mf_min(v * LANES, count) * bytes_of(dtype);
        int64_t left = count - v * LANES;
        if (left >= LANES) {
            group[v] = load_as_f32(dtype, source);
            continue;
        }
        vector some = {0};
        if (left > 0)
            some = load_first_words(dtype == MF_F32 ? MF_DTYPE_NONE : dtype, source, (int)left);
        group[v] = (vector)select_bits((vector_integers)vector_load(lanes) < (int32_t)left,
                                       (vector_bits)some, (vector_bits)vector_splat(padding));
    }
}

typedef union group_sums {
    doubles halves[2 * GROUP_VECTORS];
    double lanes[GROUP];
} group_sums;

/* Minus zero changes no sum. */
MF_INLINE void clear_sums(group_sums *sums) {
    MF_UNROLL
    for (int h = 0; h < 2 * GROUP_VECTORS; h++) sums->halves[h] = -(doubles){0};
}

MF_INLINE void add_group(group_sums *sums, mf_dtype dtype, const char *from, int64_t count) {
    vector group[GROUP_VECTORS];
    load_group(group, dtype, from, count, -0.0F);
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) {
        doubles terms[2];
        widen(terms, group[v]);
        MF_UNROLL
        for (int h = 0; h < 2; h++) sums->halves[2 * v + h] += terms[h];
    }
}

MF_INLINE double sum_along(double total, mf_dtype dtype, const char *from, int64_t length) {
    for (int64_t i = 0; i < length;) {
        group_sums sums;
        clear_sums(&sums);
        int64_t end = mf_min(i + MF_SUM_BLOCK, length);
        for (; i + GROUP <= end; i += GROUP)
            add_group(&sums, dtype, from + i * bytes_of(dtype), GROUP);
        if (i < end) add_group(&sums, dtype, from + i * bytes_of(dtype), (end - i) & (GROUP - 1));
        i = end;
        MF_UNROLL
        for (int chain = 0; chain < GROUP; chain++) total += sums.lanes[chain];
    }
    return total;
}

/* Adds one chain, whose terms are `stride` bytes apart, to each total of a group of lines. */
MF_INLINE void sum_chain(double *totals, mf_dtype dtype, const char *from, int64_t stride,
                         int64_t terms, int64_t lines) {
    group_sums sums;
    clear_sums(&sums);
    for (int64_t i = 0; i < terms; i++) add_group(&sums, dtype, from + i * stride, lines);
    MF_UNROLL
    for (int64_t h = 0; h < (int64_t)2 * GROUP_VECTORS; h++) {
        double *to = totals + h * (LANES / 2);
        vector_store(to, (vector)((doubles)vector_load(to) + sums.halves[h]));
    }
}

MF_INLINE void sum_lines(mf_dtype dtype, double *totals, mf_matrix from, int64_t length,
                         int64_t lines) {
    if (from.column != bytes_of(dtype)) {
        for (int64_t j = 0; j < lines; j++)
            totals[j] = sum_along(totals[j], dtype, from.data + j * from.column, length);
        return;
    }
    for (int64_t block = 0; block < length; block += MF_SUM_BLOCK) {
        int64_t end = mf_min(block + MF_SUM_BLOCK, length);
        for (int64_t i = block; i < mf_min(block + MF_SUM_CHAINS, end); i++) {
            int64_t terms = (end - i - 1) / MF_SUM_CHAINS + 1;
            int64_t stride = MF_SUM_CHAINS * from.row;
            int64_t j = 0;
            for (; j + GROUP <= lines; j += GROUP)
                sum_chain(totals + j, dtype, mf_matrix_at(from, i, j).data, stride, terms, GROUP);
            if (j < lines)
                sum_chain(totals + j, dtype, mf_matrix_at(from, i, j).data, stride, terms,
                          (lines - j) & (GROUP - 1));
        }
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

MF_INLINE void challenge(leader leaders[GROUP_VECTORS], mf_dtype dtype, const char *from,
                         int64_t count, int64_t place) {
    vector group[GROUP_VECTORS];
    load_group(group, dtype, from, count, -INFINITY);
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++)
        leaders[v] =
            choose_leader(is_larger(group[v], leaders[v].value),
                          (leader){group[v], (vector_bits){0} + (uint32_t)place}, leaders[v]);
}

MF_INLINE void record(mf_line_totals *totals, int64_t line, double value, int64_t place) {
    if (value <= totals->reals[line] || isnan(totals->reals[line])) return;
    totals->reals[line] = value;
    totals->places[line] = place;
}

MF_INLINE leader largest_along(mf_dtype dtype, const char *from, int64_t length) {
    static const uint32_t lanes[GROUP] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    leader leaders[GROUP_VECTORS];
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) leaders[v] = (leader){vector_splat(-INFINITY), {0}};
    int64_t i = 0;
    for (; i + GROUP <= length; i += GROUP)
        challenge(leaders, dtype, from + i * bytes_of(dtype), GROUP, i);
    if (i < length)
        challenge(leaders, dtype, from + i * bytes_of(dtype), (length - i) & (GROUP - 1), i);
    MF_UNROLL
    for (int64_t v = 0; v < GROUP_VECTORS; v++) {
        leaders[v].place += (vector_bits)vector_load(lanes + v * LANES);
        if (v) leaders[0] = merge_leaders(leaders[0], leaders[v]);
    }
    leader all = leaders[0];
    MF_UNROLL
    for (int bytes = VECTOR_BYTES / 2; bytes >= (int)sizeof(real); bytes /= 2)
        all = merge_leaders(all, (leader){vector_swap(all.value, bytes),
                                          (vector_bits)vector_swap((vector)all.place, bytes)});
    return all;
}

MF_INLINE void challenge_rows(leader *kept, mf_dtype dtype, mf_matrix from, int64_t first,
                              int64_t end, int64_t lines) {
    leader leaders[GROUP_VECTORS];
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) leaders[v] = kept[v];
    for (int64_t i = first; i < end; i++)
        challenge(leaders, dtype, from.data + i * from.row, lines, i);
    MF_UNROLL
    for (int v = 0; v < GROUP_VECTORS; v++) kept[v] = leaders[v];
}

MF_INLINE void largest_lines(mf_dtype dtype, mf_line_totals *totals, mf_matrix from, int64_t start,
                             int64_t length, int64_t lines) {
    if (from.column != bytes_of(dtype)) {
        for (int64_t j = 0; j < lines; j++) {
            leader found = largest_along(dtype, from.data + j * from.column, length);
            record(totals, j, found.value[0], start + found.place[0]);
        }
        return;
    }
    leader leaders[MF_MAX_LINES / LANES];
    for (int64_t v = 0; v < mf_round_up(lines, GROUP) / LANES; v++)
        leaders[v] = (leader){vector_splat(-INFINITY), {0}};
    for (int64_t i = 0; i < length; i += LARGEST_ROWS) {
        int64_t end = mf_min(i + LARGEST_ROWS, length);
        int64_t j = 0;
        for (; j + GROUP <= lines; j += GROUP)
            challenge_rows(leaders + j / LANES, dtype, mf_matrix_at(from, 0, j), i, end, GROUP);
        if (j < lines)
            challenge_rows(leaders + j / LANES, dtype, mf_matrix_at(from, 0, j), i, end,
                           (lines - j) & (GROUP - 1));
    }
    for (int64_t j = 0; j < lines; j++)
        record(totals, j, leaders[j / LANES].value[j % LANES],
               start + leaders[j / LANES].place[j % LANES]);
}

void IN_SET(sum)(mf_line_totals *totals, const mf_matrix *from, int64_t start, int64_t length,
                 int64_t lines) {
    (void)start;
    if (from->dtype == MF_F32) sum_lines(MF_F32, totals->reals, *from, length, lines);
    if (from->dtype == MF_BF16) sum_lines(MF_BF16, totals->reals, *from, length, lines);
    if (from->dtype == MF_F16) sum_lines(MF_F16, totals->reals, *from, length, lines);
}

void IN_SET(largest)(mf_line_totals *totals, const mf_matrix *from, int64_t start, int64_t length,
                     int64_t lines) {
    if (from->dtype == MF_F32) largest_lines(MF_F32, totals, *from, start, length, lines);
    if (from->dtype == MF_BF16) largest_lines(MF_BF16, totals, *from, start, length, lines);
    if (from->dtype == MF_F16) largest_lines(MF_F16, totals, *from, start, length, lines);
}
