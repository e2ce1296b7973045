/* The sweep of the methods `tiles` and `rowwise`: strips of a, one after another, against panels of
 * b. Strips with little work go in bands, which share the cost of packing a and of finishing the
 * sums. */
#pragma once

#include "cpu/product/factors.h"

/* Whether a block of a factor with this stride along k spreads past L1. */
static inline bool mf_is_wide_stride(const mf_problem *problem, const mf_family *family,
                                     int64_t stride) {
    int64_t most = mf_machine_get()->l1_bytes;
    return mf_min(mf_abs(stride), most + 1) *
               mf_clamp(mf_steps(family, problem->k), 1, MF_CHAIN_BLOCK) >
           most;
}

/* Whether the rows of a b that is not in panels are words. */
static inline bool mf_has_dense_b(const mf_problem *problem, const mf_family *family) {
    return !family->pack_b && !family->times_i &&
           mf_is_native(&problem->operands[problem->right], family->factor, problem->n);
}

/* A plan starts with the first, and ends with the second. Between them it sizes the parts and says
 * whether b is copied. */
void mf_begin_strips(const mf_problem *problem, mf_schedule *schedule);
void mf_end_strips(const mf_problem *problem, mf_schedule *schedule);

void mf_strips_scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]);

void mf_sweep_strips(const mf_part *part, mf_sweep *sweep);
