#include "core/problem.h"

void mf_drop_factors(mf_problem *problem, char *data[]) {
    static _Alignas(MF_CACHE_LINE) char nothing[MF_CACHE_LINE];
    problem->k = 0;
    problem->terms = 1;
    problem->packed.isa = MF_ISA_BEST;
    problem->operands[MF_A] = problem->operands[MF_B] = (mf_operand){.dtype = problem->math};
    data[MF_A] = data[MF_B] = nothing;
}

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

int64_t mf_make_out_dense(mf_problem *problem) {
    mf_operand *out = &problem->operands[MF_OUT];
    out->column = mf_types[out->dtype].size;
    out->row = problem->n * out->column;
    int64_t bytes = problem->m * out->row;
    for (int axis = problem->batch_rank - 1; axis >= 0; axis--) {
        out->batch[axis] = bytes;
        bytes *= problem->batch[axis];
    }
    return bytes;
}

static bool has_block_scales(const mf_problem *problem, int operand) {
    const mf_block_scales *scales = &problem->block_scales;
    return scales->length && (operand == scales->operands[0] || operand == scales->operands[1]);
}

bool mf_same_layout(const mf_problem *problem, int first, int second) {
    if (has_block_scales(problem, second)) return false;
    const mf_operand *one = &problem->operands[first];
    const mf_operand *other = &problem->operands[second];
    for (int axis = 0; axis < problem->batch_rank; axis++)
        if (one->batch[axis] != other->batch[axis]) return false;
    return one->dtype == other->dtype && one->row == other->row && one->column == other->column;
}

/* Adds an axis to the bytes that an operand covers, if addresses are taken modulo `period`. */
static void reach_along(mf_span *span, int64_t size, int64_t stride, int64_t period) {
    if (stride % period == 0) return;
    *(stride < 0 ? &span->low : &span->high) += (size - 1) * stride;
}

static mf_span span_modulo(const mf_problem *problem, int index, int64_t period) {
    const mf_operand *operand = &problem->operands[index];
    mf_span span = {0, mf_types[operand->dtype].size};
    reach_along(&span, index == problem->right ? problem->k : problem->m, operand->row, period);
    reach_along(&span, index == problem->left ? problem->k : problem->n, operand->column, period);
    if (index == MF_A || index == MF_B) reach_along(&span, problem->terms, operand->term, period);
    for (int axis = 0; axis < problem->batch_rank; axis++)
        reach_along(&span, problem->batch[axis], operand->batch[axis], period);
    return span;
}

/* Blocks that lie side by side have different columns, so different addresses modulo a row. */
static bool lie_side_by_side(const mf_problem *problem, char *const data[], int index) {
    if (has_block_scales(problem, index)) return false;
    const mf_operand *out = &problem->operands[MF_OUT];
    const mf_operand *other = &problem->operands[index];
    const int64_t strides[] = {out->row, out->column, other->row, other->column};
    for (int i = 0; i < MF_COUNT(strides); i++) {
        int64_t period = mf_abs(strides[i]);
        if (!period) continue;
        mf_span first = span_modulo(problem, MF_OUT, period);
        mf_span second = span_modulo(problem, index, period);
        int64_t distance = (int64_t)((uintptr_t)data[index] - (uintptr_t)data[MF_OUT]);
        int64_t start = ((distance + second.low - first.low) % period + period) % period;
        if (start >= first.high - first.low && start + second.high - second.low <= period)
            return true;
    }
    return false;
}

bool mf_out_may_share_elements(const mf_problem *problem, char *const data[]) {
    for (int i = MF_A; i < problem->operand_count; i++)
        if (mf_out_overlaps_operand(problem, data, i) && !lie_side_by_side(problem, data, i))
            return true;
    return false;
}
