/* Copies between devices. Only dense memory crosses: any other is gathered first, or scattered
 * afterwards, on its own device. */
#include "cpu/platform/module.h"
#include "ops/fill.h"
#include "ops/result.h"

static const char function[] = "transfer";

/* A dense tensor with the type and shape of `like`, on the device of `where`. */
static mf_status make_dense(const mf_context *context, const mf_tensor *like,
                            const mf_tensor *where, mf_tensor *dense) {
    return mf_make_dense(function, context, mf_place_of(where, NULL), like->dtype, like->rank,
                         like->sizes, dense);
}

/* Copies on the stream of from's GPU, or else of to's, and waits for that stream. */
static mf_status cross(const mf_context *context, const mf_tensor *to, const mf_tensor *from,
                       int64_t bytes) {
    const mf_backend *backend = NULL;
    MF_TRY(mf_load_backend(function, &backend));
    mf_queue queue = mf_make_queue(function, context, (from->device ? from : to)->device_index);
    int to_index = to->device ? to->device_index : queue.index;
    return mf_relay(backend, backend->transfer(&queue, to->data, to_index, from->data, bytes));
}

static mf_status wait_for(const mf_context *context, const mf_tensor *tensor) {
    return tensor->device ? cross(context, tensor, tensor, 0) : MF_OK;
}

/* `stops` are where the values rest on the way, for the caller to free. */
static mf_status move(const mf_context *context, const mf_tensor *out, const mf_tensor *input,
                      mf_tensor stops[2]) {
    const mf_tensor *from = input;
    const mf_tensor *to = out;
    if (!mf_is_plain(input)) {
        MF_TRY(make_dense(context, input, input, &stops[0]));
        MF_TRY(mf_copy_checked(function, context, &stops[0], input));
        from = &stops[0];
    }
    if (!mf_is_plain(out)) {
        MF_TRY(make_dense(context, out, out, &stops[1]));
        to = &stops[1];
    }
    if (from->device) MF_TRY(wait_for(context, to));
    MF_TRY(cross(context, to, from, mf_dense_bytes(from)));
    if (to == out) return MF_OK;
    MF_TRY(mf_copy_checked(function, context, out, to));
    return wait_for(context, out);
}

static mf_status fill(const mf_context *context, mf_tensor *out, const mf_tensor *input) {
    if (!mf_dense_bytes(input)) return MF_OK;
    if (out->device == input->device && out->device_index == input->device_index) {
        MF_TRY(mf_copy(context, out, input));
        return wait_for(context, out);
    }
    mf_tensor stops[2] = {0};
    mf_status status = move(context, out, input, stops);
    mf_free(&stops[0]);
    mf_free(&stops[1]);
    return status;
}

mf_status mf_transfer(const mf_context *context, mf_tensor *out, const mf_tensor *input) {
    MF_TRY(mf_begin_call(function, &context));
    mf_span span;
    MF_TRY(mf_check_tensor_at(function, "input", input, MF_INPUT_FLAGS, mf_place_of(input, NULL),
                              &span));
    MF_TRY(mf_check_out(function, out, mf_place_of(out, NULL), &span));
    MF_TRY(mf_check_device(function, "out", out->device, out->device_index));
    if (out->dtype != MF_DTYPE_NONE && out->dtype != input->dtype)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "input is %s and out is %s, but they must have the same type: cast with "
                       "mf_copy, on either device",
                       mf_dtype_name(input->dtype), mf_dtype_name(out->dtype));
    /* A stream belongs to one GPU, so it cannot order work on two. */
    if (context->stream && out->device && input->device && out->device_index != input->device_index)
        return MF_FAIL(MF_ERROR_DEVICE, function,
                       "input and out are on different GPUs, so the context must name no stream");
    if (mf_is_to_be_made(out)) {
        mf_tensor result;
        MF_TRY(make_dense(context, input, out, &result));
        return mf_hand_over(fill(context, &result, input), &result, out);
    }
    MF_TRY(mf_check_fit(function, out, span, input->rank, input->sizes));
    return fill(context, out, input);
}
