/* Cuts a product into parts for the caches and the threads. No choice here changes a sum. */
#pragma once

#include "cpu/product/method.h"
#include "cpu/weights/panels.h"

/* An a that cannot be read in place is packed this many rows at a time. */
enum { MF_PACKED_ROWS = 48 };

MF_INLINE int64_t mf_block_count(const mf_problem *problem, const mf_partition *partition) {
    return problem->terms * mf_divide_up(problem->k, partition->block);
}

/* Cuts the result into parts no larger than the partition says, or finer for the threads. */
void mf_cut_into_parts(const mf_problem *problem, mf_schedule *schedule);

/* Lays out a thread's scratch memory, once the partition is complete. */
void mf_lay_out_scratch(const mf_problem *problem, mf_schedule *schedule);
