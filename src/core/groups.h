/* A grouped product is a batch of which each matrix does only its own stretch of one axis. Its
 * problem has the groups as its one batch axis, and the whole of that other axis. */
#pragma once

#include "core/problem.h"

typedef enum mf_cut { MF_CUT_ROWS, MF_CUT_COLUMNS, MF_CUT_DEPTH } mf_cut;

typedef struct mf_groups {
    const mf_problem *whole; /* whose result is not empty */
    char *const *data;
    mf_cut cut;
    const int64_t *ends; /* which never fall, nor pass the axis */
    int own_stages;      /* how many of the first stages are for the groups alone */
} mf_groups;

/* The size of the axis that is cut. */
static inline int64_t mf_cut_size(const mf_groups *groups) {
    const mf_problem *whole = groups->whole;
    return groups->cut == MF_CUT_ROWS      ? whole->m
           : groups->cut == MF_CUT_COLUMNS ? whole->n
                                           : whole->k;
}

/* The groups, and then the rest of the result, which is zeros. */
static inline int64_t mf_count_products(const mf_groups *groups) {
    return groups->whole->batch[0] + (groups->cut != MF_CUT_DEPTH);
}

/* Describes one of those as a product of matrices. Returns false if its result is empty. */
bool mf_describe_group(const mf_groups *groups, int64_t index, mf_problem *problem, char *data[]);
