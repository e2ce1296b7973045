/* Products on the CPU. */
#pragma once

#include "cpu/product/method.h"

/* Chooses the method for a problem whose result is not empty, and may transpose the problem.
 * Returns roughly how many cycles it takes on one core, which is more than 0. */
double mf_choose_method(const mf_context *context, mf_problem *problem, mf_schedule *schedule);

/* That, and then the threads and the method's plan. */
void mf_cpu_schedule(const mf_context *context, mf_problem *problem, mf_schedule *schedule);

MF_INLINE mf_status mf_cpu_run(const mf_context *context, const mf_problem *problem,
                               const mf_schedule *schedule, char *const data[]) {
    if (!schedule->one_call) return schedule->method->run(context, problem, schedule, data);
    mf_walk_one_call(&schedule->direct.cover, data[problem->left], data[problem->right],
                     data[MF_OUT]);
    return MF_OK;
}
