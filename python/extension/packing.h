/* The table of the operators that make packed weights, and that read them back. */
#pragma once

#include "operators.h"

extern const operator_row packing_operators[];
