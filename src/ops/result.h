/* Allocates tensors, on the CPU or on a GPU. */
#pragma once

#include "core/memory.h"

/* Gives a tensor from mf_describe_dense memory of its own, on its device. */
mf_status mf_allocate_tensor(const char *function, const mf_context *context, mf_tensor *tensor);

/* The same for an operator's result, which the context's result maker may want to make. */
mf_status mf_allocate_result(const char *function, const mf_context *context, mf_tensor *result);
