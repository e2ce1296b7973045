/* The strided iterator: cuts an iteration into blocks of its last two axes, and shares them out. */
#pragma once

#include "core/pointwise.h"
#include "cpu/select.h"

/* A rectangle of the last two axes. */
typedef struct mf_block {
    int64_t rows, columns;
    mf_matrix operands[MF_MAX_POINTWISE_OPERANDS];
} mf_block;

typedef struct mf_cursor mf_cursor;

typedef struct mf_iterator {
    const mf_iteration *iteration; /* of rank 2 or more */
    char *const *data;
    int64_t rows, columns; /* of the largest block */
    /* Gets a run of blocks from mf_next_block. `member` is as for mf_task. */
    void (*visit)(void *argument, mf_cursor *cursor, int member);
    void *argument;
} mf_iterator;

struct mf_cursor {
    const mf_iterator *iterator;
    int64_t left;
    int64_t indices[MF_MAX_RANK]; /* of the next block's first element */
};

/* Returns false at the end of the run. */
bool mf_next_block(mf_cursor *cursor, mf_block *block);

/* Visits every block once. */
void mf_iterate(const mf_executor *executor, int threads, const mf_iterator *iterator);
