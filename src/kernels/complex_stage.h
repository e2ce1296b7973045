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

MF_INLINE void complex_row(mf_stage_kind kind, complex_number factor, complex_number *to,
                           const complex_number *from, const complex_number *operand,
                           int64_t columns) {
    for (int64_t j = 0; j < columns; j++) {
        complex_number t = from[j];
        if (kind == MF_STAGE_SCALE) to[j] = complex_scaled(factor, t);
        if (kind == MF_STAGE_MULTIPLY) to[j] = complex_product(t, operand[j]);
        if (kind != MF_STAGE_ADD) continue;
        complex_number term = complex_scaled(factor, operand[j]);
        to[j] = (complex_number){t.re + term.re, t.im + term.im};
    }
}

MF_INLINE void apply_complex_stage(const mf_stage *stage, const mf_matrix *to,
                                   const mf_matrix *from, const mf_matrix *operand, int64_t rows,
                                   int64_t columns) {
    complex_number factor = {(real)stage->factor.real, (real)stage->factor.imaginary};
    for (int64_t r = 0; r < rows; r++) {
        MF_UNROLL
        for (int kind = MF_STAGE_SCALE; kind <= MF_STAGE_MULTIPLY; kind++)
            if (kind == (int)stage->kind)
                complex_row((mf_stage_kind)kind, factor, (complex_number *)(to->data + r * to->row),
                            (complex_number *)(from->data + r * from->row),
                            (complex_number *)(operand->data + r * operand->row), columns);
    }
}
