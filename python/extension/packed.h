/* matfuse.PackedWeight. */
#pragma once

#include "view.h"

extern PyTypeObject packed_type;

bool add_packed(PyObject *module);

/* Takes over a packed weight from the library, also when it fails. */
PyObject *make_packed(mf_tensor *tensor);

bool read_packed(PyObject *object, site where, bool to_write, array *view);
