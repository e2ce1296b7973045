/* matfuse.PackedWeight. */
#pragma once

#include "operators.h"

typedef struct packed_weight {
    PyObject ob_base;
    mf_tensor tensor;
    mf_quantization quantize;
    PyObject *base; /* in a transposed view, the weight that owns the memory */
} packed_weight;

extern PyTypeObject packed_type;

/* Takes over what mf_pack made, also when it fails. */
PyObject *wrap_packed(mf_tensor *tensor, const arguments *given);
