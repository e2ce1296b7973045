/* Cuts a product into parts for the caches and the threads. No choice here changes a sum. */
#include "cpu/product/driver.h"
#include "cpu/threads/team.h"

/* Cuts finer until each thread has a few tasks. Narrow parts read a again and short ones read b
 * again, so the longer side is cut. With a short k, writes count most and want long rows. */
static void cut_for_threads(const mf_problem *problem, mf_schedule *schedule) {
    mf_partition *partition = &schedule->partition;
    int64_t threads = schedule->threads;
    int64_t panels = mf_panel_count(schedule->family, problem->n);
    int64_t most_row_parts = partition->keeps_rows ? 1 : mf_max(problem->m / 8, 1);
    for (;;) {
        int64_t tasks = problem->matrices * partition->row_parts * partition->column_parts;
        int64_t rows = problem->m / partition->row_parts;
        int64_t columns = problem->n / partition->column_parts;
        bool even = tasks % threads == 0 || tasks >= 4 * threads * MF_TASKS_PER_THREAD;
        if (even && (tasks >= threads * schedule->tasks_per_thread || mf_max(rows, columns) < 128 ||
                     partition->depth < partition->block))
            return;
        bool can_cut_rows = partition->row_parts < most_row_parts;
        bool prefers_rows =
            2 * columns < rows ||
            rows >= mf_tuning_get()->short_k_rows * mf_steps(schedule->family, problem->k);
        if (partition->column_parts < panels && (!prefers_rows || !can_cut_rows))
            partition->column_parts++;
        else if (can_cut_rows)
            partition->row_parts++;
        else
            return;
    }
}

/* A small result with a long k has too few parts, so there the threads share out the blocks. */
static bool splits_k(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_partition *partition = &schedule->partition;
    int64_t enough = (int64_t)schedule->threads * MF_TASKS_PER_THREAD;
    return schedule->threads > 1 && !schedule->shares_job && !partition->adds_blocks &&
           problem->matrices * partition->column_parts < enough &&
           mf_block_count(problem, partition) >= enough && partition->row_parts == 1 &&
           problem->m * problem->n <= mf_tuning_get()->split_k_bytes / schedule->family->size;
}

void mf_cut_into_parts(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    mf_partition *partition = &schedule->partition;
    int64_t threads = schedule->threads;
    partition->row_parts = mf_max(mf_divide_up(problem->m, partition->rows), 1);
    partition->column_parts = mf_max(mf_divide_up(problem->n, partition->columns), 1);
    if (splits_k(problem, schedule)) {
        partition->keep_a = false;
        int64_t fit =
            threads * mf_tuning_get()->round_bytes / (problem->m * problem->n * family->size);
        partition->round_blocks = mf_min(mf_block_count(problem, partition), fit);
    } else if (threads > 1) {
        cut_for_threads(problem, schedule);
    }
    bool whole = partition->row_parts == 1 && partition->column_parts == 1;
    int64_t runs = threads == 1 ? 1 : 4 * threads * schedule->tasks_per_thread;
    partition->matrix_parts = whole ? mf_min(problem->matrices, runs) : problem->matrices;

    partition->rows = mf_part_start(problem->m, partition->row_parts, 1);
    partition->columns =
        mf_part_start(mf_panel_count(family, problem->n), partition->column_parts, 1) *
        family->panel;
    partition->sums_row = partition->columns * family->size;
}

void mf_lay_out_scratch(const mf_problem *problem, mf_schedule *schedule) {
    const mf_partition *partition = &schedule->partition;
    int64_t sizes[MF_AREA_COUNT] = {[MF_AREA_KEPT] = partition->keep_a ? sizeof(int64_t) : 0};
    schedule->method->scratch(problem, schedule, sizes);
    if (problem->operand_count > MF_FIRST_EXTRA || problem->math != schedule->family->sum)
        sizes[MF_AREA_GATHERED] = sizes[MF_AREA_STRIP];
    if (mf_block_count(problem, partition) > 1 && !partition->adds_blocks)
        sizes[MF_AREA_TOTAL] = partition->rows * partition->sums_row;
    schedule->scratch_bytes = 0;
    for (int area = 0; area < MF_AREA_COUNT; area++) {
        schedule->areas[area] = schedule->scratch_bytes;
        schedule->scratch_bytes += (sizes[area] + MF_CACHE_LINE - 1) & -MF_CACHE_LINE;
    }
}
