/* The process's one pool of worker threads, which all callers share. */
#pragma once

#include <stdbool.h>

typedef struct mf_posting mf_posting;

typedef struct mf_request {
    /* What each worker that comes does. `worker` is its number in the pool, from 0. It returns
     * whether no work is left, and may give up sooner if the job is to give way. */
    bool (*help)(void *argument, int worker, const mf_posting *job);
    void *argument;
    int helpers;   /* the most at a time */
    int pool_size; /* past which the pool does not grow for the sake of other callers */
    bool is_brief; /* it does not repay waking a worker */
} mf_request;

/* Sends for workers. Any of them may be late, busy or missing, so the caller must be able to do
 * everything. Returns NULL if there are too many callers. */
mf_posting *mf_pool_post(const mf_request *request);

/* Turns away any more workers, and returns when those that came have left. */
void mf_pool_collect(mf_posting *job);

/* Whether another caller's job can find no worker, and has fewer than this one can spare. */
bool mf_pool_should_give_way(const mf_posting *job);
