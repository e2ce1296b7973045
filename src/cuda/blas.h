/* The calls of cuBLAS and cuBLASLt. */
#pragma once

#include "cuda/gpu.h"
#include "cuda/plan.h"

/* Makes the GPU's handles, which all threads share, unless it has them. */
mf_status mf_blas_start(const mf_visit *visit);

/* What the calls of one plan have in common. */
typedef struct mf_blas_job {
    const mf_visit *visit;
    mf_cuda_routine routine;
    cublasLtMatmulAlgo_t algorithm;
    char *workspace;
    int64_t workspace_bytes;
} mf_blas_job;

/* Fills in all but the workspace's address. Only cuBLASLt asks for any bytes: classic cuBLAS keeps
 * a workspace of its own, unless it is given one. */
cublasStatus_t mf_blas_prepare(const mf_visit *visit, const mf_cuda_plan *plan, mf_blas_job *job);

cublasStatus_t mf_blas_call(const mf_blas_job *job, const mf_gemm *gemm);

mf_status mf_blas_check(const mf_queue *queue, cublasStatus_t status);
