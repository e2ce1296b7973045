#include "ops/elementwise.h"

#include "core/overlap.h"
#include "cpu/elementwise/iterator.h"
#include "cpu/elementwise/pointwise.h"
#include "ops/device.h"
#include "ops/log.h"
#include "ops/result.h"

/* Widens the iteration's shape to take in a tensor's. */
static bool broadcast(mf_iteration *iteration, const mf_tensor *tensor) {
    int64_t *trailing = iteration->sizes + (iteration->rank - tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (trailing[axis] == 1)
            trailing[axis] = tensor->sizes[axis];
        else if (tensor->sizes[axis] != 1 && tensor->sizes[axis] != trailing[axis])
            return false;
    }
    return true;
}

/* Names an earlier input that the one at `index` does not go with. */
static MF_COLD mf_status refuse_broadcast(const char *function, const mf_argument inputs[],
                                          int index, int rank) {
    int other = 0;
    for (; other < index - 1; other++) {
        mf_iteration pair = {.rank = rank};
        for (int axis = 0; axis < rank; axis++) pair.sizes[axis] = 1;
        if (!broadcast(&pair, inputs[other].tensor) || !broadcast(&pair, inputs[index].tensor))
            break;
    }
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "%s has shape %s and %s has shape %s, which do not broadcast together",
                   inputs[other].name, mf_format_shape(inputs[other].tensor).text,
                   inputs[index].name, mf_format_shape(inputs[index].tensor).text);
}

mf_status mf_bind_inputs(mf_elementwise_call *call, const mf_argument inputs[], int count,
                         const mf_tensor *shape) {
    const char *function = call->problem.function;
    mf_iteration *iteration = &call->problem.iteration;
    mf_layout *layouts = &iteration->operands[MF_SOURCE];
    iteration->rank = shape ? shape->rank : 0;
    iteration->operand_count = MF_SOURCE + count;
    for (int i = 0; i < count && !call->place.witness; i++) {
        mf_place place = mf_place_of(inputs[i].tensor, inputs[i].name);
        if (place.device) call->place = place;
    }
    for (int i = 0; i < count; i++) {
        MF_TRY(mf_check_tensor_at(function, inputs[i].name, inputs[i].tensor, MF_INPUT_FLAGS,
                                  mf_input_place(call->place, inputs[i].tensor), &layouts[i].span));
        if (shape && !mf_broadcasts_to(inputs[i].tensor, shape->rank, shape->sizes))
            return MF_FAIL(MF_ERROR_SHAPE, function,
                           "%s has shape %s, which does not broadcast to the shape of out, %s",
                           inputs[i].name, mf_format_shape(inputs[i].tensor).text,
                           mf_format_shape(shape).text);
        iteration->rank = (int)mf_max(iteration->rank, inputs[i].tensor->rank);
    }
    for (int axis = 0; axis < iteration->rank; axis++)
        iteration->sizes[axis] = shape ? shape->sizes[axis] : 1;
    for (int i = 0; i < count; i++) {
        if (!broadcast(iteration, inputs[i].tensor))
            return refuse_broadcast(function, inputs, i, iteration->rank);
        mf_bind_layout(iteration, MF_SOURCE + i, inputs[i].tensor, layouts[i].span);
        if (inputs[i].tensor->device != call->place.device) layouts[i].flags |= MF_ON_HOST;
        call->data[MF_SOURCE + i] = inputs[i].tensor->data;
    }
    return MF_OK;
}

/* A dense tensor whose axes are in the memory order of the operands from `first` on. */
static mf_status describe_like(const mf_elementwise_call *call, int first, mf_dtype dtype,
                               mf_tensor *tensor) {
    const mf_iteration *iteration = &call->problem.iteration;
    MF_TRY(mf_describe_dense(call->problem.function, "out", tensor, dtype, iteration->rank,
                             iteration->sizes));
    mf_put_at(tensor, call->place);
    int order[MF_MAX_RANK];
    mf_order_axes(iteration, first, order);
    int64_t stride = 1;
    for (int i = iteration->rank - 1; i >= 0; i--) {
        tensor->strides[order[i]] = stride;
        stride *= mf_max(tensor->sizes[order[i]], 1);
    }
    return MF_OK;
}

static void bind_tensor(mf_elementwise_call *call, int operand, const mf_tensor *tensor) {
    mf_span span = {0, 0};
    (void)mf_measure(tensor, &span);
    mf_bind_layout(&call->problem.iteration, operand, tensor, span);
    call->data[operand] = tensor->data;
}

static bool out_overlaps(const mf_elementwise_call *call) {
    const mf_iteration *iteration = &call->problem.iteration;
    for (int i = MF_SOURCE; i < iteration->operand_count; i++) {
        mf_nearness nearness =
            mf_find_nearness(iteration->operands[MF_TARGET].span, iteration->operands[i].span);
        if (!mf_are_near(call->data[MF_TARGET], call->data[i], nearness)) continue;
        if (!call->problem.stage_count || call->data[i] != call->data[MF_TARGET] ||
            !mf_same_elements(iteration, MF_TARGET, i))
            return true;
    }
    return false;
}

static mf_status compute(const mf_context *context, mf_elementwise_call *call, int *threads) {
    if (call->place.device)
        return mf_device_pointwise(context, call->place.index, &call->problem, call->data);
    *threads = mf_cpu_pointwise(context, &call->problem, call->data);
    return MF_OK;
}

mf_status mf_copy_checked(const char *function, const mf_context *context, const mf_tensor *to,
                          const mf_tensor *from) {
    mf_elementwise_call call;
    call.problem.function = function;
    call.place = mf_place_of(to, NULL);
    call.problem.math = to->dtype;
    call.problem.stage_count = 0;
    mf_bind_tensors(&call.problem.iteration, call.data, to, 2, (const mf_tensor *[]){to, from});
    return compute(context, &call, &(int){0});
}

static MF_NOINLINE mf_status run_through_temporary(const mf_context *context,
                                                   mf_elementwise_call *call, const mf_tensor *out,
                                                   mf_dtype dtype, int *threads) {
    mf_tensor temporary;
    MF_TRY(describe_like(call, MF_TARGET, dtype, &temporary));
    MF_TRY(mf_allocate_tensor(call->problem.function, context, &temporary));
    bind_tensor(call, MF_TARGET, &temporary);
    mf_status status = compute(context, call, threads);
    if (status == MF_OK) status = mf_copy_checked(call->problem.function, context, out, &temporary);
    mf_free(&temporary);
    return status;
}

static mf_status run(const mf_context *context, mf_elementwise_call *call, const mf_tensor *out,
                     mf_dtype dtype) {
    if (!call->problem.iteration.operands[MF_TARGET].span.high) return MF_OK;
    mf_entry entry = mf_enter(context);
    mf_status status = MF_OK;
    int threads = 1;
    /* Integers wrap in their own type, before they become out's. */
    bool wraps = out->dtype != dtype && dtype != call->problem.math && mf_is_integer(dtype) &&
                 call->problem.stage_count;
    if (wraps || out_overlaps(call))
        status = run_through_temporary(context, call, out, wraps ? dtype : out->dtype, &threads);
    else
        status = compute(context, call, &threads);
    if (mf_leave(context, &entry) && status == MF_OK)
        mf_log_call(context, call->problem.function, out, "pointwise", threads, entry.seconds);
    return status;
}

static MF_NOINLINE mf_status make_and_run(const mf_context *context, mf_elementwise_call *call,
                                          mf_tensor *out, mf_dtype dtype) {
    mf_tensor result;
    MF_TRY(
        describe_like(call, MF_SOURCE, out->dtype == MF_DTYPE_NONE ? dtype : out->dtype, &result));
    MF_TRY(mf_allocate_result(call->problem.function, context, &result));
    bind_tensor(call, MF_TARGET, &result);
    return mf_hand_over(run(context, call, &result, dtype), &result, out);
}

mf_status mf_run_elementwise(const mf_context *context, mf_elementwise_call *call, mf_tensor *out,
                             mf_dtype dtype) {
    const char *function = call->problem.function;
    mf_iteration *iteration = &call->problem.iteration;
    if (mf_is_to_be_made(out)) return make_and_run(context, call, out, dtype);
    mf_span span = iteration->operands[MF_TARGET].span;
    MF_TRY(mf_check_fit(function, out, span, iteration->rank, iteration->sizes));
    mf_bind_layout(iteration, MF_TARGET, out, span);
    call->data[MF_TARGET] = out->data;
    return run(context, call, out, dtype);
}
