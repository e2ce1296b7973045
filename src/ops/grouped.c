/* The grouped product: its checks, and one job of all its groups. */
#include "core/groups.h"
#include "cpu/product/job.h"
#include "ops/fill.h"
#include "ops/result.h"
#include "ops/run.h"

#include <inttypes.h>

static const char function[] = "grouped_mm";
static const mf_operator grouped_mm = {function, "mat_a", "mat_b", .types = MF_SAME_TYPES};

typedef struct grouped_call {
    const mf_tensor *a, *b;
    const mf_grouped_mm_options *options;
    mf_call call;
    mf_groups groups;
} grouped_call;

static mf_status check_factor(const char *name, const mf_tensor *factor, uint32_t flags) {
    MF_TRY(mf_check_tensor(function, name, factor, flags, &(mf_span){0}));
    if (factor->rank != 2 && factor->rank != 3)
        return MF_FAIL(MF_ERROR_SHAPE, function, "%s has shape %s, but must have 2 or 3 axes", name,
                       mf_format_shape(factor).text);
    if (mf_is_plain_float(factor->dtype)) return MF_OK;
    return MF_FAIL(MF_ERROR_TYPE, function, "%s is %s, but must be f64, f32, bf16 or f16: cast it",
                   name, mf_dtype_name(factor->dtype));
}

static mf_status check_count(const char *name, const mf_tensor *tensor, const char *other_name,
                             const mf_tensor *other) {
    if (tensor->sizes[0] == other->sizes[0]) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "%s has shape %s and %s has shape %s, so their counts of groups do not match",
                   name, mf_format_shape(tensor).text, other_name, mf_format_shape(other).text);
}

/* Checks that the factors and the offsets are one of the four forms. */
static mf_status check_form(const mf_tensor *a, const mf_tensor *b, const mf_tensor *offs) {
    MF_TRY(check_factor("mat_a", a, MF_INPUT_FLAGS));
    MF_TRY(check_factor("mat_b", b, MF_WEIGHT_FLAGS));
    bool cuts = a->rank == 2 || b->rank == 2;
    if (cuts != (offs != NULL))
        return MF_FAIL(MF_ERROR_VALUE, function, "mat_a has shape %s and mat_b has shape %s, so %s",
                       mf_format_shape(a).text, mf_format_shape(b).text,
                       cuts ? "offs must give the end of each group"
                            : "there is no axis for offs to cut: leave it out");
    if (!cuts) return check_count("mat_a", a, "mat_b", b);
    if (b->rank == 2 && b->flags & MF_PACKED)
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "mat_b is one packed weight, which cannot be cut: pack a stack of weights");
    MF_TRY(mf_check_tensor(function, "offs", offs, MF_INPUT_FLAGS, &(mf_span){0}));
    if (offs->dtype != MF_I32 && offs->dtype != MF_I64)
        return MF_FAIL(MF_ERROR_TYPE, function, "offs is %s, but must be i32 or i64: cast it",
                       mf_dtype_name(offs->dtype));
    if (offs->rank != 1)
        return MF_FAIL(MF_ERROR_SHAPE, function, "offs has shape %s, but must have 1 axis",
                       mf_format_shape(offs).text);
    if (a->rank == 3) return check_count("offs", offs, "mat_a", a);
    return b->rank == 3 ? check_count("offs", offs, "mat_b", b) : MF_OK;
}

/* A bias of two axes has a row for each group. */
static mf_status stack_bias(const mf_tensor *bias, const mf_result_shape *stack, mf_tensor *view) {
    MF_TRY(mf_check_tensor(function, "bias", bias, MF_INPUT_FLAGS, &(mf_span){0}));
    *view = *bias;
    if (bias->rank == 2) {
        view->rank = 3;
        view->sizes[2] = bias->sizes[1];
        view->strides[2] = bias->strides[1];
        view->sizes[1] = 1;
    }
    if (mf_broadcasts_to(view, stack->rank, stack->sizes)) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "bias has shape %s, but must broadcast to (%" PRId64 ", %" PRId64
                   "), which is a row for each group, or with 3 axes to %s",
                   mf_format_shape(bias).text, stack->sizes[0], stack->sizes[2],
                   mf_format_list(stack->rank, stack->sizes).text);
}

static mf_status describe_epilogue(grouped_call *self, const mf_result_shape *stack,
                                   const mf_result_shape *result) {
    const mf_grouped_mm_options *options = self->options;
    mf_call *call = &self->call;
    mf_tensor bias;
    if (options->bias) MF_TRY(stack_bias(options->bias, stack, &bias));
    mf_step activation = mf_activation_step(options->activation, options->activation_parameters);
    /* With no groups a bias may have no address. */
    mf_product_options own = {.bias = options->bias && stack->sizes[0] ? &bias : NULL,
                              .steps = &activation,
                              .step_count = 1};
    bool negated = (self->a->flags ^ self->b->flags) & MF_NEGATE;
    MF_TRY(mf_describe_epilogue(&grouped_mm, &own, negated, stack, call));
    self->groups.own_stages = call->problem.stage_count;

    mf_step steps[2];
    const char *names[2];
    mf_operator named = grouped_mm;
    named.steps = names;
    mf_product_options gated = {
        .steps = steps,
        .step_count = mf_gate_and_residual(options->gate, options->residual, steps, names)};
    MF_TRY(mf_describe_epilogue(&named, &gated, false, result, call));
    mf_product_options last = {.steps = options->steps, .step_count = options->step_count};
    return mf_describe_epilogue(&grouped_mm, &last, false, result, call);
}

/* Every form is described as a batch of whole products. A matrix is the same for all the groups. */
static mf_status describe(grouped_call *self, const mf_tensor *out) {
    const mf_tensor *a = self->a;
    const mf_tensor *b = self->b;
    mf_problem *problem = &self->call.problem;
    mf_result_shape result;
    MF_TRY(mf_describe_factors(&grouped_mm, a, b, &result, &self->call));
    if (!problem->batch_rank) {
        problem->batch[0] = self->options->offs->sizes[0];
        problem->operands[MF_A].batch[0] = problem->operands[MF_B].batch[0] = 0;
    }
    problem->batch_rank = 1;
    problem->matrices = problem->batch[0];
    mf_result_shape stack = {3, true, true, {problem->batch[0], problem->m, problem->n}};
    mf_result_shape matrix = {2, true, true, {problem->m, problem->n}};
    result = a->rank == b->rank ? stack : matrix;
    MF_TRY(mf_describe_out(&grouped_mm, out, a, b, &result, &self->call));
    return describe_epilogue(self, &stack, &result);
}

static mf_status check_ends(const mf_groups *groups) {
    static const char *const axes[] = {[MF_CUT_ROWS] = "rows of mat_a",
                                       [MF_CUT_COLUMNS] = "columns of mat_b",
                                       [MF_CUT_DEPTH] = "columns of mat_a"};
    int64_t length = mf_cut_size(groups);
    for (int64_t i = 0, start = 0; i < groups->whole->batch[0]; start = groups->ends[i++]) {
        int64_t end = groups->ends[i];
        if (end < start)
            return MF_FAIL(MF_ERROR_VALUE, function,
                           "offs[%" PRId64 "] is %" PRId64 ", but its group starts at %" PRId64
                           ": offs must be the running total of the groups' sizes",
                           i, end, start);
        if (end > length)
            return MF_FAIL(MF_ERROR_VALUE, function,
                           "offs[%" PRId64 "] is %" PRId64 ", which is past the %" PRId64 " %s", i,
                           end, length, axes[groups->cut]);
    }
    return MF_OK;
}

static bool describe_group(const void *groups, int64_t index, mf_problem *problem, char *data[]) {
    return mf_describe_group(groups, index, problem, data);
}

static mf_status run_groups(const mf_context *context, const mf_groups *groups) {
    mf_job job = {function, mf_count_products(groups), describe_group, groups};
    int threads = 0;
    mf_entry entry = mf_enter(context);
    mf_status status = mf_run_job(context, &job, &threads);
    if (mf_leave(context, &entry) && status == MF_OK)
        mf_log_product(groups->whole, mf_cpu_kernel_set(context, groups->whole->packed.isa)->name,
                       "groups", threads, entry.seconds);
    return status;
}

static mf_status run_through_temporary(const mf_context *context, grouped_call *self,
                                       const mf_tensor *out) {
    mf_tensor temporary;
    MF_TRY(mf_make_dense(function, context, (mf_place){0}, out->dtype, out->rank, out->sizes,
                         &temporary));
    mf_status status = describe(self, &temporary);
    if (status == MF_OK) status = run_groups(context, &self->groups);
    if (status == MF_OK) status = mf_copy_checked(function, context, out, &temporary);
    mf_free(&temporary);
    return status;
}

static mf_status check_and_run(const mf_context *context, grouped_call *self, mf_tensor *out) {
    mf_call *call = &self->call;
    MF_TRY(check_ends(&self->groups));
    if (!mf_is_to_be_made(out)) {
        if (call->empty) return MF_OK;
        return mf_out_may_share_elements(&call->problem, call->data)
                   ? run_through_temporary(context, self, out)
                   : run_groups(context, &self->groups);
    }
    MF_TRY(mf_allocate_result(function, context, &call->result));
    call->data[MF_OUT] = call->result.data;
    return mf_hand_over(call->empty ? MF_OK : run_groups(context, &self->groups), &call->result,
                        out);
}

mf_status mf_grouped_mm(const mf_context *context, mf_tensor *out, const mf_tensor *mat_a,
                        const mf_tensor *mat_b, const mf_grouped_mm_options *options) {
    static const mf_grouped_mm_options defaults;
    if (!options) options = &defaults;
    MF_TRY(mf_begin_call(function, &context));
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    MF_TRY(check_form(mat_a, mat_b, options->offs));
    grouped_call self = {mat_a, mat_b, options,
                         .groups = {.whole = &self.call.problem, .data = self.call.data}};
    MF_TRY(describe(&self, out));
    if (!options->offs) {
        mf_complete_call(&self.call);
        mf_schedule schedule;
        mf_schedule_call(context, &self.call, &schedule);
        return mf_run_call(context, &self.call, &schedule, out);
    }
    self.groups.cut = mat_b->rank == 3   ? MF_CUT_ROWS
                      : mat_a->rank == 3 ? MF_CUT_COLUMNS
                                         : MF_CUT_DEPTH;
    /* A copy, since out may overlap the offsets. */
    mf_tensor ends = {0};
    mf_status status = mf_copy_indices(function, context, options->offs, &ends);
    self.groups.ends = ends.data;
    if (status == MF_OK) status = check_and_run(context, &self, out);
    mf_free(&ends);
    return status;
}
