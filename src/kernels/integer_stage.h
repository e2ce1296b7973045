/* One stage on integers, which wrap. The loops are plain, and left to the compiler. */
#pragma once

#include "kernels/set.h"
#include "kernels/vector.h"

#if MF_REAL_BITS == 32
typedef int32_t integer;
#else
typedef int64_t integer;
#endif

/* A bound of a clip, without its fraction. */
MF_INLINE integer integer_bound(double bound) {
    const integer largest = (integer)(~(real_bits)0 >> 1);
    return bound >= (double)largest        ? largest
           : bound <= -(double)largest - 1 ? -largest - 1
                                           : (integer)bound;
}

MF_INLINE void activate_integers(const mf_stage *stage, real_bits *to, const real_bits *from,
                                 int64_t columns) {
    if (stage->activation == MF_ABS) {
        for (int64_t j = 0; j < columns; j++) to[j] = (integer)from[j] < 0 ? -from[j] : from[j];
        return;
    }
    bool clips = stage->activation == MF_CLIP;
    integer low = clips ? integer_bound(stage->parameters[0]) : 0;
    integer high = integer_bound(clips                           ? stage->parameters[1]
                                 : stage->activation == MF_RELU6 ? 6
                                                                 : __builtin_inf());
    for (int64_t j = 0; j < columns; j++) {
        integer raised = (integer)from[j] > low ? (integer)from[j] : low;
        to[j] = (real_bits)(raised < high ? raised : high);
    }
}

MF_INLINE void integer_row(const mf_stage *stage, real_bits *to, const real_bits *from,
                           const real_bits *operand, const real_bits *second, int64_t columns) {
    real_bits factor = (real_bits)stage->factor.integer;
    switch (stage->kind) {
    case MF_STAGE_SCALE:
        for (int64_t j = 0; j < columns; j++) to[j] = from[j] * factor;
        break;
    case MF_STAGE_ADD:
        for (int64_t j = 0; j < columns; j++) to[j] = from[j] + factor * operand[j];
        break;
    case MF_STAGE_MULTIPLY:
        for (int64_t j = 0; j < columns; j++) to[j] = from[j] * operand[j];
        break;
    case MF_STAGE_ADD_PRODUCT:
        for (int64_t j = 0; j < columns; j++) to[j] = from[j] + factor * operand[j] * second[j];
        break;
    case MF_STAGE_ACTIVATION: activate_integers(stage, to, from, columns); break;
    case MF_STAGE_DIVIDE: /* no operator sends these here */
    case MF_STAGE_ADD_QUOTIENT:
    case MF_STAGE_LERP:
    case MF_STAGE_AMAX:
    case MF_STAGE_FUNCTION: break;
    }
}

MF_INLINE void apply_integer_stage(const mf_stage *stage, const mf_matrix *to,
                                   const mf_matrix *from, const mf_matrix *operands, int64_t rows,
                                   int64_t columns) {
    const mf_matrix *second = &operands[mf_stage_operands(stage->kind) == 2];
    for (int64_t r = 0; r < rows; r++)
        integer_row(stage, (real_bits *)(to->data + r * to->row),
                    (real_bits *)(from->data + r * from->row),
                    (real_bits *)(operands->data + r * operands->row),
                    (real_bits *)(second->data + r * second->row), columns);
}
