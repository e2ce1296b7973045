/* Views of the arrays that callers pass, and new arrays of the same kinds. Nothing is copied. */
#pragma once

#include "types.h"

typedef struct array array;

/* What differs between the frameworks once an array has been read. */
typedef struct array_kind {
    /* Makes a dense array with the type, shape and strides of `tensor`, and sets its `data`. */
    PyObject *(*make)(mf_tensor *tensor);
    /* Optional: turns what `make` made, once filled, into the kind of array that `like` is. */
    PyObject *(*convert)(PyObject *made, PyObject *like);
    /* Optional: tells the framework that the array has been written. */
    bool (*mark_written)(PyObject *object);
} array_kind;

struct array {
    mf_tensor tensor;
    const array_kind *kind;
    PyObject *keeper; /* a reference that keeps the view valid, or NULL if the argument does */
    union {           /* the memory of an argument that was given as a number */
        float scale;
        mf_scalar operand;
    };
};

typedef bool array_reader(PyObject *object, site where, array *view);

/* Views any array. After success, call release_array. Of a CUDA array, no more than the device may
 * be known until join_cuda_call. */
bool read_array(PyObject *object, site where, array *view);

/* The same, for a view that is written through or kept. PyTorch takes it for a change, and gives a
 * tensor whose memory is copy-on-write memory of its own. */
bool read_out_array(PyObject *object, site where, array *view);

/* The same as read_array, but a number is viewed too, as an f32 array of rank 0. */
bool read_scale_array(PyObject *object, site where, array *view);

/* The same, but a number is viewed as an MF_NUMBER. */
bool read_operand_array(PyObject *object, site where, array *view);

/* The same as read_array, but bools are viewed as u8. */
bool read_mask_array(PyObject *object, site where, array *view);

static inline void release_array(array *view) { Py_CLEAR(view->keeper); }

/* For the readers: sets all of `tensor` but its sizes and strides. */
static inline bool begin_tensor(mf_tensor *tensor, void *data, const element_type *type, int rank,
                                site where) {
    if (rank < 0 || rank > MF_MAX_RANK) {
        refuse(PyExc_ValueError, where, "has %d axes, but the most is %d", rank, MF_MAX_RANK);
        return false;
    }
    tensor->data = data;
    tensor->dtype = type->dtype;
    tensor->rank = rank;
    tensor->flags = 0;
    tensor->device = MF_DEVICE_CPU;
    tensor->device_index = 0;
    tensor->owner = NULL;
    memset(tensor->reserved, 0, sizeof tensor->reserved);
    return true;
}

static inline void place_on_gpu(mf_tensor *tensor, int32_t index) {
    tensor->device = MF_DEVICE_CUDA;
    tensor->device_index = index;
}

static inline bool is_empty(const mf_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->sizes[axis] == 0) return true;
    return false;
}

/* numpy.c */
extern PyTypeObject *numpy_type;
extern const array_kind numpy_kind;
bool start_numpy(void);
bool read_numpy(PyObject *object, site where, mf_tensor *tensor);
PyObject *make_numpy(mf_tensor *tensor);

/* dlpack.c */
bool read_capsule(PyObject *capsule, site where, mf_tensor *tensor);

/* torch.c. The types are NULL until start_torch, which is for the first tensor that is met. */
extern PyTypeObject *torch_tensor_type;
extern PyTypeObject *torch_parameter_type;
extern const array_kind torch_kind;
bool start_torch(void);
bool read_torch(PyObject *object, site where, bool to_write, array *view);
PyObject *torch_cuda_stream(int32_t device); /* the current one, as an integer */

/* From PyTorch's own allocator, with the device, type, shape and strides of `tensor`. */
PyObject *torch_empty(const mf_tensor *tensor);
