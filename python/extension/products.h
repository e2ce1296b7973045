/* The table of the products. */
#pragma once

#include "operators.h"

extern const operator_row product_operators[];
