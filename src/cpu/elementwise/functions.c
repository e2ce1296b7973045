#include "cpu/elementwise/functions.h"

#include "kernels/selections.h"

#include <math.h>

MF_DEFINE_SELECTIONS(select_reals, double)
MF_DEFINE_SELECTIONS(select_bytes, uint8_t)
MF_DEFINE_SELECTIONS(select_words, int32_t)
MF_DEFINE_SELECTIONS(select_signed, int64_t)
MF_DEFINE_SELECTIONS(select_unsigned, uint64_t)

static void compute_reals(mf_function function, void *to, const double *t, const double *x,
                          const double *y, int64_t columns) {
    switch (function) {
        MF_EACH_SELECTION(MF_CASE) select_reals(function, to, t, x, y, columns);
        break;
    case MF_FUNCTION_EXP: MF_FILL_ROW(double, exp(a));
    case MF_FUNCTION_LOG: MF_FILL_ROW(double, log(a));
    case MF_FUNCTION_ERF: MF_FILL_ROW(double, erf(a));
    case MF_FUNCTION_RSQRT: MF_FILL_ROW(double, 1 / sqrt(a));
    case MF_FUNCTION_SIN: MF_FILL_ROW(double, sin(a));
    case MF_FUNCTION_COS: MF_FILL_ROW(double, cos(a));
    case MF_FUNCTION_POW: MF_FILL_ROW(double, pow(a, b));
    }
}

/* It wraps. As in PyTorch, a negative power is the whole part of the true one. */
static uint64_t whole_power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_signed && exponent >> 63 && base != 1 && base != UINT64_MAX) return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

void mf_plain_function(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                       const mf_matrix *operands, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        void *target = mf_row_of(to, r);
        const void *t = mf_row_of(from, r);
        const void *x = mf_row_of(&operands[0], r);
        const void *y = mf_row_of(&operands[1], r);
        if (from->dtype == MF_F64)
            compute_reals(stage->function, target, t, x, y, columns);
        else if (stage->function == MF_FUNCTION_POW)
            for (int64_t j = 0; j < columns; j++)
                ((uint64_t *)target)[j] = whole_power(
                    ((const uint64_t *)t)[j], ((const uint64_t *)x)[j], stage->common != MF_U64);
        else if (stage->common == MF_U8)
            select_bytes(stage->function, target, t, x, y, columns);
        else if (stage->common == MF_I32)
            select_words(stage->function, target, t, x, y, columns);
        else if (stage->common == MF_U64)
            select_unsigned(stage->function, target, t, x, y, columns);
        else
            select_signed(stage->function, target, t, x, y, columns);
    }
}
