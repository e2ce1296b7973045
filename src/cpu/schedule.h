/* What the parts of the scheduler and the drivers share. */
#pragma once

#include "cpu/product.h"

/* Whether `count` elements at this stride are contiguous. */
MF_INLINE bool mf_is_dense(int64_t stride, int64_t count, int64_t size) {
    return stride == size || count <= 1;
}

MF_INLINE int64_t mf_vector_count(const mf_kernels *kernels, int64_t columns) {
    return (columns + kernels->lanes - 1) >> kernels->lane_shift;
}

/* The columns in the last vector. */
MF_INLINE int mf_last_lanes(const mf_kernels *kernels, int64_t columns) {
    return (int)((columns - 1) & (kernels->lanes - 1)) + 1;
}

/* Rows as `count` tiles, of which the first `taller` have one row more than `height`. Two heights
 * leave no thin tile, which would wait on its few chains. */
typedef struct mf_heights {
    int64_t count, height, taller;
} mf_heights;

MF_INLINE mf_heights mf_cut_rows(int64_t rows, int64_t tallest) {
    if (rows <= tallest) return (mf_heights){1, rows, 0};
    int64_t count = mf_divide_up(rows, tallest);
    return (mf_heights){count, rows / count, rows % count};
}

/* Roughly how long a problem takes on one core, in cycles. */
MF_INLINE double mf_estimate_cycles(const mf_problem *problem, const mf_kernels *kernels) {
    double m = (double)problem->m;
    double vectors = (double)mf_vector_count(kernels, problem->n);
    double k = (double)problem->k * (double)problem->terms;
    /* A vector of multiply-adds is half a cycle, and one that comes from the outer caches, two. */
    return (double)problem->matrices * (vectors * (k * (0.5 * m + 2) + 2 * m) + m * k / 4);
}

/* As many threads as have enough to do. Handing out work and collecting it takes about 3000 cycles
 * on Zen 3, and moves the operands between the cores' caches. */
MF_INLINE int mf_team_size(const mf_context *context, double cycles) {
    const double share = 12000;
    if (cycles < 2 * share) return 1;
    int most = mf_cpu_threads(context);
    return cycles >= most * share ? most : (int)(cycles / share);
}

/* Tasks for each thread, so that one that starts late or is interrupted can be helped. */
enum { MF_TASKS_PER_THREAD = 4 };

/* Fills in the schedule if the problem suits the direct method. */
bool mf_schedule_direct(const mf_context *context, const mf_problem *problem,
                        mf_schedule *schedule);

/* Fills in the schedule for its method, which is tiles or dots. */
void mf_schedule_blocked(const mf_context *context, const mf_problem *problem,
                         mf_schedule *schedule);

/* A factor that is not contiguous along k is copied this many rows at a time. */
enum { MF_COPIED_ROWS = 48 };

/* Where element (k, column) of a packed weight is, for a column that starts a panel. Panels follow
 * each other, and each is k rows of the fastest tile's width. */
MF_INLINE int64_t mf_packed_offset(const mf_kernels *kernels, int64_t depth, int64_t k,
                                   int64_t column) {
    return MF_CACHE_LINE +
           (column * depth + k * kernels->tile_vectors * kernels->lanes) * kernels->size;
}

/* Copies `depth` rows of b into panels that are `panel_bytes` apart. */
void mf_copy_panels(const mf_kernels *kernels, char *to, int64_t panel_bytes, mf_matrix from,
                    int64_t depth, int64_t columns);
