/* Allocation, through the context's allocator. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

/* For a context that has no allocator of its own. */
extern MF_HIDDEN const mf_allocator mf_system_allocator;

/* Allocates memory that remembers its allocator. It starts one cache line into the allocator's
 * block. `purpose` is for the error message. */
mf_status mf_allocate(const char *function, const char *purpose, const mf_context *context,
                      int64_t bytes, void **memory);

/* NULL is allowed. */
void mf_release(void *memory);
