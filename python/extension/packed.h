/* matfuse.PackedWeight. */
#pragma once

#include "view.h"

extern PyTypeObject packed_type;

/* Takes over what mf_pack made, also when it fails. */
PyObject *make_packed(mf_tensor *tensor, mf_quantization quantize);

bool read_packed(PyObject *object, site where, bool to_write, array *view);
