#include "core/memory.h"

#include "core/error.h"

#include <inttypes.h>
#include <stdlib.h>

static void *system_allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    void *memory = NULL;
    return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}

static void system_release(void *user, void *memory) {
    (void)user;
    free(memory);
}

const mf_allocator mf_system_allocator = {system_allocate, system_release, NULL};

mf_status mf_allocate(const char *function, const char *purpose, const mf_context *context,
                      int64_t bytes, void **memory) {
    const mf_allocator *allocator =
        context->allocator.allocate ? &context->allocator : &mf_system_allocator;
    mf_allocator *header =
        allocator->allocate(allocator->user, (size_t)bytes + MF_CACHE_LINE, MF_CACHE_LINE);
    if (!header)
        return MF_FAIL(MF_ERROR_MEMORY, function,
                       "out of memory: cannot allocate %" PRId64 " bytes for %s", bytes, purpose);
    *header = *allocator;
    *memory = (char *)header + MF_CACHE_LINE;
    return MF_OK;
}

void mf_release(void *memory) {
    if (!memory) return;
    mf_allocator *header = (mf_allocator *)((char *)memory - MF_CACHE_LINE);
    header->release(header->user, header);
}

void mf_free(mf_tensor *tensor) {
    if (!tensor) return;
    mf_release(tensor->owner);
    *tensor = (mf_tensor){0};
}
