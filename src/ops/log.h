/* The lines that MATFUSE_VERBOSE asks for. */
#pragma once

#include "core/problem.h"

void mf_log_product(const mf_problem *problem, const char *kernels, const char *method, int threads,
                    double seconds);

/* For any other operator. */
void mf_log_call(const mf_context *context, const char *function, const mf_tensor *out,
                 const char *method, int threads, double seconds);
