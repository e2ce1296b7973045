#include "support.h"

#include <stdarg.h>

static PyObject *exchange;
static PyObject *dynamo_name; /* of the module that has Dynamo's hook, once PyTorch is imported */

bool start_support(void) {
    exchange = PyImport_ImportModule("matfuse._exchange");
    if (exchange) dynamo_name = PyUnicode_InternFromString("torch._C._dynamo.eval_frame");
    return dynamo_name;
}

/* Inside torch.compile, Dynamo would compile our own Python too. That would then look at Dynamo's
 * stand-ins for the arguments, which have no tangent, say. */
static PyObject *call_uncompiled(PyObject *callable, PyObject *arguments) {
    static PyObject *set_hook; /* sets this thread's, and gives the one before */
    if (!set_hook) {
        PyObject *dynamo = PyDict_GetItem(PyImport_GetModuleDict(), dynamo_name);
        if (!dynamo) return PyObject_Call(callable, arguments, NULL);
        set_hook = PyObject_GetAttrString(dynamo, "set_eval_frame");
    }
    PyObject *hook = set_hook ? PyObject_CallOneArg(set_hook, Py_None) : NULL;
    if (!hook) return NULL;
    PyObject *result = PyObject_Call(callable, arguments, NULL);
    if (hook != Py_None) {
        PyObject *error[3];
        PyErr_Fetch(&error[0], &error[1], &error[2]);
        Py_XDECREF(PyObject_CallOneArg(set_hook, hook));
        PyErr_Restore(error[0], error[1], error[2]);
    }
    Py_DECREF(hook);
    return result;
}

PyObject *call_exchange(const char *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *callable = arguments ? PyObject_GetAttrString(exchange, function) : NULL;
    PyObject *result = callable ? call_uncompiled(callable, arguments) : NULL;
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
