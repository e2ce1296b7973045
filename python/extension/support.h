/* Errors, and the way to the slow paths in Python. Throughout the extension, a function that
 * returns false or NULL has set an exception. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <matfuse.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Multiply-adds or elements from which a call gives up the GIL: some microseconds of work. For
 * less, the wait to get the GIL back from a busy thread would dwarf the work. */
#define LONG_WORK 0x1p18

/* The argument that an error is about. */
typedef struct site {
    const char *function;
    const char *name;
} site;

/* Raises "function: name ...", with PyUnicode_FromFormat's codes. */
void refuse(PyObject *exception, site where, const char *format, ...) __attribute__((cold));

/* Raises the library's latest message, with the names by which Python callers know the function,
 * its `out` and the types. */
void raise_status(mf_status status, site out) __attribute__((cold));

/* Calls a function of matfuse._exchange. `format` is Py_BuildValue's, for a tuple. */
PyObject *call_exchange(const char *function, const char *format, ...);

/* Calls one of those that take the arguments (value, function, name). */
static inline PyObject *ask_exchange(const char *function, PyObject *value, site where) {
    return call_exchange(function, "(Oss)", value, where.function, where.name);
}

/* Consumes the result of a call, and gives its truth, or -1 after an error. */
static inline int truth(PyObject *result) {
    if (!result) return -1;
    int value = PyObject_IsTrue(result);
    Py_DECREF(result);
    return value;
}

PyObject *make_tuple(int count, const int64_t *values);

bool start_support(void);
