#include "core/groups.h"

#include <string.h>

/* An operand's stride along the axis that is cut, or NULL if it has no such axis. */
static int64_t *stride_along(mf_problem *problem, int index, mf_cut cut) {
    mf_operand *operand = &problem->operands[index];
    if (cut == MF_CUT_ROWS) return index == MF_B ? NULL : &operand->row;
    if (cut == MF_CUT_COLUMNS) return index == MF_A ? NULL : &operand->column;
    return index == MF_A ? &operand->column : index == MF_B ? &operand->row : NULL;
}

bool mf_describe_group(const mf_groups *groups, int64_t index, mf_problem *problem, char *data[]) {
    const mf_problem *whole = groups->whole;
    bool is_rest = index == whole->batch[0];
    mf_cut cut = groups->cut;
    int64_t start = index ? groups->ends[index - 1] : 0;
    int64_t length = (is_rest ? mf_cut_size(groups) : groups->ends[index]) - start;
    if (!length && cut != MF_CUT_DEPTH) return false;

    *problem = *whole;
    if (cut == MF_CUT_ROWS) problem->m = length;
    if (cut == MF_CUT_COLUMNS) problem->n = length;
    if (cut == MF_CUT_DEPTH) problem->k = length;
    if (is_rest) problem->k = 0;
    problem->batch_rank = 0;
    problem->matrices = 1;
    if (!problem->k) mf_drop_factors(problem, data);
    for (int i = 0; i < problem->operand_count; i++) {
        if (!problem->k && (i == MF_A || i == MF_B)) continue;
        data[i] = groups->data[i] + (is_rest ? 0 : index * whole->operands[i].batch[0]);
        int64_t *stride = stride_along(problem, i, cut);
        if (!stride) continue;
        data[i] += start * *stride;
        if (length == 1) *stride = 0;
    }
    if (is_rest) {
        problem->stage_count -= groups->own_stages;
        memcpy(problem->stages, whole->stages + groups->own_stages,
               (size_t)problem->stage_count * sizeof(mf_stage));
    }
    return true;
}
