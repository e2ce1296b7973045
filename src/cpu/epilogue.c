#include "cpu/epilogue.h"

#include "cpu/schedule.h"

int mf_count_register_stages(const mf_problem *problem, const mf_kernels *kernels) {
    const mf_stage *next = problem->stages;
    const mf_stage *end = next + problem->stage_count;
    if (next < end && next->kind == MF_STAGE_SCALE) next++;
    for (int i = 0; i < MF_MAX_TILE_ADDENDS && next < end && next->kind == MF_STAGE_ADD;
         i++, next++)
        if (!mf_is_dense(problem->operands[next->operand].column, problem->n, kernels->size)) break;
    if (next < end && next->kind == MF_STAGE_ACTIVATION && next->activation == MF_RELU) next++;
    return (int)(next - problem->stages);
}

void mf_finish_region(const mf_problem *problem, const mf_kernels *kernels, int first,
                      const mf_region *region, const mf_matrix *sums, char *gathered) {
    int64_t rows = region->rows;
    int64_t columns = region->columns;
    mf_matrix out = mf_region_of(problem, MF_OUT, region);
    const mf_matrix *to = sums;
    for (int i = first; i < problem->stage_count; i++) {
        const mf_stage *stage = &problem->stages[i];
        mf_matrix operand = stage->operand ? mf_region_of(problem, stage->operand, region) : *sums;
        if (!mf_is_dense(operand.column, columns, kernels->size)) {
            mf_matrix dense = {gathered, operand.row ? columns * kernels->size : 0, kernels->size};
            kernels->copy(&dense, &operand, operand.row ? rows : 1, columns);
            operand = dense;
        }
        if (i == problem->stage_count - 1 && mf_is_dense(out.column, columns, kernels->size))
            to = &out;
        kernels->stage(stage, to, sums, &operand, rows, columns);
    }
    if (to == sums) kernels->copy(&out, sums, rows, columns);
}

void mf_add_sums(const mf_kernels *kernels, const mf_matrix *to, const mf_matrix *earlier,
                 const mf_matrix *later, int64_t rows, int64_t columns) {
    static const mf_stage add = {.kind = MF_STAGE_ADD, .values = {1}};
    kernels->stage(&add, to, later, earlier, rows, columns);
}

void mf_cpu_copy_result(const mf_problem *problem, const mf_kernels *kernels, char *out,
                        const char *dense) {
    const mf_operand *layout = &problem->operands[MF_OUT];
    int64_t row = problem->n * kernels->size;
    for (int64_t matrix = 0; matrix < problem->matrices; matrix++) {
        mf_matrix to = {out + mf_matrix_offset(problem, MF_OUT, matrix), layout->row,
                        layout->column};
        mf_matrix from = {(char *)dense + matrix * problem->m * row, row, kernels->size};
        kernels->copy(&to, &from, problem->m, problem->n);
    }
}
