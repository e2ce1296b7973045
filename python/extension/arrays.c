#include "arrays.h"

#include "dlpack.h"
#include "numpy.h"
#include "packed.h"
#include "torch.h"
#include "values.h"

static PyObject *convert_foreign(PyObject *made, PyObject *like) {
    return call_exchange("same_kind", "(OO)", made, like);
}

static const array_kind foreign_kind = {.make = make_numpy, .convert = convert_foreign};

/* Reads a subclass, or an array of another library, through what Python exports it as. */
static bool read_exported(PyObject *object, site where, bool to_write, array *view) {
    PyObject *exported = ask_exchange("export", object, where);
    if (!exported) return false;
    if (exported == object) {
        Py_DECREF(exported);
        view->kind = &torch_kind;
        return start_torch() && read_torch(object, where, to_write, view);
    }
    view->keeper = exported;
    if (PyObject_TypeCheck(object, numpy_type)) view->kind = &numpy_kind;
    if (PyLong_CheckExact(exported)) {
        view->tensor.flags = 0;
        place_on_gpu(&view->tensor, (int32_t)PyLong_AsLong(exported));
        return !PyErr_Occurred();
    }
    return Py_IS_TYPE(exported, numpy_type) ? read_numpy(exported, where, to_write, view)
                                            : read_capsule(exported, where, &view->tensor);
}

typedef struct reader {
    PyTypeObject *const *type; /* where the exact type is kept, once its library has been met */
    const array_kind *kind;    /* `read` may choose another */
    bool (*read)(PyObject *object, site where, bool to_write, array *view);
} reader;

/* The last row takes whatever is left. */
static const reader readers[] = {
    {&numpy_type, &numpy_kind, read_numpy},
    {&torch_tensor_type, &torch_kind, read_torch},
    {&torch_parameter_type, &torch_kind, read_torch},
    {&(PyTypeObject *const){&packed_type}, &numpy_kind, read_packed},
    {NULL, &foreign_kind, read_exported},
};

static const reader *reader_of(PyObject *object) {
    const reader *row = readers;
    while (row->type && !Py_IS_TYPE(object, *row->type)) row++;
    return row;
}

static bool read_any(PyObject *object, site where, bool to_write, array *view) {
    const reader *row = reader_of(object);
    view->keeper = NULL;
    view->kind = row->kind;
    if (row->read(object, where, to_write, view)) return true;
    release_array(view);
    return false;
}

bool read_array(PyObject *object, site where, array *view) {
    return read_any(object, where, false, view);
}

bool read_out_array(PyObject *object, site where, array *view) {
    return read_any(object, where, true, view);
}

/* Reads the array that a function of matfuse._exchange makes of `object`. */
static bool read_converted(const char *convert, PyObject *object, site where, array *view) {
    PyObject *converted = call_exchange(convert, "(O)", object);
    bool done = converted && read_array(converted, where, view);
    if (done && !view->keeper) view->keeper = Py_NewRef(converted);
    Py_XDECREF(converted);
    return done;
}

bool read_mask_array(PyObject *object, site where, array *view) {
    return read_converted("bools_as_bytes", object, where, view);
}

bool read_index_array(PyObject *object, site where, array *view) {
    return reader_of(object)->type ? read_array(object, where, view)
                                   : read_converted("indices_as_array", object, where, view);
}

/* is_number, without its slow path for the usual arrays. */
static int is_number_not_array(PyObject *object) {
    return reader_of(object)->type ? 0 : is_number(object);
}

/* Python is asked only about a type that is refused, since a small product feels each call. */
static bool read_array_or_e8m0(PyObject *object, site where, array *view) {
    if (read_array(object, where, view)) return true;
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    PyErr_Clear();
    return read_converted("e8m0_as_bytes", object, where, view);
}

bool read_scale_array(PyObject *object, site where, array *view) {
    int number = is_number_not_array(object);
    if (number <= 0) return number == 0 && read_array_or_e8m0(object, where, view);
    view->keeper = NULL;
    view->kind = &numpy_kind;
    return read_scale(object, where, &view->scale) &&
           begin_tensor(&view->tensor, &view->scale, type_of_dtype(MF_F32), 0, where);
}

bool read_operand_array(PyObject *object, site where, array *view) {
    int number = is_number_not_array(object);
    if (number <= 0) return number == 0 && read_array(object, where, view);
    view->keeper = NULL;
    view->kind = &numpy_kind;
    if (!read_scalar(object, where, &view->operand)) return false;
    /* Read as a real number, it would turn an array of integers into floats. */
    if (view->operand.kind == MF_SCALAR_REAL && PyIndex_Check(object)) {
        refuse(PyExc_ValueError, where, "is %R, which int64 cannot hold; pass a float or an array",
               object);
        return false;
    }
    view->tensor = mf_wrap_scalar(&view->operand);
    return true;
}

bool read_cpu_array(array_reader *read, PyObject *object, site where, array *view) {
    if (!read(object, where, view)) return false;
    if (view->tensor.device == MF_DEVICE_CPU) return true;
    release_array(view);
    refuse(PyExc_ValueError, where, "is on a GPU, but graphs run on the CPU");
    return false;
}
