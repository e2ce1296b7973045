/* Plans: a description and its schedule, kept for new addresses. */
#include "core/memory.h"
#include "ops/run.h"

struct mf_plan {
    bool one_call; /* as in the schedule, and nothing needs care */
    mf_nearness near_a, near_b;
    uintptr_t misaligned; /* the bits that an address must not have */
    mf_schedule schedule;
    mf_call call;
    mf_context context;
};

mf_status mf_plan_create(const mf_context *context, mf_plan **plan, const mf_tensor *out,
                         const mf_tensor *a, const mf_tensor *b,
                         const mf_product_options *options) {
    static const mf_operator op = MF_GENERAL_PRODUCT("plan_create");
    MF_TRY(mf_begin_call(op.name, &context));
    if (!plan) return MF_FAIL(MF_ERROR_VALUE, op.name, "plan is NULL");
    if (out && mf_is_to_be_made(out))
        return MF_FAIL(MF_ERROR_VALUE, op.name,
                       "out must be a real tensor: a plan allocates no result");
    mf_plan made = {.context = *context};
    MF_TRY(mf_describe_product(&op, out, a, b, options, &made.call));
    mf_problem *problem = &made.call.problem;
    problem->function = "plan_run";
    made.misaligned = (uintptr_t)mf_types[problem->math].alignment - 1;
    if (!made.call.empty && !made.call.place.device) {
        mf_cpu_schedule(context, problem, &made.schedule);
        made.one_call = made.schedule.one_call && problem->left == MF_A && !problem->packed.isa &&
                        !mf_needs_care(context);
        made.near_a =
            mf_find_nearness(problem->operands[MF_OUT].span, problem->operands[MF_A].span);
        made.near_b =
            mf_find_nearness(problem->operands[MF_OUT].span, problem->operands[MF_B].span);
    }
    void *memory = NULL;
    MF_TRY(mf_allocate(op.name, "the plan", context, sizeof made, &memory));
    *plan = memory;
    **plan = made;
    return MF_OK;
}

static MF_COLD mf_status refuse_address(const mf_plan *plan, int operand, const void *address) {
    static const char *const names[] = {[MF_OUT] = "out", [MF_A] = "a", [MF_B] = "b"};
    const char *fault = address ? "not aligned to its elements" : "NULL";
    if (operand < MF_FIRST_EXTRA)
        return MF_FAIL(MF_ERROR_VALUE, "plan_run", "%s is %s", names[operand], fault);
    return MF_FAIL(MF_ERROR_VALUE, "plan_run", "epilogue[%d] is %s", plan->call.places[operand],
                   fault);
}

static mf_status check_packed(const mf_packed *kept, const mf_packed *packed) {
    if (mf_is_address(packed, MF_CACHE_LINE) && packed->mark == MF_PACKED_MARK &&
        packed->n == kept->n && packed->is_stack == kept->is_stack &&
        packed->count == kept->count && mf_same_form(packed, kept))
        return MF_OK;
    return MF_FAIL(MF_ERROR_VALUE, "plan_run",
                   "b must be the data of a weight that is packed like the plan's");
}

static MF_NOINLINE mf_status run_any(const mf_plan *plan, void *out, const void *a, const void *b,
                                     const void *const *epilogue) {
    if (!plan) return MF_FAIL(MF_ERROR_VALUE, "plan_run", "plan is NULL");
    const mf_call *call = &plan->call;
    const mf_problem *problem = &call->problem;

    char *data[MF_MAX_OPERANDS];
    data[MF_OUT] = out;
    data[MF_A] = problem->k ? (char *)a : call->data[MF_A];
    data[MF_B] = problem->k ? (char *)b : call->data[MF_B];
    for (int i = MF_FIRST_EXTRA; i < problem->operand_count; i++)
        data[i] = epilogue ? (char *)epilogue[call->places[i]] : call->data[i];
    for (int i = call->empty ? MF_FIRST_EXTRA : 0; i < problem->operand_count; i++)
        if (!mf_is_address(data[i], mf_types[problem->operands[i].dtype].alignment))
            return refuse_address(plan, i, data[i]);
    if (problem->packed.isa && !call->empty) {
        MF_TRY(check_packed(&problem->packed, b));
        data[MF_B] = mf_elements_of_b(problem, b);
    }
    return mf_run_at(&plan->context, call, &plan->schedule, data);
}

mf_status mf_plan_run(const mf_plan *plan, void *out, const void *a, const void *b,
                      const void *const *epilogue) {
    if (!plan || !plan->one_call || !out || !a || !b ||
        (((uintptr_t)out | (uintptr_t)a | (uintptr_t)b) & plan->misaligned) ||
        mf_are_near(out, a, plan->near_a) || mf_are_near(out, b, plan->near_b))
        return run_any(plan, out, a, b, epilogue);
    mf_walk_one_call(&plan->schedule.direct.cover, a, b, out);
    return MF_OK;
}

void mf_plan_free(mf_plan *plan) { mf_release(plan); }
