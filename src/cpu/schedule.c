/* Chooses a product's method and which way round it runs. Only the choice of dots changes the sums,
 * and it looks at nothing but the factors' shapes and strides. */
#include "cpu/schedule.h"

#include "cpu/epilogue.h"

/* Whether dots beat transposing b into panels, for `rows` rows against b's columns. Each output
 * costs a sum across lanes, which a long k hides. */
static bool suits_dots(const mf_kernels *kernels, int64_t rows, int64_t columns, int64_t k,
                       int64_t b_step) {
    if (b_step != kernels->size || rows > MF_MAX_DOT_ROWS || rows > columns) return false;
    return k >= mf_max(rows, 2) * kernels->lanes / 2;
}

/* Cycles to copy one element into contiguous rows. */
static double copy_cycles(const mf_kernels *kernels, int64_t row, int64_t column, int64_t columns) {
    if (mf_is_dense(column, columns, kernels->size)) return 0;
    return row == kernels->size ? 2.0 / kernels->lanes : 1;
}

/* Whether tiles are faster with their vectors along the columns of out. */
static MF_NOINLINE bool suits_transposing(const mf_problem *problem, const mf_kernels *kernels) {
    const mf_operand *a = &problem->operands[problem->left];
    const mf_operand *b = &problem->operands[problem->right];
    const mf_operand *out = &problem->operands[MF_OUT];
    double m = (double)problem->m;
    double n = (double)problem->n;
    double k = (double)problem->k * (double)problem->terms;
    double straight = 0.5 * m * k * (double)mf_vector_count(kernels, problem->n) +
                      n * k * copy_cycles(kernels, b->row, b->column, problem->n) +
                      2 * m * n * copy_cycles(kernels, out->row, out->column, problem->n);
    double transposed = 0.5 * n * k * (double)mf_vector_count(kernels, problem->m) +
                        m * k * copy_cycles(kernels, a->column, a->row, problem->m) +
                        2 * m * n * copy_cycles(kernels, out->column, out->row, problem->m);
    /* On a near tie the bias stays a row, which the tiles add in registers. */
    return transposed < (out->column == kernels->size ? 0.8 : 1) * straight;
}

static bool is_row_major(const mf_problem *problem, int64_t size) {
    const mf_operand *operands = problem->operands;
    return operands[MF_A].column == size && operands[MF_B].column == size &&
           operands[MF_OUT].column == size;
}

/* Turns the problem the way that its method wants it. */
static MF_NOINLINE mf_method choose_method(const mf_context *context, mf_problem *problem,
                                           const mf_kernels *kernels) {
    if (problem->packed_isa) return MF_METHOD_TILES;
    const mf_operand *a = &problem->operands[problem->left];
    const mf_operand *b = &problem->operands[problem->right];
    if (!context->reproducible && problem->k >= kernels->lanes) {
        if (suits_dots(kernels, problem->m, problem->n, problem->k, b->row)) return MF_METHOD_DOTS;
        if (suits_dots(kernels, problem->n, problem->m, problem->k, a->column)) {
            mf_transpose_problem(problem);
            return MF_METHOD_DOTS;
        }
    }
    if (!is_row_major(problem, kernels->size) && suits_transposing(problem, kernels))
        mf_transpose_problem(problem);
    return MF_METHOD_TILES;
}

void mf_cpu_schedule(const mf_context *context, mf_problem *problem, mf_schedule *schedule) {
    schedule->kernels = mf_cpu_kernels(context, problem->packed_isa, problem->dtype);
    /* The smallest products cannot afford the time to weigh a choice that is plain. */
    bool plain =
        problem->k < schedule->kernels->lanes && is_row_major(problem, schedule->kernels->size);
    schedule->method = plain ? MF_METHOD_TILES : choose_method(context, problem, schedule->kernels);
    schedule->register_stages = 0;
    if (schedule->method == MF_METHOD_TILES) {
        if (problem->stage_count)
            schedule->register_stages = mf_count_register_stages(problem, schedule->kernels);
        if (mf_schedule_direct(context, problem, schedule)) return;
    }
    mf_schedule_blocked(context, problem, schedule);
}
