/* Softmax and the norms. */
#include "cpu/elementwise/elementwise.h"
#include "ops/fill.h"
#include "ops/private.h"
#include "ops/result.h"

#include <float.h>
#include <math.h>

static const char *const names[MF_ROW_OPERANDS] = {"out", "input", "residual", "weight", "bias"};

/* A row is `axis_count` axes, of which the last is `axis`. */
typedef struct row_call {
    mf_fill fill;
    mf_rows problem;
    int axis, axis_count;
    const mf_tensor *tensors[MF_ROW_OPERANDS];
    char *data[MF_ROW_OPERANDS];
} row_call;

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

/* A dense stand-in for a tensor that has no such stride. */
static mf_status use_copy(const mf_context *context, row_call *call, int operand, mf_tensor *copy) {
    const char *function = call->problem.function;
    const mf_tensor *given = call->tensors[operand];
    const mf_tensor *shape = operand == MF_RESIDUAL ? call->tensors[MF_SOURCE] : given;
    MF_TRY(mf_make_dense(function, context, (mf_place){0}, given->dtype, shape->rank, shape->sizes,
                         copy));
    call->data[operand] = mf_bind_tensor(&call->problem.iteration, operand, copy);
    call->problem.strides[operand] = mf_types[copy->dtype].size;
    return operand == MF_TARGET ? MF_OK : mf_copy_checked(function, context, copy, given);
}

static mf_status compute(const mf_context *context, mf_fill *fill, const mf_tensor *out) {
    row_call *call = (row_call *)fill;
    mf_rows *problem = &call->problem;
    mf_tensor copies[MF_ROW_OPERANDS];
    mf_status status = MF_OK;
    call->tensors[MF_TARGET] = out;
    for (int i = 0; i < MF_ROW_OPERANDS; i++) {
        copies[i].owner = NULL;
        if (status == MF_OK &&
            !find_row_stride(call, &problem->iteration.operands[i], &problem->strides[i]))
            status = use_copy(context, call, i, &copies[i]);
    }
    problem->length = 1;
    for (int axis = call->axis; axis > call->axis - call->axis_count; axis--) {
        problem->length *= problem->iteration.sizes[axis];
        problem->iteration.sizes[axis] = 1;
    }
    if (status == MF_OK) status = mf_cpu_rows(context, problem, call->data, &fill->threads);
    if (status == MF_OK && copies[MF_TARGET].owner)
        status = mf_copy_checked(fill->function, context, out, &copies[MF_TARGET]);
    for (int i = 0; i < MF_ROW_OPERANDS; i++) mf_release(copies[i].owner);
    return status;
}

static mf_status begin(const char *function, mf_row_kind kind, const mf_tensor *input,
                       row_call *call) {
    mf_iteration *iteration = &call->problem.iteration;
    MF_TRY(mf_check_tensor(function, "input", input, MF_INPUT_FLAGS, &(mf_span){0}));
    if (!mf_is_plain_float(input->dtype))
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "input is %s, but must be f64, f32, bf16 or f16: cast it",
                       mf_dtype_name(input->dtype));
    call->fill = (mf_fill){function, compute, iteration, call->data, .rank = input->rank};
    call->fill.in_place = MF_RESIDUAL;
    call->fill.method = "rows";
    call->problem.function = function;
    call->problem.kind = kind;
    call->problem.math = mf_types[input->dtype].accumulator;
    iteration->rank = (int)mf_max(input->rank, 1);
    iteration->operand_count = MF_ROW_OPERANDS;
    for (int axis = 0; axis < iteration->rank; axis++)
        iteration->sizes[axis] = input->rank ? input->sizes[axis] : 1;
    call->tensors[MF_SOURCE] = input;
    call->data[MF_SOURCE] = mf_bind_tensor(iteration, MF_SOURCE, input);
    for (int i = MF_RESIDUAL; i < MF_ROW_OPERANDS; i++) {
        iteration->operands[i] = (mf_layout){0};
        call->data[i] = NULL;
    }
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
    MF_TRY(mf_check_tensor(function, names[operand], tensor, MF_INPUT_FLAGS, &(mf_span){0}));
    MF_TRY(check_type(call, operand, tensor->dtype));
    call->tensors[operand] = tensor;
    call->data[operand] = mf_bind_tensor(&call->problem.iteration, operand, tensor);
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

static mf_status finish(const mf_context *context, row_call *call, mf_tensor *out) {
    MF_TRY(mf_check_out(call->problem.function, out, (mf_place){0},
                        &call->problem.iteration.operands[MF_TARGET].span));
    if (out->dtype != MF_DTYPE_NONE) MF_TRY(check_type(call, MF_TARGET, out->dtype));
    return mf_fill_out(context, &call->fill, out, call->tensors[MF_SOURCE]->dtype);
}

mf_status mf_softmax(const mf_context *context, mf_tensor *out, const mf_tensor *input, int axis) {
    row_call call;
    call.problem.eps = 0;
    call.problem.divides = false;
    MF_TRY(mf_begin_call("softmax", &context));
    MF_TRY(begin("softmax", MF_ROW_SOFTMAX, input, &call));
    int rank = call.problem.iteration.rank;
    if (axis < -rank || axis >= rank)
        return MF_FAIL(MF_ERROR_SHAPE, "softmax", "input has shape %s, and so no axis %d",
                       mf_format_shape(input).text, axis);
    call.axis = axis < 0 ? axis + rank : axis;
    call.axis_count = 1;
    return finish(context, &call, out);
}

mf_status mf_norm_with(mf_row_kind kind, bool divides, const mf_context *context, mf_tensor *out,
                       const mf_tensor *input, const mf_norm_options *options) {
    static const mf_norm_options defaults;
    if (!options) options = &defaults;
    const char *function = kind == MF_ROW_LAYER_NORM ? "layer_norm" : "rms_norm";
    row_call call;
    call.problem.divides = divides;
    MF_TRY(mf_begin_call(function, &context));
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    MF_TRY(begin(function, kind, input, &call));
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
    return finish(context, &call, out);
}

mf_status mf_layer_norm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_norm_options *options) {
    return mf_norm_with(MF_ROW_LAYER_NORM, false, context, out, input, options);
}

mf_status mf_rms_norm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                      const mf_norm_options *options) {
    return mf_norm_with(MF_ROW_RMS_NORM, false, context, out, input, options);
}
