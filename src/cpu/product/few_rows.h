/* What the methods for a few rows share, whose kernels have no epilogue. Each sums a whole part,
 * and then finishes it. */
#pragma once

#include "cpu/product/driver.h"
#include "cpu/product/factors.h"

/* Cuts a partition whose sweeps are whole blocks of so many steps. */
void mf_plan_few_rows(const mf_problem *problem, mf_schedule *schedule, int64_t steps);

/* Room for a part's rows of a, and for its sums. */
void mf_few_rows_scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]);

/* Where a sweep puts its sums: straight in their place, if nothing is left to do to them. */
mf_matrix mf_place_for_sums(const mf_part *part, const mf_sweep *sweep);

/* Does what is left to do to the sums in that place. */
void mf_deliver_sums(const mf_part *part, const mf_sweep *sweep, const mf_matrix *sums);
