/* The arguments that are not arrays: numbers and activations. */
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
