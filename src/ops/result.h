/* Allocates tensors, on the CPU or on a GPU. */
#pragma once

#include "core/memory.h"
#include "core/tensor.h"

/* Gives a tensor from mf_describe_dense memory of its own, on its device. */
mf_status mf_allocate_tensor(const char *function, const mf_context *context, mf_tensor *tensor);

/* Makes such a tensor of this type and shape, with its memory. */
mf_status mf_make_dense(const char *function, const mf_context *context, mf_place place,
                        mf_dtype dtype, int rank, const int64_t *sizes, mf_tensor *tensor);

/* mf_allocate_tensor for an operator's result, unless the context's result maker makes that. */
mf_status mf_allocate_result(const char *function, const mf_context *context, mf_tensor *result);
