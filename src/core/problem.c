#include "core/problem.h"

static void drop_axis(mf_problem *problem, int dropped) {
    problem->batch_rank--;
    for (int axis = dropped; axis < problem->batch_rank; axis++) {
        problem->batch[axis] = problem->batch[axis + 1];
        for (int i = 0; i < problem->operand_count; i++)
            problem->operands[i].batch[axis] = problem->operands[i].batch[axis + 1];
    }
}

/* An axis joins the rows if b is the same along it, and each step along it is m rows. */
static bool fold_into_rows(mf_problem *problem, int axis) {
    if (problem->operands[MF_B].batch[axis] != 0) return false;
    for (int i = 0; i < problem->operand_count; i++) {
        mf_operand *operand = &problem->operands[i];
        if (i == MF_B) continue;
        if (problem->m == 1)
            operand->row = operand->batch[axis];
        else if (operand->batch[axis] != problem->m * operand->row)
            return false;
    }
    problem->m *= problem->batch[axis];
    problem->matrices /= problem->batch[axis];
    return true;
}

static bool fold_into_next(mf_problem *problem, int axis) {
    if (axis + 1 == problem->batch_rank) return false;
    for (int i = 0; i < problem->operand_count; i++) {
        const int64_t *strides = problem->operands[i].batch;
        if (strides[axis] != problem->batch[axis + 1] * strides[axis + 1]) return false;
    }
    problem->batch[axis + 1] *= problem->batch[axis];
    return true;
}

void mf_fold_batch(mf_problem *problem) {
    /* One fold can open the way to another on any axis, so each starts the search again. */
    for (int axis = problem->batch_rank - 1; axis >= 0; axis--) {
        if (problem->batch[axis] == 1 || fold_into_rows(problem, axis) ||
            fold_into_next(problem, axis)) {
            drop_axis(problem, axis);
            axis = problem->batch_rank;
        }
    }
}

void mf_transpose_problem(mf_problem *problem) {
    mf_swap(&problem->m, &problem->n);
    for (int i = 0; i < problem->operand_count; i++)
        mf_swap(&problem->operands[i].row, &problem->operands[i].column);
    int left = problem->left;
    problem->left = problem->right;
    problem->right = left;
}

bool mf_same_layout(const mf_problem *problem, int first, int second) {
    const mf_operand *one = &problem->operands[first];
    const mf_operand *other = &problem->operands[second];
    for (int axis = 0; axis < problem->batch_rank; axis++)
        if (one->batch[axis] != other->batch[axis]) return false;
    return one->dtype == other->dtype && one->row == other->row && one->column == other->column;
}
