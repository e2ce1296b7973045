/* Runs a described product, and looks after what surrounds it: overlap, the floating-point mode,
 * and the log. */
#pragma once

#include "cpu/product/gram.h"
#include "cpu/product/schedule.h"
#include "ops/describe.h"

void mf_log_product(const mf_problem *problem, const char *kernels, const char *method, int threads,
                    double seconds);

/* Hands it to a GPU's back end, even if it is empty. */
mf_status mf_device_product(const mf_context *context, mf_place place, const mf_problem *problem,
                            char *const data[]);

/* mf_run_product, for a call that overlaps, has an amax, flushes subnormal numbers, is logged, or
 * may be a Gram matrix. */
mf_status mf_run_with_care(const mf_context *context, const mf_problem *problem,
                           const mf_schedule *schedule, char *const data[]);

MF_INLINE mf_status mf_run_product(const mf_context *context, const mf_problem *problem,
                                   const mf_schedule *schedule, char *const data[]) {
    if (MF_UNLIKELY(mf_needs_care(context) || problem->amax || mf_out_overlaps(problem, data) ||
                    mf_may_be_gram(problem, data)))
        return mf_run_with_care(context, problem, schedule, data);
    return mf_cpu_run(context, problem, schedule, data);
}

/* Only a call on the CPU whose result has elements needs a schedule. */
MF_INLINE void mf_schedule_call(const mf_context *context, mf_call *call, mf_schedule *schedule) {
    if (!call->empty && !call->place.device) mf_cpu_schedule(context, &call->problem, schedule);
}

/* Runs a call that has been scheduled, on these addresses. */
MF_INLINE mf_status mf_run_at(const mf_context *context, const mf_call *call,
                              const mf_schedule *schedule, char *const data[]) {
    const mf_problem *problem = &call->problem;
    if (MF_UNLIKELY(call->place.device))
        return mf_device_product(context, call->place, problem, data);
    if (!MF_UNLIKELY(call->empty)) return mf_run_product(context, problem, schedule, data);
    if (problem->amax) *(float *)data[problem->amax] = 0;
    return MF_OK;
}

mf_status mf_run_into_new_out(const mf_context *context, mf_call *call, const mf_schedule *schedule,
                              mf_tensor *out);

/* The same on its own addresses, once it has allocated out if need be. */
MF_INLINE mf_status mf_run_call(const mf_context *context, mf_call *call,
                                const mf_schedule *schedule, mf_tensor *out) {
    return mf_is_to_be_made(out) ? mf_run_into_new_out(context, call, schedule, out)
                                 : mf_run_at(context, call, schedule, call->data);
}
