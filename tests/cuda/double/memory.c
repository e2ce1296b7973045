/* Device memory, which is host memory that the double keeps a list of. */
#include "internal.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 256, NAN_BYTE = 0xff, LARGE = 1 << 20, LARGE_START = 1 << 15, SCRIBBLED = 4096 };

typedef struct allocation {
    struct allocation *next;
    char *data;
    size_t bytes;
    int device;
    cudaMemPool_t pool;
    uint64_t capture; /* the one that made it */
    bool busy;        /* whether `stream` has yet to finish with it */
    cudaStream_t stream;
} allocation;

struct CUmemPoolHandle_st {
    cudaMemPool_t next;
    int device;
    uint64_t used, reserved, threshold; /* in bytes; what is used is reserved too */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;
static cudaMemPool_t pools;

/* The link to the allocation that holds an address, or else the last. Hold the lock. */
static allocation **link_to(const void *address) {
    allocation **link = &allocations;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->data >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

/* A copy, whose `data` is NULL if there is none. */
static allocation allocation_at(const void *address) {
    pthread_mutex_lock(&lock);
    const allocation *found = *link_to(address);
    allocation copy = found ? *found : (allocation){0};
    pthread_mutex_unlock(&lock);
    return copy;
}

/* New memory is NaN in every type. A large block is mostly workspace, and filling it all, or
 * letting a sanitizer mark it, would take most of a test's time. */
static char *take_memory(size_t bytes) {
    void *memory = NULL;
    if (bytes < LARGE)
        return posix_memalign(&memory, ALIGNMENT, bytes) ? NULL : memset(memory, NAN_BYTE, bytes);
    if (bytes >> 36) return NULL;
    memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memset(memory, NAN_BYTE, LARGE_START);
}

static cudaError_t allocate(void **address, allocation wanted) {
    *address = NULL;
    if (wanted.bytes == 0) return cudaSuccess;
    allocation *made = malloc(sizeof *made);
    if (made) *address = take_memory(wanted.bytes);
    if (!*address) {
        free(made);
        return fail_with(cudaErrorMemoryAllocation);
    }
    *made = wanted;
    made->data = *address;
    pthread_mutex_lock(&lock);
    made->next = allocations;
    allocations = made;
    cudaMemPool_t pool = made->capture ? NULL : made->pool;
    if (pool) pool->used += made->bytes;
    if (pool && pool->used > pool->reserved) {
        log_call((double_call){.kind = DOUBLE_GROW, .bytes = pool->used - pool->reserved});
        pool->reserved = pool->used;
    }
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

static cudaError_t release(const char *function, void *address) {
    if (!address) return cudaSuccess;
    pthread_mutex_lock(&lock);
    allocation **link = link_to(address);
    allocation *found = *link && (*link)->data == address ? *link : NULL;
    if (found) *link = found->next;
    if (found && found->pool && !found->capture) found->pool->used -= found->bytes;
    pthread_mutex_unlock(&lock);
    if (!found) {
        refuse("%s needs the start of an allocation", function);
        return fail_with(cudaErrorInvalidValue);
    }
    if (found->bytes < LARGE)
        free(found->data);
    else
        munmap(found->data, found->bytes);
    free(found);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    if (!check_not_capturing(__func__)) return fail_with(cudaErrorStreamCaptureUnsupported);
    return allocate(devPtr, (allocation){.bytes = size, .device = current_device()});
}

cudaError_t cudaFree(void *devPtr) { return release(__func__, devPtr); }

cudaError_t cudaMemPoolCreate(cudaMemPool_t *memPool, const struct cudaMemPoolProps *poolProps) {
    int device = poolProps->location.id, supported = 0;
    if (!check_not_capturing(__func__)) return fail_with(cudaErrorStreamCaptureUnsupported);
    if (!require(poolProps->allocType == cudaMemAllocationTypePinned &&
                     poolProps->location.type == cudaMemLocationTypeDevice,
                 __func__, "pinned memory on a device"))
        return fail_with(cudaErrorInvalidValue);
    cudaError_t error = cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device);
    if (error || !supported) return fail_with(error ? error : cudaErrorNotSupported);
    *memPool = malloc(sizeof **memPool);
    if (!*memPool) return fail_with(cudaErrorMemoryAllocation);
    pthread_mutex_lock(&lock);
    **memPool = (struct CUmemPoolHandle_st){.next = pools, .device = device};
    pools = *memPool;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value) {
    if (!memPool || !value || attr != cudaMemPoolAttrReleaseThreshold) {
        refuse("%s needs a pool and a release threshold", __func__);
        return fail_with(cudaErrorInvalidValue);
    }
    pthread_mutex_lock(&lock);
    memPool->threshold = *(const uint64_t *)value;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

void trim_pools(void) {
    pthread_mutex_lock(&lock);
    for (cudaMemPool_t pool = pools; pool; pool = pool->next) {
        uint64_t kept = pool->used > pool->threshold ? pool->used : pool->threshold;
        if (pool->reserved > kept) pool->reserved = kept;
    }
    pthread_mutex_unlock(&lock);
}

cudaError_t cudaMallocFromPoolAsync(void **ptr, size_t size, cudaMemPool_t memPool,
                                    cudaStream_t stream) {
    if (!check_stream(__func__, stream)) return fail_with(cudaErrorInvalidResourceHandle);
    if (!is_capturing(stream) && !check_not_capturing(__func__))
        return fail_with(cudaErrorStreamCaptureUnsupported);
    log_call((double_call){.kind = DOUBLE_ALLOCATE, .stream = stream, .bytes = size});
    if (is_out_of_memory()) return fail_with(cudaErrorMemoryAllocation);
    return allocate(ptr, (allocation){.bytes = size,
                                      .device = memPool->device,
                                      .pool = memPool,
                                      .capture = capture_of(stream),
                                      .busy = true,
                                      .stream = stream});
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
    if (!check_stream(__func__, hStream) ||
        !require(!devPtr || !is_capturing(hStream) ||
                     allocation_at(devPtr).capture == capture_of(hStream),
                 __func__, "memory from the capture, while there is one"))
        return fail_with(cudaErrorInvalidValue);
    if (!is_capturing(hStream) && !check_not_capturing(__func__))
        return fail_with(cudaErrorStreamCaptureUnsupported);
    log_call((double_call){.kind = DOUBLE_FREE, .stream = hStream});
    return release(__func__, devPtr);
}

int64_t double_live_allocations(void) {
    int64_t count = 0;
    pthread_mutex_lock(&lock);
    for (const allocation *each = allocations; each; each = each->next) count += each->pool != NULL;
    pthread_mutex_unlock(&lock);
    return count;
}

void finish_stream(cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    for (allocation *each = allocations; each; each = each->next)
        each->busy &= each->stream != stream;
    pthread_mutex_unlock(&lock);
}

bool check_memory(const char *function, const char *name, const void *address, int64_t bytes) {
    if (bytes == 0) return true;
    allocation found = allocation_at(address);
    if (!found.data)
        return (address && !setting(DOUBLE_STRICT)) ||
               refuse("%s needs %s in device memory", function, name);
    if (found.device != current_device())
        return refuse("%s needs %s on the current device", function, name);
    return bytes <= found.data + found.bytes - (const char *)address ||
           refuse("%s needs %s to end within its allocation", function, name);
}

bool check_host_scalar(const char *function, const void *address) {
    return require(address && !allocation_at(address).data, function,
                   "alpha and beta on the host, in that pointer mode");
}

bool use_workspace(const char *function, void *address, size_t bytes, cudaStream_t stream) {
    if (bytes == 0) return true;
    allocation found = allocation_at(address);
    if (!require(found.data && is_aligned(address, ALIGNMENT), function,
                 "a workspace that is allocated, and aligned to 256 bytes") ||
        !check_memory(function, "the workspace", address, (int64_t)bytes) ||
        !require(!found.busy || found.stream == stream, function,
                 "a workspace that no other stream is using") ||
        !require(found.capture == capture_of(stream), function,
                 "a workspace of the graph that is being captured, or else of none"))
        return false;
    pthread_mutex_lock(&lock);
    allocation *used = *link_to(address);
    if (used) {
        used->busy = true;
        used->stream = stream;
    }
    pthread_mutex_unlock(&lock);
    memset(address, NAN_BYTE, bytes < SCRIBBLED ? bytes : SCRIBBLED);
    return true;
}

/* A graph would keep the address of host memory, and not its contents. */
static bool check_end(const char *name, const void *address, size_t bytes, bool on_device,
                      cudaStream_t stream) {
    const char *function = "cudaMemcpyAsync";
    if (on_device) return check_memory(function, name, address, (int64_t)bytes);
    return require(!allocation_at(address).data, function, "the true direction") &&
           require(!is_capturing(stream), function, "device memory during a capture");
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    uintptr_t to = (uintptr_t)dst, from = (uintptr_t)src;
    allocation target = allocation_at(dst), source = allocation_at(src);
    if (!require(!target.data || !source.data || target.device == source.device, __func__,
                 "one device, with no peer access"))
        return fail_with(cudaErrorInvalidValue);
    bool valid = kind == cudaMemcpyDefault
                     ? require(!is_capturing(stream) || (target.data && source.data), __func__,
                               "device memory during a capture")
                     : check_end("the target", dst, count, to_device, stream) &&
                           check_end("the source", src, count, from_device, stream);
    if (!valid || !check_stream(__func__, stream) ||
        !require(to + count <= from || from + count <= to, __func__, "ends that do not overlap"))
        return fail_with(cudaErrorInvalidValue);
    if (count) memcpy(dst, src, count);
    log_call((double_call){.kind = DOUBLE_MEMCPY, .stream = stream, .bytes = count});
    return cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream) {
    if (!check_stream(__func__, stream) ||
        !require(allocation_at(dst).device == dstDevice && allocation_at(src).device == srcDevice,
                 __func__, "each end's true device"))
        return fail_with(cudaErrorInvalidValue);
    memcpy(dst, src, count);
    log_call((double_call){.kind = DOUBLE_MEMCPY, .stream = stream, .bytes = count});
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    if (!check_stream(__func__, stream) ||
        !check_memory(__func__, "the target", devPtr, (int64_t)count))
        return fail_with(cudaErrorInvalidValue);
    if (count) memset(devPtr, value, count);
    log_call((double_call){.kind = DOUBLE_MEMSET, .stream = stream, .bytes = count});
    return cudaSuccess;
}
