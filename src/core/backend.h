/* The private interface of a back end that is loaded at run time. */
#pragma once

#include "core/pointwise.h"
#include "core/problem.h"

/* Where and how a device is to work. */
typedef struct mf_queue {
    const char *function; /* for messages alone */
    int index;
    void *stream;
    bool allow_tf32, allow_narrow_sums;
    bool plain; /* MATFUSE_DISABLE_CUBLASLT */
} mf_queue;

/* Raise this at any change to what a module is given or gives back, since the version may stay. */
enum { MF_BACKEND_REVISION = 4 };

/* The interface is private, so a module works only with the library that it was built with. */
#define MF_BACKEND_STAMP                                                      \
    ((uint64_t)MF_VERSION_MAJOR << 56 | (uint64_t)MF_VERSION_MINOR << 48 |    \
     (uint64_t)MF_VERSION_PATCH << 40 | (uint64_t)MF_BACKEND_REVISION << 32 | \
     (uint64_t)sizeof(mf_problem) << 16 | (uint64_t)sizeof(mf_pointwise))

/* All but `transfer` put work on the queue's stream, and return without waiting for it. */
typedef struct mf_backend {
    uint64_t stamp;
    /* The module has a message of its own for each thread. */
    const char *(*message)(void);
    /* `record` is the module's own, and stands for the memory when that is released. */
    mf_status (*allocate)(const mf_queue *queue, int64_t bytes, void **memory, void **record);
    void (*release)(const mf_queue *queue, void *record);
    /* Each end is on the CPU or on the queue's device, unless `to` is on another: `to_index`. */
    mf_status (*transfer)(const mf_queue *queue, void *to, int to_index, const void *from,
                          int64_t bytes);
    /* The result is not empty, and may overlap the inputs. `method` is for the log. */
    mf_status (*product)(const mf_queue *queue, const mf_problem *problem, char *const data[],
                         const char **method);
    /* The result is not empty, and overlaps no input unless element for element. */
    mf_status (*pointwise)(const mf_queue *queue, mf_pointwise *problem, char *const data[]);
} mf_backend;

static inline mf_queue mf_make_queue(const char *function, const mf_context *context, int index) {
    return (mf_queue){.function = function,
                      .index = index,
                      .stream = context->stream,
                      .allow_tf32 = context->allow_tf32,
                      .allow_narrow_sums = context->allow_narrow_sums};
}
