/* Scaled dot-product attention. */
#include "cpu/attention/attention.h"

#include "ops/fill.h"
#include "ops/private.h"

#include <math.h>
#include <string.h>

static const char function[] = "attention";
static const char *const names[MF_ATTENTION_OPERANDS] = {"out",   "query", "key",
                                                         "value", "mask",  "log_sum_exp"};

/* No query or value is longer, so that the size of the working memory cannot overflow. */
static const int64_t longest_row = INT64_C(1) << 32;

typedef struct attention_call {
    mf_fill fill; /* its rank may lack the problem's axis of heads */
    mf_attention_problem problem;
    const mf_tensor *tensors[MF_ATTENTION_OPERANDS];
} attention_call;

/* The size of an axis, counted back from 1 for the last. One that is missing has size 1. */
static int64_t size_from_end(const mf_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->sizes[tensor->rank - back] : 1;
}

static mf_status check_input(attention_call *call, int operand) {
    const mf_tensor *tensor = call->tensors[operand];
    MF_TRY(mf_check_tensor(function, names[operand], tensor, MF_INPUT_FLAGS, &(mf_span){0}));
    if (tensor->rank < 2)
        return MF_FAIL(MF_ERROR_SHAPE, function, "%s has shape %s, but must have at least 2 axes",
                       names[operand], mf_format_shape(tensor).text);
    if (size_from_end(tensor, 1) > longest_row)
        return MF_FAIL(MF_ERROR_LIMIT, function,
                       "%s has shape %s, but its last axis may have at most 2^32 elements",
                       names[operand], mf_format_shape(tensor).text);
    call->fill.rank = (int)mf_max(call->fill.rank, tensor->rank);
    return MF_OK;
}

static mf_status check_types(mf_dtype query, mf_dtype key, mf_dtype value) {
    if (!mf_takes_cache(query, query))
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "query is %s, but must be f32, bf16 or f16: cast it", mf_dtype_name(query));
    if (!mf_takes_cache(query, key))
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "query is %s and key is %s, but key must have the query's type, or be bf16 "
                       "or f16 if that is f32: cast one of them",
                       mf_dtype_name(query), mf_dtype_name(key));
    if (key != value)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "key is %s and value is %s, but they must have the same type: cast one of "
                       "them",
                       mf_dtype_name(key), mf_dtype_name(value));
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
    call->problem.iteration.sizes[call->problem.iteration.rank - back] = size;
    return MF_OK;
}

static mf_status find_shape(attention_call *call) {
    mf_attention_problem *problem = &call->problem;
    const mf_tensor *query = call->tensors[MF_ATTENTION_QUERY];
    const mf_tensor *key = call->tensors[MF_ATTENTION_KEY];
    const mf_tensor *value = call->tensors[MF_ATTENTION_VALUE];
    int rank = problem->iteration.rank = (int)mf_max(call->fill.rank, 3);
    problem->depth = size_from_end(query, 1);
    problem->keys = size_from_end(key, 2);
    if (size_from_end(key, 1) != problem->depth)
        return refuse_shapes(call, "the last axes of query and key must have the same size");
    if (size_from_end(value, 2) != problem->keys)
        return refuse_shapes(call, "key and value must have the same number of rows");
    problem->iteration.sizes[rank - 1] = size_from_end(value, 1);
    problem->iteration.sizes[rank - 2] = size_from_end(query, 2);
    for (int back = 3; back <= rank; back++) MF_TRY(find_leading_size(call, back));
    return MF_OK;
}

static mf_status check_mask(attention_call *call) {
    const mf_tensor *mask = call->tensors[MF_ATTENTION_MASK];
    if (!mask) return MF_OK;
    MF_TRY(mf_check_tensor(function, "mask", mask, MF_INPUT_FLAGS, &(mf_span){0}));
    mf_dtype dtype = call->tensors[MF_ATTENTION_QUERY]->dtype;
    if (mask->dtype != MF_U8 && mask->dtype != MF_F32 && mask->dtype != dtype)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "query is %s and mask is %s, but a mask must be boolean (u8), f32 or of the "
                       "query's type: cast it",
                       mf_dtype_name(dtype), mf_dtype_name(mask->dtype));
    const mf_iteration *shape = &call->problem.iteration;
    int rank = call->fill.rank;
    int64_t scores[MF_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        scores[axis] =
            axis == rank - 1 ? call->problem.keys : shape->sizes[shape->rank - rank + axis];
    if (mf_broadcasts_to(mask, rank, scores)) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "mask has shape %s, which does not broadcast to the shape of the scores, %s",
                   mf_format_shape(mask).text, mf_format_list(rank, scores).text);
}

static mf_status read_options(mf_attention_problem *problem, const mf_attention_options *options) {
    if ((unsigned)options->causal > MF_CAUSAL_LOWER_RIGHT)
        return MF_FAIL(MF_ERROR_VALUE, function, "causal has the unknown value %d",
                       (int)options->causal);
    problem->causal = options->causal != MF_CAUSAL_NONE;
    problem->first_sees =
        options->causal == MF_CAUSAL_LOWER_RIGHT
            ? problem->keys - problem->iteration.sizes[problem->iteration.rank - 2] + 1
            : 1;
    double scale = 1 / sqrt((double)mf_max(problem->depth, 1));
    MF_TRY(mf_read_real(function, "scale", &options->scale, &scale));
    problem->scale = (float)scale;
    return MF_OK;
}

/* Returns the operand's address. One that is left out or empty has no strides. */
static char *bind(attention_call *call, int operand, const mf_tensor *tensor) {
    static _Alignas(float) char nothing[sizeof(float)];
    static const mf_tensor none = {.rank = 1};
    if (!tensor) tensor = &none;
    char *data = mf_bind_tensor(&call->problem.iteration, operand, tensor);
    return mf_element_count(tensor) ? data : nothing;
}

static mf_status check_log_sum_exp(const attention_call *call, const mf_tensor *sums) {
    const char *name = names[MF_ATTENTION_LOG_SUM_EXP];
    mf_span span;
    MF_TRY(mf_check_tensor(function, name, sums, MF_CONJUGATE, &span));
    if (sums->dtype != MF_F32)
        return MF_FAIL(MF_ERROR_TYPE, function, "%s is %s, but must be f32", name,
                       mf_dtype_name(sums->dtype));
    const mf_iteration *shape = &call->problem.iteration;
    const int64_t *sizes = shape->sizes + (shape->rank - call->fill.rank);
    int rank = call->fill.rank - 1;
    if (sums->rank != rank || memcmp(sums->sizes, sizes, (size_t)rank * sizeof *sizes) != 0)
        return MF_FAIL(MF_ERROR_SHAPE, function, "%s has shape %s, but must have shape %s", name,
                       mf_format_shape(sums).text, mf_format_list(rank, sizes).text);
    if (!span.high) return MF_OK;
    if (!sizes[rank])
        return refuse_shapes(call, "log_sum_exp comes only with a result that has elements");
    for (int i = 0; i < MF_ATTENTION_LOG_SUM_EXP; i++)
        if (call->fill.data[i] && mf_are_near(sums->data, call->fill.data[i],
                                              mf_find_nearness(span, shape->operands[i].span)))
            return MF_FAIL(MF_ERROR_OVERLAP, function,
                           "%s overlaps %s, but must have memory of its own", name, names[i]);
    return mf_check_distinct(function, name, sums);
}

/* The other operands have been bound. */
static mf_status bind_log_sum_exp(attention_call *call, const mf_tensor *sums) {
    mf_tensor column;
    if (sums) {
        MF_TRY(check_log_sum_exp(call, sums));
        column = *sums;
        column.sizes[column.rank] = 1;
        column.strides[column.rank++] = 0;
    }
    call->fill.data[MF_ATTENTION_LOG_SUM_EXP] =
        bind(call, MF_ATTENTION_LOG_SUM_EXP, sums ? &column : NULL);
    return MF_OK;
}

static int64_t find_group(const attention_call *call, int operand) {
    const mf_iteration *iteration = &call->problem.iteration;
    int axis = iteration->rank - 3;
    bool repeats = !iteration->operands[operand].strides[axis];
    return iteration->sizes[axis] / (repeats ? 1 : size_from_end(call->tensors[operand], 3));
}

static mf_status compute(const mf_context *context, mf_fill *fill, const mf_tensor *out) {
    (void)out;
    attention_call *call = (attention_call *)fill;
    call->problem.key_group = find_group(call, MF_ATTENTION_KEY);
    call->problem.value_group = find_group(call, MF_ATTENTION_VALUE);
    return mf_cpu_attention(context, &call->problem, fill->data, &fill->method, &fill->threads);
}

mf_status mf_attention_with(float blind, const mf_context *context, mf_tensor *out,
                            const mf_tensor *query, const mf_tensor *key, const mf_tensor *value,
                            const mf_attention_options *options) {
    static const mf_attention_options defaults;
    if (!options) options = &defaults;
    MF_TRY(mf_begin_call(function, &context));
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    attention_call call;
    call.problem.function = function;
    call.problem.blind = blind;
    char *data[MF_ATTENTION_OPERANDS];
    mf_iteration *iteration = &call.problem.iteration;
    iteration->operand_count = MF_ATTENTION_OPERANDS;
    call.fill = (mf_fill){function, compute, iteration, .data = data};
    call.tensors[MF_ATTENTION_QUERY] = query;
    call.tensors[MF_ATTENTION_KEY] = key;
    call.tensors[MF_ATTENTION_VALUE] = value;
    call.tensors[MF_ATTENTION_MASK] = options->mask;
    for (int i = MF_ATTENTION_QUERY; i <= MF_ATTENTION_VALUE; i++) MF_TRY(check_input(&call, i));
    MF_TRY(check_types(query->dtype, key->dtype, value->dtype));
    MF_TRY(find_shape(&call));
    MF_TRY(check_mask(&call));
    MF_TRY(read_options(&call.problem, options));
    for (int i = MF_ATTENTION_QUERY; i <= MF_ATTENTION_MASK; i++)
        data[i] = bind(&call, i, call.tensors[i]);
    MF_TRY(mf_check_out(function, out, (mf_place){0}, &iteration->operands[MF_ATTENTION_OUT].span));
    if (out->dtype != MF_DTYPE_NONE && out->dtype != query->dtype && out->dtype != MF_F32)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "query is %s and out is %s, but out must be f32 or of the query's type",
                       mf_dtype_name(query->dtype), mf_dtype_name(out->dtype));
    data[MF_ATTENTION_OUT] = mf_is_to_be_made(out) ? NULL : out->data;
    MF_TRY(bind_log_sum_exp(&call, options->log_sum_exp));
    return mf_fill_out(context, &call.fill, out, query->dtype);
}

mf_status mf_attention(const mf_context *context, mf_tensor *out, const mf_tensor *query,
                       const mf_tensor *key, const mf_tensor *value,
                       const mf_attention_options *options) {
    return mf_attention_with(0, context, out, query, key, value, options);
}
