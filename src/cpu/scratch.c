#include "cpu/scratch.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/memory.h"
#include "cpu/linux.h"

enum { HUGE_PAGE = 2 << 20, SLOT_COUNT = 64 };

typedef struct block {
    int64_t capacity;
    _Alignas(MF_CACHE_LINE) char bytes[];
} block;

/* A block is owned by whoever swapped it out, so there is no lock, and none for fork to strand. */
static struct { _Alignas(MF_CACHE_LINE) _Atomic(block *) kept; } slots[SLOT_COUNT];

/* Callers on different CPUs start at different slots, and so get back memory that they have cached.
 */
static _Atomic(block *) *slot(int first, int step) {
    return &slots[(unsigned)(first + step) % SLOT_COUNT].kept;
}

/* The advice must come before the first write, which would bring in a small page. */
static void *allocate_huge(void *user, size_t bytes, size_t alignment) {
    void *memory = mf_system_allocator.allocate(user, bytes, alignment);
    if (memory) mf_advise_huge_pages(memory, bytes);
    return memory;
}

mf_status mf_allocate_large(const char *function, const char *purpose, const mf_context *context,
                            int64_t bytes, void **memory) {
    if (bytes + MF_CACHE_LINE < HUGE_PAGE || context->allocator.allocate)
        return mf_allocate(function, purpose, context, bytes, MF_CACHE_LINE, memory);
    mf_context huge = {.allocator = {allocate_huge, mf_system_allocator.release, NULL}};
    return mf_allocate(function, purpose, &huge, bytes, HUGE_PAGE, memory);
}

static block *take_kept(void) {
    int first = mf_current_cpu();
    for (int step = 0; step < SLOT_COUNT; step++) {
        if (!atomic_load_explicit(slot(first, step), memory_order_relaxed)) continue;
        block *kept = atomic_exchange_explicit(slot(first, step), NULL, memory_order_acquire);
        if (kept) return kept;
    }
    return NULL;
}

mf_status mf_take_scratch(const char *function, const mf_context *context, int64_t bytes,
                          char **scratch) {
    block *taken = context->allocator.allocate ? NULL : take_kept();
    if (!taken || taken->capacity < bytes) {
        mf_release(taken);
        int64_t size = bytes + (int64_t)sizeof(block);
        /* Within a huge page, a block of b cannot collide with itself in the second-level cache. */
        if (!context->allocator.allocate)
            size = mf_round_up(size + MF_CACHE_LINE, HUGE_PAGE) - MF_CACHE_LINE;
        void *memory = NULL;
        MF_TRY(mf_allocate_large(function, "working memory", context, size, &memory));
        taken = memory;
        taken->capacity = size - (int64_t)sizeof(block);
    }
    *scratch = taken->bytes;
    return MF_OK;
}

void mf_return_scratch(const mf_context *context, char *scratch) {
    block *taken = (block *)(scratch - offsetof(block, bytes));
    int first = mf_current_cpu();
    for (int step = 0; step < SLOT_COUNT && !context->allocator.allocate; step++) {
        block *empty = NULL;
        if (atomic_compare_exchange_strong(slot(first, step), &empty, taken)) return;
    }
    mf_release(taken);
}

__attribute__((destructor)) static void release_kept(void) {
    for (int i = 0; i < SLOT_COUNT; i++) mf_release(atomic_exchange(&slots[i].kept, NULL));
}
