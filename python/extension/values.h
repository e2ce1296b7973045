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

/* Reads gelu()'s choice of form. */
bool read_approximate(PyObject *object, site where, mf_activation *kind);

/* Reads all of a step but its tensor, and gives that as `operand`: borrowed, or NULL. */
bool read_step(PyObject *object, site where, mf_step *step, PyObject **operand);

/* Reads an integer. One beyond the type's range becomes its nearer end. */
bool read_index(PyObject *object, site where, Py_ssize_t *value);

bool read_axis(PyObject *object, site where, int *axis);

/* Reads a size or a sequence of sizes, which must be the last of `input`, and counts them. */
bool read_row_shape(PyObject *object, site where, const mf_tensor *input, int *rank);

/* Whether an argument that may be an array is a number, or -1 after an error. */
int is_number(PyObject *object);

bool read_scale(PyObject *object, site where, float *scale);

bool read_flag(PyObject *object, site where, bool *flag);

/* Reads True, False or 'lower_right'. */
bool read_causal(PyObject *object, site where, mf_causal *causal);

/* The name by which pack() knows a quantisation, or NULL for none. */
const char *quantization_name(mf_quantization quantize);

bool read_quantization(PyObject *object, site where, mf_quantization *quantize);

/* Reads 'int8'. As with read_quantization, the caller deals with None. */
bool read_input_quantization(PyObject *object, site where, mf_quantization *quantize);

/* These two read the group_size of pack() and of pack_codes(). */
bool read_group_size(PyObject *object, site where, int32_t *size);
bool read_code_group_size(PyObject *object, site where, int32_t *size);

bool read_bits(PyObject *object, site where, int32_t *bits);

/* Reads a name in any letter case, or the number that GGUF gives it. */
bool read_block_format(PyObject *object, site where, mf_block_format *format);
