/* The operators that only graphs have, as plain loops.
 *
 * The tensors are sound, on the CPU and of real types, and the inputs may have any strides and
 * MF_NEGATE. `out` is dense, row-major and not empty, has the type and shape that graph/infer.c
 * gives, and overlaps nothing. */
#pragma once

#include "core/functions.h"
#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/iterator.h"

/* Every real type's values fit in one of these exactly. */
typedef union mf_wide {
    double real;
    int64_t integer;
    uint64_t bits;
} mf_wide;

enum { MF_WIDE_RUN = 256 };

static inline mf_matrix mf_wide_row(mf_wide *values, bool whole) {
    return mf_dense_matrix((char *)values, 0, whole ? MF_I64 : MF_F64);
}

/* Visits the elements of `shape` in runs of at most MF_WIDE_RUN, along which each tensor has one
 * stride. The tensors broadcast to that shape. `cycles` is roughly what one element costs. */
void mf_visit_runs(const mf_context *context, const mf_tensor *shape, int count,
                   const mf_tensor *const tensors[], double cycles,
                   void (*visit)(void *argument, mf_cursor *cursor, int member), void *argument);

/* MF_FUNCTION_EXP to MF_FUNCTION_WHERE. The inputs broadcast to out's shape. Apart from a
 * condition, their values are first rounded to `common`, the type that they are promoted to. */
void mf_loop_function(const mf_context *context, mf_function op, mf_dtype common,
                      const mf_tensor *out, int input_count, const mf_tensor *const inputs[]);

/* MF_REDUCE_SUM to MF_REDUCE_CUMSUM. The axis is not empty for MF_REDUCE_AMAX and MF_REDUCE_ARGMAX.
 */
void mf_loop_reduction(const mf_context *context, mf_reduction op, const mf_tensor *out,
                       const mf_tensor *input, int axis);
