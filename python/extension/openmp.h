/* An executor on the threads of an OpenMP runtime that the process has loaded, such as PyTorch's.
 */
#pragma once

#include "support.h"

/* Has a context use up to `threads` of that runtime's. `parallel` is the address of its
 * GOMP_parallel, or NULL to keep the library's pool. */
void use_openmp(mf_context *context, long threads, void *parallel);

/* The same, with as many threads as a call of `count_threads` gives. */
bool use_counted_openmp(mf_context *context, PyObject *count_threads, void *parallel);

/* Adds _forsake_openmp(), after which every call keeps the library's pool. */
bool add_openmp(PyObject *module);
