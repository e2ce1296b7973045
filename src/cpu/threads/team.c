#include "cpu/threads/team.h"

#include "core/arithmetic.h"
#include "core/context.h"
#include "cpu/platform/float_mode.h"
#include "cpu/platform/linux.h"
#include "cpu/threads/pool.h"
#include "cpu/threads/seating.h"

#include <stdatomic.h>

/* One member's indices. It takes them from the front and the others from the back, so that its own
 * stay consecutive. Each is first claimed from `unclaimed`, which keeps the ends from crossing. */
typedef struct seat {
    _Alignas(MF_CACHE_LINE) _Atomic int64_t unclaimed;
    int64_t front;
    _Atomic int64_t back;
    int speed;
    atomic_bool is_taken;
} seat;

typedef struct team {
    mf_task *task;
    void *argument;
    mf_float_mode mode;           /* the caller's */
    _Atomic mf_float_mode raised; /* flags that the caller lacked */
    mf_seating seating;
    seat seats[MF_MAX_THREADS];
} team;

typedef struct member {
    team *shared;
    mf_seats near;
    int seat;
    bool is_caller;        /* who may leave nothing undone */
    const mf_posting *job; /* for a worker, who may have to give way */
} member;

/* A member's way round the seats: from its own through those near it, and then through the rest. */
static int seat_at(const member *self, int step) {
    mf_seats near = self->near;
    bool is_near = step < near.count;
    int place = is_near ? self->seat + step : near.first + step;
    int end = is_near ? near.first + near.count : self->shared->seating.size;
    return place < end ? place : place - (is_near ? near.count : end);
}

/* A thread asks for the same seat each time, where it may find its data still in the cache. */
static bool sit_down(member *self, int wish) {
    const mf_seating *seating = &self->shared->seating;
    self->near = seating->topology->cluster_count > 1 ? mf_seats_near(seating, mf_current_cpu())
                                                      : (mf_seats){0, seating->size};
    self->seat = self->near.first + wish % self->near.count;
    for (int step = 0; step < seating->size; step++) {
        int place = seat_at(self, step);
        if (atomic_exchange_explicit(&self->shared->seats[place].is_taken, true,
                                     memory_order_acquire))
            continue;
        if (step >= self->near.count) self->near = (mf_seats){0, seating->size};
        self->seat = place;
        return true;
    }
    return false;
}

/* Claims need no ordering: the pool or the executor orders the tasks with the caller's work. */
static int64_t count_down(_Atomic int64_t *counter) {
    return atomic_fetch_sub_explicit(counter, 1, memory_order_relaxed) - 1;
}

/* Reads first, so that looking at a finished seat does not take its line from the others. A slow
 * core leaves a faster one the last few, which that would finish sooner. */
static bool claim(const member *self, seat *from) {
    int64_t left = atomic_load_explicit(&from->unclaimed, memory_order_relaxed);
    if (left <= 0) return false;
    if (mf_min(left, MF_FULL_SPEED) * self->shared->seats[self->seat].speed < from->speed &&
        !self->is_caller && atomic_load_explicit(&from->is_taken, memory_order_relaxed))
        return false;
    return count_down(&from->unclaimed) >= 0;
}

/* Returns false if it gave way before the end. */
static bool run_tasks(const member *self) {
    team *shared = self->shared;
    for (int step = 0; step < shared->seating.size; step++) {
        seat *from = &shared->seats[seat_at(self, step)];
        while (claim(self, from)) {
            shared->task(shared->argument, step ? count_down(&from->back) : from->front++,
                         self->seat);
            if (self->job && mf_pool_should_give_way(self->job)) return false;
        }
    }
    return true;
}

/* The same, in the caller's floating-point mode. */
static bool take_part(const member *self) {
    team *shared = self->shared;
    mf_float_mode own_mode = mf_float_mode_get();
    if (own_mode != shared->mode) mf_float_mode_set(shared->mode);
    bool is_done = run_tasks(self);
    if (!is_done)
        atomic_store_explicit(&shared->seats[self->seat].is_taken, false, memory_order_release);

    /* The flags go to the caller, and the thread is left as it was found. */
    mf_float_mode last_mode = mf_float_mode_get();
    mf_float_mode raised = last_mode & ~shared->mode & MF_FLOAT_FLAGS;
    if (raised) atomic_fetch_or_explicit(&shared->raised, raised, memory_order_relaxed);
    if (last_mode != own_mode) mf_float_mode_set(own_mode);
    return is_done;
}

static void help_as_executor(void *shared, int index) {
    member self = {.shared = shared};
    if (sit_down(&self, index)) take_part(&self);
}

static bool help_as_worker(void *shared, int worker, const mf_posting *job) {
    member self = {.shared = shared, .job = job};
    return !sit_down(&self, worker + 1) || take_part(&self);
}

static void run_in_pool(team *shared, bool is_brief) {
    member self = {.shared = shared, .is_caller = true};
    sit_down(&self, 0);
    mf_posting *job = mf_pool_post(&(mf_request){help_as_worker, shared, shared->seating.size - 1,
                                                 mf_get_num_threads() - 1, is_brief});
    take_part(&self);
    if (job) mf_pool_collect(job);
}

static void lay_seats(team *shared, int64_t count) {
    const mf_seating *seating = &shared->seating;
    mf_deal deal = mf_deal_tasks(seating, count);
    seat *next = shared->seats;
    int64_t front = 0;
    for (int kind = 0; kind < seating->topology->kind_count; kind++) {
        for (int i = 0; i < seating->seats[kind]; i++, next++) {
            int64_t length = deal.each[kind] + (i < deal.extra[kind]);
            atomic_init(&next->unclaimed, length);
            next->front = front;
            front += length;
            atomic_init(&next->back, front);
            next->speed = seating->topology->speeds[kind];
            atomic_init(&next->is_taken, false);
        }
    }
}

/* Not inlined, so that a team of one does without this large frame. */
static MF_NOINLINE void run_together(const mf_executor *executor, int size, int64_t count,
                                     mf_task *task, void *argument, bool is_brief) {
    team shared; /* no initialiser, which would clear every seat */
    shared.task = task;
    shared.argument = argument;
    shared.mode = mf_float_mode_get();
    atomic_init(&shared.raised, 0);
    shared.seating = mf_seat_team(&mf_machine_get()->topology, size);
    lay_seats(&shared, count);
    if (executor && executor->run)
        executor->run(executor->user, size, help_as_executor, &shared);
    else
        run_in_pool(&shared, is_brief);
    /* This also drops any flag that the pool or the executor raised for itself. */
    mf_float_mode mode = shared.mode | atomic_load_explicit(&shared.raised, memory_order_relaxed);
    if (mode != mf_float_mode_get()) mf_float_mode_set(mode);
}

void mf_team_run_job(const mf_executor *executor, int size, int64_t count, mf_task *task,
                     void *argument, bool is_brief) {
    size = (int)mf_min(mf_min(size, MF_MAX_THREADS), count);
    if (size > 1)
        run_together(executor, size, count, task, argument, is_brief);
    else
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
