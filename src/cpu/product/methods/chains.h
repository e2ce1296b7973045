/* The order of summation of the microkernels: each result is one chain in rising k, in each block.
 */
#pragma once

#include "cpu/product/method.h"

/* It takes any problem. */
mf_order mf_sum_in_chains;

MF_INLINE bool mf_is_row_major(const mf_problem *problem, int64_t size) {
    const mf_operand *operands = problem->operands;
    return operands[MF_A].column == size && operands[MF_B].column == size &&
           operands[MF_OUT].column == size;
}
