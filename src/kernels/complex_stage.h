/* One stage on complex numbers. Most loops are plain, and left to the compiler. */
#pragma once

#include "kernels/exports.h"
#include "kernels/selections.h"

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
    case MF_STAGE_MULTIPLY: return complex_product(t, x);
    case MF_STAGE_DIVIDE: return complex_quotient(t, x);
    case MF_STAGE_ADD_QUOTIENT:
        return complex_sum(t, complex_scaled(factor, complex_quotient(x, y)));
    case MF_STAGE_LERP: break;
    case MF_STAGE_SCALE: /* these three are in vectors, below */
    case MF_STAGE_ADD_PRODUCT:
    case MF_STAGE_ADD: MF_EACH_OTHER_STAGE(MF_CASE) __builtin_unreachable();
    }
    bool nearer_start = y.re * y.re + y.im * y.im < (real)0.25;
    complex_number span = {x.re - t.re, x.im - t.im};
    return complex_sum(
        nearer_start ? t : x,
        complex_product((complex_number){nearer_start ? y.re : y.re - 1, y.im}, span));
}

/* The stages that products use are written in vectors. From plain loops, compilers also compute
 * values that they then discard, and those raise false flags. */
typedef struct vector_factor {
    vector re, im; /* `im` is negated in the lanes of real parts */
    bool is_real;
} vector_factor;

MF_INLINE vector vector_scaled(vector_factor factor, vector value) {
    if (factor.is_real) return factor.re * value;
    return vector_multiply_add(factor.re, value, factor.im * vector_swap(value, sizeof(real)));
}

/* to = factor * x, plus t if `adds`. */
MF_INLINE void scale_complex_rows(vector_factor factor, bool adds, mf_matrix to, mf_matrix t,
                                  mf_matrix x, int64_t rows, int64_t columns) {
    int64_t whole = 2 * columns / LANES * VECTOR_BYTES;
    int rest = (int)(2 * columns % LANES);
    for (; rows > 0; rows--, to.data += to.row, t.data += t.row, x.data += x.row) {
        for (int64_t at = 0; at < whole; at += VECTOR_BYTES) {
            vector value = vector_scaled(factor, vector_load(x.data + at));
            vector_store(to.data + at, adds ? vector_load(t.data + at) + value : value);
        }
        if (!rest) continue;
        vector_mask mask = vector_first(rest);
        vector value = vector_scaled(
            factor, vector_pad_quietly(vector_load_first(x.data + whole, mask), mask));
        vector_store_first(to.data + whole,
                           adds ? vector_load_first(t.data + whole, mask) + value : value, mask);
    }
}

/* Each number of a vector as a factor, with bit operations alone. */
MF_INLINE vector_factor factor_of(vector numbers) {
    vector_bits reals = {0};
    MF_UNROLL
    for (int i = 0; i < LANES; i += 2) reals[i] = ~(real_bits)0;
    vector_bits own = (vector_bits)numbers;
    vector_bits other = (vector_bits)vector_swap(numbers, sizeof(real));
    vector_bits signs = reals & ((real_bits)1 << (MF_REAL_BITS - 1));
    return (vector_factor){(vector)((own & reals) | (other & ~reals)),
                           (vector)(((other & reals) | (own & ~reals)) ^ signs), false};
}

MF_INLINE vector_factor splat_factor(complex_number factor) {
    vector numbers = vector_splat(factor.im);
    MF_UNROLL
    for (int i = 0; i < LANES; i += 2) numbers[i] = factor.re;
    return factor_of(numbers);
}

MF_INLINE void apply_complex_scale(complex_number factor, bool adds, const mf_matrix *to,
                                   const mf_matrix *t, const mf_matrix *x, int64_t rows,
                                   int64_t columns) {
    if (factor.im == 0)
        scale_complex_rows((vector_factor){.re = vector_splat(factor.re), .is_real = true}, adds,
                           *to, *t, *x, rows, columns);
    else
        scale_complex_rows(splat_factor(factor), adds, *to, *t, *x, rows, columns);
}

/* to = t + factor * x * y, for one row. */
MF_INLINE void add_complex_products(vector_factor factor, char *to, const char *t, const char *x,
                                    const char *y, int64_t columns) {
    int64_t whole = 2 * columns / LANES * VECTOR_BYTES;
    for (int64_t at = 0; at < whole; at += VECTOR_BYTES) {
        vector_factor left = factor_of(vector_scaled(factor, vector_load(x + at)));
        vector_store(to + at, vector_load(t + at) + vector_scaled(left, vector_load(y + at)));
    }
    if (!(2 * columns % LANES)) return;
    vector_mask mask = vector_first((int)(2 * columns % LANES));
    vector_factor left = factor_of(
        vector_scaled(factor, vector_pad_quietly(vector_load_first(x + whole, mask), mask)));
    vector product = vector_scaled(left, vector_load_first(y + whole, mask));
    vector_store_first(to + whole, vector_load_first(t + whole, mask) + product, mask);
}

MF_INLINE void apply_complex_products(complex_number factor, const mf_matrix *to,
                                      const mf_matrix *t, const mf_matrix *operands, int64_t rows,
                                      int64_t columns) {
    vector_factor scale = splat_factor(factor);
    for (int64_t r = 0; r < rows; r++) {
        char *target = mf_row_of(to, r);
        const char *x = mf_row_of(&operands[0], r);
        const char *y = mf_row_of(&operands[1], r);
        if (factor.im == 0)
            add_complex_products((vector_factor){.re = scale.re, .is_real = true}, target,
                                 mf_row_of(t, r), x, y, columns);
        else
            add_complex_products(scale, target, mf_row_of(t, r), x, y, columns);
    }
}

#define COMPLEX_LOOP(kind) \
    case kind: MF_FILL_ROW(complex_number, complex_value(kind, factor, a, b, c));

void SIZED(complex_stage)(const mf_stage *stage, const mf_matrix *target, const mf_matrix *from,
                          const mf_matrix *operands, int64_t rows, int64_t columns) {
    complex_number factor = {(real)stage->factor.real, (real)stage->factor.imaginary};
    if (stage->kind == MF_STAGE_SCALE) {
        apply_complex_scale(factor, false, target, from, from, rows, columns);
        return;
    }
    if (stage->kind == MF_STAGE_ADD) {
        apply_complex_scale(factor, true, target, from, operands, rows, columns);
        return;
    }
    if (stage->kind == MF_STAGE_ADD_PRODUCT) {
        apply_complex_products(factor, target, from, operands, rows, columns);
        return;
    }
    for (int64_t r = 0; r < rows; r++) {
        void *to = mf_row_of(target, r);
        const complex_number *t = mf_row_of(from, r);
        const complex_number *x = mf_row_of(operands, r);
        const complex_number *y = mf_row_of(&operands[mf_stage_operands(stage->kind) == 2], r);
        switch (stage->kind) {
            MF_EACH_ARITHMETIC(COMPLEX_LOOP)
            MF_EACH_OTHER_STAGE(MF_CASE) break;
        }
    }
}
