/* The lanes of an f32 vector in f64, for steps that need more precision. */
#pragma once

#include "kernels/vector.h"

typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));

/* Compilers keep two vectors in registers, but not one of twice the size. */
typedef union widened {
    double all __attribute__((vector_size(2 * VECTOR_BYTES)));
    doubles halves[2];
} widened;

MF_INLINE void widen(doubles halves[2], vector value) {
    widened both = {__builtin_convertvector(value, __typeof__(both.all))};
    halves[0] = both.halves[0];
    halves[1] = both.halves[1];
}

MF_INLINE vector narrow(const doubles halves[2]) {
    widened both = {.halves = {halves[0], halves[1]}};
    return __builtin_convertvector(both.all, vector);
}
