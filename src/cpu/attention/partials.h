/* A partial is what a strip of queries makes of some of the keys. Two of them merge into the
 * partial of all their keys. */
#pragma once

#include "core/arithmetic.h"
#include "kernels/set.h"

/* Each row's values follow, summed with the weights exp(score - largest). */
typedef struct mf_partial {
    _Alignas(MF_CACHE_LINE) mf_softmax_state running;
    bool started; /* whether it has met a key; nothing else is set before that */
} mf_partial;

static inline int64_t mf_sum_row(int64_t width) {
    return mf_round_up(width * (int64_t)sizeof(float), MF_CACHE_LINE);
}

static inline mf_matrix mf_sums_of(const mf_partial *partial, int64_t width) {
    return (mf_matrix){(char *)(partial + 1), mf_sum_row(width), sizeof(float), MF_F32, 0};
}

/* Adds `next` to `total`. A row that saw no key in one of them gets the other's bits, so it does
 * not matter which rows share its strip. */
void mf_merge_partial(mf_partial *total, const mf_partial *next, int64_t rows, int64_t width);
