/* partition.c cuts a product into parts, and driver.c hands those to the threads. */
#pragma once

#include "cpu/product/part.h"

/* Cuts the result into parts no larger than the partition says, or finer for the threads. It
 * leaves out of the schedule any thread that would not make the product end sooner. */
void mf_cut_into_parts(const mf_problem *problem, mf_schedule *schedule);

/* Lays out a thread's scratch memory, once the partition is complete. */
void mf_lay_out_scratch(const mf_problem *problem, mf_schedule *schedule);

mf_status mf_run_parts(const mf_context *context, const mf_problem *problem,
                       const mf_schedule *schedule, char *const data[]);

/* The same parts, for a job of several products. */
extern MF_HIDDEN const mf_tasks mf_parts_as_tasks;
