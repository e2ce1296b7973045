/* One call of cuBLAS or cuBLASLt, in their column-major terms:
 *
 *     d = scale_d * epilogue(alpha * scale_a * scale_b * op(a) @ op(b) + beta * c + bias) */
#pragma once

#include "core/arithmetic.h"
#include "core/types.h"

#include <cublasLt.h>

#define MF_GEMM_HAS_SCALE_VECTORS (CUBLAS_VER_MAJOR * 100 + CUBLAS_VER_MINOR >= 1209)

typedef struct mf_gemm_matrix {
    int64_t ld;     /* in elements; for a vector of gemv or dot, its increment */
    int64_t stride; /* from one matrix of the batch to the next */
    cudaDataType type;
    cublasOperation_t operation;
    int64_t alignment; /* of every address that it is given, up to 256 */
} mf_gemm_matrix;

/* What a cuBLASLt call has beside its matrices. */
enum {
    MF_GEMM_SCALE_A = 1,
    MF_GEMM_SCALE_B = 2,
    MF_GEMM_SCALE_VECTORS = 4, /* both of those have one value for each row or column of d */
    MF_GEMM_SCALE_D = 8,
    MF_GEMM_AMAX = 16,
    MF_GEMM_FAST_SUMS = 32,
    MF_GEMM_NARROW_SUMS = 64,
    MF_GEMM_READS_C = 128,
    MF_GEMM_IN_PLACE = 256,
};

/* All that the choice of an algorithm depends on. It is compared as bytes, so it has no padding. */
typedef struct mf_gemm_form {
    int64_t m, n, k, batch;
    mf_gemm_matrix a, b, c, d;
    cublasComputeType_t compute;
    cudaDataType scale_type; /* of alpha and beta */
    cublasLtEpilogue_t epilogue;
    cudaDataType bias_type;
    int32_t bias_alignment;
    uint32_t features;
} mf_gemm_form;

_Static_assert(sizeof(mf_gemm_form) == 4 * 8 + 4 * 32 + 6 * 4, "no padding");

/* alpha or beta, as the scale type has it. */
typedef union mf_gemm_scalar {
    _Alignas(16) double f64[2];
    float f32[2];
    int32_t i32;
} mf_gemm_scalar;

typedef struct mf_gemm {
    mf_gemm_form form;
    mf_gemm_scalar alpha, beta;
    const char *a, *b, *c;
    char *d;
    const char *bias, *scale_a, *scale_b, *scale_d;
    char *amax;
} mf_gemm;

/* The size that NVIDIA advises for Hopper. */
enum { MF_GEMM_WORKSPACE_BYTES = 32 << 20, MF_GEMM_ALIGNMENT = 256 };

static inline cudaDataType mf_gemm_type(mf_dtype dtype) {
    static const cudaDataType types[MF_TYPE_COUNT] = {
        [MF_F32] = CUDA_R_32F,         [MF_F64] = CUDA_R_64F, [MF_F16] = CUDA_R_16F,
        [MF_BF16] = CUDA_R_16BF,       [MF_C64] = CUDA_C_32F, [MF_C128] = CUDA_C_64F,
        [MF_I8] = CUDA_R_8I,           [MF_I32] = CUDA_R_32I, [MF_F8_E4M3FN] = CUDA_R_8F_E4M3,
        [MF_F8_E5M2] = CUDA_R_8F_E5M2,
    };
    return types[dtype];
}

static inline mf_gemm_scalar mf_make_gemm_scalar(cudaDataType type, mf_number number) {
    if (type == CUDA_R_32I) return (mf_gemm_scalar){.i32 = (int32_t)number.integer};
    if (type == CUDA_R_64F || type == CUDA_C_64F)
        return (mf_gemm_scalar){.f64 = {number.real, number.imaginary}};
    return (mf_gemm_scalar){.f32 = {(float)number.real, (float)number.imaginary}};
}
