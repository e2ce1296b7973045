#include "values.h"

static bool read_builtin_number(PyObject *object, site where, mf_scalar *scalar) {
    if (PyFloat_Check(object)) {
        *scalar = mf_real(PyFloat_AS_DOUBLE(object));
        return true;
    }
    if (PyComplex_Check(object)) {
        *scalar = mf_complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
        return true;
    }
    int overflow = 0;
    long long integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    *scalar = overflow ? mf_real(PyLong_AsDouble(object)) : mf_integer(integer);
    if (!PyErr_Occurred()) return true;
    PyErr_Clear();
    refuse(PyExc_ValueError, where, "is an integer too large for float64");
    return false;
}

bool read_scalar(PyObject *object, site where, mf_scalar *scalar) {
    if (PyLong_Check(object) || PyFloat_Check(object) || PyComplex_Check(object))
        return read_builtin_number(object, where, scalar);
    PyObject *number = ask_exchange("builtin_number", object, where);
    bool done = number && read_builtin_number(number, where, scalar);
    Py_XDECREF(number);
    return done;
}

/* PyTorch's spellings, with its defaults where they differ from the library's. */
static const struct {
    const char *name;
    activation meaning;
} aliases[] = {
    {"hardsigmoid", {.kind = MF_HARD_SIGMOID}},
    {"hardswish", {.kind = MF_HARD_SWISH}},
    {"clamp", {.kind = MF_CLIP}},
    {"hardtanh",
     {MF_CLIP, {{.kind = MF_SCALAR_REAL, .real = -1}, {.kind = MF_SCALAR_REAL, .real = 1}}}},
};

static bool find_activation(PyObject *name, site where, activation *result) {
    for (mf_activation kind = MF_RELU; mf_activation_name(kind); kind++) {
        if (PyUnicode_CompareWithASCIIString(name, mf_activation_name(kind)) != 0) continue;
        *result = (activation){.kind = kind};
        return true;
    }
    for (int i = 0; i < COUNT(aliases); i++) {
        if (PyUnicode_CompareWithASCIIString(name, aliases[i].name) != 0) continue;
        *result = aliases[i].meaning;
        return true;
    }
    PyObject *known = PyUnicode_FromString(mf_activation_name(MF_RELU));
    for (mf_activation kind = MF_RELU + 1; known && mf_activation_name(kind); kind++)
        Py_SETREF(known, PyUnicode_FromFormat("%U, %s", known, mf_activation_name(kind)));
    if (known) refuse(PyExc_ValueError, where, "%R is unknown; use one of %U", name, known);
    Py_XDECREF(known);
    return false;
}

bool read_activation(PyObject *object, site where, activation *result) {
    if (PyUnicode_Check(object)) return find_activation(object, where, result);
    Py_ssize_t length = PyTuple_Check(object) ? PyTuple_GET_SIZE(object) : 0;
    if (length == 0 || !PyUnicode_Check(PyTuple_GET_ITEM(object, 0))) {
        refuse(PyExc_TypeError, where,
               "is %R, but must be a name such as 'relu' or a tuple such as ('leaky_relu', 0.1)",
               object);
        return false;
    }
    if (!find_activation(PyTuple_GET_ITEM(object, 0), where, result)) return false;
    if (length - 1 > COUNT(result->parameters)) {
        refuse(PyExc_ValueError, where, "%R has too many parameters", object);
        return false;
    }
    where.name = "a parameter of the activation";
    for (Py_ssize_t i = 1; i < length; i++) {
        PyObject *item = PyTuple_GET_ITEM(object, i);
        if (item != Py_None && !read_scalar(item, where, &result->parameters[i - 1])) return false;
    }
    return true;
}
