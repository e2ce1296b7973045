/* The operators that only graphs have.
 *
 * The tensors are sound, on the CPU and of real types, and the inputs may have any strides and
 * MF_NEGATE. `out` is dense, row-major and not empty, has the type and shape that the graph infers,
 * and overlaps nothing. `name` is for messages. */
#pragma once

#include "core/functions.h"
#include "matfuse.h"

/* The inputs broadcast to out's shape. A function that compares or picks first rounds their
 * values to `common`, the type that they are promoted to. */
mf_status mf_apply_function(const char *name, const mf_context *context, mf_function function,
                            mf_dtype common, const mf_tensor *out, int input_count,
                            const mf_tensor *const inputs[]);

/* The axis is not empty for a maximum. */
mf_status mf_reduce(const char *name, const mf_context *context, mf_reduction reduction,
                    const mf_tensor *out, const mf_tensor *input, int axis);

/* This one takes any type. It fails, and names the index, if one is outside the axis. */
mf_status mf_gather(const char *name, const mf_context *context, const mf_tensor *out,
                    const mf_tensor *input, const mf_tensor *indices, int axis);
