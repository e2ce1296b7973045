/* What the parts of the double share. A function that returns false has counted a refusal. */
#pragma once

#include "core/compiler.h"
#include "double.h"

/* record.c */

int64_t setting(double_setting which);

/* Counts one allocation, and says whether it is the one to fail. */
bool is_out_of_memory(void);

/* Counts one call of cublasLtMatmul, and gives the status that it is to fail with, if any. */
cublasStatus_t next_lt_status(void);

MF_PRINTF(1) bool refuse(const char *format, ...);

/* Refuses in the words of the rule, which goes on from "needs". */
bool require(bool holds, const char *function, const char *rule);

void log_call(double_call call);

/* runtime.c */

int current_device(void);

/* The current device's, such as 90 for 9.0. */
int capability(void);

bool has_gpu(void);

/* A number for the stream's capture, or 0. */
uint64_t capture_of(cudaStream_t stream);

static inline bool is_capturing(cudaStream_t stream) { return capture_of(stream) != 0; }

bool check_stream(const char *function, cudaStream_t stream);

/* For what allocates or waits behind the scenes, which would end a capture. */
bool check_not_capturing(const char *function);

/* For making a handle, which no capture mode is known to make safe. */
bool check_may_start(const char *function);

/* Leaves the error for cudaGetLastError too. */
cudaError_t fail_with(cudaError_t error);

/* memory.c */

bool check_memory(const char *function, const char *name, const void *address, int64_t bytes);
bool check_host_scalar(const char *function, const void *address);

/* Overwrites some of it, as a real product may. */
bool use_workspace(const char *function, void *address, size_t bytes, cudaStream_t stream);

void finish_stream(cudaStream_t stream);

/* What a wait does to every pool. */
void trim_pools(void);

/* product.c */

/* A batch of column-major matrices, with rows and columns as stored. Steps count elements. */
typedef struct matrix {
    const void *data;
    cudaDataType type;
    int64_t rows, columns;
    int64_t row_step, ld, batch_step;
} matrix;

/* d = d_scale * epilogue(alpha * a_scale * b_scale * op(a) op(b) + beta * c + bias) */
typedef struct product {
    const char *function;
    matrix a, b, c, d;
    cublasOperation_t a_operation, b_operation;
    int64_t batch;
    cudaDataType scale_type; /* of alpha and beta, and of the arithmetic */
    const void *alpha, *beta;
    bool tf32;
    cublasLtEpilogue_t epilogue;
    matrix bias;
    bool vector_scales;
    const float *a_scale, *b_scale, *d_scale;
    float *amax;
} product;

/* 0 for a type that the double does not know. */
int size_of(cudaDataType type);

static inline bool is_complex(cudaDataType type) {
    return type == CUDA_C_32F || type == CUDA_C_64F;
}

static inline bool is_half(cudaDataType type) { return type == CUDA_R_16F || type == CUDA_R_16BF; }

static inline bool is_fp8(cudaDataType type) {
    return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2;
}

/* To a power of two. */
static inline bool is_aligned(const void *address, size_t alignment) {
    return ((uintptr_t)address & (alignment - 1)) == 0;
}

static inline int64_t depth_of(const product *p) {
    return p->a_operation == CUBLAS_OP_N ? p->a.columns : p->a.rows;
}

/* The type of alpha that goes with these types of a, b and d, or -1 if none does. */
int scale_type_for(const product *p, cublasComputeType_t compute);

/* The operations, sizes and leading dimensions, but no address. */
bool check_shapes(const product *p);

/* Checks the addresses, computes, and logs `call` with the product's details. */
bool run_product(const product *p, double_call call);
