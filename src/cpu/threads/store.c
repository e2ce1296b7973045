#include "cpu/threads/store.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/lock.h"
#include "core/memory.h"
#include "cpu/platform/linux.h"
#include "cpu/platform/machine.h"

typedef struct mf_slab {
    int64_t capacity;
    struct mf_slab *next;
    int idle_calls;
    int64_t idle_since;
    _Alignas(MF_CACHE_LINE) char bytes[];
} mf_slab;

enum {
    MOST_WASTE = 4,    /* a large slab serves calls that need at least this part of it */
    IDLE_CALLS = 32,   /* and goes back after so many others */
    CALLS_AT_ONCE = 8, /* which each thread counts by itself, so that small calls share little */
};

/* One pass of a model may have any number of small calls between its large ones. So once a slab
 * has been missed within this time, slabs wait this long too. New pages then cost little: on
 * Zen 3, those of 64 MiB take 1% of it. */
static const int64_t PATIENT_NANOSECONDS = 2000000000;

mf_store mf_default_store;

/* The advice must come before the first write, which would bring in a small page. */
static void *allocate_huge(void *user, size_t bytes, size_t alignment) {
    (void)alignment;
    void *memory = mf_system_allocator.allocate(user, bytes, MF_HUGE_PAGE);
    if (memory) mf_advise_huge_pages(memory, bytes);
    return memory;
}

mf_status mf_allocate_large(const char *function, const char *purpose, const mf_context *context,
                            int64_t bytes, void **memory) {
    mf_context huge = {.allocator = {allocate_huge, mf_system_allocator.release, NULL}};
    bool plain = bytes + MF_CACHE_LINE < MF_HUGE_PAGE || context->allocator.allocate;
    return mf_allocate(function, purpose, plain ? context : &huge, bytes, memory);
}

static bool is_hosts(const mf_store *store) { return store != &mf_default_store; }

static mf_status make_slab(const char *function, const mf_store *store, int64_t bytes,
                           mf_slab **slab) {
    int64_t size = bytes + (int64_t)sizeof **slab;
    /* Within a huge page, a slab of b cannot collide with itself in the second-level cache. */
    if (!is_hosts(store)) size = mf_round_up(size + MF_CACHE_LINE, MF_HUGE_PAGE) - MF_CACHE_LINE;
    void *memory = NULL;
    MF_TRY(mf_allocate_large(function, "working memory", &store->memory, size, &memory));
    *slab = memory;
    **slab = (mf_slab){.capacity = size - (int64_t)sizeof **slab};
    return MF_OK;
}

/* The C library may keep what is freed, and its pages with it. */
static void release_slabs(const mf_store *store, mf_slab *first) {
    for (mf_slab *slab = first, *next = NULL; slab; slab = next) {
        next = slab->next;
        if (!is_hosts(store)) mf_discard_pages(slab->bytes, (size_t)slab->capacity);
        mf_release(slab);
    }
}

/* Callers on different CPUs start at different slots, and get back memory that they cached. */
static _Atomic(mf_slab *) *slot(mf_store *store, mf_use use, int place) {
    return &store->small[(unsigned)place % MF_SMALL_SLOTS].kept[use];
}

static mf_slab *take_small(mf_store *store, mf_use use) {
    int first = mf_current_cpu();
    for (int place = first; place < first + MF_SMALL_SLOTS; place++) {
        if (!atomic_load_explicit(slot(store, use, place), memory_order_relaxed)) continue;
        mf_slab *kept =
            atomic_exchange_explicit(slot(store, use, place), NULL, memory_order_acquire);
        if (kept) return kept;
    }
    return NULL;
}

static void return_small(mf_store *store, mf_use use, mf_slab *slab) {
    int first = mf_current_cpu();
    for (int place = first; place < first + MF_SMALL_SLOTS; place++) {
        mf_slab *empty = NULL;
        if (atomic_compare_exchange_strong(slot(store, use, place), &empty, slab)) return;
    }
    release_slabs(store, slab);
}

static void unlock_store(mf_store *store) {
    bool any = store->large != NULL;
    if (any != store->has_idle_large) store->has_idle_large = any;
    mf_unlock();
}

/* Of the slabs near this size, the smallest that is enough, or else the largest, to be replaced.
 * One that is far larger is left to age, and one that is far smaller has calls of its own. */
static mf_slab *take_large(mf_store *store, int64_t bytes) {
    mf_lock();
    mf_slab **best = NULL;
    for (mf_slab **link = &store->large; *link; link = &(*link)->next) {
        int64_t capacity = (*link)->capacity;
        if (capacity > MOST_WASTE * bytes || bytes > MOST_WASTE * capacity) continue;
        if (!best ||
            ((*best)->capacity < bytes ? capacity > (*best)->capacity
                                       : capacity >= bytes && capacity < (*best)->capacity))
            best = link;
    }
    mf_slab *taken = best ? *best : NULL;
    if (taken) {
        *best = taken->next;
        taken->next = NULL;
    }
    if ((!taken || taken->capacity < bytes) && mf_nanoseconds() < store->regret_until)
        store->patient = true;
    unlock_store(store);
    return taken;
}

static void return_large(mf_store *store, mf_slab *slab) {
    slab->idle_calls = 0;
    slab->idle_since = mf_nanoseconds();
    mf_lock();
    slab->next = store->large;
    store->large = slab;
    unlock_store(store);
}

mf_status mf_take_slab(const char *function, mf_store *store, mf_use use, int64_t bytes,
                       char **memory) {
    bool small = bytes <= MF_LARGEST_SMALL;
    mf_slab *taken = small ? take_small(store, use) : take_large(store, bytes);
    if (!taken || taken->capacity < bytes) {
        /* A slab that has had to grow will again, as a cache gets longer, so it gets some room. */
        if (taken) bytes = mf_max(bytes, taken->capacity + taken->capacity / 4);
        release_slabs(store, taken);
        MF_TRY(make_slab(function, store, small ? mf_min(bytes, MF_LARGEST_SMALL) : bytes, &taken));
    }
    *memory = taken->bytes;
    return MF_OK;
}

void mf_return_slab(mf_store *store, mf_use use, char *memory) {
    mf_slab *slab = (mf_slab *)(memory - offsetof(mf_slab, bytes));
    if (slab->capacity <= MF_LARGEST_SMALL)
        return_small(store, use, slab);
    else
        return_large(store, slab);
}

void mf_age_store(mf_store *store, int calls) {
    if (!store->has_idle_large) return;
    int64_t now = mf_nanoseconds();
    if (!mf_try_lock()) return;
    mf_slab *expired = NULL;
    for (mf_slab **link = &store->large, *slab = NULL; (slab = *link);) {
        slab->idle_calls = (int)mf_min(slab->idle_calls + calls, IDLE_CALLS);
        if (slab->idle_calls < IDLE_CALLS ||
            (store->patient && now < slab->idle_since + PATIENT_NANOSECONDS)) {
            link = &slab->next;
            continue;
        }
        *link = slab->next;
        slab->next = expired;
        expired = slab;
        store->regret_until = slab->idle_since + PATIENT_NANOSECONDS;
    }
    if (expired && !store->large) store->patient = false;
    unlock_store(store);
    release_slabs(store, expired);
}

void mf_count_idle_call(void) {
    static _Thread_local unsigned calls;
    if (calls++ % CALLS_AT_ONCE == 0) mf_age_store(&mf_default_store, CALLS_AT_ONCE);
}

void mf_trim_store(mf_store *store) {
    mf_lock();
    mf_slab *large = store->large;
    store->large = NULL;
    store->patient = false;
    store->regret_until = 0;
    unlock_store(store);
    release_slabs(store, large);
}

static void empty_store(mf_store *store) {
    mf_trim_store(store);
    for (int place = 0; place < MF_SMALL_SLOTS; place++)
        for (mf_use use = 0; use < MF_USE_COUNT; use++)
            release_slabs(store, atomic_exchange(slot(store, use, place), NULL));
}

__attribute__((destructor)) static void empty_default_store(void) {
    empty_store(&mf_default_store);
}

/* The hosts' stores are listed behind the default one. This adds a user to that of `allocator`, for
 * which `spare` is listed if there is none. */
static mf_store *add_user(const mf_allocator *allocator, mf_store *spare) {
    mf_lock();
    mf_store **link = &mf_default_store.next;
    for (; *link; link = &(*link)->next) {
        const mf_allocator *own = &(*link)->memory.allocator;
        if (own->allocate == allocator->allocate && own->release == allocator->release &&
            own->user == allocator->user)
            break;
    }
    if (!*link) *link = spare;
    mf_store *store = *link;
    if (store) store->users++;
    mf_unlock();
    return store;
}

mf_status mf_join_store(const char *function, const mf_context *context, mf_store **store) {
    *store = context->allocator.allocate ? add_user(&context->allocator, NULL) : &mf_default_store;
    if (*store) return MF_OK;
    void *memory = NULL;
    MF_TRY(mf_allocate(function, "the graph", context, sizeof **store, &memory));
    mf_store *made = memory;
    *made = (mf_store){.memory.allocator = context->allocator};
    *store = add_user(&context->allocator, made);
    if (*store != made) mf_release(made); /* another thread was first */
    return MF_OK;
}

void mf_leave_store(mf_store *store) {
    if (!is_hosts(store)) return;
    mf_lock();
    mf_store **link = &mf_default_store.next;
    while (*link != store) link = &(*link)->next;
    bool last = --store->users == 0;
    if (last) *link = store->next;
    mf_unlock();
    if (!last) return;
    empty_store(store);
    mf_release(store);
}

mf_status mf_take_scratch(const char *function, const mf_context *context, int64_t bytes,
                          char **scratch) {
    if (context->allocator.allocate) {
        void *memory = NULL;
        MF_TRY(mf_allocate(function, "working memory", context, bytes, &memory));
        *scratch = memory;
        return MF_OK;
    }
    MF_TRY(mf_take_slab(function, &mf_default_store, MF_FOR_OPERATOR, bytes, scratch));
    mf_count_call(); /* a plan's run is counted nowhere else */
    return MF_OK;
}

void mf_return_scratch(const mf_context *context, char *scratch) {
    if (context->allocator.allocate)
        mf_release(scratch);
    else
        mf_return_slab(&mf_default_store, MF_FOR_OPERATOR, scratch);
}
