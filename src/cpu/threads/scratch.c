#include "cpu/threads/scratch.h"

#include "core/error.h"
#include "core/memory.h"
#include "cpu/platform/linux.h"
#include "cpu/threads/store.h"

/* The advice must come before the first write, which would bring in a small page. */
static void *allocate_huge(void *user, size_t bytes, size_t alignment) {
    void *memory = mf_system_allocator.allocate(user, bytes, alignment);
    if (memory) mf_advise_huge_pages(memory, bytes);
    return memory;
}

mf_status mf_allocate_large(const char *function, const char *purpose, const mf_context *context,
                            int64_t bytes, void **memory) {
    if (bytes + MF_CACHE_LINE < MF_HUGE_PAGE || context->allocator.allocate)
        return mf_allocate(function, purpose, context, bytes, MF_CACHE_LINE, memory);
    mf_context huge = {.allocator = {allocate_huge, mf_system_allocator.release, NULL}};
    return mf_allocate(function, purpose, &huge, bytes, MF_HUGE_PAGE, memory);
}

mf_status mf_take_scratch(const char *function, const mf_context *context, int64_t bytes,
                          char **scratch) {
    if (context->allocator.allocate) {
        void *memory = NULL;
        MF_TRY(mf_allocate(function, "working memory", context, bytes, MF_CACHE_LINE, &memory));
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
