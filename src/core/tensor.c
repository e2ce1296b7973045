#include "core/tensor.h"

#include <stdio.h>

mf_status mf_check_device(const char *function, const char *name, mf_device device, int index) {
    if (device == MF_DEVICE_CUDA ? index >= 0 : device == MF_DEVICE_CPU && index == 0) return MF_OK;
    return MF_FAIL(MF_ERROR_VALUE, function, "%s is on the unknown device %d, index %d", name,
                   (int)device, index);
}

mf_status mf_check_type(const char *function, const char *name, mf_dtype dtype) {
    if (dtype == MF_DTYPE_INVALID)
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "%s is an invalid view: the call that made it was given bad arguments",
                       name);
    if (dtype == MF_DTYPE_NONE)
        return MF_FAIL(MF_ERROR_TYPE, function, "%s has no type: its dtype is MF_DTYPE_NONE", name);
    if (!mf_is_type(dtype))
        return MF_FAIL(MF_ERROR_TYPE, function, "%s has the unknown dtype %d", name, (int)dtype);
    return MF_OK;
}

mf_status mf_check_shape(const char *function, const char *name, int rank, const int64_t *sizes) {
    if (rank < 0 || rank > MF_MAX_RANK)
        return MF_FAIL(rank < 0 ? MF_ERROR_SHAPE : MF_ERROR_LIMIT, function,
                       "%s has rank %d, but a rank is from 0 to %d", name, rank, MF_MAX_RANK);
    if (rank && !sizes) return MF_FAIL(MF_ERROR_VALUE, function, "the sizes of %s are NULL", name);
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (sizes[axis] < 0)
            return MF_FAIL(MF_ERROR_SHAPE, function, "%s has shape %s, with a negative size", name,
                           mf_format_list(rank, sizes).text);
        if (__builtin_mul_overflow(count, mf_max(sizes[axis], 1), &count) ||
            count > MF_MAX_ELEMENTS)
            return MF_FAIL(MF_ERROR_LIMIT, function,
                           "%s has shape %s, which is past the limit of 2^56 elements", name,
                           mf_format_list(rank, sizes).text);
    }
    return MF_OK;
}

mf_status mf_describe_dense(const char *function, const char *name, mf_tensor *tensor,
                            mf_dtype dtype, int rank, const int64_t *sizes) {
    MF_TRY(mf_check_type(function, name, dtype));
    MF_TRY(mf_check_shape(function, name, rank, sizes));
    *tensor = (mf_tensor){.dtype = dtype, .rank = rank};
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor->sizes[axis] = sizes[axis];
        tensor->strides[axis] = stride;
        stride *= mf_max(sizes[axis], 1);
    }
    return MF_OK;
}

void mf_order_strides(mf_tensor *tensor, const uint8_t order[]) {
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; stride *= mf_max(tensor->sizes[order[i--]], 1))
        tensor->strides[order[i]] = stride;
}

bool mf_measure(const mf_tensor *tensor, mf_span *span) {
    int64_t count = 1;
    int64_t low = 0;
    int64_t high = 1;
    bool empty = false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = tensor->sizes[axis];
        int64_t reach;
        if (MF_UNLIKELY(size <= 0)) {
            if (size < 0) return false;
            empty = true;
            continue;
        }
        if (__builtin_mul_overflow(count, size, &count) ||
            __builtin_mul_overflow(size - 1, tensor->strides[axis], &reach) ||
            (reach < 0 ? __builtin_add_overflow(low, reach, &low)
                       : __builtin_add_overflow(high, reach, &high)))
            return false;
    }
    if (count > MF_MAX_ELEMENTS || high > MF_MAX_ELEMENTS || low < -MF_MAX_ELEMENTS) return false;
    int64_t size = empty ? 0 : mf_types[tensor->dtype].size;
    *span = (mf_span){low * size, high * size};
    return true;
}

int64_t mf_element_count(const mf_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->sizes[axis];
    return count;
}

int64_t mf_dense_bytes(const mf_tensor *tensor) {
    return mf_element_count(tensor) * mf_types[tensor->dtype].size;
}

typedef struct place_text {
    char text[20];
} place_text;

static place_text format_place(mf_place place) {
    place_text name = {"the CPU"};
    if (place.device) (void)snprintf(name.text, sizeof name.text, "cuda:%d", place.index);
    return name;
}

static mf_status check_place(const char *function, const char *name, const mf_tensor *tensor,
                             mf_place place) {
    MF_TRY(mf_check_device(function, name, tensor->device, tensor->device_index));
    mf_place own = mf_place_of(tensor, name);
    if (own.device == place.device && own.index == place.index) return MF_OK;
    if (!place.witness)
        return MF_FAIL(MF_ERROR_DEVICE, function,
                       "%s is on %s, but this runs on the CPU alone: move it there", name,
                       format_place(own).text);
    return MF_FAIL(MF_ERROR_DEVICE, function, "%s is on %s and %s is on %s, but %s", place.witness,
                   format_place(place).text, name, format_place(own).text,
                   tensor->flags & MF_PACKED ? "a packed weight works on the CPU alone"
                                             : "they must be on one device: move one of them");
}

mf_status mf_diagnose_tensor(const char *function, const char *name, const mf_tensor *tensor,
                             mf_place place) {
    if (!tensor) return MF_FAIL(MF_ERROR_VALUE, function, "%s is NULL", name);
    MF_TRY(mf_check_type(function, name, tensor->dtype));
    MF_TRY(mf_check_shape(function, name, tensor->rank, tensor->sizes));
    MF_TRY(MF_CHECK_RESERVED(function, name, tensor));
    MF_TRY(check_place(function, name, tensor, place));
    if (tensor->flags & ~(uint32_t)MF_WEIGHT_FLAGS)
        return MF_FAIL(MF_ERROR_VALUE, function, "%s has the unknown flags %#x", name,
                       tensor->flags);
    mf_span span;
    if (!mf_measure(tensor, &span))
        return MF_FAIL(
            MF_ERROR_LIMIT, function,
            "%s has shape %s and strides %s, which reach past the limit of 2^56 elements", name,
            mf_format_shape(tensor).text, mf_format_list(tensor->rank, tensor->strides).text);
    if (span.high && !tensor->data)
        return MF_FAIL(MF_ERROR_VALUE, function, "%s has shape %s, but its data is NULL", name,
                       mf_format_shape(tensor).text);
    const mf_type *type = &mf_types[tensor->dtype];
    if (span.high && !mf_is_address(tensor->data, type->alignment))
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "the data of %s is at %p, but %s must be aligned to %d bytes", name,
                       tensor->data, type->name, type->alignment);
    if (tensor->flags & MF_PACKED)
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "%s is packed, and a packed weight can only be a product's second factor",
                       name);
    return MF_FAIL(MF_ERROR_VALUE, function, "%s is %s", name,
                   tensor->flags & MF_READ_ONLY ? "read-only"
                   : tensor->flags & MF_NUMBER  ? "a number"
                                                : "a negated view");
}

bool mf_broadcasts_to(const mf_tensor *tensor, int rank, const int64_t *sizes) {
    if (tensor->rank > rank) return false;
    const int64_t *trailing = sizes + (rank - tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->sizes[axis] != 1 && tensor->sizes[axis] != trailing[axis]) return false;
    return true;
}

bool mf_is_plain(const mf_tensor *tensor) {
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; stride *= tensor->sizes[axis--])
        if (tensor->sizes[axis] > 1 && tensor->strides[axis] != stride) return false;
    return !mf_value_flags(tensor);
}
