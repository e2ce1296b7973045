/* Tensors: plain values that view memory. */
#ifndef MATFUSE_TENSOR_H
#define MATFUSE_TENSOR_H

#include "base.h"

/* The most axes that a tensor may have. */
#define MF_MAX_RANK 12

/* MF_SHAPE(2, 3) stands for two arguments: a rank, and an array of that many sizes. They may be of
 * any integer types, and each is evaluated once. In C++ the array lasts for the statement. */
#ifdef __cplusplus
extern "C++" { /* since a program may include this inside its own extern "C" */
#include <array>
#include <type_traits>

/* Private to MF_SHAPE and MF_VALUES. */
namespace mf_detail {
/* An integer of any type, which braces alone would refuse to narrow to T. */
template <class T> struct item {
    /* By value, since a class's static constant may have no address. */
    template <class U, typename std::enable_if<!std::is_class<U>::value, int>::type = 0>
    item(U given) : value(static_cast<T>(given)) {
        static_assert(std::is_integral<U>::value || std::is_enum<U>::value, "not an integer");
    }
    /* By reference, since a std::atomic cannot be copied. */
    template <class U, typename std::enable_if<std::is_class<typename std::decay<U>::type>::value,
                                               int>::type = 0>
    item(U &&given) : value(static_cast<T>(given)) {}
    T value;
};

/* A default argument is a temporary of the caller's, so it outlasts the call that uses it. */
template <class T, size_t N>
const std::array<T, N> *list(const item<T> (&items)[N], std::array<T, N> &&to = {}) {
    for (size_t i = 0; i < N; i++) to[i] = items[i].value;
    return &to;
}

struct empty {};
template <class T> const std::array<T, 0> *list(empty /*items*/, std::array<T, 0> &&to = {}) {
    return &to;
}

template <class T, size_t N> constexpr int count(const std::array<T, N> * /*list*/) { return N; }
} // namespace mf_detail
}

/* The first list is there for its type, and is not evaluated. sizeof would refuse a lambda. */
#define MF_DETAIL_LIST(T, ...)                                                \
    ::mf_detail::count(true ? nullptr : ::mf_detail::list<T>({__VA_ARGS__})), \
        ::mf_detail::list<T>({__VA_ARGS__})->data()
#define MF_SHAPE(...) MF_DETAIL_LIST(int64_t, __VA_ARGS__)
extern "C" {
#else
#define MF_SHAPE(...) \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((const int64_t[]){__VA_ARGS__})
#endif

typedef struct mf_context mf_context;

/* The type of a tensor's elements. */
typedef enum mf_dtype {
    MF_DTYPE_INVALID = -1, /* a view that could not be made; every operator refuses it */
    MF_DTYPE_NONE = 0,     /* no tensor yet: an `out` like this is allocated */
    MF_F32 = 1,
    MF_F64 = 2,
    MF_F16 = 3,
    MF_BF16 = 4,
    MF_C64 = 5,  /* a real and an imaginary f32 */
    MF_C128 = 6, /* a real and an imaginary f64 */
    MF_I8 = 7,
    MF_U8 = 8,
    MF_I16 = 9,
    MF_I32 = 10,
    MF_I64 = 11,
    MF_F8_E4M3FN = 12, /* no infinities; the largest value is 448 */
    MF_F8_E5M2 = 13,
    MF_U16 = 14,
    MF_U32 = 15,
    MF_U64 = 16,
} mf_dtype;

/* Where a tensor's memory is. A call's tensors are all on one device, but an input of rank 0 may
 * always be on the CPU: it is read during the call, as a number is. */
typedef enum mf_device {
    MF_DEVICE_CPU = 0,
    MF_DEVICE_CUDA = 1, /* the NVIDIA GPU whose number is `device_index`; see docs/cuda.md */
} mf_device;

/* The bits of mf_tensor.flags. */
enum {
    MF_CONJUGATE = 1, /* the values are the conjugates of those in memory; no effect on reals */
    MF_READ_ONLY = 2, /* refused as an output */
    MF_PACKED = 4,    /* made by mf_pack: `data` and `strides` are private */
    MF_NEGATE = 8,    /* the values are the negatives of those in memory; integers wrap */
    MF_NUMBER = 16,   /* a plain number, whose kind counts in type promotion, but not its size */
};

/* Element (i, j, ...) is at data + (i * strides[0] + j * strides[1] + ...) elements. Strides may be
 * zero or negative, and are ignored on an axis of size 1. `data` is aligned to one element, or to
 * one part of a complex one. Entries of `sizes` and `strides` past the rank are never read. */
typedef struct mf_tensor {
    void *data;
    mf_dtype dtype;
    int32_t rank;
    uint32_t flags;
    mf_device device;
    int32_t device_index;
    int64_t sizes[MF_MAX_RANK];
    int64_t strides[MF_MAX_RANK];
    void *owner;          /* what mf_free releases; NULL in a view */
    uint64_t reserved[3]; /* must be zero */
} mf_tensor;

/* The bytes in one element, or 0 if `dtype` is no type. */
MF_API size_t mf_dtype_size(mf_dtype dtype);

/* A type's name, such as "f32". It is never NULL: what is no type is "invalid". */
MF_API const char *mf_dtype_name(mf_dtype dtype);

/* The functions that return a tensor make a view: they allocate nothing and copy no element. Given
 * bad arguments they set the error message and return a tensor of type MF_DTYPE_INVALID, which
 * every other function refuses, so it is enough to check the operator that uses the view. A
 * negative axis counts from the last. */

/* Views dense, row-major memory. */
MF_API mf_tensor mf_wrap(void *data, mf_dtype dtype, int rank, const int64_t *sizes);

/* The same for memory that must not be written: the view is MF_READ_ONLY. */
MF_API mf_tensor mf_wrap_const(const void *data, mf_dtype dtype, int rank, const int64_t *sizes);

/* Views memory with `rank` strides, counted in elements. */
MF_API mf_tensor mf_wrap_strided(void *data, mf_dtype dtype, int rank, const int64_t *sizes,
                                 const int64_t *strides);

/* Says that a tensor's `data` is an address on the given device. Nothing is moved. */
MF_API mf_tensor mf_on_device(const mf_tensor *tensor, mf_device device, int device_index);

/* Views a scalar as a read-only MF_NUMBER of rank 0, for the pointwise operators. */
MF_API mf_tensor mf_wrap_scalar(const mf_scalar *scalar);

/* Swaps two axes. This is the only view that a packed weight allows. */
MF_API mf_tensor mf_transpose(const mf_tensor *tensor, int axis0, int axis1);

/* Keeps the indices start, start + step, ... of one axis, up to but without `stop`. With a positive
 * step, 0 <= start <= stop <= size. With a negative one, size > start >= stop >= -1. */
MF_API mf_tensor mf_slice(const mf_tensor *tensor, int axis, int64_t start, int64_t stop,
                          int64_t step);

/* Broadcasts to the given sizes, with a stride of zero on each new or stretched axis. */
MF_API mf_tensor mf_expand(const mf_tensor *tensor, int rank, const int64_t *sizes);

/* Flips MF_CONJUGATE. */
MF_API mf_tensor mf_conjugate(const mf_tensor *tensor);

/* Flips MF_NEGATE. */
MF_API mf_tensor mf_negate(const mf_tensor *tensor);

/* Allocates a dense, row-major tensor whose values are unset. Release it with mf_free. */
MF_API mf_status mf_empty(const mf_context *context, mf_tensor *out, mf_dtype dtype, int rank,
                          const int64_t *sizes);

/* The same on any device. GPU memory is ready for work on the context's stream. */
MF_API mf_status mf_empty_on(const mf_context *context, mf_tensor *out, mf_device device,
                             int device_index, mf_dtype dtype, int rank, const int64_t *sizes);

/* Copies `input` from its device to out's, after the work on the context's stream, and waits until
 * that is done. `out` has the input's shape and type, and any strides. One with no type, such as
 * {0} or {.device = MF_DEVICE_CUDA}, is allocated on the device that it names. */
MF_API mf_status mf_transfer(const mf_context *context, mf_tensor *out, const mf_tensor *input);

/* Releases the memory that `tensor` owns, if any, and sets it to all zeros. NULL is allowed. GPU
 * memory is released after the work on the stream that it was made for, which must still exist. */
MF_API void mf_free(mf_tensor *tensor);

#ifdef __cplusplus
}
#endif
#endif
