/* Each worker has a mailbox of one cache line, which only it and the pool's current owner touch.
 * The owner is whichever caller took the pool; any other does without, so there is no lock to wait
 * for, and none for fork to leave held. */
#include "cpu/threads/pool.h"

#include "core/compiler.h"
#include "cpu/platform/linux.h"
#include "cpu/platform/machine.h"

#include <sched.h>
#include <signal.h>
#include <unistd.h>

/* A mailbox's state, and who moves it there. */
enum {
    IDLE,     /* the worker, after a job; or the owner, taking an offer back */
    ASLEEP,   /* the worker, from IDLE */
    OFFERED,  /* the owner, from IDLE or ASLEEP */
    RUNNING,  /* the worker, from OFFERED */
    AWAITED,  /* the owner, from RUNNING, before it sleeps until the job's end */
    STOPPING, /* the owner, from IDLE or ASLEEP */
};

typedef struct job {
    void (*work)(void *argument, int member);
    void *argument;
    int owner_cpu;
} job;

/* Two lines apart, since processors fetch lines in pairs. */
typedef struct mailbox {
    _Alignas(2 * MF_CACHE_LINE) atomic_uint state;
    job job; /* the worker reads it only while RUNNING or AWAITED */
    pthread_t thread;
} mailbox;

static struct {
    atomic_bool taken; /* the rest belongs to whoever set this */
    bool usable;       /* whether the fork handler is in place */
    pid_t process;     /* the one that the workers live in */
    int workers;
    mailbox mailboxes[MF_MAX_THREADS - 1]; /* of members 1, 2, ... */
} pool;

/* The times quoted here are from a virtual machine with two Zen 4 cores. */

/* Bridges the gaps between a model's products. A job that must wake a worker on an idle core takes
 * about 35 us longer, so past this gap sleeping costs under 4%. */
static const double SPIN_SECONDS = 1e-3;

/* The longest that a spinning thread keeps its core from another that has work. */
static const double YIELD_SECONDS = 10e-6;

/* Another runtime's thread may spin on a worker's core and never yield. A worker that yields to it
 * misses every job for a time slice, while one that sleeps gets the core back when it is woken. So
 * after a slow yield a worker sleeps between jobs, for some multiple of the time that it lost. In
 * turn with a libgomp loop, that cut a round with a 200 us job from 244 to 159 us. With a 20 us job
 * it cost more than it saved. */
static const double SLOW_YIELD_SECONDS = 100e-6;
static const double CROWDED_MULTIPLE = 8;
static const double CROWDED_MOST_SECONDS = 30e-3;
static const double WORTH_WAKING_SECONDS = 30e-6; /* the worker's own share of a job */

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb"); /* `yield` takes no time on most cores */
#endif
}

static unsigned read_state(mailbox *box) {
    return atomic_load_explicit(&box->state, memory_order_acquire);
}

static bool move_state(mailbox *box, unsigned from, unsigned to) {
    return atomic_compare_exchange_strong(&box->state, &from, to);
}

/* Polls for less than a microsecond, and returns whether the state has left `state`. */
static bool poll_briefly(mailbox *box, unsigned state) {
    for (int i = 0; i < 16; i++) {
        if (read_state(box) != state) return true;
        relax();
    }
    return false;
}

/* Spins until the state has left `state`, or SPIN_SECONDS have passed, or a yield was slow. Returns
 * how long that yield took, or else 0. */
static double spin_while(mailbox *box, unsigned state) {
    if (poll_briefly(box, state)) return 0;
    double start = mf_seconds();
    double yielded = start;
    while (!poll_briefly(box, state)) {
        double now = mf_seconds();
        if (now - start > SPIN_SECONDS) break;
        if (now - yielded < YIELD_SECONDS) continue;
        sched_yield();
        yielded = mf_seconds();
        if (yielded - now > SLOW_YIELD_SECONDS) return yielded - now;
    }
    return 0;
}

/* If the state is still `state`, says so with `sleeping`, and sleeps until the other side acts. */
static void sleep_while(mailbox *box, unsigned state, unsigned sleeping) {
    if (read_state(box) != state || !move_state(box, state, sleeping)) return;
    while (read_state(box) == sleeping) mf_futex_wait(&box->state, sleeping);
}

/* Runs the job on offer, if there is one. Returns whether to spin for the next. `crowded_until` is
 * the time up to which the core counts as shared, or 0. */
static bool answer_offer(mailbox *box, double *crowded_until) {
    /* After an offer that was taken back, the next may come as soon and be as short. */
    if (!move_state(box, OFFERED, RUNNING)) return true;
    double start = *crowded_until > 0 ? mf_seconds() : 0;
    job taken = box->job;
    taken.work(taken.argument, (int)(box - pool.mailboxes) + 1);
    if (atomic_exchange(&box->state, IDLE) == AWAITED) mf_futex_wake(&box->state);

    /* Spinning on the owner's CPU would hold it up, and the next wake moves a sleeper away. */
    if (taken.owner_cpu >= 0 && taken.owner_cpu == mf_current_cpu()) return false;
    if (start >= *crowded_until) *crowded_until = 0;
    return *crowded_until == 0 || mf_seconds() - start < WORTH_WAKING_SECONDS;
}

static void *serve(void *argument) {
    mailbox *box = argument;
    double crowded_until = 0;
    while (read_state(box) != STOPPING) {
        double lost = answer_offer(box, &crowded_until) ? spin_while(box, IDLE) : 0;
        if (lost > 0) {
            double span = CROWDED_MULTIPLE * lost;
            crowded_until =
                mf_seconds() + (span < CROWDED_MOST_SECONDS ? span : CROWDED_MOST_SECONDS);
        }
        sleep_while(box, IDLE, ASLEEP);
    }
    return NULL;
}

/* Starts workers until there are `wanted`, or the system refuses. The next job tries again. */
static MF_COLD MF_NOINLINE void grow(int wanted) {
    if (!pool.usable) return;
    pool.process = getpid();

    /* A new thread inherits this mask, so the host's signals never go to a worker. Its own faults
     * must: one that is blocked ends the process without running the host's handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (int i = 0; i < MF_COUNT(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (; pool.workers < wanted; pool.workers++) {
        mailbox *box = &pool.mailboxes[pool.workers];
        atomic_store(&box->state, IDLE);
        if (pthread_create(&box->thread, NULL, serve, box) != 0) break;
        mf_thread_prepare(box->thread, "matfuse");
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void offer(mailbox *box, job offered) {
    box->job = offered;
    if (atomic_exchange(&box->state, OFFERED) == ASLEEP)
        mf_futex_wake_elsewhere(&box->state, box->thread);
}

/* Takes back an offer that is still open, or else waits for the worker to finish. */
static void collect(mailbox *box) {
    if (read_state(box) == OFFERED && move_state(box, OFFERED, IDLE)) return;
    spin_while(box, RUNNING);
    sleep_while(box, RUNNING, AWAITED);
}

/* Reads first, so that callers that are turned away do not take the line from the owner. */
static bool take_pool(void) {
    return !atomic_load_explicit(&pool.taken, memory_order_relaxed) &&
           !atomic_exchange_explicit(&pool.taken, true, memory_order_acquire);
}

bool mf_pool_run(int size, void (*work)(void *argument, int member), void *argument) {
    if (!take_pool()) return false;
    if (MF_UNLIKELY(pool.workers < size - 1)) grow(size - 1);
    int workers = pool.workers < size - 1 ? pool.workers : size - 1;

    job offered = {work, argument, mf_current_cpu()};
    for (int i = 0; i < workers; i++) offer(&pool.mailboxes[i], offered);
    work(argument, 0);
    for (int i = 0; i < workers; i++) collect(&pool.mailboxes[i]);

    atomic_store_explicit(&pool.taken, false, memory_order_release);
    return true;
}

/* The child of a fork has neither the workers nor the thread that may have owned the pool. */
static void forget_workers(void) {
    pool.workers = 0;
    atomic_store(&pool.taken, false);
}

/* At load, since a handler added by the first job could miss a fork that had already begun. */
__attribute__((constructor)) static void watch_for_fork(void) {
    pool.usable = pthread_atfork(NULL, NULL, forget_workers) == 0;
}

/* The workers must be gone before dlclose unmaps their code. If the pool is in use, this is an exit
 * during a job, and that ends them. Otherwise it stays taken, and any later call runs alone. */
__attribute__((destructor)) static void stop_workers(void) {
    if (!take_pool() || pool.process != getpid()) return;
    for (int i = 0; i < pool.workers; i++) {
        mailbox *box = &pool.mailboxes[i];
        if (atomic_exchange(&box->state, STOPPING) == ASLEEP) mf_futex_wake(&box->state);
    }
    for (int i = 0; i < pool.workers; i++) pthread_join(pool.mailboxes[i].thread, NULL);
}
