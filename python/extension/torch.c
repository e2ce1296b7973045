/* PyTorch tensors. DLPack gives their memory, and says nothing of gradients or lazy negation. */
#include "arrays.h"

PyTypeObject *torch_tensor_type;
PyTypeObject *torch_parameter_type;

static struct {
    const dl_exchange *exchange; /* NULL in a PyTorch that lacks DLPack's table of C functions */
    PyObject *to_dlpack;
    PyObject *is_grad_enabled;
    PyObject *increment_version;
    PyObject *forward_ad;
    PyObject *requires_grad; /* these four are attributes' names */
    PyObject *is_neg;
    PyObject *storage_offset;
    PyObject *current_level;
} torch;

bool start_torch(void) {
    if (torch_tensor_type) return true;
    /* Never released: it holds the references that `torch` borrows. */
    PyObject *parts = call_exchange("torch_parts", "()");
    PyTypeObject *tensor = NULL;
    PyTypeObject *parameter = NULL;
    PyObject *capsule = NULL;
    if (!parts ||
        !PyArg_ParseTuple(parts, "OOOOOOOUUUU", &tensor, &parameter, &capsule, &torch.to_dlpack,
                          &torch.is_grad_enabled, &torch.increment_version, &torch.forward_ad,
                          &torch.requires_grad, &torch.is_neg, &torch.storage_offset,
                          &torch.current_level))
        return false;
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
        const dl_exchange_header *header = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        while (header && header->version.major != DL_MAJOR_VERSION) header = header->prev_api;
        const dl_exchange *exchange = (const dl_exchange *)header;
        if (exchange && exchange->dltensor_from_py_object_no_sync) torch.exchange = exchange;
    }
    torch_tensor_type = tensor;
    torch_parameter_type = parameter;
    return true;
}

/* Consumes the result of a call, and gives its truth, or -1 after an error. */
static int truth(PyObject *result) {
    if (!result) return -1;
    int value = PyObject_IsTrue(result);
    Py_DECREF(result);
    return value;
}

/* Whether a gradient may be at stake, or -1 after an error. */
static int may_need_gradient(PyObject *object) {
    int backward = truth(PyObject_GetAttr(object, torch.requires_grad));
    if (backward > 0) backward = truth(PyObject_CallNoArgs(torch.is_grad_enabled));
    if (backward) return backward;
    PyObject *level = PyObject_GetAttr(torch.forward_ad, torch.current_level);
    if (!level) return -1;
    int forward = PyLong_AsLong(level) >= 0;
    Py_DECREF(level);
    return forward;
}

static bool check_gradient(PyObject *object, site where) {
    int suspect = may_need_gradient(object);
    if (suspect <= 0) return suspect == 0;
    return truth(ask_exchange("check_gradient", object, where)) >= 0;
}

/* Has Python say why a tensor has no memory to read, in place of PyTorch's own error. */
static bool refuse_storage(PyObject *object, site where) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    Py_XDECREF(ask_exchange("refuse_storage", object, where));
    return false;
}

/* A tensor with no storage is exported as its offset from NULL. No offset comes to a terabyte, so
 * nearly every real address is told apart without a call. */
static bool has_storage(PyObject *object, const mf_tensor *tensor) {
    uintptr_t address = (uintptr_t)tensor->data;
    if (address >> 40) return true;
    PyObject *offset = PyObject_CallMethodNoArgs(object, torch.storage_offset);
    bool real = offset && address != PyLong_AsSize_t(offset) * mf_dtype_size(tensor->dtype);
    Py_XDECREF(offset);
    return real && !PyErr_Occurred();
}

static bool read_memory(PyObject *object, site where, array *view) {
    mf_tensor *tensor = &view->tensor;
    if (torch.exchange) {
        dl_view exported;
        if (torch.exchange->dltensor_from_py_object_no_sync(object, &exported))
            return refuse_storage(object, where);
        if (!read_dl_view(&exported, where, tensor)) return false;
    } else {
        view->keeper = PyObject_CallOneArg(torch.to_dlpack, object);
        if (!view->keeper) return refuse_storage(object, where);
        if (!read_capsule(view->keeper, where, tensor)) return false;
        tensor->flags = 0; /* every PyTorch tensor can be written */
    }
    return is_empty(tensor) || has_storage(object, tensor) || refuse_storage(object, where);
}

bool read_torch(PyObject *object, site where, array *view) {
    if (!check_gradient(object, where)) return false;
    int negated = truth(PyObject_CallMethodNoArgs(object, torch.is_neg));
    if (negated > 0)
        refuse(PyExc_ValueError, where, "has the lazy negation bit set; use %s.resolve_neg()",
               where.name);
    return !negated && read_memory(object, where, view);
}

static void raise_allocation(void *user, const char *kind, const char *text) {
    (void)user;
    (void)kind;
    PyErr_SetString(PyExc_MemoryError, text);
}

static PyObject *make_by_exchange(mf_tensor *tensor, const element_type *type) {
    dl_view prototype = {
        .device = {DL_CPU, 0}, .ndim = tensor->rank, .dtype = type->dlpack, .shape = tensor->sizes};
    dl_versioned *managed = NULL;
    if (torch.exchange->managed_tensor_allocator(&prototype, &managed, NULL, raise_allocation))
        return NULL;
    char *data = managed->dl_tensor.data;
    tensor->data = data ? data + managed->dl_tensor.byte_offset : NULL;
    void *made = NULL;
    return torch.exchange->managed_tensor_to_py_object_no_sync(managed, &made) ? NULL : made;
}

static PyObject *make_torch(mf_tensor *tensor) {
    const element_type *type = type_of_dtype(tensor->dtype);
    if (torch.exchange) return make_by_exchange(tensor, type);

    PyObject *made = call_exchange("torch_empty", "(Ns)", shape_tuple(tensor), type->name);
    array view = {0};
    if (made && read_memory(made, (site){"matfuse", "the result"}, &view))
        tensor->data = view.tensor.data;
    else
        Py_CLEAR(made);
    release_array(&view);
    return made;
}

/* Without this, autograd would not notice that a value which it saved has changed. */
static bool bump_version(PyObject *object) {
    PyObject *tensors = PyTuple_Pack(1, object);
    bool done = tensors && truth(PyObject_CallOneArg(torch.increment_version, tensors)) >= 0;
    Py_XDECREF(tensors);
    return done;
}

const array_kind torch_kind = {.make = make_torch, .mark_written = bump_version};
