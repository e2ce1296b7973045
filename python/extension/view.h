/* A view of a caller's array, as the reader of each kind of array fills it in. */
#pragma once

#include "types.h"

/* What differs between the frameworks once an array has been read. */
typedef struct array_kind {
    /* Makes a dense array with the type, shape and strides of `tensor`, and sets its `data`. */
    PyObject *(*make)(mf_tensor *tensor);
    /* Optional: turns what `make` made, once filled, into the kind of array that `like` is. */
    PyObject *(*convert)(PyObject *made, PyObject *like);
    /* Optional: tells the framework that the array has been written. */
    bool (*mark_written)(PyObject *object);
} array_kind;

typedef struct array {
    mf_tensor tensor;
    const array_kind *kind;
    PyObject *keeper; /* a reference that keeps the view valid, or NULL if the argument does */
    union {           /* the memory of an argument that was given as a number */
        float scale;
        mf_scalar operand;
    };
} array;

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
