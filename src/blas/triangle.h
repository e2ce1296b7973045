/* One triangle of a square product, as syrk has it. */
#pragma once

#include "blas/product.h"

/* The rows of c are contiguous, and nothing outside the triangle is read or written. The product
 * must be within libmatfuse's limits. */
void mf_blas_multiply_triangle(const mf_blas_product *product, bool is_lower);
