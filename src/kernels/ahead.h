/* How far ahead elementwise loops prefetch. */
#pragma once

#include "kernels/vector.h"

/* From L3 or memory, one long run comes a tenth faster for it on Zen 5. A short one is an
 * epilogue's, or in a buffer, so its loop asks only for the line that it is about to load. */
MF_INLINE int64_t bytes_ahead(int64_t run_bytes) { return run_bytes >= 4096 ? 1024 : 0; }

/* Narrower vectors would ask for each line several times. */
MF_INLINE void fetch_ahead(const char *next, int64_t ahead) {
    if (VECTOR_BYTES >= MF_CACHE_LINE) __builtin_prefetch(next + ahead);
}
