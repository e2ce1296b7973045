/* The table of the products, and of pack(). */
#pragma once

#include "operators.h"

extern const operator_row product_operators[];
