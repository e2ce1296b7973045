#include "cpu/product/schedule.h"

#include "core/step.h"
#include "cpu/threads/team.h"
#include "cpu/weights/format.h"

/* The kinds of b that a method may be for. */
enum {
    PANELS = MF_TYPE_BIT(MF_DTYPE_NONE), /* a weight of any type that is packed into those */
    PLAIN = MF_TYPE_BIT(MF_TYPE_COUNT),  /* any other b */
    BYTES = MF_TYPE_BIT(MF_I8) | MF_TYPE_BIT(MF_U8),
    FP8 = MF_TYPE_BIT(MF_F8_E4M3FN) | MF_TYPE_BIT(MF_F8_E5M2),
    HALVES = MF_TYPE_BIT(MF_BF16) | MF_TYPE_BIT(MF_F16),
    REALS = MF_TYPE_BIT(MF_F32) | MF_TYPE_BIT(MF_F64),
    COMPLEX = MF_TYPE_BIT(MF_C64) | MF_TYPE_BIT(MF_C128),
    NARROW = BYTES | FP8 | HALVES | MF_TYPE_BIT(MF_I16) | MF_TYPE_BIT(MF_U16),
    AXPY = BYTES | HALVES | REALS,
    ANY = -1,
};

/* A product takes the first row whose kind of b it has, whose order of summation takes it, and
 * whose method accepts it. An order may change the problem, so its rows stand together, and the
 * last of them accepts anything. */
#define EACH_METHOD(X)                                                                       \
    X(PANELS, mf_sum_in_blocks, mf_method_blocks)       /* inputs that are rounded */        \
    X(PANELS | FP8, mf_sum_by_scales, mf_method_scaled) /* scales along k */                 \
    X(BYTES, mf_sum_in_i64, mf_method_long_sums)        /* sums that could pass i32 */       \
    X(PLAIN, mf_sum_across, mf_method_across)           /* many tiny matrices */             \
    X(PLAIN, mf_sum_in_lanes, mf_method_direct_dots)    /* small, and contiguous along k */  \
    X(PLAIN, mf_sum_in_lanes, mf_method_dots)           /* a few rows against b's columns */ \
    X(COMPLEX, mf_sum_split, mf_method_split)           /* a few rows against b's rows */    \
    X(NARROW, mf_sum_widened, mf_method_widened)        /* small, to be converted */         \
    X(PANELS, mf_sum_in_chains, mf_method_stream)       /* a few rows */                     \
    X(REALS, mf_sum_in_chains, mf_method_direct)        /* small */                          \
    X(AXPY, mf_sum_in_chains, mf_method_axpy)           /* the fewest against b's rows */    \
    X(PLAIN, mf_sum_in_chains, mf_method_rowwise)       /* a few rows against b's rows */    \
    X(ANY, mf_sum_in_chains, mf_method_stationary)      /* a small b */                      \
    X(ANY, mf_sum_in_chains, mf_method_tiles)

#define DECLARE(kinds, order, method) extern MF_HIDDEN const mf_method method;
#define ROW(kinds, order, method) {(kinds), (order), &(method)},
EACH_METHOD(DECLARE)
static const struct {
    uint32_t kinds;
    mf_order *order;
    const mf_method *method;
} rows[] = {EACH_METHOD(ROW)};

/* The compiler unrolls the table into plain tests and calls, which the smallest products need. */
MF_INLINE const mf_method *first_that_takes(mf_problem *problem, mf_schedule *schedule,
                                            bool reproducible) {
    uint32_t kind = MF_TYPE_BIT(problem->operands[problem->right].dtype) |
                    (mf_has_panels(problem) ? PANELS : PLAIN);
    mf_order *asked = NULL;
    bool taken = false;
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(rows); i++) {
        if (!(rows[i].kinds & kind)) continue;
        if (rows[i].order != asked) taken = rows[i].order(problem, schedule, reproducible);
        asked = rows[i].order;
        const mf_method *method = rows[i].method;
        if (taken && (!method->accepts || method->accepts(problem, schedule))) return method;
    }
    __builtin_unreachable();
}

/* A vector of multiply-adds is half a cycle, and one that comes from the outer caches, two. */
MF_INLINE double tile_cycles(const mf_problem *problem, const mf_family *family) {
    double m = (double)problem->m;
    double vectors = (double)mf_vector_count(family, problem->n);
    double k = (double)mf_steps(family, problem->k) * (double)problem->terms;
    return (double)problem->matrices * (vectors * (k * (0.5 * m + 2) + 2 * m) + m * k / 4);
}

/* Roughly how long a problem takes on one core. A function in the epilogue has no memory to wait
 * for, so it takes half of its pointwise time. */
MF_INLINE double estimate_cycles(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_method *method = schedule->method;
    const mf_family *family = schedule->family;
    double each = method->sweep ? MF_SWEEP_CYCLES : 0;
    for (int i = 0; i < problem->stage_count; i++)
        if (mf_is_costly(&problem->stages[i]))
            each += (double)problem->m * (double)problem->n * family->size *
                    (double)mf_tuning_get()->function_cycles / 2048;
    return (double)problem->matrices * each +
           (method->cycles ? method->cycles(problem, schedule) : tile_cycles(problem, family));
}

MF_INLINE void choose_method(const mf_context *context, mf_problem *problem,
                             mf_schedule *schedule) {
    const mf_kernel_set *set = schedule->set = mf_cpu_kernel_set(context, problem->packed.isa);
    schedule->family = problem->packed.isa
                           ? mf_family_of_packed(set, &problem->packed)
                           : mf_find_family(set, problem->operands[problem->right].dtype, false);
    schedule->dots = NULL;
    schedule->tasks_per_thread = MF_TASKS_PER_THREAD;
    schedule->is_brief = schedule->forbids_phases = schedule->one_call = false;
    schedule->method = first_that_takes(problem, schedule, context->reproducible);
}

double mf_choose_method(const mf_context *context, mf_problem *problem, mf_schedule *schedule) {
    choose_method(context, problem, schedule);
    return estimate_cycles(problem, schedule);
}

void mf_cpu_schedule(const mf_context *context, mf_problem *problem, mf_schedule *schedule) {
    choose_method(context, problem, schedule);
    const mf_method *method = schedule->method;
    bool alone = method->whole_matrices && problem->matrices == 1;
    double cycles = alone ? 0 : estimate_cycles(problem, schedule);
    schedule->threads = mf_product_threads(context, cycles);
    /* A short job gains less from helping than its finer cuts cost: 5% on Zen 5. */
    int64_t short_job = mf_tuning_get()->thread_cycles * MF_TASKS_PER_THREAD * schedule->threads;
    if (cycles < (double)short_job) schedule->tasks_per_thread = 1;
    schedule->is_brief = mf_is_brief(cycles);
    if (method->plan) method->plan(problem, schedule);
}
