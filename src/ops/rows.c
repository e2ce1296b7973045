/* Softmax and the norms. */
#include "cpu/elementwise/rows.h"

#include "ops/elementwise.h"
#include "ops/log.h"
#include "ops/result.h"
#include "ops/spelled.h"

#include <float.h>
#include <math.h>

static const char *const names[MF_ROW_OPERANDS] = {"out", "input", "residual", "weight", "bias"};

/* A row is `axis_count` axes, of which the last is `axis`. */
typedef struct row_call {
    mf_rows problem;
    int axis, axis_count;
    const mf_tensor *tensors[MF_ROW_OPERANDS];
    mf_span spans[MF_ROW_OPERANDS];
    mf_tensor copies[MF_ROW_OPERANDS]; /* dense stand-ins, where a tensor cannot be used as it is */
} row_call;

static mf_status check_input(row_call *call, const mf_tensor *input) {
    const char *function = call->problem.function;
    MF_TRY(mf_check_tensor(function, "input", input, MF_INPUT_FLAGS, &call->spans[MF_SOURCE]));
    if (mf_types[input->dtype].kind != MF_FLOAT || mf_is_fp8(input->dtype))
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "input is %s, but must be f64, f32, bf16 or f16: cast it",
                       mf_dtype_name(input->dtype));
    call->problem.math = mf_types[input->dtype].accumulator;
    for (int i = 0; i < MF_ROW_OPERANDS; i++) call->tensors[i] = NULL;
    call->tensors[MF_SOURCE] = input;
    return MF_OK;
}

static mf_status check_type(const row_call *call, int operand, mf_dtype dtype) {
    mf_dtype input = call->tensors[MF_SOURCE]->dtype;
    if (dtype == input || dtype == call->problem.math) return MF_OK;
    return MF_FAIL(MF_ERROR_TYPE, call->problem.function,
                   "input is %s and %s is %s, but they must have the same type: cast one of them",
                   mf_dtype_name(input), names[operand], mf_dtype_name(dtype));
}

static mf_status add_tensor(row_call *call, int operand, const mf_tensor *tensor) {
    if (!tensor) return MF_OK;
    const char *function = call->problem.function;
    const mf_tensor *input = call->tensors[MF_SOURCE];
    MF_TRY(
        mf_check_tensor(function, names[operand], tensor, MF_INPUT_FLAGS, &call->spans[operand]));
    MF_TRY(check_type(call, operand, tensor->dtype));
    call->tensors[operand] = tensor;
    if (operand == MF_RESIDUAL) {
        if (mf_broadcasts_to(tensor, input->rank, input->sizes)) return MF_OK;
        return MF_FAIL(MF_ERROR_SHAPE, function,
                       "residual has shape %s, which does not broadcast to the shape of input, %s",
                       mf_format_shape(tensor).text, mf_format_shape(input).text);
    }
    const int64_t *row = input->sizes + (input->rank - call->axis_count);
    bool fits = tensor->rank == call->axis_count;
    for (int axis = 0; fits && axis < tensor->rank; axis++) fits = tensor->sizes[axis] == row[axis];
    if (fits) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "%s has shape %s, but must have the shape of a row, %s", names[operand],
                   mf_format_shape(tensor).text, mf_format_list(call->axis_count, row).text);
}

/* Finds the one stride that steps through a row's axes in order, if there is one. */
static bool find_row_stride(const row_call *call, const mf_layout *layout, int64_t *stride) {
    const int64_t *sizes = call->problem.iteration.sizes;
    int64_t length = 1;
    *stride = 0;
    for (int axis = call->axis; axis > call->axis - call->axis_count; length *= sizes[axis--]) {
        if (sizes[axis] == 1) continue;
        if (length == 1)
            *stride = layout->strides[axis];
        else if (layout->strides[axis] != *stride * length)
            return false;
    }
    return true;
}

static bool out_overlaps(const row_call *call) {
    const mf_tensor *out = call->tensors[MF_TARGET];
    for (int i = MF_SOURCE; i < MF_ROW_OPERANDS; i++) {
        const mf_tensor *input = call->tensors[i];
        if (!input || !mf_are_near(out->data, input->data,
                                   mf_find_nearness(call->spans[MF_TARGET], call->spans[i])))
            continue;
        if (i > MF_RESIDUAL || input->data != out->data ||
            !mf_same_elements(&call->problem.iteration, MF_TARGET, i))
            return true;
    }
    return false;
}

static mf_status use_copy(const mf_context *context, row_call *call, int operand) {
    const mf_tensor *given = call->tensors[operand];
    const mf_tensor *shape = operand == MF_RESIDUAL ? call->tensors[MF_SOURCE] : given;
    mf_tensor *copy = &call->copies[operand];
    MF_TRY(mf_describe_dense(call->problem.function, names[operand], copy, given->dtype,
                             shape->rank, shape->sizes));
    MF_TRY(mf_allocate_tensor(call->problem.function, context, copy));
    call->tensors[operand] = copy;
    if (operand != MF_TARGET) MF_TRY(mf_copy_checked(call->problem.function, context, copy, given));
    (void)mf_measure(copy, &call->spans[operand]);
    mf_bind_layout(&call->problem.iteration, operand, copy, call->spans[operand]);
    return MF_OK;
}

/* Takes the row's axes out of a list of sizes or strides, and puts `row` at its end. */
static void move_row_last(const row_call *call, int rank, int64_t *values, int64_t row) {
    for (int axis = call->axis + 1; axis < rank; axis++)
        values[axis - call->axis_count] = values[axis];
    values[rank - call->axis_count] = row;
}

static mf_status bind_and_run(const mf_context *context, row_call *call, int *threads) {
    mf_iteration *iteration = &call->problem.iteration;
    const mf_tensor *input = call->tensors[MF_SOURCE];
    int rank = iteration->rank = (int)mf_max(input->rank, 1);
    iteration->operand_count = MF_ROW_OPERANDS;
    for (int axis = 0; axis < rank; axis++)
        iteration->sizes[axis] = input->rank ? input->sizes[axis] : 1;
    int64_t strides[MF_ROW_OPERANDS] = {0};
    char *data[MF_ROW_OPERANDS] = {0};
    /* out comes last, since it is compared with the rest. */
    for (int i = MF_ROW_OPERANDS - 1; i >= 0; i--) {
        iteration->operands[i] = (mf_layout){0};
        if (!call->tensors[i]) continue;
        mf_bind_layout(iteration, i, call->tensors[i], call->spans[i]);
        if (!find_row_stride(call, &iteration->operands[i], &strides[i]) ||
            (i == MF_TARGET && out_overlaps(call))) {
            MF_TRY(use_copy(context, call, i));
            find_row_stride(call, &iteration->operands[i], &strides[i]);
        }
        data[i] = call->tensors[i]->data;
    }
    int64_t columns = 1;
    for (int i = 0; i < call->axis_count; i++) columns *= iteration->sizes[call->axis - i];
    move_row_last(call, rank, iteration->sizes, columns);
    for (int i = 0; i < MF_ROW_OPERANDS; i++)
        move_row_last(call, rank, iteration->operands[i].strides, strides[i]);
    iteration->rank = rank - call->axis_count + 1;
    return mf_cpu_rows(context, &call->problem, data, threads);
}

static mf_status run(const mf_context *context, row_call *call, const mf_tensor *out) {
    if (!call->spans[MF_SOURCE].high) return MF_OK;
    call->tensors[MF_TARGET] = out;
    mf_entry entry = mf_enter(context);
    int threads = 1;
    mf_status status = bind_and_run(context, call, &threads);
    if (status == MF_OK && call->tensors[MF_TARGET] != out)
        status = mf_copy_checked(call->problem.function, context, out, call->tensors[MF_TARGET]);
    for (int i = 0; i < MF_ROW_OPERANDS; i++)
        if (call->tensors[i] == &call->copies[i]) mf_free(&call->copies[i]);
    if (mf_leave(context, &entry) && status == MF_OK)
        mf_log_call(context, call->problem.function, out, "rows", threads, entry.seconds);
    return status;
}

static mf_status make_or_fill(const mf_context *context, row_call *call, mf_tensor *out) {
    const char *function = call->problem.function;
    const mf_tensor *input = call->tensors[MF_SOURCE];
    MF_TRY(mf_check_out(function, out, (mf_place){0}, &call->spans[MF_TARGET]));
    mf_dtype dtype = out->dtype == MF_DTYPE_NONE ? input->dtype : out->dtype;
    MF_TRY(check_type(call, MF_TARGET, dtype));
    if (!mf_is_to_be_made(out)) {
        MF_TRY(mf_check_fit(function, out, call->spans[MF_TARGET], input->rank, input->sizes));
        return run(context, call, out);
    }
    mf_tensor result;
    MF_TRY(mf_describe_dense(function, "out", &result, dtype, input->rank, input->sizes));
    MF_TRY(mf_allocate_result(function, context, &result));
    (void)mf_measure(&result, &call->spans[MF_TARGET]);
    return mf_hand_over(run(context, call, &result), &result, out);
}

mf_status mf_softmax(const mf_context *context, mf_tensor *out, const mf_tensor *input, int axis) {
    row_call call;
    call.problem.function = "softmax";
    call.problem.kind = MF_ROW_SOFTMAX;
    call.problem.eps = 0;
    call.problem.divides = false;
    MF_TRY(mf_begin_call("softmax", &context));
    MF_TRY(check_input(&call, input));
    int rank = (int)mf_max(input->rank, 1);
    if (axis < -rank || axis >= rank)
        return MF_FAIL(MF_ERROR_SHAPE, "softmax", "input has shape %s, and so no axis %d",
                       mf_format_shape(input).text, axis);
    call.axis = axis < 0 ? axis + rank : axis;
    call.axis_count = 1;
    return make_or_fill(context, &call, out);
}

static mf_status norm(mf_row_kind kind, bool divides, const mf_context *context, mf_tensor *out,
                      const mf_tensor *input, const mf_norm_options *options) {
    static const mf_norm_options defaults;
    if (!options) options = &defaults;
    const char *function = kind == MF_ROW_LAYER_NORM ? "layer_norm" : "rms_norm";
    row_call call;
    call.problem.function = function;
    call.problem.kind = kind;
    call.problem.divides = divides;
    MF_TRY(mf_begin_call(function, &context));
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    MF_TRY(check_input(&call, input));
    call.axis = input->rank - 1;
    call.axis_count = options->axis_count ? options->axis_count : 1;
    if (call.axis_count < 0 || call.axis_count > input->rank)
        return MF_FAIL(MF_ERROR_SHAPE, function,
                       "input has shape %s, so a row cannot be %d of its axes",
                       mf_format_shape(input).text, call.axis_count);
    call.problem.eps = kind == MF_ROW_LAYER_NORM ? 1e-5
                       : input->dtype == MF_F64  ? DBL_EPSILON
                                                 : FLT_EPSILON;
    MF_TRY(mf_read_real(function, "eps", &options->eps, &call.problem.eps));
    if (isnan(call.problem.eps)) return MF_FAIL(MF_ERROR_VALUE, function, "eps is NaN");
    MF_TRY(add_tensor(&call, MF_RESIDUAL, options->residual));
    MF_TRY(add_tensor(&call, MF_WEIGHT, options->weight));
    MF_TRY(add_tensor(&call, MF_BIAS, options->bias));
    return make_or_fill(context, &call, out);
}

mf_status mf_layer_norm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_norm_options *options) {
    return norm(MF_ROW_LAYER_NORM, false, context, out, input, options);
}

mf_status mf_rms_norm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                      const mf_norm_options *options) {
    return norm(MF_ROW_RMS_NORM, false, context, out, input, options);
}

mf_status mf_dividing_norm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                           const mf_norm_options *options, bool centred) {
    return norm(centred ? MF_ROW_LAYER_NORM : MF_ROW_RMS_NORM, true, context, out, input, options);
}
