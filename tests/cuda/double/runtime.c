/* Devices, errors, streams and capture. Captured work is done at once, and makes no graph. */
#include "internal.h"

#include <stdatomic.h>
#include <string.h>

typedef struct stream_state {
    _Atomic uint64_t capture;
    _Atomic int device;
    _Atomic bool exists, blocking;
} stream_state;

/* Any other handle stands for a stream that is on every device and is never captured. */
static stream_state streams[64];
static _Atomic int captures;
static _Atomic uint64_t last_capture;

/* A context is the address of its device's place here. A thread starts with none. */
static char contexts[64];

static _Thread_local int current;
static _Thread_local CUcontext context;
static _Thread_local uint64_t used_devices;
static _Thread_local cudaError_t last_error;
static _Thread_local cudaStream_t expected_stream;
static _Thread_local enum cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

cudaError_t fail_with(cudaError_t error) {
    if (error) last_error = error;
    return error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInsufficientDriver:
        return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    default: return double_first_refusal();
    }
}

static cudaError_t find_device(int device) {
    if (setting(DOUBLE_NO_DRIVER)) return fail_with(cudaErrorInsufficientDriver);
    if (setting(DOUBLE_DEVICES) == 0) return fail_with(cudaErrorNoDevice);
    return device >= 0 && device < setting(DOUBLE_DEVICES) ? cudaSuccess
                                                           : fail_with(cudaErrorInvalidDevice);
}

bool has_gpu(void) { return !setting(DOUBLE_NO_DRIVER) && setting(DOUBLE_DEVICES) > 0; }

int current_device(void) { return current; }

static int capability_of(int device) { return device == 0 ? 90 : 80; }

int capability(void) { return capability_of(current); }

cudaError_t cudaGetDeviceCount(int *count) {
    *count = has_gpu() ? (int)setting(DOUBLE_DEVICES) : 0;
    return find_device(0);
}

cudaError_t cudaGetDevice(int *device) {
    if (has_gpu()) *device = current;
    return find_device(0);
}

cudaError_t cudaSetDevice(int device) {
    cudaError_t error = find_device(device);
    if (error) return error;
    current = device;
    context = (CUcontext)&contexts[device];
    used_devices |= UINT64_C(1) << device;
    return cudaSuccess;
}

bool double_has_used(int device) { return used_devices >> device & 1; }

static CUresult get_context(CUcontext *found) {
    *found = context;
    return CUDA_SUCCESS;
}

static CUresult set_context(CUcontext wanted) {
    context = wanted;
    current = wanted ? (int)((char *)wanted - contexts) : 0;
    return CUDA_SUCCESS;
}

/* Whether this is the legacy stream, and one that it would wait for is being captured. */
static bool is_held_up(cudaStream_t stream) {
    for (const stream_state *each = streams; !stream && each < streams + MF_COUNT(streams); each++)
        if (each->capture && each->blocking && each->device == current) return true;
    return false;
}

static CUresult get_capture(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                            CUgraph *graph, const CUgraphNode **nodes, const size_t *node_count) {
    if (!require(!graph && !nodes && !node_count, __func__, "no question about the graph"))
        return CUDA_ERROR_INVALID_VALUE;
    if (is_held_up(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status =
        is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    *id = capture_of(stream) - 1;
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    (void)flags;
    *funcPtr = NULL;
    if (strcmp(symbol, "cuCtxGetCurrent") == 0) *funcPtr = (void *)get_context;
    if (strcmp(symbol, "cuCtxSetCurrent") == 0) *funcPtr = (void *)set_context;
    if (strcmp(symbol, "cuStreamGetCaptureInfo") == 0 && cudaVersion >= 11030 &&
        cudaVersion < 12030)
        *funcPtr = (void *)get_capture;
    *driverStatus = *funcPtr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return find_device(0);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    cudaError_t error = find_device(device);
    if (error) return error;
    switch (attr) {
    case cudaDevAttrComputeCapabilityMajor: *value = capability_of(device) / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = capability_of(device) % 10; break;
    case cudaDevAttrMemoryPoolsSupported: *value = device < 2; break;
    case cudaDevAttrMultiProcessorCount: *value = 4; break;
    default: refuse("the double lacks attribute %d", attr); return fail_with(cudaErrorInvalidValue);
    }
    return cudaSuccess;
}

static stream_state *state_of(cudaStream_t stream) {
    static _Thread_local stream_state own = {.exists = true};
    if (stream == cudaStreamPerThread) return &own;
    for (int i = 0; i < MF_COUNT(streams); i++)
        if ((void *)stream == &streams[i]) return &streams[i];
    return NULL;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    for (int i = 0; i < MF_COUNT(streams); i++) {
        if (atomic_exchange(&streams[i].exists, true)) continue;
        streams[i].device = current;
        streams[i].blocking = !(flags & cudaStreamNonBlocking);
        *pStream = (cudaStream_t)&streams[i];
        return cudaSuccess;
    }
    return fail_with(cudaErrorMemoryAllocation);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    stream_state *state = state_of(stream);
    if (!state || !state->exists) return fail_with(cudaErrorInvalidResourceHandle);
    finish_stream(stream);
    state->exists = false;
    return cudaSuccess;
}

void double_expect_stream(cudaStream_t stream) { expected_stream = stream; }

bool check_stream(const char *function, cudaStream_t stream) {
    const stream_state *state = state_of(stream);
    return require(!expected_stream || stream == expected_stream, function,
                   "the caller's stream") &&
           require(!is_held_up(stream), function,
                   "another stream than the legacy one, during this capture") &&
           require(!state || state->exists, function, "a stream that exists") &&
           require(!state || state->device == current, function, "a stream of the current device");
}

uint64_t capture_of(cudaStream_t stream) {
    const stream_state *state = state_of(stream);
    return state ? state->capture : 0;
}

bool check_may_start(const char *function) {
    for (const stream_state *each = streams; each < streams + MF_COUNT(streams); each++)
        if (each->capture && each->device == current)
            return refuse("%s needs a device on which no stream is being captured", function);
    return has_gpu() && check_not_capturing(function);
}

bool check_not_capturing(const char *function) {
    return require(!captures || capture_mode == cudaStreamCaptureModeRelaxed, function,
                   "the relaxed capture mode while a stream is captured");
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    enum cudaStreamCaptureMode earlier = capture_mode;
    capture_mode = *mode;
    *mode = earlier;
    return cudaSuccess;
}

static cudaError_t set_capturing(cudaStream_t stream, bool capturing) {
    stream_state *state = state_of(stream);
    if (!state || is_capturing(stream) == capturing) return fail_with(cudaErrorIllegalState);
    state->capture = capturing ? ++last_capture : 0;
    captures += capturing ? 1 : -1;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    (void)mode;
    return set_capturing(stream, true);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    *pGraph = NULL;
    return set_capturing(stream, false);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (!require(!is_capturing(stream), __func__, "a stream that is not being captured"))
        return fail_with(cudaErrorStreamCaptureUnsupported);
    if (!check_stream(__func__, stream)) return fail_with(cudaErrorInvalidResourceHandle);
    finish_stream(stream);
    trim_pools();
    log_call((double_call){.kind = DOUBLE_WAIT, .stream = stream});
    return cudaSuccess;
}

cudaError_t double_note_launch(cudaStream_t stream) {
    if (!check_stream("a kernel", stream)) return fail_with(cudaErrorInvalidResourceHandle);
    log_call((double_call){.kind = DOUBLE_KERNEL, .stream = stream});
    return cudaSuccess;
}
