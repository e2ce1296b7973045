/* Working memory that is kept between calls, so that a steady state allocates nothing. All graphs
 * and operators share one store, but for graphs with a host's allocator, which share one for each.
 * Small slabs stay. A large one goes back once calls have stopped needing it. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

#include <stdatomic.h>

/* Small slabs are kept apart by their use, so that each meets the same data in the caches. */
typedef enum mf_use { MF_FOR_OPERATOR, MF_FOR_GRAPH, MF_USE_COUNT } mf_use;

enum {
    MF_LARGEST_SMALL = (4 << 20) - 2 * MF_CACHE_LINE, /* with its headers, two huge pages */
    MF_SMALL_SLOTS = 64,
};

typedef struct mf_store {
    /* A slab is owned by whoever swapped it out, so small calls take no lock. */
    struct {
        _Alignas(MF_CACHE_LINE) _Atomic(struct mf_slab *) kept[MF_USE_COUNT];
    } small[MF_SMALL_SLOTS];
    _Atomic bool has_idle_large; /* every call reads this, so it lies far from what changes */
    mf_context memory;           /* only its allocator is set */

    /* The lock guards the rest. */
    struct mf_slab *large; /* those that no call is using */
    int64_t regret_until;  /* a large slab that is wanted before this time went back too soon */
    bool patient;          /* that has happened */
    int users;
    struct mf_store *next;
} mf_store;

extern MF_HIDDEN mf_store mf_default_store;

/* mf_allocate, on huge pages if the block is large enough to fill one. */
mf_status mf_allocate_large(const char *function, const char *purpose, const mf_context *context,
                            int64_t bytes, void **memory);

/* The store of the context's allocator, which lasts until the last of its users has left. */
mf_status mf_join_store(const char *function, const mf_context *context, mf_store **store);
void mf_leave_store(mf_store *store);

/* Memory that is aligned to a cache line, until it is returned. */
mf_status mf_take_slab(const char *function, mf_store *store, mf_use use, int64_t bytes,
                       char **memory);
void mf_return_slab(mf_store *store, mf_use use, char *memory);

/* The same for an operator: from the context's allocator, or else from the default store. */
mf_status mf_take_scratch(const char *function, const mf_context *context, int64_t bytes,
                          char **scratch);
void mf_return_scratch(const mf_context *context, char *scratch);

/* Releases the large slabs that lie idle. */
void mf_trim_store(mf_store *store);

/* Counts calls against the large slabs that lie idle, and releases any that has had its time. */
void mf_age_store(mf_store *store, int calls);

/* Counts one call in the default store. It costs one load unless a large slab lies idle. */
MF_COLD void mf_count_idle_call(void);
MF_INLINE void mf_count_call(void) {
    if (MF_UNLIKELY(atomic_load_explicit(&mf_default_store.has_idle_large, memory_order_relaxed)))
        mf_count_idle_call();
}
