/* One stage on integers, which wrap. The loops are plain, and left to the compiler. */
#pragma once

#include "kernels/exports.h"
#include "kernels/selections.h"

#if MF_REAL_BITS == 32
typedef int32_t integer;
#else
typedef int64_t integer;
#endif

MF_INLINE void activate_integers(const mf_stage *stage, real_bits *to, const real_bits *from,
                                 int64_t columns) {
    if (stage->activation == MF_ABS) {
        for (int64_t j = 0; j < columns; j++) to[j] = (integer)from[j] < 0 ? -from[j] : from[j];
        return;
    }
    integer low = (integer)stage->bounds[0];
    integer high = (integer)stage->bounds[1];
    for (int64_t j = 0; j < columns; j++) {
        integer raised = (integer)from[j] > low ? (integer)from[j] : low;
        to[j] = (real_bits)(raised < high ? raised : high);
    }
}

MF_INLINE void integer_row(const mf_stage *stage, real_bits *to, const real_bits *t,
                           const real_bits *x, const real_bits *y, int64_t columns) {
    real_bits factor = (real_bits)stage->factor.integer;
    switch (stage->kind) {
    case MF_STAGE_SCALE: MF_FILL_ROW(real_bits, a * factor);
    case MF_STAGE_ADD: MF_FILL_ROW(real_bits, a + factor * b);
    case MF_STAGE_MULTIPLY: MF_FILL_ROW(real_bits, a * b);
    case MF_STAGE_ADD_PRODUCT: MF_FILL_ROW(real_bits, a + factor * b * c);
    case MF_STAGE_ACTIVATION: activate_integers(stage, to, t, columns); break;
    case MF_STAGE_DIVIDE: /* no operator sends these here */
    case MF_STAGE_ADD_QUOTIENT:
    case MF_STAGE_LERP:
    case MF_STAGE_AMAX:
    case MF_STAGE_FUNCTION: break;
    }
}

void SIZED(integer_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                          const mf_matrix *operands, int64_t rows, int64_t columns) {
    const mf_matrix *second = &operands[mf_stage_operands(stage->kind) == 2];
    for (int64_t r = 0; r < rows; r++)
        integer_row(stage, mf_row_of(to, r), mf_row_of(from, r), mf_row_of(operands, r),
                    mf_row_of(second, r), columns);
}
