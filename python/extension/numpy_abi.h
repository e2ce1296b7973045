/* The parts of NumPy's binary interface that the extension uses, which are the same in NumPy 1 and
 * 2. Neither DLPack nor the buffer protocol exports the types of ml_dtypes, and each costs more
 * than a small product. tests/python/test_numpy_layout.py compares this with NumPy's header. */
#pragma once

#include <Python.h>

enum { NUMPY_NEWEST_ABI = 0x02000000 };

/* The bit of numpy_array.flags. */
enum { NUMPY_WRITEABLE = 0x400 };

/* The leading members of an ndarray. */
typedef struct numpy_array {
    PyObject ob_base;
    char *data;
    int nd;
    Py_ssize_t *dimensions;
    Py_ssize_t *strides; /* in bytes */
    PyObject *base;
    PyObject *descr;
    int flags;
} numpy_array;

/* The leading entries of the table in the _ARRAY_API capsule. */
typedef struct numpy_table {
    unsigned (*abi_version)(void);
    void *entry_1;
    PyTypeObject *array_type;
    void *entries_3_to_93[91];
    PyObject *(*new_from_descr)(PyTypeObject *type, PyObject *descr, int nd,
                                const Py_ssize_t *dimensions, const Py_ssize_t *strides, void *data,
                                int flags, PyObject *base);
} numpy_table;
