/* Pointwise work on the CPU. */
#pragma once

#include "core/pointwise.h"

/* Runs a problem that is not empty, and reorders its axes. Out must not overlap an input, unless
 * there are stages and it is that input element for element. Returns the threads that it asked for.
 */
int mf_cpu_pointwise(const mf_context *context, mf_pointwise *problem, char *const data[]);
