#include "ops/fill.h"

#include "cpu/elementwise/elementwise.h"
#include "cpu/platform/module.h"
#include "cpu/platform/sets.h"
#include "ops/result.h"

#include <stdio.h>

mf_status mf_run_pointwise(const mf_context *context, mf_place place, mf_pointwise *problem,
                           char *const data[], int *threads) {
    *threads = place.device ? 1 : mf_cpu_pointwise(context, problem, data);
    if (!place.device) return MF_OK;
    const mf_backend *backend = NULL;
    MF_TRY(mf_load_backend(problem->function, &backend));
    mf_queue queue = mf_make_queue(problem->function, context, place.index);
    return mf_relay(backend, backend->pointwise(&queue, problem, data));
}

mf_status mf_copy_checked(const char *function, const mf_context *context, const mf_tensor *to,
                          const mf_tensor *from) {
    mf_pointwise problem;
    char *data[2];
    problem.function = function;
    problem.math = to->dtype;
    problem.stage_count = 0;
    mf_bind_tensors(&problem.iteration, data, 2, (const mf_tensor *[]){to, from});
    return mf_run_pointwise(context, mf_place_of(to, NULL), &problem, data, &(int){0});
}

static const int64_t *result_sizes(const mf_fill *fill) {
    return fill->iteration->sizes + (fill->iteration->rank - fill->rank);
}

/* A dense result. If it keeps an order, that is of the operands from `first` on. */
static mf_status describe(const mf_fill *fill, int first, mf_dtype dtype, mf_tensor *tensor) {
    MF_TRY(mf_describe_dense(fill->function, "out", tensor, dtype, fill->rank, result_sizes(fill)));
    mf_put_at(tensor, fill->place);
    if (!fill->keeps_order) return MF_OK;
    uint8_t order[MF_MAX_RANK];
    mf_order_axes(fill->iteration, first, order);
    mf_order_strides(tensor, order);
    return MF_OK;
}

static bool out_overlaps(const mf_fill *fill) {
    const mf_iteration *iteration = fill->iteration;
    const mf_layout *out = &iteration->operands[MF_TARGET];
    for (int i = MF_SOURCE; i < iteration->operand_count; i++) {
        const mf_layout *input = &iteration->operands[i];
        if (!mf_are_near(fill->data[MF_TARGET], fill->data[i],
                         mf_find_nearness(out->span, input->span)))
            continue;
        if (i > fill->in_place || fill->data[i] != fill->data[MF_TARGET] ||
            input->dtype != out->dtype)
            return true;
        for (int axis = 0; axis < iteration->rank; axis++)
            if (input->strides[axis] != out->strides[axis]) return true;
    }
    return false;
}

static MF_NOINLINE mf_status compute_aside(const mf_context *context, mf_fill *fill,
                                           const mf_tensor *out) {
    mf_tensor aside;
    MF_TRY(describe(fill, MF_TARGET, fill->through ? fill->through : out->dtype, &aside));
    MF_TRY(mf_allocate_tensor(fill->function, context, &aside));
    fill->data[MF_TARGET] = mf_bind_tensor(fill->iteration, MF_TARGET, &aside);
    mf_status status = fill->compute(context, fill, &aside);
    if (status == MF_OK) status = mf_copy_checked(fill->function, context, out, &aside);
    mf_free(&aside);
    return status;
}

static mf_status run(const mf_context *context, mf_fill *fill, const mf_tensor *out) {
    if (!fill->iteration->operands[MF_TARGET].span.high) return MF_OK;
    mf_entry entry = mf_enter(context);
    mf_status status =
        (fill->through || out_overlaps(fill) ? compute_aside : fill->compute)(context, fill, out);
    if (mf_leave(context, &entry) && status == MF_OK)
        (void)fprintf(stderr, "matfuse: %s %s shape=%s kernel=%s/%s threads=%d time=%.1fus\n",
                      fill->function, mf_dtype_name(out->dtype), mf_format_shape(out).text,
                      out->device ? "cuda" : mf_cpu_kernel_set(context, MF_ISA_BEST)->name,
                      fill->method, fill->threads, entry.seconds * 1e6);
    return status;
}

mf_status mf_fill_out(const mf_context *context, mf_fill *fill, mf_tensor *out, mf_dtype dtype) {
    mf_iteration *iteration = fill->iteration;
    if (mf_is_to_be_made(out)) {
        mf_tensor result;
        MF_TRY(
            describe(fill, MF_SOURCE, out->dtype == MF_DTYPE_NONE ? dtype : out->dtype, &result));
        MF_TRY(mf_allocate_result(fill->function, context, &result));
        fill->data[MF_TARGET] = mf_bind_tensor(iteration, MF_TARGET, &result);
        return mf_hand_over(run(context, fill, &result), &result, out);
    }
    MF_TRY(mf_check_fit(fill->function, out, iteration->operands[MF_TARGET].span, fill->rank,
                        result_sizes(fill)));
    mf_bind_layout(iteration, MF_TARGET, out);
    fill->data[MF_TARGET] = out->data;
    return run(context, fill, out);
}

mf_status mf_copy_indices(const char *function, const mf_context *context, const mf_tensor *indices,
                          mf_tensor *copy) {
    if (!mf_element_count(indices)) return MF_OK;
    MF_TRY(mf_make_dense(function, context, (mf_place){0}, MF_I64, indices->rank, indices->sizes,
                         copy));
    return mf_copy_checked(function, context, copy, indices);
}
