/* The arguments that are not arrays: numbers, activations and options. */
#pragma once

#include "support.h"

typedef struct activation {
    mf_activation kind;
    mf_scalar parameters[2];
} activation;

/* Reads a number, or an array of rank 0. */
bool read_scalar(PyObject *object, site where, mf_scalar *scalar);

/* Reads a name, or a tuple of a name and parameters, in which None stands for the default. */
bool read_activation(PyObject *object, site where, activation *result);

/* Whether a scale is a number, to be read by read_scale, or -1 after an error. */
int is_number(PyObject *object);

bool read_scale(PyObject *object, site where, float *scale);

bool read_flag(PyObject *object, site where, bool *flag);

/* The name by which pack() knows a quantisation, or NULL for none. */
const char *quantization_name(mf_quantization quantize);

bool read_quantization(PyObject *object, site where, mf_quantization *quantize);

bool read_group_size(PyObject *object, site where, int32_t *size);
