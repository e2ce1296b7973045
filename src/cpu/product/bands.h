/* What the methods share whose sweeps run microkernels on bands of rows. A sweep finds b's words
 * once, and each band then passes them and is finished. */
#pragma once

#include "cpu/product/driver.h"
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

/* Whether b must be made into words, or gathered so that a block of it stays in L1. */
static inline bool mf_must_copy_b(const mf_problem *problem, const mf_family *family) {
    if (mf_has_panels(problem))
        return !mf_same_bits(mf_stored_type(family, &problem->packed), family->factor);
    return !mf_has_dense_b(problem, family) ||
           mf_is_wide_stride(problem, family, problem->operands[problem->right].row);
}

/* A plan starts with the first. It then sizes the parts and says whether b is copied, cuts the
 * product with the second, sizes the bands, and lays out the scratch memory. */
void mf_begin_plan_of_bands(const mf_problem *problem, mf_schedule *schedule);
void mf_cut_for_bands(const mf_problem *problem, mf_schedule *schedule);

void mf_bands_scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]);

/* What the bands of one sweep share. */
typedef struct mf_bands {
    mf_tiling tiling;
    const char *b;
    int b_exponent; /* the least, if the family asks for it */
    mf_matrix to;   /* the place of the region's sums, or of one band's */
    bool buffered;  /* it is one band's */
    mf_prefetch prefetch;
    mf_walk walk;
} mf_bands;

void mf_begin_bands(const mf_part *part, const mf_sweep *sweep, mf_bands *all);

/* `a` holds the band's rows as words, and `row` is the first of them in the region. */
void mf_multiply_band(const mf_part *part, mf_sweep *sweep, mf_bands *all, const mf_matrix *a,
                      int64_t row, int64_t rows);

/* A sweep that is just those two, and prefetches nothing. */
void mf_sweep_bands(const mf_part *part, mf_sweep *sweep);
