/* The checks that operators on broadcast tensors share, and the way from them to the back end. */
#pragma once

#include "core/pointwise.h"
#include "ops/call.h"

typedef struct mf_argument {
    const char *name;
    const mf_tensor *tensor;
} mf_argument;

typedef struct mf_elementwise_call {
    mf_pointwise problem;
    mf_place place; /* out's if that is given; else it has no witness until the inputs are bound */
    char *data[MF_MAX_POINTWISE_OPERANDS];
} mf_elementwise_call;

/* Checks the inputs, which become the operands from MF_SOURCE on, and broadcasts them together and
 * to `shape`, if that is given. */
mf_status mf_bind_inputs(mf_elementwise_call *call, const mf_argument inputs[], int count,
                         const mf_tensor *shape);

/* Makes out if need be, by default of type `dtype`, and runs the call. mf_check_out has put the
 * span of a given one in the call's target. */
mf_status mf_run_elementwise(const mf_context *context, mf_elementwise_call *call, mf_tensor *out,
                             mf_dtype dtype);

/* mf_copy, for tensors that are known to be sound, on one device, and neither empty nor
 * overlapping. */
mf_status mf_copy_checked(const char *function, const mf_context *context, const mf_tensor *to,
                          const mf_tensor *from);
