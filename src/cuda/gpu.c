#include "cuda/gpu.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

enum { MOST_GPUS = 64, LEAST_CAPABILITY = 80 };

/* A pool gives back to the driver, at each wait, what it holds beyond this. It is enough for the
 * workspace and the f32 sums of a large layer. */
static const uint64_t kept_bytes = 256 << 20;

struct mf_gpu {
    atomic_bool ready;
    int capability;
    cudaMemPool_t pool;
    mf_spare *spares;
};

static mf_gpu gpus[MOST_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

mf_status mf_gpu_check(const mf_queue *queue, cudaError_t error, const char *action) {
    if (error == cudaSuccess) return MF_OK;
    (void)cudaGetLastError(); /* or the next launch would report it again */
    return MF_FAIL(error == cudaErrorMemoryAllocation ? MF_ERROR_MEMORY : MF_ERROR_DEVICE,
                   queue->function, "cuda:%d failed to %s: %s", queue->index, action,
                   cudaGetErrorString(error));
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
    if (queue->index >= MOST_GPUS)
        return MF_FAIL(MF_ERROR_LIMIT, queue->function, "cuda:%d is past the limit of %d GPUs",
                       queue->index, MOST_GPUS);
    return MF_OK;
}

/* The pool is our own, so that its setting changes nothing for the rest of the program. */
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
    struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                          .location = {cudaMemLocationTypeDevice, queue->index}};
    MF_TRY(mf_gpu_check(queue, cudaMemPoolCreate(&gpu->pool, &properties), "make a memory pool"));
    /* Without it the pool is slower, and no less right. */
    if (cudaMemPoolSetAttribute(gpu->pool, cudaMemPoolAttrReleaseThreshold,
                                &(uint64_t){kept_bytes}))
        (void)cudaGetLastError();
    atomic_store_explicit(&gpu->ready, true, memory_order_release);
    return MF_OK;
}

static MF_COLD mf_status first_visit(const mf_queue *queue) {
    MF_TRY(find(queue));
    mf_gpu *gpu = &gpus[queue->index];
    enum cudaStreamCaptureMode mode = mf_begin_set_up();
    pthread_mutex_lock(&lock);
    mf_status status = atomic_load(&gpu->ready) ? MF_OK : set_up(queue, gpu);
    pthread_mutex_unlock(&lock);
    mf_end_set_up(mode);
    return status;
}

mf_status mf_gpu_enter(const mf_queue *queue, mf_visit *visit) {
    if (queue->index >= MOST_GPUS ||
        !atomic_load_explicit(&gpus[queue->index].ready, memory_order_acquire))
        MF_TRY(first_visit(queue));
    mf_gpu *gpu = &gpus[queue->index];
    *visit = (mf_visit){.queue = queue, .gpu = gpu, .capability = gpu->capability};
    cudaError_t error = cudaGetDevice(&visit->previous);
    /* Also for the same device: a new thread has no context until then, and cuBLAS needs one. */
    if (!error) error = cudaSetDevice(queue->index);
    return mf_gpu_check(queue, error, "become the current device");
}

void mf_gpu_leave(const mf_visit *visit) {
    if (visit->previous != visit->queue->index) (void)cudaSetDevice(visit->previous);
}

mf_status mf_gpu_allocate(const mf_visit *visit, int64_t bytes, char **memory) {
    const mf_queue *queue = visit->queue;
    void *allocated = NULL;
    cudaError_t error =
        cudaMallocFromPoolAsync(&allocated, (size_t)bytes, visit->gpu->pool, queue->stream);
    mf_status status = mf_gpu_check(queue, error, "allocate memory");
    if (status == MF_ERROR_MEMORY)
        mf_set_error(queue->function, "out of memory: cannot allocate %" PRId64 " bytes on cuda:%d",
                     bytes, queue->index);
    *memory = allocated;
    return status;
}

void mf_gpu_release(const mf_visit *visit, void *memory) {
    if (memory && cudaFreeAsync(memory, visit->queue->stream)) (void)cudaGetLastError();
}

mf_spare *mf_gpu_borrow(const mf_visit *visit) {
    pthread_mutex_lock(&lock);
    mf_spare *spare = visit->gpu->spares;
    if (spare) visit->gpu->spares = spare->next;
    pthread_mutex_unlock(&lock);
    return spare;
}

void mf_gpu_give_back(const mf_visit *visit, mf_spare *spare) {
    pthread_mutex_lock(&lock);
    spare->next = visit->gpu->spares;
    visit->gpu->spares = spare;
    pthread_mutex_unlock(&lock);
}
