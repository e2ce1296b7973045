/* Shares a range of tasks among threads: the library's pool, or the host's executor. */
#pragma once

#include "core/arithmetic.h"
#include "cpu/platform/machine.h"

/* `member` is below the team's size, and no two tasks that run at once have the same one, so it
 * can pick working memory. */
typedef void mf_task(void *argument, int64_t index, int member);

/* Runs task(argument, index, member) for every index below `count`, on at most `size` threads, the
 * caller's among them, all in the caller's floating-point mode. The flags that they raise are the
 * caller's. Each member starts with its own run of consecutive indices, in rising order, and then
 * helps the others. This cannot fail: if no thread can be had, the caller does it all. A team of
 * one touches no shared state. A job that `is_brief` does not repay waking a worker. */
void mf_team_run_job(const mf_executor *executor, int size, int64_t count, mf_task *task,
                     void *argument, bool is_brief);

static inline void mf_team_run(const mf_executor *executor, int size, int64_t count, mf_task *task,
                               void *argument) {
    mf_team_run_job(executor, size, count, task, argument, false);
}

/* What mf_set_num_threads was given. */
extern MF_HIDDEN atomic_int mf_default_threads;

/* The most threads that a call with this context uses. */
static inline int mf_cpu_threads(const mf_context *context) {
    if (context->threads) return context->threads;
    int threads = atomic_load_explicit(&mf_default_threads, memory_order_relaxed);
    return threads ? threads : mf_machine_get()->threads;
}

/* As many threads as have enough to do, and as save more time than they take to join the rest. */
MF_INLINE int mf_team_size(const mf_context *context, double cycles) {
    const mf_tuning *tuning = mf_tuning_get();
    if (cycles < 2 * (double)tuning->thread_cycles) return 1;
    /* A division would raise the caller's "inexact" flag. */
    int size = 1;
    for (int most = mf_cpu_threads(context); size < most; size++) {
        int64_t share = mf_max(tuning->thread_cycles, size * tuning->joining_cycles);
        if (cycles < (double)((size + 1) * share)) break;
    }
    return size;
}

/* Whether a job would end no sooner for waking a worker. */
MF_INLINE bool mf_is_brief(double cycles) {
    return cycles < (double)mf_tuning_get()->waking_cycles;
}

/* Tasks for each thread, so that one that starts late or is interrupted can be helped. */
enum { MF_TASKS_PER_THREAD = 4 };

/* With so many each, threads end together whatever their number and their speeds. */
enum { MF_AMPLE_TASKS = 16 };
