/* A part of a product, as its method gets it: in sweeps, one for each stretch of k. */
#pragma once

#include "cpu/product/epilogue.h"
#include "cpu/weights/panels.h"

typedef struct mf_part {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *scratch;
    mf_region region;
    bool a_is_kept;            /* the scratch memory holds a copy of the region's rows of a */
    char *shared_a, *shared_b; /* its matrix's copies that all threads use, or NULL */
    const mf_region *next;     /* the region that this thread is likely to do next, or NULL */
    mf_last_cover *tiles;      /* a task's sweeps mostly have the same */
} mf_part;

typedef struct mf_sweep {
    int64_t term, k, depth;
    char *start;  /* the chains so far, if the stretch begins inside a block */
    char *total;  /* the earlier blocks' sums, if they are to be added */
    mf_matrix to; /* where the sums go; no data if they are final */
    /* The schedule's, but a sweep may change it for the rest of its block. */
    const mf_family *family;
} mf_sweep;

/* An a that cannot be read in place is packed this many rows at a time. */
enum { MF_PACKED_ROWS = 48 };

MF_INLINE int64_t mf_block_count(const mf_problem *problem, const mf_partition *partition) {
    return problem->terms * mf_divide_up(problem->k, partition->block);
}

/* The number of the block that starts at `k`, counted through all the terms. */
static inline int64_t mf_block_at(const mf_part *part, int64_t term, int64_t k) {
    int64_t length = part->schedule->partition.block;
    return term * mf_divide_up(part->problem->k, length) + k / length;
}

/* The other way: a sweep along all of that block. */
static inline mf_sweep mf_sweep_of_block(const mf_part *part, int64_t block) {
    int64_t length = part->schedule->partition.block;
    int64_t per_term = (part->problem->k - 1) / length + 1;
    int64_t k = block % per_term * length;
    return (mf_sweep){block / per_term, k, .depth = mf_min(part->problem->k - k, length)};
}

static inline char *mf_area_of(const mf_part *part, mf_area area) {
    return part->scratch + part->schedule->areas[area];
}

/* Sums that lie in the scratch memory. */
static inline mf_matrix mf_sums_at(const mf_part *part, char *data) {
    return mf_dense_matrix(data, part->schedule->partition.sums_row, part->schedule->family->sum);
}

static inline mf_matrix mf_scratch_sums(const mf_part *part, mf_area area) {
    return mf_sums_at(part, mf_area_of(part, area));
}

static inline void mf_finish_sums(const mf_part *part, int first_stage, const mf_region *region,
                                  const mf_matrix *sums) {
    mf_finish_region(part->problem, part->schedule->set, first_stage, region, sums,
                     mf_area_of(part, MF_AREA_GATHERED));
}
