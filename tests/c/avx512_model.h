/* A vector header with AVX-512's width, tiles and roundings, and none of its instructions. */
#pragma once

#include "kernels/vector/avx512_shape.h"

#define VECTOR_NAME "avx512-model"
#define VECTOR_FMA 1

#include "vector/model.h"
