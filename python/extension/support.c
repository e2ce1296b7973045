#include "support.h"

#include <stdarg.h>
#include <string.h>

static PyObject *exchange;

bool start_support(void) {
    exchange = PyImport_ImportModule("matfuse._exchange");
    return exchange;
}

PyObject *call_exchange(const char *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *callable = arguments ? PyObject_GetAttrString(exchange, function) : NULL;
    PyObject *result = callable ? PyObject_Call(callable, arguments, NULL) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(arguments);
    return result;
}

void refuse(PyObject *exception, site where, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *text = PyUnicode_FromFormatV(format, values);
    va_end(values);
    if (!text) return;
    PyErr_Format(exception, "%s: %s %U", where.function, where.name, text);
    Py_DECREF(text);
}

void raise_status(mf_status status, site out) {
    PyObject *exception = PyExc_ValueError;
    if (status == MF_ERROR_TYPE) exception = PyExc_TypeError;
    if (status == MF_ERROR_MEMORY) exception = PyExc_MemoryError;
    const char *message = mf_error_message();
    const char *after_name = strstr(message, ": ");
    if (after_name) message = after_name + strlen(": ");
    if (strncmp(message, "out ", strlen("out ")) == 0)
        refuse(exception, out, "%s", message + strlen("out "));
    else
        PyErr_Format(exception, "%s: %s", out.function, message);
}

PyObject *shape_tuple(const mf_tensor *tensor) {
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int axis = 0; shape && axis < tensor->rank; axis++) {
        PyObject *size = PyLong_FromLongLong(tensor->sizes[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0) Py_CLEAR(shape);
    }
    return shape;
}
