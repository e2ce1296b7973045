/* Operators on rows, on the CPU. */
#pragma once

#include "core/rows.h"

/* Runs a problem that is not empty, and reorders its outer axes. Out must not overlap an input,
 * unless it is the source or the residual element for element. `threads` gets the count that it
 * asked for. */
mf_status mf_cpu_rows(const mf_context *context, mf_rows *problem, char *const data[],
                      int *threads);
