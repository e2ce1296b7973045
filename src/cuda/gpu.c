#include "cuda/gpu.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { LEAST_CAPABILITY = 80 };

/* A pool gives back to the driver, at each wait, what it holds beyond this. It is enough for the
 * workspace and the f32 sums of a large layer. */
static const uint64_t kept_bytes = 256 << 20;

/* A tensor's memory. */
typedef struct block {
    void *memory;
    uint64_t capture; /* the one that allocated it */
    /* While it waits to be freed: */
    struct block *next;
    const void *stream;
} block;

struct mf_gpu {
    atomic_bool ready;
    int capability;
    /* Memory in use counts towards what a pool keeps, so tensors would crowd out scratch memory. */
    cudaMemPool_t tensors, scratch;
    block *_Atomic waiting; /* for a capture to end */
};

static mf_gpu gpus[MF_MOST_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The driver's, since the runtime cannot put back the lack of a current device: it would take that
 * for device 0, and make a context there, of hundreds of MiB. */
static CUresult (*_Atomic get_context)(CUcontext *);
static CUresult (*_Atomic set_context)(CUcontext);

/* The runtime's has other arguments in CUDA 12 than in 13. */
typedef CUresult capture_query(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                               const CUgraphNode **, size_t *);
static capture_query *_Atomic get_capture;

mf_status mf_gpu_check(const mf_queue *queue, cudaError_t error, const char *action) {
    if (error == cudaSuccess) return MF_OK;
    (void)cudaGetLastError(); /* or the next launch would report it again */
    return MF_FAIL(error == cudaErrorMemoryAllocation ? MF_ERROR_MEMORY : MF_ERROR_DEVICE,
                   queue->function, "cuda:%d failed to %s: %s", queue->index, action,
                   cudaGetErrorString(error));
}

static mf_status find_entry_point(const mf_queue *queue, const char *name, void **function) {
    enum cudaDriverEntryPointQueryResult result = cudaDriverEntryPointSuccess;
    cudaError_t error =
        cudaGetDriverEntryPointByVersion(name, function, 12000, cudaEnableDefault, &result);
    return mf_gpu_check(queue, !error && result ? cudaErrorSymbolNotFound : error,
                        "find the driver's functions");
}

static mf_status find_driver(const mf_queue *queue) {
    void *get = NULL;
    void *set = NULL;
    void *query = NULL;
    MF_TRY(find_entry_point(queue, "cuCtxGetCurrent", &get));
    MF_TRY(find_entry_point(queue, "cuCtxSetCurrent", &set));
    MF_TRY(find_entry_point(queue, "cuStreamGetCaptureInfo", &query));
    get_capture = (capture_query *)query;
    get_context = (CUresult(*)(CUcontext *))get;
    set_context = (CUresult(*)(CUcontext))set;
    return MF_OK;
}

static mf_status find(const mf_queue *queue) {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    bool no_driver = error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary;
    if (!no_driver && error != cudaErrorNoDevice) MF_TRY(mf_gpu_check(queue, error, "start"));
    (void)cudaGetLastError();
    if (no_driver)
        return MF_FAIL(MF_ERROR_DEVICE, queue->function,
                       "the NVIDIA driver is missing, or is too old for CUDA %d",
                       CUDART_VERSION / 1000);
    if (error || queue->index >= count)
        return MF_FAIL(MF_ERROR_DEVICE, queue->function,
                       "the GPU cuda:%d is missing: the driver shows %d", queue->index,
                       error ? 0 : count);
    if (queue->index >= MF_MOST_GPUS)
        return MF_FAIL(MF_ERROR_LIMIT, queue->function, "cuda:%d is past the limit of %d GPUs",
                       queue->index, MF_MOST_GPUS);
    return find_driver(queue);
}

/* The pools are our own, so that their setting changes nothing for the rest of the program. */
static mf_status make_pool(const mf_queue *queue, cudaMemPool_t *pool) {
    struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                          .location = {cudaMemLocationTypeDevice, queue->index}};
    cudaMemPool_t made = NULL;
    MF_TRY(mf_gpu_check(queue, cudaMemPoolCreate(&made, &properties), "make a memory pool"));
    /* Without it the pool is slower, and no less right. */
    if (cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &(uint64_t){kept_bytes}))
        (void)cudaGetLastError();
    *pool = made;
    return MF_OK;
}

static mf_status set_up(const mf_queue *queue, mf_gpu *gpu) {
    int major = 0;
    int minor = 0;
    cudaError_t error =
        cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, queue->index);
    if (!error)
        error = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, queue->index);
    MF_TRY(mf_gpu_check(queue, error, "describe itself"));
    gpu->capability = major * 10 + minor;
    if (gpu->capability < LEAST_CAPABILITY)
        return MF_FAIL(MF_ERROR_DEVICE, queue->function,
                       "cuda:%d has compute capability %d.%d, but 8.0 or later is needed",
                       queue->index, major, minor);
    if (!gpu->tensors) MF_TRY(make_pool(queue, &gpu->tensors));
    MF_TRY(make_pool(queue, &gpu->scratch));
    atomic_store_explicit(&gpu->ready, true, memory_order_release);
    return MF_OK;
}

static MF_COLD mf_status first_visit(const mf_queue *queue, mf_gpu *gpu) {
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    pthread_mutex_lock(&lock);
    mf_status status = atomic_load(&gpu->ready) ? MF_OK : set_up(queue, gpu);
    pthread_mutex_unlock(&lock);
    mf_restore_capture(mode);
    return status;
}

static bool is_ready(int index) {
    return index < MF_MOST_GPUS && atomic_load_explicit(&gpus[index].ready, memory_order_acquire);
}

/* A capture that has been spoiled has no number. Nor has that of a blocking stream, as the legacy
 * stream sees it, whose work would then spoil it. */
static const uint64_t unnumbered = UINT64_MAX;

static uint64_t capture_of(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUresult error = get_capture(stream, &status, &id, NULL, NULL, NULL);
    if (error) return error == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? unnumbered : 0;
    if (status == CU_STREAM_CAPTURE_STATUS_NONE) return 0;
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id + 1 : unnumbered;
}

/* One handle stands for another stream on each thread. */
static const void *identity_of(cudaStream_t stream) {
    static _Thread_local char own;
    return stream == cudaStreamPerThread ? (const void *)&own : stream;
}

void mf_gpu_free(const mf_visit *visit, void *memory) {
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    if (cudaFreeAsync(memory, visit->queue->stream)) (void)cudaGetLastError();
    mf_restore_capture(mode);
}

/* Only the visit's stream is known still to exist, and only it follows the work on its blocks. */
static MF_COLD void free_waiting(const mf_visit *visit) {
    pthread_mutex_lock(&lock);
    block *others = NULL;
    for (block *each = visit->gpu->waiting, *next = NULL; each; each = next) {
        next = each->next;
        if (each->stream == identity_of(visit->queue->stream)) {
            mf_gpu_free(visit, each->memory);
            free(each);
        } else {
            each->next = others;
            others = each;
        }
    }
    visit->gpu->waiting = others;
    pthread_mutex_unlock(&lock);
}

mf_status mf_gpu_enter(const mf_queue *queue, mf_visit *visit) {
    bool ready = is_ready(queue->index);
    if (!ready) MF_TRY(find(queue));
    *visit = (mf_visit){.queue = queue, .gpu = &gpus[queue->index]};
    (void)get_context(&visit->previous);
    mf_status status =
        mf_gpu_check(queue, cudaSetDevice(queue->index), "become the current device");
    if (status == MF_OK && !ready) status = first_visit(queue, visit->gpu);
    if (status != MF_OK) return mf_gpu_leave(visit, status);
    visit->capability = visit->gpu->capability;
    visit->capture = capture_of(queue->stream);
    if (!visit->capture && visit->gpu->waiting) free_waiting(visit);
    return MF_OK;
}

mf_status mf_gpu_leave(const mf_visit *visit, mf_status status) {
    (void)set_context(visit->previous);
    return status;
}

static mf_status allocate(const mf_visit *visit, cudaMemPool_t pool, int64_t bytes, void **memory) {
    const mf_queue *queue = visit->queue;
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    cudaError_t error = cudaMallocFromPoolAsync(memory, (size_t)bytes, pool, queue->stream);
    mf_restore_capture(mode);
    mf_status status = mf_gpu_check(queue, error, "allocate memory");
    if (status == MF_ERROR_MEMORY)
        mf_set_error(queue->function, "out of memory: cannot allocate %" PRId64 " bytes on cuda:%d",
                     bytes, queue->index);
    return status;
}

mf_status mf_gpu_scratch(const mf_visit *visit, int64_t bytes, char **memory) {
    void *allocated = NULL;
    MF_TRY(allocate(visit, visit->gpu->scratch, bytes, &allocated));
    *memory = allocated;
    return MF_OK;
}

mf_status mf_gpu_allocate(const mf_visit *visit, int64_t bytes, void **memory, void **record) {
    block *made = malloc(sizeof *made);
    if (!made)
        return MF_FAIL(MF_ERROR_MEMORY, visit->queue->function,
                       "out of memory: cannot allocate %zu bytes for out", sizeof *made);
    mf_status status = allocate(visit, visit->gpu->tensors, bytes, memory);
    if (status != MF_OK) {
        free(made);
        return status;
    }
    *made = (block){.memory = *memory, .capture = visit->capture};
    *record = made;
    return MF_OK;
}

/* A graph can free only what it allocates, and that goes with the graph if a capture is spoiled. */
void mf_gpu_release(const mf_visit *visit, void *record) {
    block *freed = record;
    if (!visit->capture || visit->capture == freed->capture ||
        (visit->capture == unnumbered && freed->capture)) {
        mf_gpu_free(visit, freed->memory);
        free(freed);
        return;
    }
    freed->stream = identity_of(visit->queue->stream);
    pthread_mutex_lock(&lock);
    freed->next = visit->gpu->waiting;
    visit->gpu->waiting = freed;
    pthread_mutex_unlock(&lock);
}
