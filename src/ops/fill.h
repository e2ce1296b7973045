/* The way from checked inputs to out, for pointwise work, the row operators and attention. */
#pragma once

#include "core/pointwise.h"
#include "ops/call.h"

/* The first member of an operator's own struct for a call. */
typedef struct mf_fill {
    const char *function;
    /* Writes a result that is not empty, and is MF_TARGET. It may spoil the iteration. */
    mf_status (*compute)(const mf_context *context, struct mf_fill *fill, const mf_tensor *out);
    mf_iteration *iteration; /* with the inputs bound, and the span that mf_check_out gives */
    char **data;             /* of its operands */
    mf_place place;
    int rank;           /* of the result, which has the iteration's last sizes */
    int in_place;       /* the last operand that may be out, element for element */
    bool keeps_order;   /* a new tensor has the inputs' order of axes, or out's; else row-major */
    mf_dtype through;   /* a type that the result must have before it has out's, or none */
    const char *method; /* these two are for the log, and `compute` may set them */
    int threads;
} mf_fill;

/* Makes out if need be, by default of type `dtype`, and computes it. */
mf_status mf_fill_out(const mf_context *context, mf_fill *fill, mf_tensor *out, mf_dtype dtype);

/* Hands pointwise work to the back end of its place. Returns the threads in `threads`. */
mf_status mf_run_pointwise(const mf_context *context, mf_place place, mf_pointwise *problem,
                           char *const data[], int *threads);

/* mf_copy, for tensors that are known to be sound, on one device, and neither empty nor
 * overlapping. */
mf_status mf_copy_checked(const char *function, const mf_context *context, const mf_tensor *to,
                          const mf_tensor *from);

/* Makes a dense i64 copy of a sound tensor of integers on the CPU, unless that is empty. The caller
 * frees it, whatever the status. */
mf_status mf_copy_indices(const char *function, const mf_context *context, const mf_tensor *indices,
                          mf_tensor *copy);
