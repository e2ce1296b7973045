/* What the module keeps for each GPU, and its memory. */
#pragma once

#include "core/backend.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

enum { MF_MOST_GPUS = 64 };

typedef struct mf_gpu mf_gpu;

/* One call's use of a GPU, which is the thread's current device while it lasts. */
typedef struct mf_visit {
    const mf_queue *queue;
    mf_gpu *gpu;
    int capability;     /* such as 90 */
    CUcontext previous; /* the caller's, or NULL */
    uint64_t capture;   /* tells one capture of the stream from another; 0 if there is none */
} mf_visit;

/* Says which is missing, if there is no driver or no such GPU. */
mf_status mf_gpu_enter(const mf_queue *queue, mf_visit *visit);
mf_status mf_gpu_leave(const mf_visit *visit, mf_status status); /* returns `status` */

/* Turns the runtime's answer into a status and a message. `action` is what was being done. */
mf_status mf_gpu_check(const mf_queue *queue, cudaError_t error, const char *action);

/* Memory for one call, in the order of the stream, so neither waits, and a CUDA graph can capture
 * both. */
mf_status mf_gpu_scratch(const mf_visit *visit, int64_t bytes, char **memory);
void mf_gpu_free(const mf_visit *visit, void *memory);

/* The same for a tensor, which may outlast a capture or be older than it. */
mf_status mf_gpu_allocate(const mf_visit *visit, int64_t bytes, void **memory, void **record);
void mf_gpu_release(const mf_visit *visit, void *record);

/* While any stream is being captured, set-up and allocation are forbidden on every thread, though
 * they put nothing on it. The first of these allows them on this thread, and the second takes what
 * the first gave. */
static inline enum cudaStreamCaptureMode mf_relax_capture(void) {
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

static inline void mf_restore_capture(enum cudaStreamCaptureMode mode) {
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
}
