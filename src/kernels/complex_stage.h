/* One stage on complex numbers. The loops are plain, and left to the compiler. */
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

typedef struct complex_number {
    real re, im;
} complex_number;

/* GCC 12 fuses a complex product in the vector part of a loop, in spite of -ffp-contract=off, and
 * not in the rest. Bits would then depend on the column, so it is fused here wherever it can be. */
MF_INLINE real product_plus(real a, real b, real c) {
#if defined(__FP_FAST_FMA) && MF_REAL_BITS == 32
    return __builtin_fmaf(a, b, c);
#elif defined(__FP_FAST_FMA)
    return __builtin_fma(a, b, c);
#else
    return a * b + c;
#endif
}

MF_INLINE complex_number complex_product(complex_number a, complex_number b) {
    return (complex_number){product_plus(a.re, b.re, -(a.im * b.im)),
                            product_plus(a.re, b.im, a.im * b.re)};
}

/* A real factor leaves the parts apart, so that an infinity in one does not spoil the other. */
MF_INLINE complex_number complex_scaled(complex_number factor, complex_number value) {
    return factor.im == 0 ? (complex_number){factor.re * value.re, factor.re * value.im}
                          : complex_product(factor, value);
}

/* Divides through by the divisor's larger part, so that no square overflows. */
MF_INLINE complex_number complex_quotient(complex_number a, complex_number b) {
    real re = b.re < 0 ? -b.re : b.re;
    real im = b.im < 0 ? -b.im : b.im;
    if (re == 0 && im == 0) return (complex_number){a.re / re, a.im / re};
    if (re < im) {
        a = (complex_number){a.im, -a.re};
        b = (complex_number){b.im, -b.re};
    }
    real ratio = b.im / b.re;
    complex_number turned = complex_product(a, (complex_number){1, -ratio});
    real divisor = b.re + b.im * ratio;
    return (complex_number){turned.re / divisor, turned.im / divisor};
}

MF_INLINE complex_number complex_sum(complex_number a, complex_number b) {
    return (complex_number){a.re + b.re, a.im + b.im};
}

MF_INLINE complex_number complex_value(mf_stage_kind kind, complex_number factor, complex_number t,
                                       complex_number x, complex_number y) {
    switch (kind) {
    case MF_STAGE_SCALE: return complex_scaled(factor, t);
    case MF_STAGE_ADD: return complex_sum(t, complex_scaled(factor, x));
    case MF_STAGE_MULTIPLY: return complex_product(t, x);
    case MF_STAGE_DIVIDE: return complex_quotient(t, x);
    case MF_STAGE_ADD_PRODUCT: return complex_sum(t, complex_product(complex_scaled(factor, x), y));
    case MF_STAGE_ADD_QUOTIENT:
        return complex_sum(t, complex_scaled(factor, complex_quotient(x, y)));
    default: break;
    }
    bool nearer_start = y.re * y.re + y.im * y.im < (real)0.25;
    complex_number span = {x.re - t.re, x.im - t.im};
    return complex_sum(
        nearer_start ? t : x,
        complex_product((complex_number){nearer_start ? y.re : y.re - 1, y.im}, span));
}

MF_INLINE complex_number *complex_row(const mf_matrix *matrix, int64_t row) {
    return (complex_number *)(matrix->data + row * matrix->row);
}

MF_INLINE void apply_complex_stage(const mf_stage *stage, const mf_matrix *to,
                                   const mf_matrix *from, const mf_matrix *operands, int64_t rows,
                                   int64_t columns) {
    complex_number factor = {(real)stage->factor.real, (real)stage->factor.imaginary};
    for (int64_t r = 0; r < rows; r++) {
        complex_number *target = complex_row(to, r);
        const complex_number *t = complex_row(from, r);
        const complex_number *x = complex_row(operands, r);
        const complex_number *y = complex_row(&operands[mf_stage_operands(stage->kind) == 2], r);
        MF_UNROLL
        for (int kind = MF_STAGE_SCALE; kind < MF_STAGE_ACTIVATION; kind++) {
            if (kind != (int)stage->kind) continue;
            for (int64_t j = 0; j < columns; j++)
                target[j] = complex_value((mf_stage_kind)kind, factor, t[j], x[j], y[j]);
        }
    }
}
