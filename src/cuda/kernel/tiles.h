/* A copy that transposes. A block reads a tile down its columns, along which the source is dense,
 * and once all its threads have done so, writes it along its rows. */
#pragma once

#include "cuda/kernel/index.h"

enum { LINES_AT_ONCE = MF_BLOCK_THREADS / MF_TILE_SIDE, TILE_STEPS = MF_TILE_SIDE / LINES_AT_ONCE };

/* With the spare cell, a row and a column each spread over all the banks of shared memory. */
typedef struct tile {
    uint32_t cells[MF_TILE_SIDE][MF_TILE_SIDE + 1];
} tile;

/* The elements of one operand that a thread moves. */
typedef struct tile_walk {
    int64_t offset, stride;
    int steps;
} tile_walk;

/* Neighbouring threads take neighbours along the axis `dense`, which is 0 or 1. */
DEVICE tile_walk walk_tile(const mf_launch *launch, const mf_launch_operand *operand, int dense,
                           uint64_t block, int thread) {
    int64_t column = divide(&block, &launch->counts[0]) * MF_TILE_SIDE;
    int64_t row = divide(&block, &launch->counts[1]) * MF_TILE_SIDE;
    column += dense ? thread / MF_TILE_SIDE : thread % MF_TILE_SIDE;
    row += dense ? thread % MF_TILE_SIDE : thread / MF_TILE_SIDE;
    int64_t left = dense ? launch->columns - column : launch->rows - row;
    tile_walk walk = {column * operand->strides[0] + row * operand->strides[1] +
                          outer_offset(launch, operand, 2, block),
                      operand->strides[1 - dense] * LINES_AT_ONCE, 0};
    if (column < launch->columns && row < launch->rows)
        walk.steps = left >= MF_TILE_SIDE ? TILE_STEPS : ((int)left - 1) / LINES_AT_ONCE + 1;
    return walk;
}

/* In these two, `size` is that of an element, and a constant. */
DEVICE void read_tile(const mf_launch *launch, int size, tile *shared, uint64_t block, int thread) {
    const mf_launch_operand *source = &launch->inputs[0];
    tile_walk walk = walk_tile(launch, source, 1, block, thread);
    uint32_t words[TILE_STEPS] = {0};
    DEVICE_UNROLL
    for (int i = 0; i < TILE_STEPS; i++)
        if (i < walk.steps)
            load_words(&words[i], source->data + walk.offset + i * walk.stride, size);
    DEVICE_UNROLL
    for (int i = 0; i < TILE_STEPS; i++)
        shared->cells[thread % MF_TILE_SIDE][thread / MF_TILE_SIDE + i * LINES_AT_ONCE] = words[i];
}

DEVICE void write_tile(const mf_launch *launch, int size, const tile *shared, uint64_t block,
                       int thread) {
    tile_walk walk = walk_tile(launch, &launch->target, 0, block, thread);
    DEVICE_UNROLL
    for (int i = 0; i < TILE_STEPS; i++)
        if (i < walk.steps)
            store_words(
                launch->target.data + walk.offset + i * walk.stride,
                &shared->cells[thread / MF_TILE_SIDE + i * LINES_AT_ONCE][thread % MF_TILE_SIDE],
                size);
}
