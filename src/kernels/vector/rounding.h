/* Rounds f32 to narrower formats with integer arithmetic. */
#pragma once

#include "types.h"

MF_INLINE vector_bits select_bits(vector_integers condition, vector_bits chosen,
                                  vector_bits otherwise) {
    return ((vector_bits)condition & chosen) | (~(vector_bits)condition & otherwise);
}

typedef struct float_format {
    int bits, fraction_bits;
    uint32_t largest, nan; /* codes; the one after the largest stands for overflow */
} float_format;

/* The nearest code of a format whose exponent is narrower than f32's, with ties to even. */
MF_INLINE vector_bits round_to_format(vector value, float_format format, bool saturate) {
    int dropped = 23 - format.fraction_bits;
    uint32_t bias = (1U << (format.bits - format.fraction_bits - 2)) - 1;
    vector_bits zero = {0};
    vector_bits magnitude = (vector_bits)value & 0x7fffffff;
    vector_bits normal = (magnitude - ((127 - bias) << 23) + ((1U << (dropped - 1)) - 1) +
                          ((magnitude >> dropped) & 1)) >>
                         dropped;
    /* Beside this number, the last place of an f32 is worth that of a subnormal code. */
    vector_bits anchor = zero + ((128 - bias + (uint32_t)dropped) << 23);
    vector_bits subnormal = (vector_bits)((vector)magnitude + (vector)anchor) - anchor;
    vector_bits code =
        select_bits((vector_integers)magnitude < (int32_t)((128 - bias) << 23), subnormal, normal);
    code = select_bits((vector_integers)code > (int32_t)format.largest,
                       zero + (format.largest + !saturate), code);
    code = select_bits((vector_integers)magnitude > 0x7f800000, zero + format.nan, code);
    return code | (((vector_bits)value >> 31) << (format.bits - 1));
}

/* For anything but NaN, whose fraction could carry into its sign. */
MF_INLINE vector_bits round_number_to_bf16(vector value) {
    vector_bits bits = (vector_bits)value;
    return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

MF_INLINE vector_bits round_to_bf16(vector value) {
    vector_integers is_nan = value != value; // NOLINT(misc-redundant-expression)
    return select_bits(is_nan, ((vector_bits)value >> 16) | 0x40, round_number_to_bf16(value));
}
