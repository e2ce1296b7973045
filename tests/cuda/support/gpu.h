/* The GPU that a test runs on, which is the double if ON_DOUBLE is 1. MATFUSE_TEST_GPU is its
 * number. Memory gets there and back through the runtime, and so shares no fault with the library.
 */
#pragma once

#include "support/tensors.h"
#include "support/testing.h"

#if ON_DOUBLE
#include "double/double.h"
#else
#include <cuda_runtime_api.h>
#endif

#define assert_cuda(call) assert_string_equal(cudaGetErrorString(call), "no error")

typedef struct gpu_check {
    void (*run)(mf_dtype dtype);
    unsigned types;
} gpu_check;

/* Entries of a table of tests. The first runs a function in each of some types, and the second runs
 * it once. On the double, each also fails if a call is refused, or if memory is not freed. */
#define TYPED_GPU_TEST(function, types)                                            \
    {                                                                              \
#function, run_on_gpu, NULL, finish_test, &(gpu_check) { function, types } \
    }
#define GPU_TEST(function) TYPED_GPU_TEST(function, TYPE(MF_F32))

void run_on_gpu(void **state);

/* The types that the factors of a product may have. */
enum { GPU_TYPES = FLOATING_TYPES | TYPE(MF_I8) };

extern int gpu_index;

/* It names a stream of its own, which does not wait for the legacy one. */
extern mf_context gpu_context;

/* A copy with the same strides and flags, which starts on 256 bytes and lasts for the test. */
mf_tensor on_gpu(mf_tensor host);

/* Waits for the stream, and gives such a copy in temporary memory. */
mf_tensor on_host(const mf_tensor *tensor);

/* assert_values and assert_all, for a tensor on the GPU. */
void assert_gpu_values(const mf_tensor *tensor, int count, const double *values);
void assert_gpu_all(const mf_tensor *tensor, double value);

/* From now until the test ends, the random calls of tests/c/support are made on the GPU. Each must
 * leave the current device as it was and, on the double, must not wait. */
void mirror_calls(void);

#if ON_DOUBLE
/* Is called after each of those, while the double's log holds that call alone. */
extern void (*inspect_call)(void);
#endif
