/* Runs a described product, and looks after what surrounds it: overlap, the floating-point mode,
 * and the log. */
#pragma once

#include "cpu/product/schedule.h"
#include "ops/describe.h"

void mf_log_product(const mf_problem *problem, const char *kernels, const char *method, int threads,
                    double seconds);

/* Hands it to a GPU's back end, even if it is empty. */
mf_status mf_device_product(const mf_context *context, mf_place place, const mf_problem *problem,
                            char *const data[]);

/* mf_run_product, for a call that overlaps, has an amax, flushes subnormal numbers or is logged. */
mf_status mf_run_with_care(const mf_context *context, const mf_problem *problem,
                           const mf_schedule *schedule, char *const data[]);

MF_INLINE mf_status mf_run_product(const mf_context *context, const mf_problem *problem,
                                   const mf_schedule *schedule, char *const data[]) {
    if (MF_UNLIKELY(mf_needs_care(context) || problem->amax || mf_out_overlaps(problem, data)))
        return mf_run_with_care(context, problem, schedule, data);
    return mf_cpu_run(context, problem, schedule, data);
}

/* All that there is to do for a result with no elements. */
MF_INLINE mf_status mf_run_empty(const mf_problem *problem, char *const data[]) {
    if (problem->amax) *(float *)data[problem->amax] = 0;
    return MF_OK;
}

/* The general product, under the names that mf_product and plans give its arguments. */
#define MF_GENERAL_PRODUCT(function) \
    { .name = (function), .a = "a", .b = "b", .addend = "addend", .types = MF_ANY_TYPES }

/* Allocates out if need be, schedules and runs. */
mf_status mf_run_call(const mf_context *context, mf_call *call, mf_tensor *out);

/* The same, after it has checked and described the call. */
mf_status mf_call_operator(const mf_operator *op, const mf_context *context, mf_tensor *out,
                           const mf_tensor *a, const mf_tensor *b,
                           const mf_product_options *options);
