#include "cpu/long_sums.h"

#include "core/memory.h"
#include "cpu/epilogue.h"
#include "cpu/factors.h"

#include <string.h>

/* A power of two, so that each part starts at a block of a packed weight. */
enum { PART_LENGTH = 1 << 16 };
_Static_assert((int)PART_LENGTH <= (int)MF_SAFE_U8_TERMS, "a part's sums must fit i32");

/* Sums a part of the terms and of k, from `term` and `k` on, into a dense batch of i32. */
static mf_status sum_part(const mf_context *context, const mf_problem *problem,
                          const mf_kernels *kernels, char *const data[], int64_t term,
                          int64_t terms, int64_t k, char *sums) {
    mf_problem part = *problem;
    part.math = part.operands[MF_OUT].dtype = MF_I32;
    part.operands[MF_OUT].flags = 0;
    part.operand_count = MF_FIRST_EXTRA;
    part.stage_count = part.amax = 0;
    part.terms = mf_min(terms, problem->terms - term);
    part.k = mf_min(PART_LENGTH, problem->k - k);
    mf_make_out_dense(&part);

    const mf_operand *a = &part.operands[MF_A];
    const mf_operand *b = &part.operands[MF_B];
    char *a_part = data[MF_A] + term * a->term + k * a->column;
    char *b_part =
        mf_has_panels(&part)
            ? (char *)mf_find_panels(kernels, &part.packed, data[MF_B], k, part.k, 0, part.n).data
            : data[MF_B] + term * b->term + k * b->row;
    mf_schedule schedule;
    mf_cpu_schedule(context, &part, &schedule);
    return mf_cpu_run(context, &part, &schedule, (char *[MF_MAX_OPERANDS]){sums, a_part, b_part});
}

static mf_status add_parts(const mf_context *context, const mf_problem *problem,
                           const mf_kernels *kernels, char *const data[], int64_t count,
                           int64_t *totals, int32_t *sums) {
    int64_t terms = mf_max(PART_LENGTH / problem->k, 1);
    memset(totals, 0, (size_t)count * sizeof *totals);
    for (int64_t term = 0; term < problem->terms; term += terms) {
        for (int64_t k = 0; k < problem->k; k += PART_LENGTH) {
            MF_TRY(sum_part(context, problem, kernels, data, term, terms, k, (char *)sums));
            for (int64_t i = 0; i < count; i++) totals[i] += sums[i];
        }
    }
    return MF_OK;
}

mf_status mf_run_long_sums(const mf_context *context, const mf_problem *problem,
                           const mf_schedule *schedule, char *const data[]) {
    int64_t elements = problem->m * problem->n;
    int64_t count = problem->matrices * elements;
    void *memory = NULL;
    MF_TRY(mf_allocate(problem->function, "sums that may pass the range of i32", context,
                       count * (int64_t)(sizeof(int64_t) + sizeof(int32_t)), MF_CACHE_LINE,
                       &memory));
    int64_t *totals = memory;
    int32_t *sums = (int32_t *)(totals + count);
    mf_problem straight = *problem;
    if (straight.left != MF_A) mf_transpose_problem(&straight);

    /* Nothing is written to out until nothing can fail. */
    mf_status status = add_parts(context, &straight, schedule->kernels, data, count, totals, sums);
    for (int64_t matrix = 0; status == MF_OK && matrix < problem->matrices; matrix++) {
        char *origins[MF_MAX_OPERANDS];
        mf_find_origins(&straight, data, matrix, origins);
        mf_region whole = {origins, 0, straight.m, 0, straight.n};
        mf_matrix exact = mf_dense_matrix((char *)(totals + matrix * elements),
                                          straight.n * (int64_t)sizeof *totals, MF_I64);
        mf_finish_region(&straight, schedule->set, 0, &whole, &exact, (char *)sums);
    }
    mf_release(memory);
    return status;
}
