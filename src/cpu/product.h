/* Products on the CPU: a schedule is made once for a problem, and run on any addresses. */
#pragma once

#include "core/problem.h"
#include "cpu/select.h"

typedef enum mf_method {
    MF_METHOD_DIRECT, /* register tiles or dots on small matrices, with no working memory */
    MF_METHOD_TILES,  /* register tiles on cache blocks */
    MF_METHOD_DOTS,   /* dot products, for a few rows */
    MF_METHOD_STREAM, /* a packed weight that is read once, for a few rows */
    MF_METHOD_SPLIT,  /* a few complex rows as twice as many real ones, against b where it lies */
} mf_method;

/* Tiles of one size: `calls` runs of them side by side, each of `tile.count`. */
typedef struct mf_tile_group {
    mf_tile_kernel kernel;
    mf_tile tile;
    int64_t row, column;             /* of the first */
    int64_t next_rows, next_columns; /* from one tile of a run to the next */
    int64_t calls, call_columns;
} mf_tile_group;

/* Whole strips and up to two narrower ones, each in two heights. */
enum { MF_MAX_TILE_GROUPS = 6 };

typedef struct mf_direct {
    bool lone;         /* one kernel call does it all */
    bool across_batch; /* a matrix is one tile, so a kernel call runs along the batch */
    bool fetches;      /* the batch is so large that its tiles prefetch a later matrix */
    int64_t b_row;     /* of b's copy on the stack, or 0 if b is read in place */
    int64_t b_column;  /* of whichever is read */
    int64_t paces[MF_UPCOMING];
    int group_count;
    mf_tile_group groups[MF_MAX_TILE_GROUPS];
} mf_direct;

/* Where the parts of one thread's working memory start, and how large it is. */
typedef struct mf_scratch_layout {
    int64_t kept, a, b, offsets, row, total, chain, strip, gathered, bytes;
} mf_scratch_layout;

typedef struct mf_blocking {
    bool copy_a, copy_b;
    bool
        keep_a; /* a thread keeps its copy of a, for all of k, for the next part in the same rows */
    /* A small b with short rows needs no copy if those are whole cache lines: 6% on Ice Lake. */
    bool aligned_b_stays;
    bool buffered; /* the tiles' last sums go to the working memory, to be finished from there */
    /* The operands that are shaped like out, and are so large that the last tiles prefetch them. */
    int wanted_count, wanted[MF_MAX_TILE_WANTED];
    bool prefetch_a, prefetch_b; /* the next strip of a, and the next block of b */
    int64_t block;               /* the length of k that one sum covers */
    int64_t depth;               /* the length of k that is worked on at once; it divides `block` */
    int64_t row_parts, column_parts;
    int64_t rows, columns; /* of the largest part, in whole panels */
    int64_t sums_row;      /* the stride of sums in the working memory */
    int64_t band;          /* the rows that tiles copy and finish at once */
    int64_t round_blocks;  /* if threads share out k: how many blocks are summed at a time */
    mf_scratch_layout scratch;
} mf_blocking;

typedef struct mf_schedule {
    const mf_kernel_set *set;
    const mf_kernels *kernels;
    mf_dot_kernel *dots; /* NULL unless the sums are dot products */
    mf_method method;
    int threads;
    int register_stages;  /* how many of the first stages the tiles do themselves */
    int converted_row;    /* the operand of one of those that must be converted first, or 0 */
    int64_t matrix_parts; /* the runs of matrices that the batch is cut into */
    union {
        mf_direct direct;
        mf_blocking blocking;
    };
} mf_schedule;

/* Plans a problem whose result is not empty, and may transpose it. */
void mf_cpu_schedule(const mf_context *context, mf_problem *problem, mf_schedule *schedule);

/* The two ways to run a schedule. Out must not overlap an input, unless it is an epilogue's operand
 * element for element. */
void mf_run_direct(const mf_context *context, const mf_problem *problem,
                   const mf_schedule *schedule, char *const data[]);
mf_status mf_run_blocked(const mf_context *context, const mf_problem *problem,
                         const mf_schedule *schedule, char *const data[]);

MF_INLINE mf_status mf_cpu_run(const mf_context *context, const mf_problem *problem,
                               const mf_schedule *schedule, char *const data[]) {
    if (schedule->method != MF_METHOD_DIRECT)
        return mf_run_blocked(context, problem, schedule, data);
    const mf_tile_group *group = schedule->direct.groups;
    if (schedule->direct.lone)
        group->kernel.plain(&group->tile, data[problem->left], data[problem->right], data[MF_OUT]);
    else
        mf_run_direct(context, problem, schedule, data);
    return MF_OK;
}

/* Packs a weight of n x k, as the options say. The result is released with mf_release. */
mf_status mf_cpu_pack(const mf_context *context, const mf_tensor *weight,
                      const mf_pack_options *options, mf_packed **packed);
