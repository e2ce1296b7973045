/* NumPy arrays. */
#include "arrays.h"
#include "numpy_abi.h"

PyTypeObject *numpy_type;
static const numpy_table *numpy;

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
    return true;
}

bool read_numpy(PyObject *object, site where, mf_tensor *tensor) {
    const numpy_array *source = (const numpy_array *)object;
    const element_type *type = type_of_object(source->descr, where, "has type");
    if (!type || !begin_tensor(tensor, source->data, type, source->nd, where)) return false;
    if (!(source->flags & NUMPY_WRITEABLE)) tensor->flags = MF_READ_ONLY;

    unsigned size = type->dlpack.bits / 8U;
    int shift = __builtin_ctz(size);
    uintptr_t offsets = (uintptr_t)source->data;
    for (int axis = 0; axis < source->nd; axis++) {
        tensor->sizes[axis] = source->dimensions[axis];
        tensor->strides[axis] = source->strides[axis] >> shift;
        if (source->dimensions[axis] > 1) offsets |= (uintptr_t)source->strides[axis];
    }
    if ((offsets & (size - 1)) == 0 || is_empty(tensor)) return true;
    refuse(PyExc_ValueError, where,
           "is unaligned: its address or a stride is not a multiple of %u bytes; use %s.copy()",
           size, where.name);
    return false;
}

PyObject *make_numpy(mf_tensor *tensor) {
    PyObject *descr = numpy_dtype(type_of_dtype(tensor->dtype));
    if (!descr) return NULL;
    Py_ssize_t sizes[MF_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++) sizes[axis] = tensor->sizes[axis];
    PyObject *made = numpy->new_from_descr(numpy_type, Py_NewRef(descr), tensor->rank, sizes, NULL,
                                           NULL, 0, NULL);
    if (made) tensor->data = ((numpy_array *)made)->data;
    return made;
}

const array_kind numpy_kind = {.make = make_numpy};
