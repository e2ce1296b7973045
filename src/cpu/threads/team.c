#include "cpu/threads/team.h"

#include "core/arithmetic.h"
#include "core/context.h"
#include "cpu/platform/float_mode.h"
#include "cpu/threads/pool.h"

#include <stdatomic.h>

/* One member's indices. It takes them from the front and the others from the back, so that its own
 * stay consecutive. Each is first claimed from `unclaimed`, which keeps the ends from crossing. */
typedef struct range {
    _Alignas(MF_CACHE_LINE) _Atomic int64_t unclaimed;
    int64_t front;
    _Atomic int64_t back;
} range;

typedef struct team {
    mf_task *task;
    void *argument;
    mf_float_mode mode;           /* the caller's */
    _Atomic mf_float_mode raised; /* flags that the caller lacked */
    int size;
    range ranges[MF_MAX_THREADS];
} team;

/* Claims need no ordering: the pool or the executor orders the tasks with the caller's work. */
static int64_t count_down(_Atomic int64_t *counter) {
    return atomic_fetch_sub_explicit(counter, 1, memory_order_relaxed) - 1;
}

/* Reads first, so that looking at a finished range does not take its line from the others. */
static bool claim(range *from) {
    return atomic_load_explicit(&from->unclaimed, memory_order_relaxed) > 0 &&
           count_down(&from->unclaimed) >= 0;
}

static void take_part(void *argument, int member) {
    team *shared = argument;
    mf_float_mode own_mode = mf_float_mode_get();
    if (own_mode != shared->mode) mf_float_mode_set(shared->mode);

    range *own = &shared->ranges[member];
    while (count_down(&own->unclaimed) >= 0) shared->task(shared->argument, own->front++, member);
    for (int step = 1; step < shared->size; step++) {
        range *other = &shared->ranges[(member + step) % shared->size];
        while (claim(other)) shared->task(shared->argument, count_down(&other->back), member);
    }

    /* The flags go to the caller, and the thread is left as it was found. */
    mf_float_mode last_mode = mf_float_mode_get();
    mf_float_mode raised = last_mode & ~shared->mode & MF_FLOAT_FLAGS;
    if (raised) atomic_fetch_or_explicit(&shared->raised, raised, memory_order_relaxed);
    if (last_mode != own_mode) mf_float_mode_set(own_mode);
}

/* Returns false, having run nothing, if the pool is in use. Not inlined, so that a team of one does
 * without this large frame. */
static MF_NOINLINE bool run_together(const mf_executor *executor, int size, int64_t count,
                                     mf_task *task, void *argument) {
    team shared; /* no initialiser, which would clear every range */
    shared.task = task;
    shared.argument = argument;
    shared.mode = mf_float_mode_get();
    atomic_init(&shared.raised, 0);
    shared.size = size;
    int64_t front = 0;
    for (int member = 0; member < size; member++) {
        int64_t length = mf_part_start(count, size, member + 1) - front;
        range *own = &shared.ranges[member];
        atomic_init(&own->unclaimed, length);
        own->front = front;
        front += length;
        atomic_init(&own->back, front);
    }

    if (executor && executor->run)
        executor->run(executor->user, size, take_part, &shared);
    else if (!mf_pool_run(size, take_part, &shared))
        return false;
    /* This also drops any flag that the pool or the executor raised for itself. */
    mf_float_mode mode = shared.mode | atomic_load_explicit(&shared.raised, memory_order_relaxed);
    if (mode != mf_float_mode_get()) mf_float_mode_set(mode);
    return true;
}

void mf_team_run(const mf_executor *executor, int size, int64_t count, mf_task *task,
                 void *argument) {
    if (size > MF_MAX_THREADS) size = MF_MAX_THREADS;
    if (size > count) size = (int)count;
    if (size > 1 && run_together(executor, size, count, task, argument)) return;
    for (int64_t index = 0; index < count; index++) task(argument, index, 0);
}

atomic_int mf_default_threads;

mf_status mf_set_num_threads(int threads) {
    if (threads < 0 || threads > MF_MAX_THREADS)
        return MF_FAIL(threads < 0 ? MF_ERROR_VALUE : MF_ERROR_LIMIT, "set_num_threads",
                       "threads is %d, but must be from 1 to %d, or 0 for the default", threads,
                       MF_MAX_THREADS);
    atomic_store_explicit(&mf_default_threads, threads, memory_order_relaxed);
    return MF_OK;
}

int mf_get_num_threads(void) { return mf_cpu_threads(&mf_default_context); }
