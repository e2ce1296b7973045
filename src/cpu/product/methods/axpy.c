/* A few rows against contiguous rows of b, which are read once and become words in registers. So
 * few rows would not repay a copy. */
#include "cpu/product/few_rows.h"

/* On Zen 5, the fewest rows never repay a copy. More do if the edges are much of b. */
enum { FEWEST_ROWS = 3, FEWEST_COLUMNS = 64, SIDE_PER_ROW = 16 };

static bool accepts(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_operand *b = &problem->operands[problem->right];
    if (!schedule->family->axpy || mf_has_panels(problem) || b->flags || !problem->k ||
        b->column != mf_types[b->dtype].size)
        return false;
    bool is_wide =
        problem->n >= FEWEST_COLUMNS && mf_min(problem->n, problem->k) >= SIDE_PER_ROW * problem->m;
    if (b->dtype == schedule->family->sum) /* which tiles would not copy either */
        return is_wide && problem->m <= mf_tuning_get()->axpy_rows;
    return problem->m <= (is_wide ? MF_MAX_AXPY_ROWS : FEWEST_ROWS);
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    schedule->partition = (mf_partition){
        .rows = problem->m,
        .columns = mf_tuning_get()->band_bytes / family->size / problem->m,
        .copy_a = !mf_has_contiguous_words(problem, family),
        .keeps_rows = true,
    };
    mf_plan_few_rows(problem, schedule, MF_CHAIN_BLOCK);
}

static void run_sweep(const mf_part *part, mf_sweep *sweep) {
    mf_matrix a;
    int64_t rows = mf_find_rows(part, sweep, &a);
    mf_matrix b = mf_share_of_b(part->problem, &part->region, sweep->term, sweep->k);
    mf_matrix sums = mf_place_for_sums(part, sweep);
    sweep->family->axpy(&a, &b, &sums, rows, part->region.columns, sweep->depth);
    mf_deliver_sums(part, sweep, &sums);
}

const mf_method mf_method_axpy = {
    .name = "axpy",
    .accepts = accepts,
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = mf_few_rows_scratch,
    .sweep = run_sweep,
};
