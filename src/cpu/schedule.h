/* What the parts of the scheduler and the drivers share. */
#pragma once

#include "cpu/convert.h"
#include "cpu/factors.h"
#include "cpu/product.h"

/* Whether `count` elements at this stride are contiguous. */
MF_INLINE bool mf_is_dense(int64_t stride, int64_t count, int64_t size) {
    return stride == size || count <= 1;
}

MF_INLINE int64_t mf_vector_count(const mf_kernels *kernels, int64_t columns) {
    return (columns + kernels->lanes - 1) >> kernels->lane_shift;
}

/* The bytes in use in the last vector. */
MF_INLINE int mf_last_bytes(const mf_kernels *kernels, int64_t columns) {
    return ((int)((columns - 1) & (kernels->lanes - 1)) + 1) * kernels->size;
}

/* Whether kernels can use an operand's rows where they lie, as values of type `dtype`. */
MF_INLINE bool mf_is_native(const mf_operand *operand, mf_dtype dtype, int64_t columns) {
    return mf_same_bits(operand->dtype, dtype) && !operand->flags &&
           mf_is_dense(operand->column, columns, mf_types[dtype].size);
}

/* Rows as `count` tiles, of which the first `taller` have one row more than `height`. Two heights
 * leave no thin tile, which would wait on its few chains. */
typedef struct mf_heights {
    int64_t count, height, taller;
} mf_heights;

MF_INLINE mf_heights mf_cut_rows(int64_t rows, int64_t tallest) {
    if (rows <= tallest) return (mf_heights){1, rows, 0};
    int64_t count = mf_divide_up(rows, tallest);
    return (mf_heights){count, rows / count, rows % count};
}

/* Roughly how long a problem takes on one core, in cycles. */
MF_INLINE double mf_estimate_cycles(const mf_problem *problem, const mf_kernels *kernels) {
    double m = (double)problem->m;
    double vectors = (double)mf_vector_count(kernels, problem->n);
    double k = (double)mf_steps(kernels, problem->k) * (double)problem->terms;
    /* A vector of multiply-adds is half a cycle, and one that comes from the outer caches, two. */
    return (double)problem->matrices * (vectors * (k * (0.5 * m + 2) + 2 * m) + m * k / 4);
}

/* Whether the schedule's dots can use a where it lies. */
MF_INLINE bool mf_dots_read_a(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    const mf_operand *a = &problem->operands[problem->left];
    return schedule->dots == kernels->lone_dot ||
           (!mf_is_complex(kernels->factor) && !mf_is_offset(kernels, a->dtype) &&
            mf_is_native(a, kernels->factor, problem->k));
}

/* The most for a b that is taken to be in L2 already, and so is neither prefetched nor streamed. */
MF_INLINE int64_t mf_small_b_bytes(void) { return mf_machine_get()->l2_bytes / 4; }

/* Whether so much is taken to be past a core's share of L3, which a virtual machine cannot tell. */
MF_INLINE bool mf_is_in_memory(double bytes) {
    return bytes > 8 * (double)mf_machine_get()->l2_bytes;
}

/* Whether dots beat tiles, for a few rows against a b that is contiguous along k. Each output costs
 * a sum across lanes, which a long k hides. */
MF_INLINE bool mf_dots_repay(const mf_kernels *kernels, int64_t rows, int64_t k) {
    return rows <= MF_MAX_DOT_ROWS &&
           mf_steps(kernels, k) >= rows * (kernels->lanes * kernels->size / kernels->word);
}

/* Whether so many columns use three quarters of their vectors' lanes. */
MF_INLINE bool mf_fills_vectors(const mf_kernels *kernels, int64_t columns) {
    return 4 * columns >= 3 * mf_vector_count(kernels, columns) * kernels->lanes;
}

/* Fill in the schedule if the problem suits the direct method. */
bool mf_schedule_direct_dots(const mf_context *context, const mf_problem *problem,
                             mf_schedule *schedule);
bool mf_schedule_direct(const mf_context *context, const mf_problem *problem,
                        mf_schedule *schedule);

/* Fills in the schedule for its method, which is not the direct one. */
void mf_schedule_blocked(const mf_context *context, const mf_problem *problem,
                         mf_schedule *schedule);

/* An a that the tiles cannot read in place is copied this many rows at a time. */
enum { MF_COPIED_ROWS = 48 };
