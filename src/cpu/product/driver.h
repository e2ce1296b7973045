/* Hands the parts of a partition to the threads, and takes each through its sweeps. */
#pragma once

#include "cpu/product/method.h"

mf_status mf_run_parts(const mf_context *context, const mf_problem *problem,
                       const mf_schedule *schedule, char *const data[]);
