/* The description of an operator, from which its Python function is made. */
#pragma once

#include "values.h"

enum { MAX_OPERANDS = 3, MAX_OPTIONS = 4, MAX_TENSORS = MAX_OPERANDS + MAX_OPTIONS };

/* IN_OUT is a tensor that is `out` too: the first operand of an in-place form. */
typedef enum parameter_kind { TENSOR, SCALAR, ACTIVATION, OUT, IN_OUT, OUT_DTYPE } parameter_kind;

typedef struct parameter {
    const char *name;
    parameter_kind kind;
    const char *shown_default; /* NULL if the argument is required */
} parameter;

/* A call's arguments, converted. Tensors and scalars are in the order of the signature, and those
 * that were not given are NULL or zero. */
typedef struct arguments {
    const mf_tensor *tensors[MAX_TENSORS];
    mf_scalar scalars[2];
    activation activation;
} arguments;

/* A function of the library, by its family. */
typedef union entry_point {
    mf_status (*plain)(const mf_context *, mf_tensor *, const mf_tensor *, const mf_tensor *);
    mf_status (*adding)(const mf_context *, mf_tensor *, const mf_tensor *, const mf_tensor *,
                        const mf_tensor *, const mf_addmm_options *);
} entry_point;

/* What the operators that share a C signature have in common. */
typedef struct family {
    mf_status (*call)(entry_point entry, const mf_context *context, mf_tensor *out,
                      const arguments *given);
    parameter options[MAX_OPTIONS];
    int positional_options; /* how many of those may be given by position */
    int first_factor;       /* which tensor is the product's left factor; the right one follows */
    bool has_in_place;      /* name_ exists too, and writes its first operand */
    /* If set, the result is not an array but what this makes of `out`, which the library owns. */
    PyObject *(*wrap)(mf_tensor *out);
} family;

typedef struct operator_row {
    const char *name;
    const char *operands[MAX_OPERANDS];
    const family *family;
    entry_point entry;
    const char *doc;
} operator_row;

/* Ends with a row whose name is NULL. */
extern const operator_row operators[];
