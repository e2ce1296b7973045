#include "cuda_call.h"

#include "dlpack.h"
#include "torch.h"

/* Consumes an integer that holds a cudaStream_t. */
static bool take_stream(cuda_call *self, PyObject *stream) {
    if (!stream) return false;
    self->stream = PyLong_AsVoidPtr(stream);
    Py_DECREF(stream);
    return self->stream || !PyErr_Occurred();
}

static bool start_exchange(cuda_call *self, const char *function) {
    self->exchange = call_exchange("cuda_exchange", "(Ois)", self->leader, self->device, function);
    return self->exchange && take_stream(self, PyObject_GetAttrString(self->exchange, "stream"));
}

/* Has an array order itself with the call's stream, and views what it then exports. */
static bool admit(const cuda_call *self, PyObject *object, site where, array *view) {
    int32_t device = view->tensor.device_index;
    PyObject *answer =
        PyObject_CallMethod(self->exchange, "admit", "(Ois)", object, device, where.name);
    PyObject *capsule = NULL;
    int writable = 0;
    bool done = answer && PyArg_ParseTuple(answer, "Op", &capsule, &writable);
    if (done && capsule != Py_None) {
        Py_XSETREF(view->keeper, Py_NewRef(capsule));
        done = read_capsule(capsule, where, &view->tensor);
        if (writable) view->tensor.flags = 0;
    }
    Py_XDECREF(answer);
    if (!done) return false;
    if (view->tensor.device == MF_DEVICE_CUDA && view->tensor.device_index == device) return true;
    refuse(PyExc_TypeError, where, "has a __dlpack__ and a __dlpack_device__ that disagree");
    return false;
}

bool join_cuda_call(cuda_call *self, PyObject *object, site where, array *view) {
    bool is_torch = view->kind == &torch_kind;
    if (!self->leader) {
        *self = (cuda_call){object, is_torch, view->tensor.device_index, NULL, NULL};
        if (is_torch) return take_stream(self, torch_cuda_stream(self->device));
    }
    if (is_torch && self->led_by_torch) return true;
    return (self->exchange || start_exchange(self, where.function)) &&
           admit(self, object, where, view);
}

static bool can_stand_for(const mf_tensor *made, const mf_tensor *wanted) {
    if (made->flags || made->dtype != wanted->dtype || made->rank != wanted->rank) return false;
    for (int axis = 0; axis < wanted->rank; axis++) {
        bool steps = wanted->sizes[axis] > 1 && !is_empty(wanted);
        if (made->sizes[axis] != wanted->sizes[axis] ||
            (steps && made->strides[axis] != wanted->strides[axis]))
            return false;
    }
    return true;
}

PyObject *make_cuda(const cuda_call *self, mf_tensor *tensor, const char *function) {
    if (self->led_by_torch) return torch_kind.make(tensor);
    PyObject *made = PyObject_CallMethod(
        self->exchange, "empty", "(NNs)", make_tuple(tensor->rank, tensor->sizes),
        make_tuple(tensor->rank, tensor->strides), type_of_dtype(tensor->dtype)->name);
    site where = {function, "the result"};
    array view = {.tensor = *tensor};
    bool done = made && admit(self, made, where, &view);
    if (done && !can_stand_for(&view.tensor, tensor)) {
        refuse(PyExc_TypeError, where,
               "cannot be a %s, whose library makes no dense array that may be written; pass out=",
               Py_TYPE(made)->tp_name);
        done = false;
    }
    if (done)
        tensor->data = view.tensor.data;
    else
        Py_CLEAR(made);
    release_array(&view);
    return made;
}
