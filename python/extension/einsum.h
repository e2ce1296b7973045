/* einsum(): reads the operands, has Python plan for their layouts, and runs that plan's steps. */
#pragma once

#include "support.h"

bool add_einsum(PyObject *module);
