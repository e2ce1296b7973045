#include "cpu/product/schedule.h"

#include "cpu/product/methods/dots.h"
#include "cpu/threads/team.h"
#include "cpu/weights/format.h"

/* A product takes the first that will have it. Those of one order of summation stand together, and
 * the last takes anything. Each is defined in methods/. */
#define EACH_METHOD(X)                                                 \
    X(mf_method_long_sums)   /* bytes whose sums could pass i32 */     \
    X(mf_method_direct_dots) /* small, with b contiguous along k */    \
    X(mf_method_dots)        /* a few rows against such a b */         \
    X(mf_method_split)       /* a few complex rows against b's rows */ \
    X(mf_method_stream)      /* a few rows against a packed weight */  \
    X(mf_method_direct)      /* small */                               \
    X(mf_method_rowwise)     /* a few rows against b's rows */         \
    X(mf_method_tiles)

#define DECLARE(method) extern MF_HIDDEN const mf_method method;
#define ENTRY(method) &(method),
EACH_METHOD(DECLARE)
static const mf_method *const methods[] = {EACH_METHOD(ENTRY)};

static const mf_method *choose_method(mf_problem *problem, mf_schedule *schedule,
                                      bool reproducible) {
    uint32_t type = MF_TYPE_BIT(problem->operands[problem->right].dtype);
    mf_order *asked = NULL;
    bool taken = false;
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(methods); i++) {
        const mf_method *method = methods[i];
        if (method->types && !(method->types & type)) continue;
        if (method->order != asked) taken = method->order(problem, schedule, reproducible);
        asked = method->order;
        if (taken && (!method->accepts || method->accepts(problem, schedule))) return method;
    }
    __builtin_unreachable();
}

void mf_cpu_schedule(const mf_context *context, mf_problem *problem, mf_schedule *schedule) {
    const mf_kernel_set *set = schedule->set = mf_cpu_kernel_set(context, problem->packed.isa);
    schedule->family = problem->packed.isa
                           ? mf_family_of_packed(set, &problem->packed)
                           : mf_find_family(set, problem->operands[problem->right].dtype, false);
    schedule->dots = NULL;
    schedule->one_call = false;
    const mf_method *method = choose_method(problem, schedule, context->reproducible);
    schedule->method = method;
    schedule->threads = mf_team_size(context, method->cycles(problem, schedule->family));
    if (method->plan) method->plan(problem, schedule);
}

/* A few columns would leave most lanes of a tile idle. They stay contiguous along k, for dots,
 * which reproducible mode does not have. */
bool mf_wants_panels(const mf_context *context, const mf_packed *header) {
    const mf_family *family = mf_family_of_packed(mf_cpu_kernel_set(context, header->isa), header);
    return context->reproducible || header->format || mf_is_complex(header->dtype) ||
           header->dtype == MF_U16 || !header->n || !mf_dots_repay(family, header->n, header->k) ||
           mf_fills_vectors(family, header->n);
}
