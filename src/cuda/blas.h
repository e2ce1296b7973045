/* The calls of cuBLAS and cuBLASLt. */
#pragma once

#include "cuda/gpu.h"
#include "cuda/planner.h"

/* Handles, and the algorithms that have been found. A handle's stream and modes are shared state,
 * so each call borrows a set of its own. */
typedef struct mf_blas mf_blas;

mf_status mf_blas_borrow(const mf_visit *visit, mf_blas **blas);
void mf_blas_give_back(const mf_visit *visit, mf_blas *blas);

/* Readies the calls of one plan, and says how much workspace they need. CUBLAS_STATUS_NOT_SUPPORTED
 * means that another route should be tried, here and below. */
cublasStatus_t mf_blas_prepare(mf_blas *blas, const mf_cuda_plan *plan, int64_t *workspace_bytes);

/* Gives them their stream and that workspace. */
cublasStatus_t mf_blas_bind(mf_blas *blas, const mf_cuda_plan *plan, cudaStream_t stream,
                            char *workspace, int64_t workspace_bytes);

cublasStatus_t mf_blas_call(mf_blas *blas, mf_cuda_routine routine, const mf_gemm *gemm);
