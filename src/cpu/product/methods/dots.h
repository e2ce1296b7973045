/* What others need to know of the dots. */
#pragma once

#include "cpu/product/factors.h"

/* Whether a weight with this header is to be packed into panels, and not into plain columns. */
bool mf_wants_panels(const mf_context *context, const mf_packed *header);

/* For mf_method.cycles. */
double mf_dot_cycles(const mf_problem *problem, const mf_schedule *schedule);

/* Whether the schedule's dots can use a where it lies. */
MF_INLINE bool mf_dots_read_a(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    return schedule->dots == family->lone_dot ||
           (!mf_is_complex(family->factor) && !mf_extra_rows(problem, family) &&
            mf_is_native(&problem->operands[problem->left], family->factor, problem->k));
}
