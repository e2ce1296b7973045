/* The one symbol that the module exports. */
#include "cuda/blas.h"
#include "cuda/map.h"
#include "cuda/product.h"

static mf_status allocate(const mf_queue *queue, int64_t bytes, void **memory, void **record) {
    mf_visit visit;
    MF_TRY(mf_gpu_enter(queue, &visit));
    return mf_gpu_leave(&visit, mf_gpu_allocate(&visit, bytes, memory, record));
}

static void release(const mf_queue *queue, void *record) {
    mf_visit visit;
    if (mf_gpu_enter(queue, &visit) != MF_OK) return;
    mf_gpu_release(&visit, record);
    (void)mf_gpu_leave(&visit, MF_OK);
}

/* A wait would spoil a capture, so it is refused before it is tried. */
static mf_status copy_and_wait(const mf_visit *visit, void *to, int to_index, const void *from,
                               int64_t bytes) {
    const mf_queue *queue = visit->queue;
    if (visit->capture)
        return MF_FAIL(MF_ERROR_DEVICE, queue->function,
                       "the stream is being captured in a CUDA graph, so nothing can wait for it");
    /* The next call may be a captured product, which also reports any failure of this. */
    (void)mf_blas_start(visit);
    cudaError_t error = cudaSuccess;
    /* Another GPU may have no way to address a pool's memory. */
    if (to_index != queue->index)
        error = cudaMemcpyPeerAsync(to, to_index, from, queue->index, (size_t)bytes, queue->stream);
    else if (bytes)
        error = cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, queue->stream);
    if (!error) error = cudaStreamSynchronize(queue->stream);
    return mf_gpu_check(queue, error, "copy memory");
}

static mf_status transfer(const mf_queue *queue, void *to, int to_index, const void *from,
                          int64_t bytes) {
    mf_visit visit;
    MF_TRY(mf_gpu_enter(queue, &visit));
    return mf_gpu_leave(&visit, copy_and_wait(&visit, to, to_index, from, bytes));
}

static mf_status product(const mf_queue *queue, const mf_problem *problem, char *const data[],
                         const char **method) {
    mf_visit visit;
    MF_TRY(mf_gpu_enter(queue, &visit));
    return mf_gpu_leave(&visit, mf_cuda_product(&visit, problem, data, method));
}

static mf_status pointwise(const mf_queue *queue, mf_pointwise *problem, char *const data[]) {
    mf_visit visit;
    MF_TRY(mf_gpu_enter(queue, &visit));
    cudaError_t error = mf_cuda_map(queue->stream, problem, data, (mf_cuda_terms){1, 0});
    return mf_gpu_leave(&visit, mf_gpu_check(queue, error, "launch a kernel"));
}

MF_API extern const mf_backend mf_cuda_backend;
const mf_backend mf_cuda_backend = {
    MF_BACKEND_STAMP, mf_error_message, allocate, release, transfer, product, pointwise,
};
