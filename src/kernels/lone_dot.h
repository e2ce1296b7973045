/* One dot product of real or complex numbers. With no other output to fill the pipeline, it has
 * several chains in each lane. */
#pragma once

#include "kernels/arithmetic.h"

enum { LONE_CHAINS = 4 };

/* Sums of a[i] * b[i], and for complex numbers of a[i] * b[i ^ 1], over the even and the odd reals.
 * For real numbers, all is in the first. */
typedef struct lone_sums {
    real straight[2], crossed[2];
} lone_sums;

MF_INLINE void lone_step(bool parts, vector left, vector right, vector *straight, vector *crossed) {
    *straight = vector_accumulate(left, right, *straight);
    if (parts) *crossed = vector_accumulate(left, vector_swap(right, sizeof(real)), *crossed);
}

MF_INLINE void lone_total(bool parts, const vector chains[LONE_CHAINS], real totals[2]) {
    vector all = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    const int element = (int)sizeof(real) << parts;
    MF_UNROLL
    for (int bytes = VECTOR_BYTES / 2; bytes >= element; bytes /= 2) all += vector_swap(all, bytes);
    /* If lanes are unused, Clang adds whatever they hold, which can raise a false flag. */
    __asm__("" : "+m"(all));
    totals[0] = all[0];
    totals[1] = all[1];
}

MF_INLINE lone_sums sum_contiguous(bool parts, const char *a, const char *b, int64_t reals) {
    vector straight[LONE_CHAINS] = {0};
    vector crossed[LONE_CHAINS] = {0};
    for (; reals >= (int64_t)LONE_CHAINS * LANES; reals -= (int64_t)LONE_CHAINS * LANES) {
        MF_UNROLL
        for (int i = 0; i < LONE_CHAINS; i++, a += VECTOR_BYTES, b += VECTOR_BYTES)
            lone_step(parts, vector_load(a), vector_load(b), &straight[i], &crossed[i]);
    }
    MF_UNROLL
    for (int i = 0; i < LONE_CHAINS - 1; i++) {
        if (reals < LANES) continue;
        lone_step(parts, vector_load(a), vector_load(b), &straight[i], &crossed[i]);
        reals -= LANES;
        a += VECTOR_BYTES;
        b += VECTOR_BYTES;
    }
    if (reals) {
        vector_mask first = vector_first((int)reals);
        lone_step(parts, vector_load_first(a, first), vector_load_first(b, first),
                  &straight[LONE_CHAINS - 1], &crossed[LONE_CHAINS - 1]);
    }
    lone_sums sums;
    lone_total(parts, straight, sums.straight);
    lone_total(parts, crossed, sums.crossed);
    return sums;
}

MF_INLINE void strided_step(bool parts, int chain, const char *a, const char *b, real *straight,
                            real *crossed) {
    real left = ((const real *)a)[chain & parts];
    straight[chain] += left * ((const real *)b)[chain & parts];
    if (parts) crossed[chain] += left * ((const real *)b)[~chain & 1];
}

MF_INLINE lone_sums sum_strided(bool parts, const mf_matrix *a, const mf_matrix *b, int64_t depth) {
    const int64_t round = LONE_CHAINS >> parts;
    real straight[LONE_CHAINS] = {0};
    real crossed[LONE_CHAINS] = {0};
    int64_t k = 0;
    for (; k + round <= depth; k += round) {
        MF_UNROLL
        for (int i = 0; i < LONE_CHAINS; i++)
            strided_step(parts, i, a->data + (k + (i >> parts)) * a->column,
                         b->data + (k + (i >> parts)) * b->row, straight, crossed);
    }
    MF_UNROLL
    for (int i = 0; i < LONE_CHAINS; i++)
        if (k + (i >> parts) < depth)
            strided_step(parts, i, a->data + (k + (i >> parts)) * a->column,
                         b->data + (k + (i >> parts)) * b->row, straight, crossed);
    lone_sums sums = {{straight[0] + straight[2], straight[1] + straight[3]},
                      {crossed[0] + crossed[2], crossed[1] + crossed[3]}};
    if (!parts) sums.straight[0] += sums.straight[1];
    return sums;
}

MF_INLINE lone_sums sum_lone(bool parts, const mf_matrix *a, const mf_matrix *b, int64_t depth) {
    const int64_t size = (int64_t)sizeof(real) << parts;
    return a->column == size && b->row == size
               ? sum_contiguous(parts, a->data, b->data, depth << parts)
               : sum_strided(parts, a, b, depth);
}

static void lone_real_dot(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                          int64_t columns, int64_t depth) {
    (void)rows;
    (void)columns;
    *(real *)c->data = sum_lone(false, a, b, depth).straight[0];
}

static void lone_complex_dot(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c,
                             int64_t rows, int64_t columns, int64_t depth) {
    (void)rows;
    (void)columns;
    lone_sums sums = sum_lone(true, a, b, depth);
    real a_sign = a->flags & MF_CONJUGATE ? -1 : 1;
    real b_sign = b->flags & MF_CONJUGATE ? -1 : 1;
    /* The 0 keeps a sum of zeros positive, as a chain from 0 does. Were the parts not volatile,
     * Clang would both add and subtract in each, and could raise a false flag. */
    volatile real *parts = (real *)c->data;
    parts[0] = sums.straight[0] - a_sign * b_sign * sums.straight[1];
    parts[1] = (0 + b_sign * sums.crossed[0]) + a_sign * sums.crossed[1];
}
