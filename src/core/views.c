/* The public functions that make views. */
#include "core/tensor.h"

#include <inttypes.h>

static const mf_tensor invalid = {.dtype = MF_DTYPE_INVALID};

static mf_status check(const char *function, const mf_tensor *tensor, uint32_t flags) {
    mf_span span;
    return mf_check_tensor_at(function, "the tensor", tensor, flags, mf_place_of(tensor, NULL),
                              &span);
}

static mf_status begin_view(const char *function, mf_tensor *view, const mf_tensor *tensor,
                            uint32_t flags) {
    MF_TRY(check(function, tensor, flags));
    *view = *tensor;
    view->owner = NULL;
    return MF_OK;
}

static mf_status find_axis(const char *function, const mf_tensor *tensor, int *axis) {
    if (*axis < -tensor->rank || *axis >= tensor->rank)
        return MF_FAIL(MF_ERROR_SHAPE, function, "a tensor of shape %s has no axis %d",
                       mf_format_shape(tensor).text, *axis);
    if (*axis < 0) *axis += tensor->rank;
    return MF_OK;
}

static mf_tensor wrap(const char *function, void *data, mf_dtype dtype, int rank,
                      const int64_t *sizes, const int64_t *strides) {
    mf_tensor view;
    if (mf_describe_dense(function, "the tensor", &view, dtype, rank, sizes)) return invalid;
    view.data = data;
    for (int axis = 0; strides && axis < rank; axis++) view.strides[axis] = strides[axis];
    return check(function, &view, 0) ? invalid : view;
}

mf_tensor mf_wrap(void *data, mf_dtype dtype, int rank, const int64_t *sizes) {
    return wrap("wrap", data, dtype, rank, sizes, NULL);
}

mf_tensor mf_wrap_const(const void *data, mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor view = wrap("wrap_const", (void *)data, dtype, rank, sizes, NULL);
    view.flags = MF_READ_ONLY;
    return view;
}

mf_tensor mf_wrap_strided(void *data, mf_dtype dtype, int rank, const int64_t *sizes,
                          const int64_t *strides) {
    if (rank > 0 && !strides) return MF_FAIL(invalid, "wrap_strided", "strides is NULL");
    return wrap("wrap_strided", data, dtype, rank, sizes, strides);
}

mf_tensor mf_on_device(const mf_tensor *tensor, mf_device device, int device_index) {
    mf_tensor view;
    if (begin_view("on_device", &view, tensor, MF_INPUT_FLAGS) ||
        mf_check_device("on_device", "the view", device, device_index))
        return invalid;
    mf_put_at(&view, (mf_place){device, device_index, NULL});
    return view;
}

mf_tensor mf_wrap_scalar(const mf_scalar *scalar) {
    static const mf_dtype by_kind[] = {
        [MF_SCALAR_INTEGER] = MF_I64, [MF_SCALAR_REAL] = MF_F64, [MF_SCALAR_COMPLEX] = MF_C128};
    _Static_assert(offsetof(mf_scalar, imaginary) == offsetof(mf_scalar, real) + sizeof(double),
                   "a c128");
    if (!scalar || scalar->kind == MF_SCALAR_NONE || (unsigned)scalar->kind >= MF_COUNT(by_kind))
        return MF_FAIL(invalid, "wrap_scalar",
                       scalar ? "the scalar holds no number" : "the scalar is NULL");
    return (mf_tensor){.data = (void *)&scalar->real,
                       .dtype = by_kind[scalar->kind],
                       .flags = MF_READ_ONLY | MF_NUMBER};
}

mf_tensor mf_transpose(const mf_tensor *tensor, int axis0, int axis1) {
    mf_tensor view;
    if (begin_view("transpose", &view, tensor, MF_WEIGHT_FLAGS) ||
        find_axis("transpose", tensor, &axis0) || find_axis("transpose", tensor, &axis1))
        return invalid;
    mf_swap(&view.sizes[axis0], &view.sizes[axis1]);
    mf_swap(&view.strides[axis0], &view.strides[axis1]);
    return view;
}

mf_tensor mf_slice(const mf_tensor *tensor, int axis, int64_t start, int64_t stop, int64_t step) {
    mf_tensor view;
    if (begin_view("slice", &view, tensor, MF_INPUT_FLAGS) || find_axis("slice", tensor, &axis))
        return invalid;
    int64_t size = tensor->sizes[axis];
    bool forwards = step > 0 && 0 <= start && start <= stop && stop <= size;
    bool backwards = step < 0 && size > start && start >= stop && stop >= -1;
    if (!forwards && !backwards)
        return MF_FAIL(invalid, "slice",
                       "start %" PRId64 ", stop %" PRId64 " and step %" PRId64
                       " do not fit axis %d of shape %s",
                       start, stop, step, axis, mf_format_shape(tensor).text);
    int64_t count = start == stop ? 0 : (stop - start + (forwards ? -1 : 1)) / step + 1;
    view.sizes[axis] = count;
    if (count > 1) view.strides[axis] *= step;
    if (mf_dense_bytes(&view)) /* the address and strides of an empty tensor mean nothing */
        view.data = (char *)view.data + start * mf_stride(tensor, axis) * mf_types[view.dtype].size;
    return view;
}

mf_tensor mf_expand(const mf_tensor *tensor, int rank, const int64_t *sizes) {
    mf_tensor view;
    if (begin_view("expand", &view, tensor, MF_INPUT_FLAGS) ||
        mf_check_shape("expand", "the view", rank, sizes))
        return invalid;
    if (!mf_broadcasts_to(tensor, rank, sizes))
        return MF_FAIL(invalid, "expand", "shape %s does not broadcast to %s",
                       mf_format_shape(tensor).text, mf_format_list(rank, sizes).text);
    view.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        int source = axis - (rank - tensor->rank);
        view.sizes[axis] = sizes[axis];
        view.strides[axis] = source < 0 ? 0 : mf_stride(tensor, source);
    }
    return view;
}

static mf_tensor flip(const char *function, const mf_tensor *tensor, uint32_t flag) {
    mf_tensor view;
    if (begin_view(function, &view, tensor, MF_INPUT_FLAGS)) return invalid;
    view.flags ^= flag;
    return view;
}

mf_tensor mf_conjugate(const mf_tensor *tensor) { return flip("conjugate", tensor, MF_CONJUGATE); }

mf_tensor mf_negate(const mf_tensor *tensor) { return flip("negate", tensor, MF_NEGATE); }
