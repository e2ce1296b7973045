/* A few complex rows against contiguous rows of b, as real(a) @ b + i * (imag(a) @ b). The two
 * parts of a row are two rows of a real tile, so b needs no packing, which could not repay. */
#include "cpu/product/few_rows.h"

enum { MOST_ROWS = 8 };

static bool suits(const mf_family *family, int64_t rows, int64_t columns, int64_t b_column) {
    return b_column == family->size && rows <= MOST_ROWS && rows <= columns;
}

bool mf_sum_split(mf_problem *problem, mf_schedule *schedule, bool reproducible) {
    const mf_family *family = schedule->family;
    bool tiny = problem->k < family->lanes && mf_is_row_major(problem, family->size);
    if (reproducible || mf_has_panels(problem) || tiny) return false;
    if (suits(family, problem->m, problem->n, problem->operands[problem->right].column))
        return true;
    if (!suits(family, problem->n, problem->m, problem->operands[problem->left].row)) return false;
    mf_transpose_problem(problem);
    return true;
}

/* More rows take shorter runs of b, so that those and the sums stay in L1. */
static void plan(const mf_problem *problem, mf_schedule *schedule) {
    schedule->partition = (mf_partition){
        .rows = problem->m,
        .columns = mf_tuning_get()->run_bytes / schedule->family->size / problem->m,
    };
    mf_plan_few_rows(problem, schedule, MF_CHAIN_BLOCK);
}

static void scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]) {
    mf_few_rows_scratch(problem, schedule, sizes);
    sizes[MF_AREA_CHAIN] = 2 * sizes[MF_AREA_STRIP];
}

/* Two rows of sums for each row of a: its real parts times b, and its imaginary parts times b. */
static void multiply_parts(const mf_part *part, int64_t depth, const mf_matrix *a,
                           const mf_matrix *b, const mf_matrix *pairs) {
    const mf_family *family = part->schedule->family;
    mf_tiling tiling = {.rows = 2,
                        .columns = part->region.columns,
                        .a_row = family->word,
                        .a_step = a->column,
                        .b_step = b->row,
                        .c_row = pairs->row,
                        .b_column = family->size};
    mf_walk walk;
    mf_begin_walk(&walk);
    for (int64_t k = 0; k < depth; k += tiling.depth) {
        tiling.depth = mf_min(depth - k, MF_ROWWISE_DEPTH);
        const mf_cover *cover = mf_cover_again(part->tiles, family, &tiling);
        if (k) walk.start = *pairs;
        for (walk.row = 0; walk.row < 2 * part->region.rows; walk.row += 2)
            mf_walk_tiles(cover, mf_matrix_at(*a, walk.row / 2, k).data, b->data + k * b->row,
                          pairs->data + walk.row * pairs->row, &walk);
    }
}

static void run_sweep(const mf_part *part, mf_sweep *sweep) {
    const mf_schedule *schedule = part->schedule;
    int64_t rows = part->region.rows;
    int64_t columns = part->region.columns;
    mf_matrix a = mf_share_of_a(part, sweep, 0);
    mf_matrix b = mf_share_of_b(part->problem, &part->region, sweep->term, sweep->k);
    mf_matrix pairs = mf_scratch_sums(part, MF_AREA_CHAIN);
    multiply_parts(part, sweep->depth, &a, &b, &pairs);

    mf_matrix by_real = mf_dense_matrix(pairs.data, 2 * pairs.row, pairs.dtype);
    mf_matrix by_imaginary = mf_dense_matrix(pairs.data + pairs.row, by_real.row, pairs.dtype);
    if (b.flags) mf_flip(&pairs, MF_CONJUGATE, 2 * rows, columns);
    if (a.flags) mf_flip(&by_imaginary, MF_NEGATE, rows, columns);
    mf_matrix turned = mf_scratch_sums(part, MF_AREA_STRIP);
    mf_matrix sums = mf_place_for_sums(part, sweep);
    schedule->family->times_i(&turned, &by_imaginary, rows, columns);
    mf_add_sums(schedule->set, &sums, &by_real, &turned, rows, columns);
    mf_deliver_sums(part, sweep, &sums);
}

const mf_method mf_method_split = {
    .name = "split",
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = scratch,
    .sweep = run_sweep,
};
