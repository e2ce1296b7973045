/* Elementwise work on the CPU. A result is not empty, and overlaps no input unless that is said. */
#pragma once

#include "core/rotary.h"
#include "kernels/set.h"

/* These three reorder the problem's axes, and give the threads that they asked for. Out may be an
 * input, element for element, if there are stages or if that is the rows' source or residual. */
int mf_cpu_pointwise(const mf_context *context, mf_pointwise *problem, char *const data[]);
mf_status mf_cpu_rows(const mf_context *context, mf_rows *problem, char *const data[],
                      int *threads);
mf_status mf_cpu_rotary(const mf_context *context, mf_rotary *problem, char *const data[],
                        int *threads);

/* The rest are operators that only graphs have, so their tensors are sound. The inputs may have any
 * strides and MF_NEGATE. Out is dense and row-major, with the type and shape that are inferred. */

/* The inputs are real, and broadcast to out's shape. A function that compares or picks first rounds
 * their values to `common`, the type that they are promoted to. */
void mf_cpu_function(const mf_context *context, mf_function function, mf_dtype common,
                     const mf_tensor *out, int input_count, const mf_tensor *const inputs[]);

/* Its kernel for f64 and integers. Those are in i64, unless it compares or picks u8 or i32. */
mf_stage_kernel mf_plain_function;

/* The input is real, and for a maximum the axis is not empty. */
void mf_cpu_reduce(const mf_context *context, mf_reduction reduction, const mf_tensor *out,
                   const mf_tensor *input, int axis);

/* Fails as `function`, and names the first index that is outside the axis, if there is one. */
mf_status mf_cpu_gather(const char *function, const mf_context *context, const mf_tensor *out,
                        const mf_tensor *input, const mf_tensor *indices, int axis);
