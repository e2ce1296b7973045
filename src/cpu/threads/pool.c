/* A caller posts its job, and calls two workers to it. Each worker that comes calls a few more, so
 * the caller's cost does not grow with their number. One that has finished looks for another
 * posting. Nobody waits for a lock, so there is none for fork to leave held. */
#include "cpu/threads/pool.h"

#include "core/arithmetic.h"
#include "core/compiler.h"
#include "cpu/platform/linux.h"
#include "cpu/platform/machine.h"

#include <sched.h>
#include <signal.h>
#include <unistd.h>

/* How many workers each thread calls. The caller's two let one be late, and four levels then reach
 * the largest team. Neither has been timed on many cores. */
enum { CALLERS_CALLS = 2, WORKERS_CALLS = 6 };

/* With more callers than this, there are few cores left for workers. */
enum { MOST_POSTINGS = 64 };

/* A word that one thread waits on, and another rings. */
enum {
    WAITING, /* it spins, or has not yet looked */
    ASLEEP,
    RUNG, /* for a worker, plus the number of the posting that it is called to or is at */
};

/* A posting's state. Only its caller changes the upper fields, but anyone may close it. */
enum {
    PRESENT = 0xff, /* the workers that are at it */
    WANTED_SHIFT = 8,
    OPEN = 1 << 16,    /* more may come */
    TAKEN = 1 << 17,   /* it has a caller */
    AWAITED = 1 << 18, /* who is done, and is to be rung by the last to leave */
};
_Static_assert(MF_MAX_THREADS - 1 <= PRESENT, "a field of the state counts workers");

/* These two are two lines apart, since processors fetch lines in pairs. */
struct mf_posting {
    _Alignas(2 * MF_CACHE_LINE) atomic_uint state;
    atomic_uint bell;
    atomic_int uncalled; /* how many workers are still to be called */
    atomic_int next;     /* the first that has not been tried */

    /* A worker reads the rest only while it is present. */
    bool (*help)(void *argument, int worker, const mf_posting *job);
    void *argument;
    int64_t last_brief; /* the time of the last such job here */
    int caller_cpu;
    bool wakes; /* sleepers are called too */
};

typedef struct worker {
    _Alignas(2 * MF_CACHE_LINE) atomic_uint bell;
    atomic_bool is_being_moved; /* by a thread that wakes it */
    pthread_t thread;
} worker;

static struct {
    bool usable;   /* whether the fork handler is in place */
    pid_t process; /* the one that the workers live in */
    atomic_bool growing, stopping;
    atomic_int size;
    atomic_int used; /* no later posting has ever been taken */
    mf_posting postings[MOST_POSTINGS];
    worker workers[MF_MAX_THREADS - 1];
} pool;

/* The times quoted here are from a virtual machine with two Zen 4 cores. */

/* Bridges the gaps between a model's products. A job that must wake a worker on an idle core takes
 * about 35 us longer, so past this gap sleeping costs under 4%. */
static const double SPIN_SECONDS = 1e-3;

/* The longest that a spinning thread keeps its core from another that has work. */
static const double YIELD_SECONDS = 10e-6;

/* A caller yields ever more seldom, so that its longest spin takes two system calls. */
static const double CALLERS_BACKOFF = 16;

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

/* Polls for less than a microsecond, and returns whether the bell has been rung. */
static bool poll_briefly(atomic_uint *bell) {
    for (int i = 0; i < 16; i++) {
        if (atomic_load_explicit(bell, memory_order_acquire) != WAITING) return true;
        relax();
    }
    return false;
}

/* Spins until the bell is rung, or SPIN_SECONDS have passed, or a yield was slow. Returns how long
 * that yield took, or else 0. */
static double spin_until_rung(atomic_uint *bell, double backoff) {
    if (poll_briefly(bell)) return 0;
    double start = mf_seconds();
    double yielded = start;
    for (double interval = YIELD_SECONDS; !poll_briefly(bell);) {
        double now = mf_seconds();
        if (now - start > SPIN_SECONDS) break;
        if (now - yielded < interval) continue;
        sched_yield();
        yielded = mf_seconds();
        if (yielded - now > SLOW_YIELD_SECONDS) return yielded - now;
        interval *= backoff;
    }
    return 0;
}

static bool change(atomic_uint *word, unsigned from, unsigned to) {
    return atomic_compare_exchange_strong(word, &from, to);
}

static void sleep_until_rung(atomic_uint *bell) {
    if (atomic_load(bell) != WAITING || !change(bell, WAITING, ASLEEP)) return;
    while (atomic_load(bell) == ASLEEP) mf_futex_wait(bell, ASLEEP);
}

static void ring(atomic_uint *bell) {
    if (atomic_exchange(bell, RUNG) == ASLEEP) mf_futex_wake(bell);
}

/* Calling workers */

static unsigned call_to(const mf_posting *job) { return RUNG + (unsigned)(job - pool.postings); }

/* Moving a sleeper off the waker's CPU takes three more system calls. Two threads that moved one at
 * the same time could leave its affinity mask narrowed. */
static void wake(worker *sleeper, bool moves) {
    if (!moves || atomic_exchange(&sleeper->is_being_moved, true)) {
        mf_futex_wake(&sleeper->bell);
        return;
    }
    mf_futex_wake_elsewhere(&sleeper->bell, sleeper->thread);
    atomic_store(&sleeper->is_being_moved, false);
}

/* Returns whether the worker is to come. If it must be woken, that uses up one of `moves`. */
static bool call(worker *one, const mf_posting *job, int *moves) {
    unsigned seen = WAITING;
    if (atomic_compare_exchange_strong(&one->bell, &seen, call_to(job))) return true;
    if (seen != ASLEEP) return seen == call_to(job);
    if (!job->wakes || !change(&one->bell, ASLEEP, call_to(job))) return false;
    wake(one, (*moves)-- > 0);
    return true;
}

/* The first that are free, so that a lone caller's work meets the same caches each time. */
static void call_workers(mf_posting *job, int most, int moves) {
    if (atomic_load_explicit(&job->uncalled, memory_order_relaxed) <= 0) return;
    /* A job that wakes nobody soon gives up, since the later workers are the likelier to sleep. */
    int tries = job->wakes ? MF_MAX_THREADS : 2 * most;
    for (int owed = (int)mf_min(atomic_fetch_sub(&job->uncalled, most), most); owed > 0;) {
        int first = atomic_fetch_add(&job->next, owed);
        for (int i = first, end = first + owed; i < end; i++) {
            if (i >= atomic_load(&pool.size) || tries-- == 0) return;
            owed -= call(&pool.workers[i], job, &moves);
        }
    }
}

static bool has_tried_all(const mf_posting *job) {
    return atomic_load(&job->next) > atomic_load(&pool.size);
}

/* A worker's life */

static unsigned wanted_by(unsigned state) { return state >> WANTED_SHIFT & PRESENT; }
static bool has_room(unsigned state) {
    return state & OPEN && (state & PRESENT) < wanted_by(state);
}

/* Of the postings that have room, the one with the fewest workers, or NULL. */
static mf_posting *find_neediest(void) {
    mf_posting *neediest = NULL;
    unsigned fewest = PRESENT;
    for (int i = 0, used = atomic_load(&pool.used); i < used; i++) {
        unsigned state = atomic_load(&pool.postings[i].state);
        if (!has_room(state) || (state & PRESENT) >= fewest) continue;
        neediest = &pool.postings[i];
        fewest = state & PRESENT;
    }
    return neediest;
}

bool mf_pool_should_give_way(const mf_posting *job) {
    if (atomic_load_explicit(&pool.used, memory_order_relaxed) < 2) return false;
    const mf_posting *other = find_neediest();
    return other && has_tried_all(other) &&
           (atomic_load(&other->state) & PRESENT) + 1 < (atomic_load(&job->state) & PRESENT);
}

static bool enter(mf_posting *job) {
    unsigned state = atomic_load_explicit(&job->state, memory_order_relaxed);
    while (has_room(state))
        if (atomic_compare_exchange_weak(&job->state, &state, state + 1)) return true;
    return false;
}

static void leave(mf_posting *job, bool is_done) {
    if (is_done) atomic_fetch_and(&job->state, ~(unsigned)OPEN);
    if ((atomic_fetch_sub(&job->state, 1) & (AWAITED | PRESENT)) == (AWAITED | 1)) ring(&job->bell);
}

/* Helps with a job, if it is not over. Returns whether to spin for the next. `crowded_until` is the
 * time up to which the core counts as shared, or 0. */
static bool answer(worker *self, mf_posting *job, double *crowded_until) {
    if (!enter(job)) {
        atomic_store(&self->bell, WAITING);
        return true; /* the next may come as soon, and be as short */
    }
    double start = *crowded_until > 0 ? mf_seconds() : 0;
    int caller_cpu = job->caller_cpu;
    call_workers(job, WORKERS_CALLS, WORKERS_CALLS);
    bool is_done = job->help(job->argument, (int)(self - pool.workers), job);
    atomic_store(&self->bell, WAITING); /* before the caller can post again */
    leave(job, is_done);

    /* Spinning on the caller's CPU would hold it up, and the next wake moves a sleeper away. */
    if (caller_cpu >= 0 && caller_cpu == mf_current_cpu()) return false;
    if (start >= *crowded_until) *crowded_until = 0;
    return *crowded_until == 0 || mf_seconds() - start < WORTH_WAKING_SECONDS;
}

static void *serve(void *argument) {
    worker *self = argument;
    double crowded_until = 0;
    for (bool spins = true; !atomic_load(&pool.stopping);) {
        /* A job that passed this worker over, as it was busy, does not call again. */
        mf_posting *job = find_neediest();
        if (job) change(&self->bell, WAITING, call_to(job));
        double lost = spins ? spin_until_rung(&self->bell, 1) : 0;
        if (lost > 0) {
            double span = CROWDED_MULTIPLE * lost;
            crowded_until =
                mf_seconds() + (span < CROWDED_MOST_SECONDS ? span : CROWDED_MOST_SECONDS);
        }
        sleep_until_rung(&self->bell);
        spins = answer(self, &pool.postings[atomic_load(&self->bell) - RUNG], &crowded_until);
    }
    return NULL;
}

/* A caller's part */

/* Starts workers until there are `wanted`, or the system refuses. The next job tries again. */
static MF_COLD MF_NOINLINE void grow(int wanted) {
    if (!pool.usable || atomic_exchange(&pool.growing, true)) return;
    pool.process = getpid();

    /* A new thread inherits this mask, so the host's signals never go to a worker. Its own faults
     * must: one that is blocked ends the process without running the host's handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (int i = 0; i < MF_COUNT(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (; atomic_load(&pool.size) < wanted; atomic_fetch_add(&pool.size, 1)) {
        worker *one = &pool.workers[atomic_load(&pool.size)];
        atomic_store(&one->bell, WAITING);
        atomic_store(&one->is_being_moved, false);
        if (pthread_create(&one->thread, NULL, serve, one) != 0) break;
        mf_thread_prepare(one->thread, "matfuse");
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    atomic_store(&pool.growing, false);
}

/* The pool is as large as any one job wants, and up to its limit, as all of them do. */
static void grow_for(const mf_request *request) {
    int size = atomic_load(&pool.size);
    if (size >= mf_max(request->helpers, request->pool_size)) return;
    int64_t wanted = request->helpers;
    for (int i = 0, used = atomic_load(&pool.used); i < used; i++)
        wanted += wanted_by(atomic_load(&pool.postings[i].state));
    wanted = mf_max(mf_min(wanted, request->pool_size), request->helpers);
    if (size < wanted) grow((int)wanted);
}

static mf_posting *take_posting(void) {
    for (int i = 0; i < MOST_POSTINGS; i++) {
        /* Reads first, so as not to take the line from another caller. */
        atomic_uint *state = &pool.postings[i].state;
        if (atomic_load_explicit(state, memory_order_relaxed) || !change(state, 0, TAKEN)) continue;
        int used = atomic_load(&pool.used);
        while (used <= i && !atomic_compare_exchange_weak(&pool.used, &used, i + 1)) continue;
        return &pool.postings[i];
    }
    return NULL;
}

/* A brief job wakes sleepers only for the sake of those that may follow, if it follows one. */
static bool follows_closely(mf_posting *job) {
    int64_t before = job->last_brief;
    job->last_brief = mf_nanoseconds();
    return (double)(job->last_brief - before) < SPIN_SECONDS * 1e9;
}

mf_posting *mf_pool_post(const mf_request *request) {
    mf_posting *job = take_posting();
    if (!job) return NULL;
    grow_for(request);
    job->help = request->help;
    job->argument = request->argument;
    job->caller_cpu = mf_current_cpu();
    job->wakes = !request->is_brief || follows_closely(job);
    atomic_store_explicit(&job->bell, WAITING, memory_order_relaxed);
    atomic_store_explicit(&job->uncalled, request->helpers, memory_order_relaxed);
    atomic_store_explicit(&job->next, 0, memory_order_relaxed);
    atomic_store(&job->state, TAKEN | OPEN | (unsigned)request->helpers << WANTED_SHIFT);
    call_workers(job, CALLERS_CALLS, 1);
    return job;
}

void mf_pool_collect(mf_posting *job) {
    unsigned state = atomic_load_explicit(&job->state, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&job->state, &state, (state & ~(unsigned)OPEN) | AWAITED))
        continue;
    if (state & PRESENT) {
        spin_until_rung(&job->bell, CALLERS_BACKOFF);
        sleep_until_rung(&job->bell);
    }
    atomic_store_explicit(&job->state, 0, memory_order_release);
}

/* The child of a fork has neither the workers nor the other callers. */
static void forget_others(void) {
    atomic_store(&pool.size, 0);
    atomic_store(&pool.growing, false);
    for (int i = 0; i < MOST_POSTINGS; i++)
        if (atomic_load(&pool.postings[i].state)) atomic_store(&pool.postings[i].state, 0);
}

/* At load, since a handler added by the first job could miss a fork that had already begun. */
__attribute__((constructor)) static void watch_for_fork(void) {
    pool.usable = pthread_atfork(NULL, NULL, forget_others) == 0;
}

/* The workers must be gone before dlclose unmaps their code. If a posting is in use, this is an
 * exit during a job, and that ends them. Otherwise all stay taken, and any later call runs alone.
 */
__attribute__((destructor)) static void stop_workers(void) {
    for (int i = 0; i < MOST_POSTINGS; i++)
        if (!change(&pool.postings[i].state, 0, TAKEN)) return;
    if (pool.process != getpid()) return;
    atomic_store(&pool.stopping, true);
    int size = atomic_load(&pool.size);
    for (int i = 0; i < size; i++) ring(&pool.workers[i].bell);
    for (int i = 0; i < size; i++) pthread_join(pool.workers[i].thread, NULL);
}
