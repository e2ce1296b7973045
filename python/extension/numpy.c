#include "numpy.h"

#include "numpy_abi.h"

PyTypeObject *numpy_type;
static const numpy_table *numpy;
static PyObject *bool_descr;

bool start_numpy(void) {
    PyObject *capsule = call_exchange("numpy_table", "()");
    numpy = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    Py_XDECREF(capsule);
    if (!numpy) return false;
    if (numpy->abi_version() > NUMPY_NEWEST_ABI) {
        PyErr_SetString(PyExc_ImportError, "this release of matfuse needs NumPy 1 or 2");
        return false;
    }
    numpy_type = numpy->array_type;
    bool_descr = call_exchange("numpy_dtype", "(s)", "bool");
    return bool_descr;
}

bool has_numpy_bools(PyObject *object) {
    return Py_IS_TYPE(object, numpy_type) && ((const numpy_array *)object)->descr == bool_descr;
}

bool read_numpy(PyObject *object, site where, bool Py_UNUSED(to_write), array *view) {
    mf_tensor *tensor = &view->tensor;
    const numpy_array *source = (const numpy_array *)object;
    const element_type *type = type_of_object(source->descr, where, "has type");
    if (!type || !begin_tensor(tensor, source->data, type, source->nd, where)) return false;
    if (!(source->flags & NUMPY_WRITEABLE)) tensor->flags = MF_READ_ONLY;

    unsigned size = type->dlpack.bits / 8U;
    int shift = __builtin_ctz(size);
    unsigned alignment = type->dlpack.code == DL_COMPLEX ? size / 2 : size;
    uintptr_t strides = 0;
    for (int axis = 0; axis < source->nd; axis++) {
        tensor->sizes[axis] = source->dimensions[axis];
        tensor->strides[axis] = source->strides[axis] >> shift;
        if (source->dimensions[axis] > 1) strides |= (uintptr_t)source->strides[axis];
    }
    uintptr_t excess = ((uintptr_t)source->data & (alignment - 1)) | (strides & (size - 1));
    if (!excess || is_empty(tensor)) return true;
    refuse(PyExc_ValueError, where,
           "is unaligned: its address must be a multiple of %u bytes, and its strides of %u; "
           "use %s.copy()",
           alignment, size, where.name);
    return false;
}

PyObject *make_numpy(mf_tensor *tensor) {
    PyObject *descr = numpy_dtype(type_of_dtype(tensor->dtype));
    if (!descr) return NULL;
    Py_ssize_t sizes[MF_MAX_RANK];
    Py_ssize_t strides[MF_MAX_RANK];
    Py_ssize_t size = (Py_ssize_t)mf_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) {
        sizes[axis] = tensor->sizes[axis];
        strides[axis] = tensor->strides[axis] * size;
    }
    PyObject *made = numpy->new_from_descr(numpy_type, Py_NewRef(descr), tensor->rank, sizes,
                                           strides, NULL, 0, NULL);
    if (made) tensor->data = ((numpy_array *)made)->data;
    return made;
}

const array_kind numpy_kind = {.make = make_numpy};
