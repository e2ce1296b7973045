/* The kinds of call that PyTorch's own kernels do sooner than the library. */
#pragma once

#include "aten_call.h"

/* What PyTorch has on this CPU. */
typedef struct aten_rival {
    unsigned strengths;
    PyObject *get_precision; /* borrowed: names the type that f32 factors may be rounded to */
} aten_rival;

/* Reads the tuple that matfuse.torch._enable.rival.Rival is. */
bool read_rival(PyObject *described, aten_rival *rival);

/* It is true after an error too. */
bool is_left_to_rival(const aten_rival *rival, const aten_call *call);
