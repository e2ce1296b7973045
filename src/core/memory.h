/* Allocation, through the context's allocator. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

/* For a context that has no allocator of its own. */
extern MF_HIDDEN const mf_allocator mf_system_allocator;

/* Allocates memory that remembers its allocator. It starts one cache line past a multiple of
 * `alignment`, a power of two no smaller than a line. `purpose` is for the error message. */
mf_status mf_allocate(const char *function, const char *purpose, const mf_context *context,
                      int64_t bytes, size_t alignment, void **memory);

/* NULL is allowed. */
void mf_release(void *memory);

/* Gives a tensor from mf_describe_dense memory of its own, on its device. */
mf_status mf_allocate_tensor(const char *function, const mf_context *context, mf_tensor *tensor);

/* The same for an operator's result, which the context's result maker may want to make. */
mf_status mf_allocate_result(const char *function, const mf_context *context, mf_tensor *result);
