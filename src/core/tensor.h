/* Checks of the tensors that callers hand in. They are inline because they are a large share of a
 * small product's time. */
#pragma once

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/types.h"

/* No tensor has more elements than this, or spans more. So a size in bytes, and the sum of a few,
 * fits in 64 bits. */
#define MF_MAX_ELEMENTS (INT64_C(1) << 56)

/* The bytes that a tensor lies in, relative to its data: [low, high). Empty if they are equal. */
typedef struct mf_span {
    int64_t low, high;
} mf_span;

/* The device that a call works on. `witness` names the argument that chose it, and is NULL if the
 * function runs on the CPU alone. */
typedef struct mf_place {
    mf_device device;
    int32_t index;
    const char *witness;
} mf_place;

/* For a tensor that has not been checked. One on no known device then fails its check. */
MF_INLINE mf_place mf_place_of(const mf_tensor *tensor, const char *name) {
    if (tensor && tensor->device == MF_DEVICE_CUDA && tensor->device_index >= 0)
        return (mf_place){MF_DEVICE_CUDA, tensor->device_index, name};
    return (mf_place){MF_DEVICE_CPU, 0, name};
}

/* Where an input of a call must be: one of rank 0 may stay on the CPU. */
MF_INLINE mf_place mf_input_place(mf_place place, const mf_tensor *input) {
    return place.device && input && !input->rank && !input->device ? (mf_place){0} : place;
}

MF_INLINE void mf_put_at(mf_tensor *tensor, mf_place place) {
    tensor->device = place.device;
    tensor->device_index = place.index;
}

mf_status mf_check_device(const char *function, const char *name, mf_device device, int index);

/* The stride of an axis in elements, with none on an axis that has nowhere to step. */
MF_INLINE int64_t mf_stride(const mf_tensor *tensor, int axis) {
    return tensor->sizes[axis] > 1 ? tensor->strides[axis] : 0;
}

mf_status mf_check_type(const char *function, const char *name, mf_dtype dtype);

/* Checks a rank and sizes. */
mf_status mf_check_shape(const char *function, const char *name, int rank, const int64_t *sizes);

/* Fills in a dense, row-major tensor with no data yet. */
mf_status mf_describe_dense(const char *function, const char *name, mf_tensor *tensor,
                            mf_dtype dtype, int rank, const int64_t *sizes);

/* Gives a tensor dense strides, with its axes in this order from the outermost. */
void mf_order_strides(mf_tensor *tensor, const uint8_t order[]);

/* The elements of a sound tensor, and the bytes that it would take if it were dense. */
int64_t mf_element_count(const mf_tensor *tensor);
int64_t mf_dense_bytes(const mf_tensor *tensor);

/* Names what is wrong with a tensor that mf_check_tensor_at refuses. */
MF_COLD mf_status mf_diagnose_tensor(const char *function, const char *name,
                                     const mf_tensor *tensor, mf_place place);

/* Whether `data` can be the address of elements with this alignment. */
MF_INLINE bool mf_is_address(const void *data, int64_t alignment) {
    return data && !((uintptr_t)data & (uintptr_t)(alignment - 1));
}

/* Finds the span, and returns false if a size is negative or anything is past MF_MAX_ELEMENTS. */
bool mf_measure(const mf_tensor *tensor, mf_span *span);

/* The same, sooner for a modest matrix with strides that are not negative. */
MF_INLINE bool mf_measure_quickly(const mf_tensor *tensor, mf_span *span) {
    if (tensor->rank != 2) return mf_measure(tensor, span);
    uint64_t last_row = (uint64_t)tensor->sizes[0] - 1;
    uint64_t last_column = (uint64_t)tensor->sizes[1] - 1;
    uint64_t row = (uint64_t)tensor->strides[0];
    uint64_t column = (uint64_t)tensor->strides[1];
    if (MF_UNLIKELY((last_row | last_column | row | column) >> 27)) return mf_measure(tensor, span);
    span->low = 0;
    span->high =
        (int64_t)(last_row * row + last_column * column + 1) * mf_types[tensor->dtype].size;
    return true;
}

/* Checks every field of a tensor, and finds its span. `flags` are those that it may have. */
MF_INLINE mf_status mf_check_tensor_at(const char *function, const char *name,
                                       const mf_tensor *tensor, uint32_t flags, mf_place place,
                                       mf_span *span) {
    if (tensor && mf_is_type(tensor->dtype) && (uint32_t)tensor->rank <= MF_MAX_RANK &&
        !((tensor->flags & ~flags) | (tensor->device ^ place.device) |
          (uint32_t)(tensor->device_index ^ place.index) | tensor->reserved[0] |
          tensor->reserved[1] | tensor->reserved[2]) &&
        mf_measure_quickly(tensor, span) &&
        (mf_is_address(tensor->data, mf_types[tensor->dtype].alignment) || span->high == 0))
        return MF_OK;
    mf_status status = mf_diagnose_tensor(function, name, tensor, place);
    return status == MF_OK ? MF_ERROR_VALUE : status;
}

/* The same, for a function that runs on the CPU alone. */
MF_INLINE mf_status mf_check_tensor(const char *function, const char *name, const mf_tensor *tensor,
                                    uint32_t flags, mf_span *span) {
    return mf_check_tensor_at(function, name, tensor, flags, (mf_place){0}, span);
}

/* The flags for mf_check_tensor, by the tensor's use. */
enum {
    MF_OUTPUT_FLAGS = MF_CONJUGATE | MF_NEGATE,
    MF_INPUT_FLAGS = MF_OUTPUT_FLAGS | MF_READ_ONLY | MF_NUMBER,
    MF_WEIGHT_FLAGS = MF_INPUT_FLAGS | MF_PACKED,
};

/* The flags that make a tensor's values differ from those in memory. */
MF_INLINE uint32_t mf_value_flags(const mf_tensor *tensor) {
    if (!tensor->flags) return 0;
    return tensor->flags & (mf_is_complex(tensor->dtype) ? MF_CONJUGATE | MF_NEGATE : MF_NEGATE);
}

/* Whether `tensor` broadcasts to the given sizes. */
bool mf_broadcasts_to(const mf_tensor *tensor, int rank, const int64_t *sizes);

/* Whether a tensor is dense and row-major, and its values are those in memory. */
bool mf_is_plain(const mf_tensor *tensor);
