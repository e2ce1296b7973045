#include "cuda/blas.h"

#include "cuda/descriptors.h"

#include <cublas_v2.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* A search takes tens of microseconds, which is several small products. */
enum { CACHE_SETS = 256, CACHE_WAYS = 4 };

typedef struct algorithm {
    mf_gemm_form form; /* all zeros while the entry is free */
    bool found;
    int64_t workspace_bytes;
    cublasLtMatmulAlgo_t choice;
} algorithm;

/* A GPU has one, since a thread could not make another during a capture. */
typedef struct library {
    cublasLtHandle_t lt;
    cublasHandle_t classic;
    pthread_mutex_t lock; /* for the cache, and for the classic handle's stream and modes */
    unsigned searches;
    algorithm cache[CACHE_SETS][CACHE_WAYS];
} library;

static library *_Atomic libraries[MF_MOST_GPUS];

mf_status mf_blas_check(const mf_queue *queue, cublasStatus_t status) {
    if (status == CUBLAS_STATUS_SUCCESS) return MF_OK;
    mf_status failure = status == CUBLAS_STATUS_ALLOC_FAILED ? MF_ERROR_MEMORY : MF_ERROR_DEVICE;
    return MF_FAIL(failure, queue->function, "cuBLAS failed on cuda:%d: %s", queue->index,
                   cublasGetStatusName(status));
}

/* Both handles are made at once, since a captured product may need the one that no other has. */
static cublasStatus_t make_library(int index) {
    library *made = calloc(1, sizeof *made);
    if (!made) return CUBLAS_STATUS_ALLOC_FAILED;
    cublasStatus_t status = cublasLtCreate(&made->lt);
    if (!status) {
        status = cublasCreate(&made->classic);
        if (status) (void)cublasLtDestroy(made->lt);
    }
    if (status) {
        free(made);
        return status;
    }
    pthread_mutex_init(&made->lock, NULL);
    libraries[index] = made;
    return status;
}

mf_status mf_blas_start(const mf_visit *visit) {
    static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
    const mf_queue *queue = visit->queue;
    if (libraries[queue->index]) return MF_OK;
    /* To try would spoil the capture. */
    if (visit->capture)
        return MF_FAIL(MF_ERROR_DEVICE, queue->function,
                       "cuBLAS cannot start while the stream is being captured in a CUDA graph: "
                       "run one product on cuda:%d first",
                       queue->index);
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    pthread_mutex_lock(&starting);
    cublasStatus_t status =
        libraries[queue->index] ? CUBLAS_STATUS_SUCCESS : make_library(queue->index);
    pthread_mutex_unlock(&starting);
    mf_restore_capture(mode);
    return mf_blas_check(queue, status);
}

static bool is_for(const algorithm *entry, const mf_gemm_form *form) {
    return memcmp(&entry->form, form, sizeof *form) == 0;
}

/* The form's entry, or else the one that it is to take. */
static algorithm *find_entry(library *blas, const mf_gemm_form *form) {
    uint64_t words[sizeof *form / sizeof(uint64_t)];
    memcpy(words, form, sizeof words);
    uint64_t hash = 0;
    for (int i = 0; i < MF_COUNT(words); i++) hash = mf_mix(hash, words[i]);
    algorithm *set = blas->cache[hash % CACHE_SETS];
    for (int way = 0; way < CACHE_WAYS; way++)
        if (!set[way].form.m || is_for(&set[way], form)) return &set[way];
    return &set[blas->searches % CACHE_WAYS];
}

/* "No algorithm" comes in several ways. Any other failure may pass, so it is not remembered. */
static cublasStatus_t search(library *blas, const mf_gemm *gemm, algorithm *entry) {
    mf_lt_descriptors lt;
    cublasLtMatmulHeuristicResult_t result = {0};
    int count = 0;
    blas->searches++;
    cublasStatus_t status = mf_lt_describe(gemm, &lt);
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    if (!status)
        status = cublasLtMatmulAlgoGetHeuristic(blas->lt, &lt.operation, &lt.a, &lt.b, &lt.c, &lt.d,
                                                &lt.preference, 1, &result, &count);
    mf_restore_capture(mode);
    if (status && status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE)
        return status;
    *entry = (algorithm){gemm->form, !status && count > 0 && !result.state,
                         (int64_t)result.workspaceSize, result.algo};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t mf_blas_prepare(const mf_visit *visit, const mf_cuda_plan *plan, mf_blas_job *job) {
    *job = (mf_blas_job){.visit = visit, .routine = plan->routine};
    if (plan->routine != MF_ROUTINE_LT) return CUBLAS_STATUS_SUCCESS;
    library *blas = libraries[visit->queue->index];
    pthread_mutex_lock(&blas->lock);
    algorithm *entry = find_entry(blas, &plan->gemm.form);
    cublasStatus_t status =
        is_for(entry, &plan->gemm.form) ? CUBLAS_STATUS_SUCCESS : search(blas, &plan->gemm, entry);
    if (!status && !entry->found) status = CUBLAS_STATUS_NOT_SUPPORTED;
    job->algorithm = entry->choice;
    job->workspace_bytes = entry->workspace_bytes;
    pthread_mutex_unlock(&blas->lock);
    return status;
}

static cublasStatus_t call_lt(library *blas, const mf_blas_job *job, const mf_gemm *gemm) {
    mf_lt_descriptors lt;
    cublasStatus_t status = mf_lt_describe_call(gemm, &lt);
    if (!status)
        status =
            cublasLtMatmul(blas->lt, &lt.operation, &gemm->alpha, gemm->a, &lt.a, gemm->b, &lt.b,
                           &gemm->beta, gemm->c, &lt.c, gemm->d, &lt.d, &job->algorithm,
                           job->workspace, (size_t)job->workspace_bytes, job->visit->queue->stream);
    if (status != CUBLAS_STATUS_EXECUTION_FAILED || job->visit->capture) return status;
    /* It is not launched again, since the same failure could spoil a capture. */
    pthread_mutex_lock(&blas->lock);
    *find_entry(blas, &gemm->form) = (algorithm){.form = gemm->form};
    pthread_mutex_unlock(&blas->lock);
    return status;
}

static cublasStatus_t bind(cublasHandle_t handle, const mf_blas_job *job, const mf_gemm *gemm) {
    /* Setting the stream goes back to cuBLAS's own workspace. In a capture that means memory nodes,
     * and a kept one would be shared by graphs that run at once, so there it is given none. */
    cublasStatus_t status = cublasSetStream(handle, job->visit->queue->stream);
    if (!status && (job->workspace || job->visit->capture))
        status = cublasSetWorkspace(handle, job->workspace, (size_t)job->workspace_bytes);
    /* A dot product that returned its result to the host would wait. */
    if (!status)
        status =
            cublasSetPointerMode(handle, job->routine == MF_ROUTINE_DOT ? CUBLAS_POINTER_MODE_DEVICE
                                                                        : CUBLAS_POINTER_MODE_HOST);
    if (status) return status;
    return cublasSetMathMode(handle, gemm->form.features & MF_GEMM_NARROW_SUMS
                                         ? CUBLAS_DEFAULT_MATH
                                         : CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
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

cublasStatus_t mf_blas_call(const mf_blas_job *job, const mf_gemm *gemm) {
    static cublasStatus_t (*const calls[])(cublasHandle_t, const mf_gemm *) = {
        [MF_ROUTINE_GEMM] = call_gemm, [MF_ROUTINE_GEMV] = call_gemv, [MF_ROUTINE_DOT] = call_dot};
    library *blas = libraries[job->visit->queue->index];
    if (job->routine == MF_ROUTINE_LT) return call_lt(blas, job, gemm);
    pthread_mutex_lock(&blas->lock);
    cublasStatus_t status = bind(blas->classic, job, gemm);
    if (!status) status = calls[job->routine](blas->classic, gemm);
    pthread_mutex_unlock(&blas->lock);
    return status;
}
