/* A few rows against a packed weight, which is read once and widened in registers. */
#include "cpu/product/few_rows.h"

/* Streaming works on whole panels and through scratch memory, which a narrow or a small weight does
 * not repay. */
static bool accepts(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    bool words = !problem->packed.format && problem->packed.dtype == family->factor;
    if (words && problem->n <= family->panel) return false;
    if (mf_has_codes(&problem->packed)) return problem->m <= MF_MAX_STREAMED_ROWS;
    const mf_tuning *tuning = mf_tuning_get();
    int64_t panel = family->panel;
    if (!family->stream || problem->m > tuning->streamed_rows ||
        problem->packed.row < panel * family->size)
        return false;
    bool small =
        problem->n * problem->k <= mf_over(mf_small_b_bytes(), mf_types[family->factor].size);
    /* Each tile widens the weight again. */
    if (!words) return !small || problem->m <= 2 * (int64_t)MF_MAX_TILE_ROWS;
    if (problem->m * family->tile_vectors < tuning->fewest_chains) return true;
    return !small && (problem->m < 3 || 8 * (-problem->n & (panel - 1)) < problem->n);
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    int64_t rows = mf_min(problem->m, MF_PACKED_ROWS);
    int64_t columns = mf_over(mf_tuning_get()->strip_bytes, family->size);
    if (problem->m <= MF_MAX_TILE_ROWS / 2)
        columns = mf_max(columns, (int64_t)MF_MANY_STREAMS * family->panel);
    schedule->partition = (mf_partition){
        .rows = rows,
        .columns = columns,
        .copy_a = !mf_has_contiguous_words(problem, family),
        .adds_blocks = true,
    };
    /* Each panel reads all of these rows, so they must stay in L2. */
    int64_t blocks = mf_over(mf_machine_get()->l2_bytes / 4 / MF_CHAIN_BLOCK, family->word) / rows;
    mf_plan_few_rows(problem, schedule, mf_max(blocks, 1) * MF_CHAIN_BLOCK);
}

/* The sums stay in the strip from sweep to sweep. */
static void run_sweep(const mf_part *part, mf_sweep *sweep) {
    const mf_region *region = &part->region;
    mf_matrix a;
    int64_t rows = mf_find_rows(part, sweep, &a);
    mf_panels b = mf_share_of_panels(part, region, sweep->k, sweep->depth);
    mf_matrix strip = mf_scratch_sums(part, MF_AREA_STRIP);
    (b.coding ? part->schedule->set->stream_codes : sweep->family->stream)(&a, &b, &strip, rows,
                                                                           sweep->total);
    if (sweep->to.data) return;
    mf_compensate_sums(part, &strip, &strip);
    mf_finish_sums(part, 0, region, &strip);
}

const mf_method mf_method_stream = {
    .name = "stream",
    .accepts = accepts,
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = mf_few_rows_scratch,
    .sweep = run_sweep,
};
