/* A test double of the CUDA runtime, cuBLAS and cuBLASLt, which works on host memory and at once.
 * It refuses what the real libraries forbid or are known to get wrong, and logs the rest. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(default)

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>

/* Each is 0 after double_reset, but for the number of devices. */
typedef enum double_setting {
    DOUBLE_DEVICES = 0,      /* 2 by default, of capability 9.0 and 8.0; a third has no pools */
    DOUBLE_NO_DRIVER = 1,    /* if 1, there is none */
    DOUBLE_NO_ALGORITHM = 2, /* a double_no_algorithm */
    DOUBLE_NO_INT8 = 3,      /* if 1, gemmEx does not support int8 */
    DOUBLE_NO_MEMORY = 4, /* which allocation from a pool fails, from 1 and from now; -1 for all */
    DOUBLE_STRICT = 5,    /* if 1, only the double's own allocations are device memory */
    DOUBLE_NO_START = 6,  /* if 1, cublasCreate has no memory */
    DOUBLE_LT_STATUS = 7, /* the status with which cublasLtMatmul fails, */
    DOUBLE_LT_GRACE = 8,  /* after so many more calls */
    DOUBLE_SETTING_COUNT,
} double_setting;

/* The ways in which cuBLASLt says that it has no algorithm. */
typedef enum double_no_algorithm {
    DOUBLE_BY_STATUS = 1,
    DOUBLE_BY_COUNT = 2,
    DOUBLE_BY_STATE = 3,
    DOUBLE_BY_MATMUL = 4, /* the search finds one, which cublasLtMatmul then does not support */
} double_no_algorithm;

typedef enum double_kind {
    DOUBLE_GEMM = 0,
    DOUBLE_GEMV = 1,
    DOUBLE_DOT = 2,
    DOUBLE_DOTC = 3,
    DOUBLE_LT_MATMUL = 4,
    DOUBLE_HEURISTIC = 5,
    DOUBLE_KERNEL = 6,
    DOUBLE_MEMCPY = 7,
    DOUBLE_MEMSET = 8,
    DOUBLE_ALLOCATE = 9,
    DOUBLE_FREE = 10,
    DOUBLE_WAIT = 11,
    DOUBLE_GROW = 12,    /* a pool takes memory from the driver */
    DOUBLE_FAILURE = 13, /* cublasLtMatmul does a part of its work, and fails */
    DOUBLE_KIND_COUNT,
} double_kind;

/* A call that was accepted. Members that its kind lacks are zero. */
typedef struct double_call {
    double_kind kind;
    int device;
    cudaStream_t stream;
    int64_t m, n, k, batch;
    const void *a, *b, *c, *d;
    cudaDataType a_type, d_type;
    cublasOperation_t a_operation, b_operation;
    cublasLtEpilogue_t epilogue;
    bool tf32, narrow_sums, fast_sums;
    bool scalar_scales, vector_scales, d_scale, amax;
    size_t bytes; /* copied, set or allocated, or a product's workspace */
} double_call;

void double_set(double_setting setting, int64_t value);

/* Restores the settings, and forgets the calls and the refusals. */
void double_reset(void);

void double_forget_calls(void);
int64_t double_count(double_kind kind);
double_call double_latest(double_kind kind);

/* How many calls were refused, and why the first was. */
int64_t double_refusals(void);
const char *double_first_refusal(void);

/* Whether this thread has ever made the device current, which would give it a context. */
bool double_has_used(int device);

/* The allocations from pools that have not been freed. */
int64_t double_live_allocations(void);

/* From now on, this thread's work on any other stream is refused. NULL lifts the rule. */
void double_expect_stream(cudaStream_t stream);

/* For the stand-in of our kernel, which does its work only if this succeeds. */
cudaError_t double_note_launch(cudaStream_t stream);

#pragma GCC visibility pop
