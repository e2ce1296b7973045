/* Working memory, and other large blocks that kernels stream through. */
#pragma once

#include "matfuse.h"

/* mf_allocate, on huge pages if the block is large enough to fill one. */
mf_status mf_allocate_large(const char *function, const char *purpose, const mf_context *context,
                            int64_t bytes, void **memory);

/* Memory for the length of one call, aligned to a cache line. Unless the context has an allocator,
 * it is the default store's. */
mf_status mf_take_scratch(const char *function, const mf_context *context, int64_t bytes,
                          char **scratch);
void mf_return_scratch(const mf_context *context, char *scratch);
