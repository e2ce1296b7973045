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

/* The driver's, since the runtime cannot put back the lack of a current device: it would take that
 * for device 0, and make a context there, of hundreds of MiB. */
static CUresult (*_Atomic get_context)(CUcontext *);
static CUresult (*_Atomic set_context)(CUcontext);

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
    MF_TRY(find_entry_point(queue, "cuCtxGetCurrent", &get));
    MF_TRY(find_entry_point(queue, "cuCtxSetCurrent", &set));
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
    if (queue->index >= MOST_GPUS)
        return MF_FAIL(MF_ERROR_LIMIT, queue->function, "cuda:%d is past the limit of %d GPUs",
                       queue->index, MOST_GPUS);
    return find_driver(queue);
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

static MF_COLD mf_status first_visit(const mf_queue *queue, mf_gpu *gpu) {
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    pthread_mutex_lock(&lock);
    mf_status status = atomic_load(&gpu->ready) ? MF_OK : set_up(queue, gpu);
    pthread_mutex_unlock(&lock);
    mf_restore_capture(mode);
    return status;
}

static bool is_ready(int index) {
    return index < MOST_GPUS && atomic_load_explicit(&gpus[index].ready, memory_order_acquire);
}

mf_status mf_gpu_enter(const mf_queue *queue, mf_visit *visit) {
    bool ready = is_ready(queue->index);
    if (!ready) MF_TRY(find(queue));
    *visit = (mf_visit){.queue = queue, .gpu = &gpus[queue->index]};
    (void)get_context(&visit->previous);
    mf_status status =
        mf_gpu_check(queue, cudaSetDevice(queue->index), "become the current device");
    if (status == MF_OK && !ready) status = first_visit(queue, visit->gpu);
    if (status == MF_OK)
        visit->capability = visit->gpu->capability;
    else
        mf_gpu_leave(visit);
    return status;
}

void mf_gpu_leave(const mf_visit *visit) { (void)set_context(visit->previous); }

mf_status mf_gpu_allocate(const mf_visit *visit, int64_t bytes, char **memory) {
    const mf_queue *queue = visit->queue;
    void *allocated = NULL;
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    cudaError_t error =
        cudaMallocFromPoolAsync(&allocated, (size_t)bytes, visit->gpu->pool, queue->stream);
    mf_restore_capture(mode);
    mf_status status = mf_gpu_check(queue, error, "allocate memory");
    if (status == MF_ERROR_MEMORY)
        mf_set_error(queue->function, "out of memory: cannot allocate %" PRId64 " bytes on cuda:%d",
                     bytes, queue->index);
    *memory = allocated;
    return status;
}

void mf_gpu_release(const mf_visit *visit, void *memory) {
    if (!memory) return;
    enum cudaStreamCaptureMode mode = mf_relax_capture();
    if (cudaFreeAsync(memory, visit->queue->stream)) (void)cudaGetLastError();
    mf_restore_capture(mode);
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
