/* The CUDA arrays of one call. The first of them leads: the work goes on its framework's current
 * stream, and that framework makes the result. */
#pragma once

#include "view.h"

typedef struct cuda_call {
    PyObject *leader; /* borrowed; NULL until a CUDA array is met */
    bool led_by_torch;
    int32_t device;
    void *stream;
    PyObject *exchange; /* a matfuse._cuda.Exchange; NULL while all are PyTorch's tensors */
} cuda_call;

/* Takes in an array whose view says that it is on a GPU, and completes that view. */
bool join_cuda_call(cuda_call *self, PyObject *object, site where, array *view);

/* As array_kind.make, for a tensor on the leader's device. */
PyObject *make_cuda(const cuda_call *self, mf_tensor *tensor, const char *function);

/* Once the work is queued, has the other frameworks' streams wait for it. */
static inline bool finish_cuda_call(const cuda_call *self) {
    return !self->exchange || truth(PyObject_CallMethod(self->exchange, "finish", NULL)) >= 0;
}

static inline void release_cuda_call(cuda_call *self) { Py_CLEAR(self->exchange); }
