/* Python functions, made from the tables of operators. */
#pragma once

#include "support.h"

/* Adds a function for each operator, and for each in-place form. */
bool add_operators(PyObject *module);
