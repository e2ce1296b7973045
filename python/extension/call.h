/* One call of an operator: convert the arguments, run the library, hand back the result. */
#pragma once

#include "operators.h"

enum { MAX_PARAMETERS = MAX_TENSORS + 2 };

/* An operator or its in-place form, with the parameters that Python sees. */
typedef struct function {
    const operator_row *row;
    const char *name;
    bool in_place;
    bool variadic;  /* the last positional parameter takes a tuple of all that remain */
    int count;      /* of parameters */
    int positional; /* how many of them may be given by position */
    parameter parameters[MAX_PARAMETERS];
    PyObject *keywords[MAX_PARAMETERS]; /* their names, interned */
    int places[MAX_PARAMETERS];         /* their indices among the tensors, or the scalars */
    PyMethodDef definition;
    PyObject *count_threads; /* torch.get_num_threads, if it runs as PyTorch's operators do */
    void *parallel;          /* and then, as for use_openmp */
} function;

/* Runs an operator, given a value or NULL for each of its parameters. */
PyObject *call_operator(const function *self, PyObject *const *values);
