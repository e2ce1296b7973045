/* What the methods for small matrices share. Threads take runs of whole matrices. */
#pragma once

#include "cpu/product/method.h"

/* Computes `count` matrices that follow each other on the last batch axis. It may move `origins`,
 * which are those of the first. */
typedef void mf_batch_run(const mf_problem *problem, const mf_schedule *schedule, char *origins[],
                          int64_t count);

void mf_run_batch(const mf_context *context, const mf_problem *problem, const mf_schedule *schedule,
                  char *const data[], mf_batch_run *run);

/* Moves `origins` along the last batch axis. */
MF_INLINE void mf_skip_matrices(const mf_problem *problem, char *origins[], int64_t count) {
    int axis = problem->batch_rank - 1;
    for (int i = 0; i < problem->operand_count; i++)
        origins[i] += count * problem->operands[i].batch[axis];
}
