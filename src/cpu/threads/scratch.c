#include "cpu/threads/scratch.h"

#include "core/error.h"
#include "core/memory.h"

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
