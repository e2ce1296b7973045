/* Runs a product's plan: copies of the factors, calls of cuBLAS, and then our kernel. */
#pragma once

#include "cuda/gpu.h"

mf_status mf_cuda_product(const mf_visit *visit, const mf_problem *problem, char *const data[],
                          const char **method);
