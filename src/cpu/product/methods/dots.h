/* The order of summation of dot products: each result has one chain in each lane, in each block. */
#pragma once

#include "cpu/product/factors.h"

/* It takes a few rows against a b that is contiguous along k, either way round, and sets the
 * schedule's dots. One row by one column gets the family's lone dot, which has more chains. */
mf_order mf_sum_in_lanes;

/* Whether dots beat tiles for such factors. Each result costs a sum across lanes, which a long k
 * hides. */
MF_INLINE bool mf_dots_repay(const mf_family *family, int64_t rows, int64_t k) {
    return rows <= MF_MAX_DOT_ROWS &&
           mf_steps(family, k) >= rows * (family->lanes * family->size / family->word);
}

/* Whether so many columns use three quarters of their vectors' lanes. */
MF_INLINE bool mf_fills_vectors(const mf_family *family, int64_t columns) {
    return 4 * columns >= 3 * mf_vector_count(family, columns) * family->lanes;
}

/* Whether the schedule's dots can use a where it lies. */
MF_INLINE bool mf_dots_read_a(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    return schedule->dots == family->lone_dot ||
           (!mf_is_complex(family->factor) && !mf_extra_rows(problem, family) &&
            mf_is_native(&problem->operands[problem->left], family->factor, problem->k));
}
