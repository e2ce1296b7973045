/* Products of bytes with a floating-point result, whose sums could pass the range of i32. Exact i32
 * products over stretches of k are added in i64, and then go through the epilogue. */
#include "core/memory.h"
#include "cpu/product/epilogue.h"
#include "cpu/product/schedule.h"
#include "cpu/weights/format.h"

#include <string.h>

/* A power of two, so that each stretch starts at a block of a packed weight. */
enum { STRETCH = 1 << 15 };
_Static_assert(STRETCH <= INT32_MAX / (UINT8_MAX * UINT8_MAX), "a stretch's sums must fit i32");

static int64_t largest_magnitude(const mf_operand *factor) {
    return factor->dtype == MF_U8 ? UINT8_MAX : -INT8_MIN;
}

bool mf_sum_in_i64(mf_problem *problem, mf_schedule *schedule, bool reproducible) {
    (void)schedule;
    (void)reproducible;
    int64_t term =
        largest_magnitude(&problem->operands[MF_A]) * largest_magnitude(&problem->operands[MF_B]);
    int64_t length = problem->k * problem->terms;
    return problem->math == MF_F32 && length > STRETCH && length > INT32_MAX / term;
}

/* Adds up each stretch of the terms and of k, through a dense batch of i32. */
static mf_status add_stretches(const mf_context *context, const mf_problem *problem,
                               const mf_family *family, char *const data[], int64_t count,
                               int64_t *totals, int32_t *sums) {
    const mf_operand *a = &problem->operands[MF_A];
    const mf_operand *b = &problem->operands[MF_B];
    mf_problem exact = *problem;
    exact.math = exact.operands[MF_OUT].dtype = MF_I32;
    exact.operands[MF_OUT].flags = 0;
    exact.operand_count = MF_FIRST_EXTRA;
    exact.stage_count = exact.amax = 0;
    mf_make_out_dense(&exact);
    int64_t terms = mf_max(STRETCH / problem->k, 1);
    memset(totals, 0, (size_t)count * sizeof *totals);
    for (int64_t term = 0; term < problem->terms; term += terms) {
        for (int64_t k = 0; k < problem->k; k += STRETCH) {
            mf_problem shorter = exact;
            shorter.terms = mf_min(terms, problem->terms - term);
            shorter.k = mf_min(STRETCH, problem->k - k);
            int64_t into_b = mf_has_panels(problem)
                                 ? mf_steps(family, k) * mf_step_bytes(family, &problem->packed)
                                 : term * b->term + k * b->row;
            char *starts[MF_MAX_OPERANDS] = {
                (char *)sums, data[MF_A] + term * a->term + k * a->column, data[MF_B] + into_b};
            mf_schedule schedule;
            mf_cpu_schedule(context, &shorter, &schedule);
            MF_TRY(mf_cpu_run(context, &shorter, &schedule, starts));
            for (int64_t i = 0; i < count; i++) totals[i] += sums[i];
        }
    }
    return MF_OK;
}

static mf_status run(const mf_context *context, const mf_problem *problem,
                     const mf_schedule *schedule, char *const data[]) {
    int64_t elements = problem->m * problem->n;
    int64_t count = problem->matrices * elements;
    void *memory = NULL;
    MF_TRY(mf_allocate(problem->function, "sums that may pass the range of i32", context,
                       count * (int64_t)(sizeof(int64_t) + sizeof(int32_t)), &memory));
    int64_t *totals = memory;
    int32_t *sums = (int32_t *)(totals + count);

    /* Nothing is written to out until nothing can fail. */
    mf_status status = add_stretches(context, problem, schedule->family, data, count, totals, sums);
    for (int64_t matrix = 0; status == MF_OK && matrix < problem->matrices; matrix++) {
        char *origins[MF_MAX_OPERANDS];
        mf_find_origins(problem, data, matrix, origins);
        mf_region whole = {origins, 0, problem->m, 0, problem->n};
        mf_matrix exact = mf_dense_matrix((char *)(totals + matrix * elements),
                                          problem->n * (int64_t)sizeof *totals, MF_I64);
        mf_finish_region(problem, schedule->set, 0, &whole, &exact, (char *)sums);
    }
    mf_release(memory);
    return status;
}

const mf_method mf_method_long_sums = {
    .name = "long-sums",
    .run = run,
};
