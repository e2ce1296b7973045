#include "cuda/layout.h"

/* Tensor cores load this many bytes at a time. */
enum { FAST_MULTIPLE = 16 };

/* More than any GPU has, and small enough that a few of them add up. */
static const int64_t too_many_bytes = INT64_C(1) << 60;

static int64_t times(int64_t bytes, int64_t count) {
    return bytes && count > too_many_bytes / bytes ? too_many_bytes : bytes * count;
}

static int64_t batch_stride(const mf_cuda_plan *plan, const mf_operand *operand) {
    if (plan->problem.terms > 1) return plan->partials > 1 ? operand->term : 0;
    return plan->strided_axis < 0 ? 0 : operand->batch[plan->strided_axis];
}

/* The bytes from one line of `length` elements to the next, or 0 if they are not lines. A lone line
 * has no stride of its own, but must still be given a legal one. */
static int64_t find_lead(int64_t size, int64_t multiple, int64_t length, int64_t along,
                         int64_t lines, int64_t across) {
    if (length > 1 && along != size) return 0;
    if (lines == 1) return mf_round_up(length * size, mf_max(multiple, size));
    int64_t least = mf_round_up(length * size, FAST_MULTIPLE);
    /* Before CUDA 13.2, Hopper's kernels give wrong results past 2^31 bytes. */
    return across < length * size || across > mf_max(INT32_MAX, least) ? 0 : across;
}

/* gemv's indices overflow at 2^31. */
static int64_t find_increment(const mf_operand *operand, mf_cuda_demand demand, int64_t size) {
    int64_t length = demand.rows * demand.columns;
    int64_t stride = length == 1 ? size : demand.rows > 1 ? operand->row : operand->column;
    return stride <= 0 || (stride != size && stride / size > INT32_MAX / length) ? 0 : stride;
}

static bool describe(const mf_cuda_plan *plan, const mf_operand *operand, uintptr_t address,
                     mf_cuda_demand demand, bool column_major, int64_t lead,
                     mf_gemm_matrix *matrix) {
    int64_t size = mf_types[operand->dtype].size;
    int64_t stride = batch_stride(plan, operand);
    for (int axis = 0; axis < plan->problem.batch_rank; axis++)
        address |= (uintptr_t)operand->batch[axis];
    if (plan->problem.terms > 1) address |= (uintptr_t)operand->term;
    if (!lead || stride < 0 ||
        mf_alignment_of(address | (uintptr_t)lead) < mf_max(demand.multiple, size))
        return false;
    *matrix = (mf_gemm_matrix){
        .ld = lead / size,
        .stride = stride / size,
        .type = mf_gemm_type(operand->dtype),
        .operation = operand->flags ? CUBLAS_OP_C
                     : column_major ? CUBLAS_OP_T
                                    : CUBLAS_OP_N,
        .alignment = mf_alignment_of(address),
    };
    return true;
}

bool mf_cuda_express(const mf_cuda_plan *plan, const mf_operand *operand, uintptr_t address,
                     mf_cuda_demand demand, mf_gemm_matrix *matrix) {
    int64_t size = mf_types[operand->dtype].size;
    if (operand->flags & ~(demand.column_major ? (uint32_t)MF_CONJUGATE : 0)) return false;
    if (demand.vector)
        return describe(plan, operand, address, demand, false,
                        find_increment(operand, demand, size), matrix);
    if (demand.row_major && !operand->flags &&
        describe(plan, operand, address, demand, false,
                 find_lead(size, demand.multiple, demand.columns, operand->column, demand.rows,
                           operand->row),
                 matrix))
        return true;
    return demand.column_major && describe(plan, operand, address, demand, true,
                                           find_lead(size, demand.multiple, demand.rows,
                                                     operand->row, demand.columns, operand->column),
                                           matrix);
}

void mf_cuda_stage(mf_cuda_plan *plan, int index, mf_dtype dtype, mf_cuda_demand demand,
                   mf_gemm_matrix *matrix) {
    const mf_problem *problem = &plan->problem;
    bool factor = index == MF_A || index == MF_B;
    const mf_operand *given = &problem->operands[factor ? index : MF_OUT];
    mf_cuda_operand *staged = &plan->operands[index];
    mf_operand *layout = &staged->layout;
    /* A copy that keeps the order is faster. */
    bool column_major = demand.vector
                            ? demand.rows > 1
                            : !demand.row_major || (demand.column_major && given->row &&
                                                    mf_abs(given->row) < mf_abs(given->column));
    int64_t size = mf_types[dtype].size;
    int64_t lead = mf_round_up((column_major ? demand.rows : demand.columns) * size, FAST_MULTIPLE);
    int64_t bytes = times(lead, column_major ? demand.columns : demand.rows);
    *layout = (mf_operand){
        .dtype = dtype, .row = column_major ? size : lead, .column = column_major ? lead : size};
    for (int axis = problem->batch_rank - 1; axis >= 0; axis--) {
        if (factor && !given->batch[axis]) continue;
        layout->batch[axis] = bytes;
        bytes = times(bytes, problem->batch[axis]);
    }
    if (problem->terms > 1 && (factor ? given->term != 0 : index == MF_OUT)) {
        layout->term = bytes;
        bytes = times(bytes, factor ? problem->terms : plan->partials);
    }
    staged->offset = plan->temporary_bytes;
    staged->bytes = mf_round_up(bytes, MF_GEMM_ALIGNMENT);
    plan->temporary_bytes += staged->bytes;
    describe(plan, layout, 0, demand, column_major, demand.vector ? size : lead, matrix);
}
