/* matfuse.PackedWeight. */
#pragma once

#include "support.h"

typedef struct packed_weight {
    PyObject ob_base;
    mf_tensor tensor;
    PyObject *base; /* in a transposed view, the weight that owns the memory */
} packed_weight;

extern PyTypeObject packed_type;

/* Takes over what mf_pack made, also when it fails. */
PyObject *wrap_packed(mf_tensor *tensor);
