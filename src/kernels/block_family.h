/* A block family is one way to multiply a weight's codes by inputs that are rounded to int8, with a
 * scale for each block of 32. */
#pragma once

#include "kernels/family.h"

/* The most rows in one call, which is fastest with a multiple of the step. */
enum { MF_MAX_BLOCK_ROWS = 64, MF_BLOCK_ROW_STEP = 4 };

typedef struct mf_block_family {
    const char *name;
    uint32_t features; /* that it needs beyond its set's */
    /* Of one rounded block of one row. */
    int64_t (*input_bytes)(const mf_coding *coding);
    /* Rounds whole blocks of a row, and puts them `stride` bytes apart. A block with a NaN or an
     * infinity gets a scale of NaN. */
    void (*round_inputs)(const mf_coding *coding, char *to, int64_t stride, const float *from,
                         int64_t blocks);
    /* c = a @ b, or c += a @ b. For each block in turn, `inputs` has that block of every row. Each
     * output is a chain over MF_CHAIN_BLOCK blocks at a time, and c has room for whole panels. */
    void (*multiply)(const char *inputs, const mf_panels *b, const mf_matrix *c, int64_t rows,
                     bool adding);
} mf_block_family;
