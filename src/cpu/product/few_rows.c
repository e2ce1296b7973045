#include "cpu/product/few_rows.h"

void mf_plan_few_rows(const mf_problem *problem, mf_schedule *schedule, int64_t steps) {
    schedule->partition.block = schedule->partition.depth = mf_length_of(schedule->family, steps);
    mf_cut_into_parts(problem, schedule);
    mf_lay_out_scratch(problem, schedule);
}

void mf_few_rows_scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]) {
    const mf_partition *partition = &schedule->partition;
    int64_t rows = partition->rows + mf_extra_rows(problem, schedule->family);
    int64_t words_row = mf_words_row(schedule->family, mf_min(problem->k, partition->depth));
    sizes[MF_AREA_A] = partition->copy_a ? rows * words_row : 0;
    sizes[MF_AREA_STRIP] = rows * partition->sums_row;
}

static mf_matrix last_place(const mf_part *part, const mf_sweep *sweep) {
    const mf_problem *problem = part->problem;
    if (sweep->to.data) return sweep->to;
    bool bare =
        !problem->stage_count &&
        mf_is_native(&problem->operands[MF_OUT], part->schedule->family->sum, part->region.columns);
    return bare ? mf_region_of(problem, MF_OUT, &part->region)
                : mf_scratch_sums(part, MF_AREA_STRIP);
}

static bool goes_through_strip(const mf_part *part, const mf_sweep *sweep) {
    return sweep->total || mf_extra_rows(part->problem, part->schedule->family);
}

mf_matrix mf_place_for_sums(const mf_part *part, const mf_sweep *sweep) {
    return goes_through_strip(part, sweep) ? mf_scratch_sums(part, MF_AREA_STRIP)
                                           : last_place(part, sweep);
}

void mf_deliver_sums(const mf_part *part, const mf_sweep *sweep, const mf_matrix *sums) {
    const mf_region *region = &part->region;
    mf_matrix to = *sums;
    if (goes_through_strip(part, sweep)) {
        to = last_place(part, sweep);
        mf_compensate_sums(part, sweep->total ? sums : &to, sums);
    }
    if (sweep->total) {
        mf_matrix total = mf_sums_at(part, sweep->total);
        mf_add_sums(part->schedule->set, &to, &total, sums, region->rows, region->columns);
    }
    if (to.data == mf_area_of(part, MF_AREA_STRIP)) mf_finish_sums(part, 0, region, &to);
}
