/* An executor on the threads of an OpenMP runtime that the process has loaded, such as PyTorch's.
 */
#pragma once

#include <matfuse.h>

/* Has a context use up to `threads` of that runtime's. `parallel` is the address of its
 * GOMP_parallel, or NULL to keep the library's pool. */
void use_openmp(mf_context *context, long threads, void *parallel);
