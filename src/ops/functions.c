/* Looks up slices by index, as an embedding does. */
#include "ops/functions.h"

#include "cpu/elementwise/loops.h"
#include "ops/elementwise.h"

#include <inttypes.h>

/* The index that is `place` in row-major order. */
static int64_t read_index(const mf_tensor *indices, int64_t place) {
    int64_t offset = 0;
    for (int axis = indices->rank - 1; axis >= 0; place /= indices->sizes[axis--])
        offset += place % indices->sizes[axis] * mf_stride(indices, axis);
    int64_t index = indices->dtype == MF_I32 ? ((const int32_t *)indices->data)[offset]
                                             : ((const int64_t *)indices->data)[offset];
    return indices->flags & MF_NEGATE && index != INT64_MIN ? -index : index;
}

mf_status mf_gather(const char *function, const mf_context *context, const mf_tensor *out,
                    const mf_tensor *input, const mf_tensor *indices, int axis) {
    int64_t size = mf_types[out->dtype].size;
    int64_t count = mf_dense_bytes(indices) / mf_types[indices->dtype].size;
    /* out, with the indices' axes as one. */
    mf_tensor from = *input;
    mf_tensor to;
    from.sizes[axis] = count;
    MF_TRY(mf_describe_dense(function, "gather", &to, out->dtype, from.rank, from.sizes));
    from.sizes[axis] = to.sizes[axis] = 1;
    for (int64_t place = 0; place < count; place++) {
        int64_t index = read_index(indices, place);
        if (index < 0 || index >= input->sizes[axis])
            return MF_FAIL(MF_ERROR_VALUE, function,
                           "gather: the index %" PRId64 " is outside axis %d of shape %s", index,
                           axis, mf_format_shape(input).text);
        from.data = (char *)input->data + index * mf_stride(input, axis) * size;
        to.data = (char *)out->data + place * to.strides[axis] * size;
        MF_TRY(mf_copy_checked(function, context, &to, &from));
    }
    return MF_OK;
}

mf_status mf_apply_function(const char *name, const mf_context *context, mf_function function,
                            mf_dtype common, const mf_tensor *out, int input_count,
                            const mf_tensor *const inputs[]) {
    (void)name;
    mf_loop_function(context, function, common, out, input_count, inputs);
    return MF_OK;
}

mf_status mf_reduce(const char *name, const mf_context *context, mf_reduction reduction,
                    const mf_tensor *out, const mf_tensor *input, int axis) {
    (void)name;
    mf_loop_reduction(context, reduction, out, input, axis);
    return MF_OK;
}
