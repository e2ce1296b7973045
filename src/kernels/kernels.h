/* What a kernel set offers the driver. Kernels never allocate, schedule or validate. Strides are in
 * bytes, and no kernel touches memory outside the elements that it is given. */
#pragma once

#include "core/problem.h"
#include "kernels/features.h"

/* These two lengths decide the bits of every result, so they follow neither cache nor thread count.
 * A tile sums each output as one chain of multiply-adds per block of k, and adds the blocks in
 * order. A dot does the same with one chain in each lane, so its blocks can be longer. */
enum { MF_TILE_BLOCK = 512, MF_DOT_BLOCK = 4096 };

enum {
    MF_MAX_TILE_ROWS = 8,
    MF_MAX_TILE_VECTORS = 4,
    MF_MAX_TILE_BYTES = 256, /* in one row */
    MF_MAX_TILE_ADDENDS = 3,
    MF_MAX_DOT_ROWS = 16,
    MF_PREFETCH_PERIOD = 8, /* steps of k between two rounds of prefetches */
};

/* A strided matrix. */
typedef struct mf_matrix {
    char *data;
    int64_t row, column;
} mf_matrix;

/* Memory that a tile fetches into the cache for later, a little at a time between its own steps:
 * runs of `run_bytes`, each `run_stride` after the last. Tiles go on from where the last stopped.
 */
typedef struct mf_prefetch {
    uintptr_t next, run_end;
    int64_t run_bytes, run_stride;
    int64_t lines_left;
    int64_t lines_per_round;
} mf_prefetch;

/* The shape of `count` tiles that lie at equal distances. The rows of b and c are contiguous. */
typedef struct mf_tile {
    int64_t depth;
    int64_t a_row, a_step, b_step, c_row; /* a step is along k */
    int last_lanes;                       /* the columns in the last vector */
    int64_t count;
    int64_t a_next, b_next, c_next;
} mf_tile;

typedef struct mf_tile_addend {
    const char *data;
    int64_t row, next;
    double factor;
} mf_tile_addend;

/* What a tile may do beside its sums, while they are in registers, in this order. */
typedef struct mf_tile_extras {
    const char *start; /* sums that the chains go on from */
    mf_prefetch next_a, next_b;
    const char *total; /* the sums of the earlier blocks */
    int64_t sums_row;  /* of `start` and `total`, in which tiles lie side by side */
    bool scaled, relu;
    int addend_count;
    double scale;
    mf_tile_addend addends[MF_MAX_TILE_ADDENDS];
} mf_tile_extras;

/* c = a @ b, for the rows and vectors that the kernel was built for. The count is at least 1, and
 * so is a plain tile's depth. */
typedef struct mf_tile_kernel {
    void (*plain)(const mf_tile *tile, const char *a, const char *b, char *c);
    void (*full)(const mf_tile *tile, const char *a, const char *b, char *c,
                 mf_tile_extras *extras);
} mf_tile_kernel;

/* c = a @ b as dot products, for rows of a and columns of b that are contiguous. */
typedef void mf_dot_kernel(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                           int64_t columns, int64_t depth);

/* to = from, with any strides. */
typedef void mf_copy_kernel(const mf_matrix *to, const mf_matrix *from, int64_t rows,
                            int64_t columns);

/* to = stage(from, operand), for contiguous rows. `to` may be either of the others. */
typedef void mf_stage_kernel(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                             const mf_matrix *operand, int64_t rows, int64_t columns);

typedef struct mf_kernels {
    const char *name;
    mf_isa isa;
    uint32_t features; /* that it needs */
    bool fused;        /* whether a multiply-add rounds once */
    int size;          /* of an element */
    int lanes, lane_shift;
    int tile_vectors;                   /* in the fastest tile */
    int tile_rows[MF_MAX_TILE_VECTORS]; /* in the tallest tile, by vectors - 1 */
    mf_tile_kernel tiles[MF_MAX_TILE_VECTORS][MF_MAX_TILE_ROWS]; /* [vectors - 1][rows - 1] */
    mf_dot_kernel *dots;
    mf_copy_kernel *copy;
    mf_stage_kernel *stage;
} mf_kernels;

extern const mf_kernels mf_kernels_portable_f32, mf_kernels_portable_f64;
extern const mf_kernels mf_kernels_fused_f32, mf_kernels_fused_f64;
extern const mf_kernels mf_kernels_avx2_f32, mf_kernels_avx2_f64;
extern const mf_kernels mf_kernels_avx512_f32, mf_kernels_avx512_f64;
