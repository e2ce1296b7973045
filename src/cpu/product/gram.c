/* The result is cut into squares, and a task is one below the diagonal, or two on it, along all of
 * k. A chain's products are the same either way round, so the mirror image has the bits that tiles
 * would give it. A complex sum's are not. */
#include "cpu/product/gram.h"

#include "cpu/product/epilogue.h"
#include "cpu/threads/store.h"
#include "cpu/threads/team.h"
#include "cpu/weights/panels.h"

enum {
    LEAST_DEPTH = 64, /* with a shorter k, mirroring takes longer than summing on Zen 5 */
    MOST_SIDE = 768,  /* of a square; it bounds the scratch memory */
    LEAST_SIDE = 48,
    PATCH = 64, /* the side of what is mirrored and finished at once, in L1 or L2 */
};

typedef struct gram_job {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *const *data;
    int64_t cuts;    /* of each side of the result */
    int64_t tasks;   /* in each matrix */
    int64_t columns; /* of b that stay in L2 */
    int64_t sums_row;
    char *scratch; /* for each thread: a square's sums, its rows of a, and those columns */
    int64_t a_area, b_area, scratch_bytes;
} gram_job;

typedef struct square {
    const gram_job *job;
    mf_region region;
    char *factor; /* this matrix of a and b */
    mf_matrix sums;
    char *a_room, *b_room;
} square;

static int64_t count_tasks(int64_t cuts) { return (cuts * cuts + 1) / 2; }

/* Into as few squares as keep the threads evenly busy. */
static int64_t count_cuts(const mf_problem *problem, int64_t threads) {
    for (int64_t cuts = mf_max(mf_divide_up(problem->n, MOST_SIDE), 1);; cuts++) {
        int64_t tasks = problem->matrices * count_tasks(cuts);
        if (tasks % threads == 0 || tasks >= threads * MF_TASKS_PER_THREAD ||
            problem->n / (cuts + 1) < LEAST_SIDE)
            return cuts;
    }
}

static bool accepts(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_operand *a = &problem->operands[MF_A];
    const mf_operand *b = &problem->operands[MF_B];
    if (problem->m != problem->n || problem->k < LEAST_DEPTH || a->dtype != b->dtype ||
        a->row != b->column || a->column != b->row || a->term != b->term || problem->packed.isa ||
        problem->block_scales.length || schedule->dots || !mf_is_real(schedule->family) ||
        mf_is_complex(a->dtype))
        return false;
    for (int axis = 0; axis < problem->batch_rank; axis++)
        if (a->batch[axis] != b->batch[axis]) return false;
    return problem->matrices * count_tasks(count_cuts(problem, schedule->threads)) >=
           schedule->threads;
}

/* Adds one block of k to some of the square's columns, from the diagonal down. */
static void sum_columns(const square *at, const mf_matrix *a, int64_t depth, bool adds,
                        int64_t column, int64_t columns) {
    const mf_family *family = at->job->schedule->family;
    bool on_diagonal = at->region.row == at->region.column;
    int64_t rows = at->region.rows;
    int64_t height = family->tile_rows[family->tile_vectors - 1];
    mf_matrix sums = mf_matrix_at(at->sums, 0, column);
    mf_tiling tiling = {.depth = depth,
                        .a_row = a->row,
                        .a_step = a->column,
                        .b_step = (int64_t)family->panel * family->size,
                        .c_row = sums.row,
                        .b_column = depth * family->size,
                        .panels = true};
    mf_last_cover tiles;
    tiles.family = NULL;
    mf_prefetch next_strip;
    mf_walk walk;
    mf_begin_walk(&walk);
    if (adds) walk.total = sums;
    walk.wanted[0] = sums;
    walk.extras.wanted_count = 1;
    walk.extras.wanted_bytes[0] = tiling.b_step;
    walk.prefetches = &next_strip;
    walk.prefetch_count = 1;
    for (walk.row = on_diagonal ? column : 0; walk.row < rows; walk.row += height) {
        tiling.rows = mf_min(height, rows - walk.row);
        tiling.columns = on_diagonal ? mf_min(columns, walk.row + tiling.rows - column) : columns;
        const char *strip = mf_row_of(a, walk.row);
        uintptr_t next = (uintptr_t)strip + (uintptr_t)(height * a->row);
        int64_t lines = mf_divide_up(depth * family->size, MF_CACHE_LINE);
        next_strip = (mf_prefetch){next,
                                   next,
                                   MF_CACHE_LINE,
                                   a->row,
                                   lines,
                                   lines,
                                   mf_min(height, rows - walk.row - tiling.rows)};
        mf_walk_tiles(mf_cover_again(&tiles, family, &tiling), strip, at->b_room,
                      mf_row_of(&sums, walk.row), &walk);
    }
}

static void sum_block(const square *at, int64_t term, int64_t k) {
    const mf_problem *problem = at->job->problem;
    const mf_kernel_set *set = at->job->schedule->set;
    const mf_family *family = at->job->schedule->family;
    const mf_region *region = &at->region;
    const mf_operand *left = &problem->operands[problem->left];
    int64_t depth = mf_min(problem->k - k, MF_CHAIN_BLOCK);
    mf_matrix x = mf_matrix_of(left, at->factor + term * left->term);
    mf_matrix rows = mf_matrix_at(x, region->row, k);
    mf_matrix a = mf_dense_matrix(at->a_room, mf_words_row(family, depth), family->factor);
    mf_pack_rows(set, family, &a, &rows, region->rows, depth);
    for (int64_t column = 0; column < region->columns; column += at->job->columns) {
        int64_t columns = mf_min(at->job->columns, region->columns - column);
        mf_matrix b = mf_transposed(mf_matrix_at(x, region->column + column, k));
        mf_pack_panels(set, family, at->b_room, depth * family->panel * family->size, &b, depth,
                       columns);
        sum_columns(at, &a, depth, term || k, column, columns);
    }
}

/* Finishes a patch of the square, and its mirror image. The factors' room is free by now. */
static void finish_patch(const square *at, int64_t row, int64_t column) {
    const mf_problem *problem = at->job->problem;
    const mf_kernel_set *set = at->job->schedule->set;
    const mf_region *whole = &at->region;
    mf_region patch = {whole->origins, whole->row + row, mf_min(PATCH, whole->rows - row),
                       whole->column + column, mf_min(PATCH, whole->columns - column)};
    mf_region mirrored = {patch.origins, patch.column, patch.columns, patch.row, patch.rows};
    mf_matrix sums = mf_matrix_at(at->sums, row, column);
    mf_matrix turned = mf_transposed(sums);
    mf_matrix image = mf_dense_matrix(at->a_room, patch.rows * sums.column, sums.dtype);
    char *gathered = mf_row_of(&image, patch.columns);
    mf_copy_bits(set, &image, &turned, patch.columns, patch.rows);
    if (patch.row == patch.column) {
        for (int64_t r = 1; r < patch.rows; r++)
            memcpy(mf_row_of(&image, r), mf_row_of(&sums, r), (size_t)(r * sums.column));
    } else {
        mf_finish_region(problem, set, 0, &patch, &sums, gathered);
    }
    mf_finish_region(problem, set, 0, &mirrored, &image, gathered);
}

/* Where a row of squares starts. */
static int64_t edge(const gram_job *job, int64_t cut) {
    const mf_family *family = job->schedule->family;
    int64_t vectors = mf_vector_count(family, job->problem->n);
    return mf_min(mf_part_start(vectors, job->cuts, cut) * family->lanes, job->problem->n);
}

static void compute_square(const gram_job *job, int member, int64_t matrix, int64_t down,
                           int64_t across) {
    const mf_problem *problem = job->problem;
    char *origins[MF_MAX_OPERANDS];
    mf_find_origins(problem, job->data, matrix, origins);
    char *scratch = job->scratch + member * job->scratch_bytes;
    square at = {job,
                 {origins, edge(job, down), edge(job, down + 1) - edge(job, down),
                  edge(job, across), edge(job, across + 1) - edge(job, across)},
                 job->data[MF_A] + mf_matrix_offset(problem, MF_A, matrix),
                 mf_dense_matrix(scratch, job->sums_row, job->schedule->family->sum),
                 scratch + job->a_area,
                 scratch + job->b_area};
    for (int64_t term = 0; term < problem->terms; term++)
        for (int64_t k = 0; k < problem->k; k += MF_CHAIN_BLOCK) sum_block(&at, term, k);
    for (int64_t row = 0; row < at.region.rows; row += PATCH)
        for (int64_t column = 0; column < (down == across ? row + 1 : at.region.columns);
             column += PATCH)
            finish_patch(&at, row, column);
}

static void run_task(void *argument, int64_t index, int member) {
    const gram_job *job = argument;
    int64_t matrix = index / job->tasks;
    int64_t place = index % job->tasks;
    int64_t down = 1;
    while (down < job->cuts && place >= down) place -= down++;
    if (down < job->cuts) {
        compute_square(job, member, matrix, down, place);
        return;
    }
    for (int64_t cut = 2 * place; cut < mf_min(2 * place + 2, job->cuts); cut++)
        compute_square(job, member, matrix, cut, cut);
}

static mf_status run(const mf_context *context, const mf_problem *problem,
                     const mf_schedule *schedule, char *const data[]) {
    const mf_family *family = schedule->family;
    int64_t depth = mf_min(problem->k, MF_CHAIN_BLOCK);
    gram_job job = {problem, schedule, data, .cuts = count_cuts(problem, schedule->threads)};
    job.tasks = count_tasks(job.cuts);
    int64_t side = edge(&job, 1);
    int64_t panel_bytes = depth * family->panel * family->size;
    int64_t panels =
        mf_clamp(mf_machine_get()->l2_bytes / 4 / panel_bytes, 1, mf_panel_count(family, side));
    job.columns = panels * family->panel;
    job.sums_row = mf_words_row(family, side);
    job.a_area = side * job.sums_row;
    job.b_area = job.a_area + mf_max(side * mf_words_row(family, depth),
                                     (int64_t)2 * PATCH * PATCH * family->size);
    job.scratch_bytes = job.b_area + mf_round_up(panels * panel_bytes, MF_CACHE_LINE);
    MF_TRY(mf_take_scratch(problem->function, context, schedule->threads * job.scratch_bytes,
                           &job.scratch));
    mf_run_tasks(context, schedule, problem->matrices * job.tasks, run_task, &job);
    mf_return_scratch(context, job.scratch);
    return MF_OK;
}

const mf_method mf_method_gram = {.name = "gram", .accepts = accepts, .run = run};
