#include "core/memory.h"

#include "core/context.h"
#include "core/tensor.h"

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

static const mf_allocator system_allocator = {system_allocate, system_release, NULL};

mf_status mf_allocate(const char *function, const char *purpose, const mf_context *context,
                      int64_t bytes, size_t alignment, void **memory) {
    const mf_allocator *allocator =
        context->allocator.allocate ? &context->allocator : &system_allocator;
    mf_allocator *header =
        allocator->allocate(allocator->user, (size_t)bytes + MF_CACHE_LINE, alignment);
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

static int64_t dense_bytes(const mf_tensor *tensor) {
    int64_t bytes = mf_types[tensor->dtype].size;
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= tensor->sizes[axis];
    return bytes;
}

mf_status mf_allocate_tensor(const char *function, const mf_context *context, mf_tensor *tensor) {
    MF_TRY(
        mf_allocate(function, "out", context, dense_bytes(tensor), MF_CACHE_LINE, &tensor->owner));
    tensor->data = tensor->owner;
    return MF_OK;
}

mf_status mf_allocate_result(const char *function, const mf_context *context, mf_tensor *result) {
    const mf_result_maker *maker = &context->result_maker;
    if (!maker->make) return mf_allocate_tensor(function, context, result);
    mf_tensor made = *result;
    if (!maker->make(maker->user, &made))
        return MF_FAIL(MF_ERROR_MEMORY, function,
                       "the result maker could not make out, of shape %s",
                       mf_format_shape(result).text);
    result->data = made.data;
    mf_span span;
    return mf_check_tensor(function, "the result maker's out", result, 0, &span);
}

mf_status mf_empty(const mf_context *context, mf_tensor *out, mf_dtype dtype, int rank,
                   const int64_t *sizes) {
    MF_TRY(mf_check_context("empty", &context));
    if (!out) return MF_FAIL(MF_ERROR_VALUE, "empty", "out is NULL");
    mf_tensor tensor;
    MF_TRY(mf_describe_dense("empty", "out", &tensor, dtype, rank, sizes));
    MF_TRY(mf_allocate_tensor("empty", context, &tensor));
    *out = tensor;
    return MF_OK;
}

void mf_free(mf_tensor *tensor) {
    if (!tensor) return;
    mf_release(tensor->owner);
    *tensor = (mf_tensor){0};
}
