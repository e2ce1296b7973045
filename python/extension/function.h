/* Python functions, made from the table of operators. */
#pragma once

#include "operators.h"

enum { MAX_PARAMETERS = MAX_TENSORS + 2 };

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
} function;

/* Adds a function for each operator, and for each in-place form. */
bool add_operators(PyObject *module);

/* call.c: runs an operator, given a value or NULL for each of its parameters. */
PyObject *call_operator(const function *self, PyObject *const *values);
