#include "ops/functions.h"

#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/gather.h"
#include "cpu/elementwise/iterator.h"
#include "cpu/elementwise/pointwise.h"
#include "cpu/elementwise/reductions.h"

#include <inttypes.h>
#include <math.h>

/* One exponent from -2 to 3 makes a few products or quotients, as in PyTorch, which are far faster.
 */
static void spell_out_power(const mf_context *context, mf_pointwise *problem,
                            const mf_tensor *tensors[3]) {
    static const int8_t unit = 1;
    static const mf_tensor one = {.data = (void *)&unit, .dtype = MF_I8};
    const mf_tensor *given = tensors[2];
    if (mf_dense_bytes(given) != mf_types[given->dtype].size) return;
    double exponent = 0;
    mf_convert(mf_cpu_kernel_set(context, MF_ISA_BEST),
               &(mf_matrix){(char *)&exponent, 0, sizeof exponent, MF_F64, 0},
               &(mf_matrix){given->data, 0, 0, given->dtype, mf_value_flags(given)}, 1, 1);
    bool whole = mf_is_integer(problem->math);
    if (exponent != trunc(exponent) || exponent > 3 || exponent < (whole ? 0 : -2)) return;
    tensors[2] = tensors[MF_SOURCE];
    if (exponent <= 0) tensors[MF_SOURCE] = &one;
    mf_stage stage = {exponent > 0 ? MF_STAGE_MULTIPLY : MF_STAGE_DIVIDE, .operand = 2};
    problem->stage_count = (int)(exponent > 0 ? exponent - 1 : -exponent);
    problem->stages[0] = problem->stages[1] = stage;
}

mf_status mf_apply_function(const char *name, const mf_context *context, mf_function function,
                            mf_dtype common, const mf_tensor *out, int input_count,
                            const mf_tensor *const inputs[]) {
    mf_dtype dtype = mf_compares(function) ? common : out->dtype;
    mf_pointwise problem;
    problem.function = name;
    problem.math = mf_is_integer(dtype) ? MF_I64 : mf_types[dtype].accumulator;
    if (!mf_is_computed(function) && (dtype == MF_U8 || dtype == MF_I32)) problem.math = dtype;
    problem.stage_count = 1;
    problem.stages[0] =
        (mf_stage){MF_STAGE_FUNCTION, .operand = input_count > 1 ? 2 : 0,
                   .second = input_count > 2 ? 3 : 0, .function = function, .common = common};
    const mf_tensor *tensors[4] = {out};
    for (int i = 0; i < input_count; i++) tensors[MF_SOURCE + i] = inputs[i];
    if (function == MF_FUNCTION_POW && input_count == 2)
        spell_out_power(context, &problem, tensors);
    char *data[4];
    mf_bind_tensors(&problem.iteration, data, out, 1 + input_count, tensors);
    mf_cpu_pointwise(context, &problem, data);
    return MF_OK;
}

mf_status mf_reduce(const char *name, const mf_context *context, mf_reduction reduction,
                    const mf_tensor *out, const mf_tensor *input, int axis) {
    (void)name;
    mf_cpu_reduce(context, reduction, out, input, axis);
    return MF_OK;
}

/* The first, in row-major order, that is negative or not below `limit`. */
static MF_COLD int64_t find_bad_index(const mf_tensor *indices, int64_t limit) {
    int64_t size = mf_types[indices->dtype].size;
    int64_t index = 0;
    for (int64_t place = 0; place < mf_dense_bytes(indices) / size; place++) {
        const char *element = indices->data;
        for (int64_t axis = indices->rank - 1, rest = place; axis >= 0;
             rest /= indices->sizes[axis--])
            element += rest % indices->sizes[axis] * mf_stride(indices, (int)axis) * size;
        index = mf_read_index(element, indices->dtype, indices->flags);
        if (index < 0 || index >= limit) break;
    }
    return index;
}

mf_status mf_gather(const char *name, const mf_context *context, const mf_tensor *out,
                    const mf_tensor *input, const mf_tensor *indices, int axis) {
    /* Both as views of out's shape: each stands still along the other's axes. */
    mf_tensor views[2] = {*input, *indices};
    views[0].rank = views[1].rank = out->rank;
    for (int i = 0; i < out->rank; i++) {
        bool indexed = i >= axis && i < axis + indices->rank;
        views[0].sizes[i] = views[1].sizes[i] = out->sizes[i];
        views[0].strides[i] = indexed ? 0 : mf_stride(input, i < axis ? i : i + 1 - indices->rank);
        views[1].strides[i] = indexed ? mf_stride(indices, i - axis) : 0;
    }
    mf_iteration iteration;
    char *data[3];
    mf_bind_tensors(&iteration, data, out, 3, (const mf_tensor *[]){out, views, views + 1});
    int64_t limit = input->sizes[axis];
    if (limit && mf_cpu_gather(context, &iteration, data,
                               mf_stride(input, axis) * mf_types[input->dtype].size, limit))
        return MF_OK;
    return MF_FAIL(MF_ERROR_VALUE, name,
                   "gather: the index %" PRId64 " is outside axis %d of shape %s",
                   find_bad_index(indices, limit), axis, mf_format_shape(input).text);
}
