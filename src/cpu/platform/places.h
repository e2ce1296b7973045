/* The CPUs that OpenMP binds its threads to. */
#pragma once

#include <sched.h>

/* The kernel refuses a mask with fewer bits than it has CPUs. One cpu_set_t holds 1,024, Linux can
 * be built for 8,192, and this holds twice that. */
typedef cpu_set_t mf_cpu_mask[16];

/* A runtime that is told to bind its threads pins the main one, libgomp as soon as it is loaded.
 * Its places are then the only record of the mask that the process started with. This adds them to
 * `mask`, if `main_thread` lies within one. */
void mf_add_openmp_places(const mf_cpu_mask main_thread, mf_cpu_mask mask);
