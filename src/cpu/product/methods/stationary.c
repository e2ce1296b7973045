/* Any rows against a b so small that all of it stays near the core, in any type. Such products have
 * little arithmetic for each row, so the bands are tall. Nothing is prefetched, since a and out are
 * each one run of memory, which the hardware follows. */
#include "cpu/product/bands.h"

/* A whole number of tiles, whether those have 6 rows or 8. */
enum { EVEN_ROWS = 24 };

static bool accepts(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    int64_t steps = mf_steps(family, problem->k);
    int64_t vectors = mf_vector_count(family, problem->n);
    return !mf_is_quantized(problem) && problem->terms == 1 && steps <= MF_CHAIN_BLOCK &&
           vectors <= INT32_MAX &&
           mf_max(steps, 1) * vectors * family->lanes * family->size <=
               mf_tuning_get()->stationary_bytes;
}

/* A band's rows of a stay in L1, and so do its sums if they wait for the epilogue. A band of out
 * that is written in several strips need only stay in L2. With none of those, there is one band. */
static int64_t band_rows(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_partition *partition = &schedule->partition;
    const mf_operand *a = &problem->operands[problem->left];
    if (!partition->copy_a && !partition->buffered && problem->n <= family->panel)
        return partition->rows;
    int64_t row = mf_words_row(family, problem->k);
    if (partition->buffered)
        row = mf_max(row, 2 * partition->sums_row);
    else if (problem->n > family->panel)
        row = mf_max(row, partition->sums_row / 4);
    int64_t room = 2 * mf_tuning_get()->band_bytes;
    if (partition->rows * row <= room) return partition->rows;
    int64_t fit = room / row;
    bool transposes = partition->copy_a && mf_abs(a->column) > mf_abs(a->row);
    if (transposes) fit = mf_max(fit, MF_PACKED_ROWS);
    int64_t tile = family->tile_rows[family->tile_vectors - 1];
    return fit >= EVEN_ROWS ? fit - fit % EVEN_ROWS : mf_max(fit - fit % tile, tile);
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_tuning *tuning = mf_tuning_get();
    mf_partition *partition = &schedule->partition;
    mf_begin_plan_of_bands(problem, schedule);
    partition->copy_b = mf_must_copy_b(problem, family);
    partition->rows = problem->m;
    partition->columns = mf_min(
        problem->n, mf_over(partition->buffered ? tuning->strip_bytes : tuning->unbuffered_bytes,
                            family->size));
    mf_cut_for_bands(problem, schedule);
    partition->band = band_rows(problem, schedule);
    mf_lay_out_scratch(problem, schedule);
}

const mf_method mf_method_stationary = {
    .name = "stationary",
    .accepts = accepts,
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = mf_bands_scratch,
    .sweep = mf_sweep_bands,
};
