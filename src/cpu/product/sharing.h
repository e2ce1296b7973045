/* Copies of the factors that all threads use. Where many threads would each pack the same rows of a
 * or panels of b, they first pack all of that factor together, in a phase of its own. */
#pragma once

#include "cpu/product/part.h"

/* So many threads may each pack the same part of a factor. */
enum { MF_MOST_COPIES = 2 };

/* Says which factors are shared, once the product is cut. Its sweeps must be whole blocks. */
void mf_plan_sharing(const mf_problem *problem, mf_schedule *schedule);

MF_INLINE bool mf_shares_copies(const mf_partition *partition) {
    return partition->shares_a || partition->shares_b;
}

int64_t mf_shared_bytes(const mf_problem *problem, const mf_schedule *schedule);

/* Makes the copies, in that much memory. */
void mf_pack_shared(const mf_context *context, const mf_problem *problem,
                    const mf_schedule *schedule, char *const data[], char *copies);

/* Points a part to those of one matrix. */
void mf_find_shared(mf_part *part, char *copies, int64_t matrix);
