#include "ops/result.h"

#include "core/context.h"
#include "cpu/platform/module.h"

/* What the owner of a device's memory holds. It lies on the CPU, after a header like any other. */
typedef struct device_block {
    mf_allocator host;
    const mf_backend *backend;
    mf_queue queue;
    void *memory, *record;
} device_block;

static void release_device_block(void *user, void *header) {
    const device_block *block = user;
    block->backend->release(&block->queue, block->record);
    block->host.release(block->host.user, header);
}

static mf_status allocate_on_device(const char *function, const mf_context *context,
                                    mf_tensor *tensor) {
    device_block block = {.queue = mf_make_queue(function, context, tensor->device_index)};
    MF_TRY(mf_load_backend(function, &block.backend));
    void *owner = NULL;
    MF_TRY(mf_allocate(function, "out", context, sizeof block, &owner));
    mf_status status = block.backend->allocate(&block.queue, mf_max(mf_dense_bytes(tensor), 1),
                                               &block.memory, &block.record);
    if (status != MF_OK) {
        mf_release(owner);
        return mf_relay(block.backend, status);
    }
    mf_allocator *header = (mf_allocator *)((char *)owner - MF_CACHE_LINE);
    block.host = *header;
    *(device_block *)owner = block;
    *header = (mf_allocator){.release = release_device_block, .user = owner};
    tensor->owner = owner;
    tensor->data = block.memory;
    return MF_OK;
}

mf_status mf_allocate_tensor(const char *function, const mf_context *context, mf_tensor *tensor) {
    if (tensor->device) return allocate_on_device(function, context, tensor);
    MF_TRY(mf_allocate(function, "out", context, mf_dense_bytes(tensor), &tensor->owner));
    tensor->data = tensor->owner;
    return MF_OK;
}

mf_status mf_make_dense(const char *function, const mf_context *context, mf_place place,
                        mf_dtype dtype, int rank, const int64_t *sizes, mf_tensor *tensor) {
    mf_tensor made;
    MF_TRY(mf_describe_dense(function, "out", &made, dtype, rank, sizes));
    mf_put_at(&made, place);
    MF_TRY(mf_allocate_tensor(function, context, &made));
    *tensor = made;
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
    return mf_check_tensor_at(function, "the result maker's out", result, 0,
                              mf_place_of(result, NULL), &span);
}

mf_status mf_empty(const mf_context *context, mf_tensor *out, mf_dtype dtype, int rank,
                   const int64_t *sizes) {
    return mf_empty_on(context, out, MF_DEVICE_CPU, 0, dtype, rank, sizes);
}

mf_status mf_empty_on(const mf_context *context, mf_tensor *out, mf_device device, int device_index,
                      mf_dtype dtype, int rank, const int64_t *sizes) {
    MF_TRY(mf_check_context("empty", &context));
    MF_TRY(mf_check_device("empty", "out", device, device_index));
    if (!out) return MF_FAIL(MF_ERROR_VALUE, "empty", "out is NULL");
    return mf_make_dense("empty", context, (mf_place){device, device_index, NULL}, dtype, rank,
                         sizes, out);
}
