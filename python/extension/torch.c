#include "torch.h"

#include "dlpack.h"
#include "torch_shortcut.h"

enum { ALIGNMENT = 64 }; /* that of PyTorch's own tensors */

PyTypeObject *torch_tensor_type;
PyTypeObject *torch_parameter_type;

static struct {
    const dl_exchange *exchange; /* NULL in a PyTorch that lacks DLPack's table of C functions */
    PyObject *module;
    PyObject *to_dlpack;
    PyObject *is_grad_enabled;
    PyObject *increment_version;
    PyObject *cpu_empty;
    PyObject *cuda_stream;
    PyObject *cuda_empty;
    PyObject *forward_ad;    /* that module's dictionary */
    PyObject *requires_grad; /* the attribute's descriptor */
    PyObject *is_neg;        /* these four are attributes' names */
    PyObject *is_conj;
    PyObject *storage_offset;
    PyObject *current_level;
} torch;

bool start_torch(void) {
    if (torch_tensor_type) return true;
    /* Never released: it holds the references that `torch` borrows. */
    PyObject *parts = call_exchange("torch_parts", "()");
    PyTypeObject *tensor = NULL;
    PyTypeObject *parameter = NULL;
    PyObject *shortcut = NULL;
    PyObject *capsule = NULL;
    if (!parts ||
        !PyArg_ParseTuple(parts, "OOOOOOOOOOOOOUUUU", &tensor, &parameter, &shortcut, &capsule,
                          &torch.module, &torch.to_dlpack, &torch.is_grad_enabled,
                          &torch.increment_version, &torch.cpu_empty, &torch.cuda_stream,
                          &torch.cuda_empty, &torch.forward_ad, &torch.requires_grad, &torch.is_neg,
                          &torch.is_conj, &torch.storage_offset, &torch.current_level) ||
        !start_shortcut(shortcut))
        return false;
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
        const dl_exchange_header *header = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        while (header && header->version.major != DL_MAJOR_VERSION) header = header->prev_api;
        torch.exchange = (const dl_exchange *)header;
    }
    torch_tensor_type = tensor;
    torch_parameter_type = parameter;
    return true;
}

/* Whether a gradient may be at stake, or -1 after an error. */
static int may_need_gradient(PyObject *object) {
    descrgetfunc get = Py_TYPE(torch.requires_grad)->tp_descr_get;
    int backward = truth(get(torch.requires_grad, object, (PyObject *)Py_TYPE(object)));
    if (backward > 0) backward = truth(PyObject_CallNoArgs(torch.is_grad_enabled));
    if (backward) return backward;
    PyObject *level = PyDict_GetItemWithError(torch.forward_ad, torch.current_level);
    return !level || PyLong_AsLong(level) >= 0;
}

static bool check_gradient(PyObject *object, site where) {
    int suspect = may_need_gradient(object);
    if (suspect <= 0) return suspect == 0;
    return truth(ask_exchange("check_gradient", object, where)) >= 0;
}

static bool check_tracer(PyObject *object, site where) {
    return !may_be_traced() || truth(ask_exchange("check_tracer", object, where)) >= 0;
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

static bool read_bit(PyObject *object, PyObject *question, uint32_t flag, mf_tensor *tensor) {
    int set = truth(PyObject_CallMethodNoArgs(object, question));
    if (set > 0) tensor->flags |= flag;
    return set >= 0;
}

static bool read_by_dlpack(PyObject *object, site where, array *view) {
    mf_tensor *tensor = &view->tensor;
    view->keeper = PyObject_CallOneArg(torch.to_dlpack, object);
    if (!view->keeper) return refuse_storage(object, where);
    if (!read_capsule(view->keeper, where, tensor)) return false;
    tensor->flags = 0; /* every PyTorch tensor can be written */
    return read_bit(object, torch.is_neg, MF_NEGATE, tensor) &&
           read_bit(object, torch.is_conj, MF_CONJUGATE, tensor);
}

static bool read_values(PyObject *object, site where, bool to_write, array *view) {
    mf_tensor *tensor = &view->tensor;
    if (!read_by_shortcut(object, to_write, tensor) && !read_by_dlpack(object, where, view))
        return false;
    return is_empty(tensor) || has_storage(object, tensor) || refuse_storage(object, where);
}

bool read_torch(PyObject *object, site where, bool to_write, array *view) {
    return check_tracer(object, where) && check_gradient(object, where) &&
           read_values(object, where, to_write, view);
}

bool view_plain_torch(PyObject *object, bool to_write, mf_tensor *tensor) {
    if (!PyObject_TypeCheck(object, torch_tensor_type) ||
        !read_by_shortcut(object, to_write, tensor) || tensor->device != MF_DEVICE_CPU)
        return false;
    return is_empty(tensor) || has_storage(object, tensor);
}

mf_dtype dtype_of_torch(PyObject *object) {
    mf_dtype dtype = MF_DTYPE_INVALID;
    if (!read_dtype(object, (site){"matfuse", "a type"}, &dtype)) PyErr_Clear();
    return dtype;
}

PyObject *torch_cuda_stream(int32_t device) {
    PyObject *index = PyLong_FromLong(device);
    PyObject *stream = index ? PyObject_CallOneArg(torch.cuda_stream, index) : NULL;
    Py_XDECREF(index);
    return stream;
}

/* A result and its description, in one allocation. The table's own allocator would make a
 * second tensor only to export it. */
typedef struct result {
    dl_versioned managed;
    int64_t sizes[MF_MAX_RANK];
    int64_t strides[MF_MAX_RANK];
    char elements[];
} result;

static void free_result(dl_versioned *managed) { free(managed); }

static PyObject *make_by_exchange(mf_tensor *tensor) {
    const element_type *type = type_of_dtype(tensor->dtype);
    size_t bytes = mf_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->sizes[axis];
    result *block = malloc(sizeof(result) + ALIGNMENT + bytes);
    if (!block) return PyErr_NoMemory();
    for (int axis = 0; axis < tensor->rank; axis++) {
        block->sizes[axis] = tensor->sizes[axis];
        block->strides[axis] = tensor->strides[axis];
    }
    tensor->data = block->elements + (-(uintptr_t)block->elements & (ALIGNMENT - 1));
    block->managed = (dl_versioned){
        .version = {DL_MAJOR_VERSION, 0},
        .deleter = free_result,
        .dl_tensor = {tensor->data,
                      {DL_CPU, 0},
                      tensor->rank,
                      type->dlpack,
                      block->sizes,
                      block->strides,
                      0},
    };
    void *made = NULL;
    return torch.exchange->managed_tensor_to_py_object_no_sync(&block->managed, &made) ? NULL
                                                                                       : made;
}

static PyObject *torch_dtype(mf_dtype dtype) {
    element_type *type = type_of_dtype(dtype);
    if (!type->torch_dtype) type->torch_dtype = PyObject_GetAttrString(torch.module, type->name);
    return type->torch_dtype;
}

static PyObject *torch_empty(const mf_tensor *tensor) {
    const element_type *type = type_of_dtype(tensor->dtype);
    PyObject *sizes = make_tuple(tensor->rank, tensor->sizes);
    PyObject *strides = sizes ? make_tuple(tensor->rank, tensor->strides) : NULL;
    if (tensor->device != MF_DEVICE_CPU)
        return PyObject_CallFunction(torch.cuda_empty, "NNsi", sizes, strides, type->name,
                                     tensor->device_index);
    PyObject *dtype = strides ? torch_dtype(tensor->dtype) : NULL;
    PyObject *made =
        dtype ? PyObject_CallFunctionObjArgs(torch.cpu_empty, sizes, strides, dtype, NULL) : NULL;
    Py_XDECREF(sizes);
    Py_XDECREF(strides);
    return made;
}

PyObject *make_ordinary_torch(mf_tensor *tensor) {
    PyObject *made = torch_empty(tensor);
    array view;
    view.keeper = NULL;
    if (made && read_values(made, (site){"matfuse", "the result"}, true, &view))
        tensor->data = view.tensor.data;
    else
        Py_CLEAR(made);
    release_array(&view);
    return made;
}

static PyObject *make_torch(mf_tensor *tensor) {
    bool exchanged = torch.exchange && tensor->device == MF_DEVICE_CPU;
    return exchanged ? make_by_exchange(tensor) : make_ordinary_torch(tensor);
}

/* Without this, autograd would not notice that a value which it saved has changed. */
static bool bump_version(PyObject *object) {
    PyObject *tensors = PyTuple_Pack(1, object);
    bool done = tensors && truth(PyObject_CallOneArg(torch.increment_version, tensors)) >= 0;
    Py_XDECREF(tensors);
    return done;
}

const array_kind torch_kind = {.make = make_torch, .mark_written = bump_version};
