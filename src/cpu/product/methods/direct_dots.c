/* Small dot products with no epilogue, alone or in batches: one call of the kernel for a matrix. */
#include "cpu/product/batch.h"
#include "cpu/product/methods/dots.h"

static bool accepts(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_operand *out = &problem->operands[MF_OUT];
    int64_t most = mf_tuning_get()->direct_dot_vectors;
    return !problem->stage_count && problem->terms == 1 && out->dtype == family->sum &&
           !out->flags && mf_steps(family, problem->k) <= MF_DOT_BLOCK && problem->n <= most &&
           problem->m * problem->n * mf_vector_count(family, problem->k) <= most &&
           mf_dots_read_a(problem, schedule);
}

static void run_matrix(const mf_problem *problem, const mf_schedule *schedule,
                       char *const origins[]) {
    mf_matrix a = mf_matrix_of(&problem->operands[problem->left], origins[problem->left]);
    mf_matrix b = mf_matrix_of(&problem->operands[problem->right], origins[problem->right]);
    mf_matrix c = mf_matrix_of(&problem->operands[MF_OUT], origins[MF_OUT]);
    schedule->dots(&a, &b, &c, problem->m, problem->n, problem->k);
}

static void run_matrices(const mf_problem *problem, const mf_schedule *schedule, char *origins[],
                         int64_t count) {
    for (;; mf_skip_matrices(problem, origins, 1)) {
        run_matrix(problem, schedule, origins);
        if (--count == 0) return;
    }
}

static mf_status run(const mf_context *context, const mf_problem *problem,
                     const mf_schedule *schedule, char *const data[]) {
    if (problem->matrices == 1)
        run_matrix(problem, schedule, data);
    else
        mf_run_batch(context, problem, schedule, data, run_matrices);
    return MF_OK;
}

const mf_method mf_method_direct_dots = {
    .name = "direct-dots",
    .accepts = accepts,
    .whole_matrices = true,
    .cycles = mf_dot_cycles,
    .run = run,
};
