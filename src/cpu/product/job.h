/* Several products as one job for the threads. Each has the method, and so the bits, that it would
 * have alone. */
#pragma once

#include "core/problem.h"

/* Describes one of a job's products, which is of single matrices and has a floating-point sum.
 * Returns false if it has nothing to do. Any thread may call this, and more than once. */
typedef bool mf_describer(const void *argument, int64_t index, mf_problem *problem, char *data[]);

typedef struct mf_job {
    const char *function;
    int64_t count;
    mf_describer *describe;
    const void *argument;
} mf_job;

/* No result may overlap another, or an input. If this fails, it has written nothing. */
mf_status mf_run_job(const mf_context *context, const mf_job *job, int *threads);
