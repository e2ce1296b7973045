/* The operators that only graphs have, as plain loops.
 *
 * The tensors are sound, on the CPU and of real types, and the inputs may have any strides and
 * MF_NEGATE. `out` is dense, row-major and not empty, has the type and shape that graph/infer.c
 * gives, and overlaps nothing. */
#pragma once

#include "cpu/convert.h"
#include "cpu/iterator.h"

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

/* MF_OP_EXP to MF_OP_WHERE. The inputs broadcast to out's shape. Apart from a condition, their
 * values are first rounded to `common`, the type that they are promoted to. */
void mf_loop_function(const mf_context *context, mf_op op, mf_dtype common, const mf_tensor *out,
                      int input_count, const mf_tensor *const inputs[]);

/* MF_OP_SUM to MF_OP_CUMSUM. The axis is not empty for MF_OP_AMAX and MF_OP_ARGMAX. */
void mf_loop_reduction(const mf_context *context, mf_op op, const mf_tensor *out,
                       const mf_tensor *input, int axis);

/* This one takes any type. It fails, and names the index, if one is outside the axis. */
mf_status mf_loop_gather(const char *function, const mf_context *context, const mf_tensor *out,
                         const mf_tensor *input, const mf_tensor *indices, int axis);
