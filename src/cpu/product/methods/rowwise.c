/* A few rows against a large b with contiguous rows. They are too few to hide the wait for a block
 * of b, so it is read along its rows, a few at a time. */
#include "cpu/product/strips.h"

/* Where a word is four bytes of b, so few rows are too few steps for a tile. */
static bool accepts(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_operand *b = &problem->operands[problem->right];
    return problem->m <= 2 * (int64_t)family->tile_rows[family->tile_vectors - 1] &&
           b->column == mf_types[b->dtype].size && mf_types[family->factor].size > 1 &&
           mf_is_wide_stride(problem, family, b->row);
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_tuning *tuning = mf_tuning_get();
    mf_partition *partition = &schedule->partition;
    mf_begin_strips(problem, schedule);
    partition->copy_b = !mf_has_dense_b(problem, schedule->family);
    partition->depth = MF_ROWWISE_DEPTH;
    partition->rows = problem->m;
    partition->columns =
        (partition->copy_b ? tuning->strip_bytes : tuning->run_bytes) / schedule->family->size;
    mf_end_strips(problem, schedule);
}

const mf_method mf_method_rowwise = {
    .name = "rowwise",
    .accepts = accepts,
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = mf_strips_scratch,
    .sweep = mf_sweep_strips,
};
