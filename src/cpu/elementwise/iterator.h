/* The strided iterator: cuts an iteration into chunks, and shares them out. */
#pragma once

#include "core/pointwise.h"
#include "cpu/platform/sets.h"
#include "cpu/threads/team.h"

/* A rectangle of the last two axes, or a box of them all. */
typedef struct mf_chunk {
    int64_t rows, columns;
    int64_t sizes[MF_MAX_RANK]; /* along every axis, so that the last two are those */
    uint32_t edges;             /* a bit for each axis along which it is cut short */
    mf_matrix operands[MF_MAX_POINTWISE_OPERANDS];
} mf_chunk;

typedef struct mf_cursor mf_cursor;

typedef struct mf_iterator {
    const mf_iteration *iteration; /* of rank 2 or more */
    char *const *data;
    int64_t rows, columns; /* of the largest chunk */
    /* Gets a run of chunks from mf_next_chunk. `member` is as for mf_task. */
    void (*visit)(void *argument, mf_cursor *cursor, int member);
    void *argument;
    const int64_t *extents; /* of the largest box, in place of `rows` and `columns`; or NULL */
} mf_iterator;

struct mf_cursor {
    const mf_iterator *iterator;
    int64_t left;
    int64_t indices[MF_MAX_RANK]; /* of the next chunk's first element */
};

/* An operand's last two axes, from `data` on. */
static inline mf_matrix mf_last_axes(const mf_iteration *iteration, int operand, char *data) {
    const mf_layout *layout = &iteration->operands[operand];
    const int64_t *strides = layout->strides + iteration->rank - 2;
    return (mf_matrix){data, strides[0], strides[1], layout->dtype, layout->flags};
}

/* Returns false at the end of the run. */
bool mf_next_chunk(mf_cursor *cursor, mf_chunk *chunk);

/* The threads that an iteration repays, if an element has `size` bytes and a KiB takes `cycles`. */
MF_INLINE int mf_team_for_bytes(const mf_context *context, const mf_iteration *iteration,
                                int64_t size, int64_t cycles) {
    double bytes = (double)size;
    for (int axis = 0; axis < iteration->rank; axis++) bytes *= (double)iteration->sizes[axis];
    return mf_team_size(context, bytes * (double)cycles / 1024);
}

/* Visits every chunk once. */
void mf_iterate(const mf_executor *executor, int threads, const mf_iterator *iterator);
