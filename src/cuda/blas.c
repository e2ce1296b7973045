#include "cuda/blas.h"

#include "cuda/descriptors.h"

#include <cublas_v2.h>
#include <stdlib.h>
#include <string.h>

/* A search takes tens of microseconds, which is several small products. */
enum { CACHE_SETS = 256, CACHE_WAYS = 4 };

/* gemv and dot keep only partial sums there. */
enum { VECTOR_WORKSPACE_BYTES = 4 << 20 };

typedef struct algorithm {
    mf_gemm_form form; /* all zeros while the entry is free */
    bool found;
    int64_t workspace_bytes;
    cublasLtMatmulAlgo_t choice;
} algorithm;

struct mf_blas {
    mf_spare link;
    cublasLtHandle_t lt; /* each is made when it is first needed */
    cublasHandle_t classic;
    /* For the plan in hand: */
    const algorithm *chosen;
    cudaStream_t stream;
    char *workspace;
    unsigned searches;
    algorithm cache[CACHE_SETS][CACHE_WAYS];
};

mf_status mf_blas_borrow(const mf_visit *visit, mf_blas **blas) {
    *blas = (mf_blas *)mf_gpu_borrow(visit);
    if (!*blas) *blas = calloc(1, sizeof **blas);
    if (*blas) return MF_OK;
    return MF_FAIL(MF_ERROR_MEMORY, visit->queue->function,
                   "out of memory: cannot allocate %zu bytes for cuBLAS's handles", sizeof **blas);
}

void mf_blas_give_back(const mf_visit *visit, mf_blas *blas) {
    mf_gpu_give_back(visit, &blas->link);
}

static cublasStatus_t make_handle(mf_blas *blas, bool lt) {
    if (lt ? blas->lt != NULL : blas->classic != NULL) return CUBLAS_STATUS_SUCCESS;
    cublasLtHandle_t made_lt = blas->lt;
    cublasHandle_t made = blas->classic;
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    cublasStatus_t status = lt ? cublasLtCreate(&made_lt) : cublasCreate(&made);
    mf_restore_capture(mode);
    if (status) return status;
    blas->lt = made_lt;
    blas->classic = made;
    return status;
}

static algorithm *find_set(mf_blas *blas, const mf_gemm_form *form) {
    uint64_t words[sizeof *form / sizeof(uint64_t)];
    memcpy(words, form, sizeof words);
    uint64_t hash = 0;
    for (int i = 0; i < MF_COUNT(words); i++) hash = mf_mix(hash, words[i]);
    return blas->cache[hash % CACHE_SETS];
}

/* "No algorithm" comes in several ways. Any other failure may pass, so it is not remembered. */
static cublasStatus_t search(mf_blas *blas, const mf_gemm *gemm, algorithm *entry) {
    mf_lt_descriptors lt;
    cublasLtMatmulHeuristicResult_t result = {0};
    int count = 0;
    cublasStatus_t status = mf_lt_describe(gemm, &lt);
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    if (!status)
        status = cublasLtMatmulAlgoGetHeuristic(blas->lt, &lt.operation, &lt.a, &lt.b, &lt.c, &lt.d,
                                                &lt.preference, 1, &result, &count);
    mf_restore_capture(mode);
    if (status && status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    *entry = (algorithm){gemm->form, !status && count > 0 && !result.state,
                         (int64_t)result.workspaceSize, result.algo};
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t choose_algorithm(mf_blas *blas, const mf_gemm *gemm) {
    algorithm *set = find_set(blas, &gemm->form);
    int way = 0;
    while (way < CACHE_WAYS && set[way].form.m &&
           memcmp(&set[way].form, &gemm->form, sizeof gemm->form) != 0)
        way++;
    if (way == CACHE_WAYS || !set[way].form.m) {
        if (way == CACHE_WAYS) way = (int)(blas->searches % CACHE_WAYS);
        blas->searches++;
        cublasStatus_t status = search(blas, gemm, &set[way]);
        if (status) return status;
    }
    blas->chosen = &set[way];
    return set[way].found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t mf_blas_prepare(mf_blas *blas, const mf_cuda_plan *plan, int64_t *workspace_bytes) {
    *workspace_bytes =
        plan->routine == MF_ROUTINE_GEMM ? MF_GEMM_WORKSPACE_BYTES : VECTOR_WORKSPACE_BYTES;
    cublasStatus_t status = make_handle(blas, plan->routine == MF_ROUTINE_LT);
    if (status || plan->routine != MF_ROUTINE_LT) return status;
    status = choose_algorithm(blas, &plan->gemm);
    if (!status) *workspace_bytes = blas->chosen->workspace_bytes;
    return status;
}

cublasStatus_t mf_blas_bind(mf_blas *blas, const mf_cuda_plan *plan, cudaStream_t stream,
                            char *workspace, int64_t workspace_bytes) {
    blas->stream = stream;
    blas->workspace = workspace_bytes ? workspace : NULL;
    if (plan->routine == MF_ROUTINE_LT) return CUBLAS_STATUS_SUCCESS;
    /* Setting the stream drops the workspace, so it comes first. */
    cublasStatus_t status = cublasSetStream(blas->classic, stream);
    if (!status) status = cublasSetWorkspace(blas->classic, workspace, (size_t)workspace_bytes);
    /* A dot product that returned its result to the host would wait. */
    if (!status)
        status = cublasSetPointerMode(blas->classic, plan->routine == MF_ROUTINE_DOT
                                                         ? CUBLAS_POINTER_MODE_DEVICE
                                                         : CUBLAS_POINTER_MODE_HOST);
    if (status) return status;
    return cublasSetMathMode(blas->classic, plan->gemm.form.features & MF_GEMM_NARROW_SUMS
                                                ? CUBLAS_DEFAULT_MATH
                                                : CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

static cublasStatus_t call_lt(const mf_blas *blas, const mf_gemm *gemm) {
    mf_lt_descriptors lt;
    cublasStatus_t status = mf_lt_describe_call(gemm, &lt);
    if (!status)
        status =
            cublasLtMatmul(blas->lt, &lt.operation, &gemm->alpha, gemm->a, &lt.a, gemm->b, &lt.b,
                           &gemm->beta, gemm->c, &lt.c, gemm->d, &lt.d, &blas->chosen->choice,
                           blas->workspace, (size_t)blas->chosen->workspace_bytes, blas->stream);
    return status == CUBLAS_STATUS_INVALID_VALUE ? CUBLAS_STATUS_NOT_SUPPORTED : status;
}

static cublasStatus_t call_gemm(cublasHandle_t handle, const mf_gemm *gemm) {
    const mf_gemm_form *form = &gemm->form;
    const mf_gemm_matrix *a = &form->a;
    const mf_gemm_matrix *b = &form->b;
    const mf_gemm_matrix *d = &form->d;
    if (form->batch == 1)
        return cublasGemmEx_64(handle, a->operation, b->operation, form->m, form->n, form->k,
                               &gemm->alpha, gemm->a, a->type, a->ld, gemm->b, b->type, b->ld,
                               &gemm->beta, gemm->d, d->type, d->ld, form->compute,
                               CUBLAS_GEMM_DEFAULT);
    return cublasGemmStridedBatchedEx_64(
        handle, a->operation, b->operation, form->m, form->n, form->k, &gemm->alpha, gemm->a,
        a->type, a->ld, a->stride, gemm->b, b->type, b->ld, b->stride, &gemm->beta, gemm->d,
        d->type, d->ld, d->stride, form->batch, form->compute, CUBLAS_GEMM_DEFAULT);
}

static cublasStatus_t call_gemv(cublasHandle_t handle, const mf_gemm *gemm) {
    const mf_gemm_form *form = &gemm->form;
    cublasOperation_t op = form->a.operation;
    /* Its sizes are those of the matrix as it is stored. */
    int64_t m = op == CUBLAS_OP_N ? form->m : form->k;
    int64_t n = op == CUBLAS_OP_N ? form->k : form->m;
    const void *alpha = &gemm->alpha;
    const void *beta = &gemm->beta;
    const void *a = gemm->a;
    const void *x = gemm->b;
    void *y = gemm->d;
    int64_t lda = form->a.ld;
    int64_t incx = form->b.ld;
    int64_t incy = form->d.ld;
    switch (form->a.type) {
    case CUDA_R_32F: return cublasSgemv_64(handle, op, m, n, alpha, a, lda, x, incx, beta, y, incy);
    case CUDA_R_64F: return cublasDgemv_64(handle, op, m, n, alpha, a, lda, x, incx, beta, y, incy);
    case CUDA_C_32F: return cublasCgemv_64(handle, op, m, n, alpha, a, lda, x, incx, beta, y, incy);
    default: return cublasZgemv_64(handle, op, m, n, alpha, a, lda, x, incx, beta, y, incy);
    }
}

/* It is the first vector that cuBLAS conjugates. */
static cublasStatus_t call_dot(cublasHandle_t handle, const mf_gemm *gemm) {
    const mf_gemm_form *form = &gemm->form;
    bool swapped = form->b.operation == CUBLAS_OP_C;
    const mf_gemm_matrix *x = swapped ? &form->b : &form->a;
    const mf_gemm_matrix *y = swapped ? &form->a : &form->b;
    return (x->operation == CUBLAS_OP_C ? cublasDotcEx_64 : cublasDotEx_64)(
        handle, form->k, swapped ? gemm->b : gemm->a, x->type, x->ld, swapped ? gemm->a : gemm->b,
        y->type, y->ld, gemm->d, form->d.type, form->scale_type);
}

cublasStatus_t mf_blas_call(mf_blas *blas, mf_cuda_routine routine, const mf_gemm *gemm) {
    switch (routine) {
    case MF_ROUTINE_LT: return call_lt(blas, gemm);
    case MF_ROUTINE_GEMV: return call_gemv(blas->classic, gemm);
    case MF_ROUTINE_DOT: return call_dot(blas->classic, gemm);
    default: return call_gemm(blas->classic, gemm);
    }
}
