/* One thread's work on one region of a product. */
#pragma once

#include "cpu/epilogue.h"

typedef struct mf_block_work {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *scratch;
    mf_region region;
    bool a_is_kept;        /* the working memory holds a copy of the region's rows of a */
    const mf_region *next; /* the region that this thread is likely to do next, or NULL */
} mf_block_work;

/* Computes the region, epilogue and all. */
void mf_compute_region(const mf_block_work *work);

/* Writes the region's sums over one block of k, counted through all the terms, to `sums`. */
void mf_compute_block(const mf_block_work *work, int64_t block, const mf_matrix *sums);
