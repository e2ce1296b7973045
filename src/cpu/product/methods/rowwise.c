/* A few rows against a large b with contiguous rows. They are too few to repay packing a block of
 * b, or to hide the wait for it, so it is read where it lies, some of its rows at a time. */
#include "cpu/product/bands.h"

/* Where a word is four bytes of b, so few rows are too few steps for a tile. */
static bool accepts(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_operand *b = &problem->operands[problem->right];
    int64_t two_tiles = 2 * (int64_t)family->tile_rows[family->tile_vectors - 1];
    int64_t most = mf_has_dense_b(problem, family) ? mf_tuning_get()->rowwise_rows : 0;
    return problem->m <= mf_max(most, two_tiles) && b->column == mf_types[b->dtype].size &&
           mf_types[family->factor].size > 1 && mf_is_wide_stride(problem, family, b->row);
}

/* The sums are stored and loaded again between sweeps, so those are as deep as the hardware can
 * follow. One row has few chains, and short sweeps let those of several tiles overlap. */
static int64_t sweep_depth(const mf_problem *problem, const mf_partition *partition) {
    const mf_tuning *tuning = mf_tuning_get();
    int64_t run = mf_min(mf_abs(problem->operands[problem->right].row), tuning->run_bytes);
    int64_t depth = MF_ROWWISE_DEPTH;
    while (!partition->copy_b && problem->m > 1 && depth < partition->block &&
           2 * depth * run <= tuning->sweep_bytes)
        depth *= 2;
    return depth;
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_tuning *tuning = mf_tuning_get();
    mf_partition *partition = &schedule->partition;
    mf_begin_plan_of_bands(problem, schedule);
    partition->copy_b = !mf_has_dense_b(problem, schedule->family);
    partition->depth = sweep_depth(problem, partition);
    partition->rows = problem->m;
    partition->columns =
        (partition->copy_b ? tuning->strip_bytes : tuning->run_bytes) / schedule->family->size;
    partition->goes_down = partition->depth > MF_ROWWISE_DEPTH;
    mf_cut_for_bands(problem, schedule);
    partition->band = problem->m; /* so that b is read once */
    mf_lay_out_scratch(problem, schedule);
}

const mf_method mf_method_rowwise = {
    .name = "rowwise",
    .accepts = accepts,
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = mf_bands_scratch,
    .sweep = mf_sweep_bands,
};
