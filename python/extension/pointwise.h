/* The table of the pointwise operators and the row operators. */
#pragma once

#include "operators.h"

extern const operator_row pointwise_operators[];
