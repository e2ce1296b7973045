/* A Gram matrix, such as x.T @ x: one triangle is summed, and mirrored before the epilogue. Only
 * the addresses show that a product is one, so this stands in for a schedule's method as it runs.
 */
#pragma once

#include "cpu/product/method.h"

/* With a smaller result, the copies of the factor cost more than the triangle saves on Zen 5. */
enum { MF_LEAST_GRAM_SIDE = 96 };

MF_INLINE bool mf_may_be_gram(const mf_problem *problem, char *const data[]) {
    return data[MF_A] == data[MF_B] && problem->n >= MF_LEAST_GRAM_SIDE;
}

/* It takes the schedule of any other method for a product that may be one, and has its bits. */
extern MF_HIDDEN const mf_method mf_method_gram;
