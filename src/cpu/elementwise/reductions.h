/* Sums and maxima along one axis, on the CPU. */
#pragma once

#include "core/functions.h"
#include "matfuse.h"

/* For the tensors of mf_reduce. */
void mf_cpu_reduce(const mf_context *context, mf_reduction reduction, const mf_tensor *out,
                   const mf_tensor *input, int axis);
