/* A call, as cuBLASLt's descriptors. They live on the caller's stack, and need no GPU. */
#pragma once

#include "cuda/gemm.h"

typedef struct mf_lt_descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, c, d;
    cublasLtMatmulPreferenceOpaque_t preference;
} mf_lt_descriptors;

/* Fills in all that a call needs, which is all but the preference. */
cublasStatus_t mf_lt_describe_call(const mf_gemm *gemm, mf_lt_descriptors *descriptors);

/* Fills in all, for a search. */
cublasStatus_t mf_lt_describe(const mf_gemm *gemm, mf_lt_descriptors *descriptors);
