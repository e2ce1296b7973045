/* Scaled dot-product attention. */
#include "cpu/attention/attention.h"

#include "ops/elementwise.h"
#include "ops/log.h"
#include "ops/result.h"
#include "ops/spelled.h"

#include <math.h>

static const char function[] = "attention";
static const char *const names[MF_ATTENTION_OPERANDS] = {"out", "query", "key", "value", "mask"};

/* No query or value is longer, so that the size of the working memory cannot overflow. */
static const int64_t longest_row = INT64_C(1) << 32;

typedef struct attention_call {
    mf_attention_problem problem;
    int rank; /* of the result, which may lack the problem's axis of heads */
    const mf_tensor *tensors[MF_ATTENTION_OPERANDS];
    mf_span spans[MF_ATTENTION_OPERANDS];
} attention_call;

/* The size of an axis, counted back from 1 for the last. One that is missing has size 1. */
static int64_t size_from_end(const mf_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->sizes[tensor->rank - back] : 1;
}

static const int64_t *result_sizes(const attention_call *call) {
    return call->problem.sizes + (call->problem.rank - call->rank);
}

static mf_status check_input(attention_call *call, int operand) {
    const mf_tensor *tensor = call->tensors[operand];
    MF_TRY(
        mf_check_tensor(function, names[operand], tensor, MF_INPUT_FLAGS, &call->spans[operand]));
    mf_dtype dtype = call->tensors[MF_ATTENTION_QUERY]->dtype;
    if (dtype != MF_F32 && dtype != MF_BF16 && dtype != MF_F16)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "query is %s, but must be f32, bf16 or f16: cast it", mf_dtype_name(dtype));
    if (tensor->dtype != dtype)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "query is %s and %s is %s, but they must have the same type: cast one of "
                       "them",
                       mf_dtype_name(dtype), names[operand], mf_dtype_name(tensor->dtype));
    if (tensor->rank < 2)
        return MF_FAIL(MF_ERROR_SHAPE, function, "%s has shape %s, but must have at least 2 axes",
                       names[operand], mf_format_shape(tensor).text);
    if (size_from_end(tensor, 1) > longest_row)
        return MF_FAIL(MF_ERROR_LIMIT, function,
                       "%s has shape %s, but its last axis may have at most 2^32 elements",
                       names[operand], mf_format_shape(tensor).text);
    call->rank = (int)mf_max(call->rank, tensor->rank);
    return MF_OK;
}

static mf_status refuse_shapes(const attention_call *call, const char *reason) {
    return MF_FAIL(MF_ERROR_SHAPE, function, "query has shape %s, key %s and value %s, but %s",
                   mf_format_shape(call->tensors[MF_ATTENTION_QUERY]).text,
                   mf_format_shape(call->tensors[MF_ATTENTION_KEY]).text,
                   mf_format_shape(call->tensors[MF_ATTENTION_VALUE]).text, reason);
}

static mf_status find_leading_size(attention_call *call, int back) {
    int64_t of_query = size_from_end(call->tensors[MF_ATTENTION_QUERY], back);
    int64_t size = of_query;
    for (int i = MF_ATTENTION_KEY; i <= MF_ATTENTION_VALUE; i++) {
        int64_t own = size_from_end(call->tensors[i], back);
        if (size == 1) size = own;
        if (own == size || own == 1) continue;
        if (back > 3 || of_query == 1)
            return refuse_shapes(call, "their leading axes must broadcast");
        if (own == 0 || of_query % own)
            return refuse_shapes(call, "the heads of key and value must divide those of query");
    }
    call->problem.sizes[call->problem.rank - back] = size;
    return MF_OK;
}

static mf_status find_shape(attention_call *call) {
    mf_attention_problem *problem = &call->problem;
    const mf_tensor *query = call->tensors[MF_ATTENTION_QUERY];
    const mf_tensor *key = call->tensors[MF_ATTENTION_KEY];
    const mf_tensor *value = call->tensors[MF_ATTENTION_VALUE];
    problem->rank = (int)mf_max(call->rank, 3);
    problem->depth = size_from_end(query, 1);
    problem->keys = size_from_end(key, 2);
    if (size_from_end(key, 1) != problem->depth)
        return refuse_shapes(call, "the last axes of query and key must have the same size");
    if (size_from_end(value, 2) != problem->keys)
        return refuse_shapes(call, "key and value must have the same number of rows");
    problem->sizes[problem->rank - 1] = size_from_end(value, 1);
    problem->sizes[problem->rank - 2] = size_from_end(query, 2);
    for (int back = 3; back <= problem->rank; back++) MF_TRY(find_leading_size(call, back));
    return MF_OK;
}

static mf_status check_mask(attention_call *call) {
    const mf_tensor *mask = call->tensors[MF_ATTENTION_MASK];
    if (!mask) return MF_OK;
    MF_TRY(
        mf_check_tensor(function, "mask", mask, MF_INPUT_FLAGS, &call->spans[MF_ATTENTION_MASK]));
    mf_dtype dtype = call->tensors[MF_ATTENTION_QUERY]->dtype;
    if (mask->dtype != MF_U8 && mask->dtype != MF_F32 && mask->dtype != dtype)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "query is %s and mask is %s, but a mask must be boolean (u8), f32 or of the "
                       "query's type: cast it",
                       mf_dtype_name(dtype), mf_dtype_name(mask->dtype));
    int64_t scores[MF_MAX_RANK];
    for (int axis = 0; axis < call->rank; axis++)
        scores[axis] = axis == call->rank - 1 ? call->problem.keys : result_sizes(call)[axis];
    if (mf_broadcasts_to(mask, call->rank, scores)) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "mask has shape %s, which does not broadcast to the shape of the scores, %s",
                   mf_format_shape(mask).text, mf_format_list(call->rank, scores).text);
}

static mf_status read_options(mf_attention_problem *problem, const mf_attention_options *options) {
    if ((unsigned)options->causal > MF_CAUSAL_LOWER_RIGHT)
        return MF_FAIL(MF_ERROR_VALUE, function, "causal has the unknown value %d",
                       (int)options->causal);
    problem->causal = options->causal != MF_CAUSAL_NONE;
    problem->first_sees = options->causal == MF_CAUSAL_LOWER_RIGHT
                              ? problem->keys - problem->sizes[problem->rank - 2] + 1
                              : 1;
    double scale = 1 / sqrt((double)mf_max(problem->depth, 1));
    MF_TRY(mf_read_real(function, "scale", &options->scale, &scale));
    problem->scale = (float)scale;
    return MF_OK;
}

/* Describes an operand, and returns its address. One with no elements has no strides. */
static char *bind(attention_call *call, int operand, const mf_tensor *tensor) {
    static _Alignas(float) char nothing[sizeof(float)];
    mf_layout *layout = &call->problem.operands[operand];
    bool empty = !tensor || (operand != MF_ATTENTION_OUT && !call->spans[operand].high);
    layout->dtype = tensor ? tensor->dtype : MF_DTYPE_NONE;
    layout->flags = tensor ? mf_value_flags(tensor) : 0;
    int missing = call->problem.rank - (empty ? 0 : tensor->rank);
    for (int axis = 0; axis < call->problem.rank; axis++)
        layout->strides[axis] =
            axis < missing ? 0 : mf_stride(tensor, axis - missing) * mf_types[tensor->dtype].size;
    return empty ? nothing : tensor->data;
}

static int64_t find_group(const attention_call *call, int operand) {
    int axis = call->problem.rank - 3;
    int64_t heads = call->problem.sizes[axis];
    return call->problem.operands[operand].strides[axis]
               ? heads / size_from_end(call->tensors[operand], 3)
               : heads;
}

static mf_status compute(const mf_context *context, attention_call *call, const mf_tensor *out,
                         mf_attention_report *report) {
    char *data[MF_ATTENTION_OPERANDS];
    call->tensors[MF_ATTENTION_OUT] = out;
    for (int i = 0; i < MF_ATTENTION_OPERANDS; i++) data[i] = bind(call, i, call->tensors[i]);
    call->problem.key_group = find_group(call, MF_ATTENTION_KEY);
    call->problem.value_group = find_group(call, MF_ATTENTION_VALUE);
    return mf_cpu_attention(context, &call->problem, data, report);
}

static bool overlaps_input(const attention_call *call, const mf_tensor *out) {
    for (int i = MF_ATTENTION_QUERY; i < MF_ATTENTION_OPERANDS; i++)
        if (call->tensors[i] &&
            mf_are_near(out->data, call->tensors[i]->data,
                        mf_find_nearness(call->spans[MF_ATTENTION_OUT], call->spans[i])))
            return true;
    return false;
}

static mf_status compute_aside(const mf_context *context, attention_call *call,
                               const mf_tensor *out, mf_attention_report *report) {
    mf_tensor aside;
    MF_TRY(mf_describe_dense(function, "out", &aside, out->dtype, out->rank, out->sizes));
    MF_TRY(mf_allocate_tensor(function, context, &aside));
    mf_status status = compute(context, call, &aside, report);
    if (status == MF_OK) status = mf_copy_checked(function, context, out, &aside);
    mf_free(&aside);
    return status;
}

static mf_status run(const mf_context *context, attention_call *call, const mf_tensor *out) {
    if (!call->spans[MF_ATTENTION_OUT].high) return MF_OK;
    mf_entry entry = mf_enter(context);
    mf_attention_report report = {0};
    mf_status status = overlaps_input(call, out) ? compute_aside(context, call, out, &report)
                                                 : compute(context, call, out, &report);
    if (mf_leave(context, &entry) && status == MF_OK)
        mf_log_call(context, function, out, report.method, report.threads, entry.seconds);
    return status;
}

static mf_status make_or_fill(const mf_context *context, attention_call *call, mf_tensor *out) {
    mf_span *span = &call->spans[MF_ATTENTION_OUT];
    MF_TRY(mf_check_out(function, out, (mf_place){0}, span));
    mf_dtype given = call->tensors[MF_ATTENTION_QUERY]->dtype;
    mf_dtype dtype = out->dtype == MF_DTYPE_NONE ? given : out->dtype;
    if (dtype != given && dtype != MF_F32)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "query is %s and out is %s, but out must be f32 or of the query's type",
                       mf_dtype_name(given), mf_dtype_name(dtype));
    if (!mf_is_to_be_made(out)) {
        MF_TRY(mf_check_fit(function, out, *span, call->rank, result_sizes(call)));
        return run(context, call, out);
    }
    mf_tensor result;
    MF_TRY(mf_describe_dense(function, "out", &result, dtype, call->rank, result_sizes(call)));
    MF_TRY(mf_allocate_result(function, context, &result));
    (void)mf_measure(&result, span);
    return mf_hand_over(run(context, call, &result), &result, out);
}

static mf_status attend(const mf_context *context, mf_tensor *out, const mf_tensor *query,
                        const mf_tensor *key, const mf_tensor *value,
                        const mf_attention_options *options, float blind) {
    static const mf_attention_options defaults;
    if (!options) options = &defaults;
    MF_TRY(mf_begin_call(function, &context));
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    attention_call call;
    call.problem.function = function;
    call.problem.blind = blind;
    call.rank = 0;
    call.tensors[MF_ATTENTION_QUERY] = query;
    call.tensors[MF_ATTENTION_KEY] = key;
    call.tensors[MF_ATTENTION_VALUE] = value;
    call.tensors[MF_ATTENTION_MASK] = options->mask;
    for (int i = MF_ATTENTION_QUERY; i <= MF_ATTENTION_VALUE; i++) MF_TRY(check_input(&call, i));
    MF_TRY(find_shape(&call));
    MF_TRY(check_mask(&call));
    MF_TRY(read_options(&call.problem, options));
    return make_or_fill(context, &call, out);
}

mf_status mf_attention(const mf_context *context, mf_tensor *out, const mf_tensor *query,
                       const mf_tensor *key, const mf_tensor *value,
                       const mf_attention_options *options) {
    return attend(context, out, query, key, value, options, 0);
}

mf_status mf_spelled_attention(const mf_context *context, mf_tensor *out, const mf_tensor *query,
                               const mf_tensor *key, const mf_tensor *value,
                               const mf_attention_options *options) {
    return attend(context, out, query, key, value, options, NAN);
}
