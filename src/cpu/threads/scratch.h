/* An operator's working memory. */
#pragma once

#include "cpu/threads/store.h"

/* Memory for the length of one call, aligned to a cache line. Unless the context has an allocator,
 * it is the default store's. */
mf_status mf_take_scratch(const char *function, const mf_context *context, int64_t bytes,
                          char **scratch);
void mf_return_scratch(const mf_context *context, char *scratch);
