/* NumPy arrays. */
#pragma once

#include "view.h"

extern PyTypeObject *numpy_type;
extern const array_kind numpy_kind;

bool start_numpy(void);

/* Whether it is an ndarray of bools, and of no subclass. */
bool has_numpy_bools(PyObject *object);

bool read_numpy(PyObject *object, site where, bool to_write, array *view);

PyObject *make_numpy(mf_tensor *tensor);
