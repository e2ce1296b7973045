#include "support.h"

#include <stdarg.h>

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
    if (status == MF_ERROR_DEVICE) exception = PyExc_RuntimeError;
    PyObject *message = call_exchange(status == MF_ERROR_DEVICE ? "reword_device_error" : "reword",
                                      "(sss)", mf_error_message(), out.function, out.name);
    if (message) PyErr_SetObject(exception, message);
    Py_XDECREF(message);
}

PyObject *make_tuple(int count, const int64_t *values) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}
