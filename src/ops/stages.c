/* Checks an epilogue, and lists it as stages. */
#include "core/step.h"
#include "ops/blocking.h"
#include "ops/describe.h"

typedef struct epilogue {
    const mf_operator *op;
    const mf_result_shape *shape;
    mf_call *call;
    int tensors; /* of the options, so far */
} epilogue;

static const mf_number one = {1, 0, 1};

static void add_stage(const epilogue *state, mf_stage stage) {
    mf_problem *problem = &state->call->problem;
    problem->stages[problem->stage_count++] = stage;
}

static void add_scale(const epilogue *state, mf_number factor) {
    if (!mf_number_is(factor, 1))
        add_stage(state, (mf_stage){.kind = MF_STAGE_SCALE, .factor = factor});
}

MF_INLINE int bind_tensor(epilogue *state, const mf_tensor *tensor, mf_span span) {
    mf_call *call = state->call;
    mf_problem *problem = &call->problem;
    int index = problem->operand_count++;
    problem->operands[index].span = span;
    mf_bind_like_result(&problem->operands[index], tensor, state->shape, problem->batch_rank);
    if (tensor->device != call->place.device) problem->operands[index].flags |= MF_ON_HOST;
    call->data[index] = tensor->data;
    call->places[index] = (int8_t)state->tensors++;
    return index;
}

MF_INLINE int bind_operand(epilogue *state, mf_stage_kind kind, const mf_tensor *tensor,
                           mf_span span, mf_number factor) {
    mf_problem *problem = &state->call->problem;
    int index = bind_tensor(state, tensor, span);
    /* In place. A stage that is built and then copied stalls for 8 ns on Zen 1. */
    mf_stage *stage = &problem->stages[problem->stage_count++];
    stage->kind = kind;
    stage->activation = MF_ACTIVATION_NONE;
    stage->operand = index;
    stage->second = 0;
    stage->factor = factor;
    return index;
}

static mf_status check_input(const epilogue *state, const char *name, const mf_tensor *tensor,
                             mf_span *span) {
    return mf_check_tensor_at(state->op->name, name, tensor, MF_INPUT_FLAGS,
                              mf_input_place(state->call->place, tensor), span);
}

/* With a factor of 0 the tensor is checked, but never read. */
MF_INLINE mf_status add_checked(epilogue *state, mf_stage_kind kind, const char *name,
                                const mf_tensor *tensor, mf_span span, mf_number factor) {
    const mf_result_shape *shape = state->shape;
    if (!mf_broadcasts_to(tensor, shape->rank, shape->sizes))
        return MF_FAIL(MF_ERROR_SHAPE, state->op->name,
                       "%s has shape %s, which does not broadcast to the result's shape %s", name,
                       mf_format_shape(tensor).text,
                       mf_format_list(shape->rank, shape->sizes).text);
    if (mf_number_is(factor, 0) || state->call->empty)
        state->tensors++;
    else
        bind_operand(state, kind, tensor, span, factor);
    return MF_OK;
}

static mf_status add_operand(epilogue *state, mf_stage_kind kind, const char *name,
                             const mf_tensor *tensor, mf_number factor) {
    mf_span span;
    MF_TRY(check_input(state, name, tensor, &span));
    MF_TRY(mf_check_operand_type(state->op, name, tensor->dtype, &state->call->problem));
    return add_checked(state, kind, name, tensor, span, factor);
}

static mf_status add_step(epilogue *state, const mf_step *step, int index) {
    const mf_problem *problem = &state->call->problem;
    mf_stage stage;
    MF_TRY(mf_read_step(state->op->name, step, index, problem->operands[MF_A].dtype, problem->math,
                        &stage));
    const char *name = (state->op->steps ? state->op->steps : mf_step_tensor_names)[index];
    if (mf_step_has_tensor(step))
        return add_operand(state, stage.kind, name, step->tensor, stage.factor);
    if (stage.kind == MF_STAGE_SCALE)
        add_scale(state, stage.factor);
    else
        add_stage(state, stage);
    return MF_OK;
}

/* A scale has one element, or else a size of 1 on the axis of k, `k_axis` from its last. */
static mf_status add_scale_tensor(epilogue *state, const char *name, const mf_tensor *scale,
                                  int k_axis, const char *shapes, bool read) {
    const char *function = state->op->name;
    const mf_problem *problem = &state->call->problem;
    mf_span span;
    MF_TRY(check_input(state, name, scale, &span));
    mf_dtype wanted = problem->math == MF_F32 ? MF_F32 : problem->operands[MF_OUT].dtype;
    if (scale->dtype != wanted)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "%s is %s, but for a product of %s it must be %s: cast it", name,
                       mf_dtype_name(scale->dtype), mf_dtype_name(problem->operands[MF_A].dtype),
                       mf_dtype_name(wanted));
    mf_tensor view = *scale;
    if (mf_element_count(scale) == 1)
        view.rank = 0;
    else if (!k_axis || scale->rank < 2 || scale->sizes[scale->rank - k_axis] != 1 ||
             !state->shape->has_rows || !state->shape->has_columns)
        return MF_FAIL(MF_ERROR_SHAPE, function, "%s has shape %s, but must have one element%s",
                       name, mf_format_shape(scale).text, shapes);
    return add_checked(state, MF_STAGE_MULTIPLY, name, &view, span, mf_whole_number(read));
}

/* Scales of the whole sums, which are stages. */
static mf_status add_plain_scales(epilogue *state, const mf_product_options *options) {
#define ONLY_FP8 ": only matrices of FP8 take block scales"
    bool read = state->call->problem.k;
    if (options->scale_a)
        MF_TRY(add_scale_tensor(state, "scale_a", options->scale_a, 1,
                                " or the shape (m, 1)" ONLY_FP8, read));
    if (options->scale_b)
        MF_TRY(add_scale_tensor(state, "scale_b", options->scale_b, 2,
                                " or the shape (1, n)" ONLY_FP8, read));
    return MF_OK;
}

static mf_status check_fp8_scales(const epilogue *state, const mf_scaled_factor *factor,
                                  const mf_tensor *scales, mf_span *span, mf_blocking *blocking) {
    const char *function = state->op->name;
    MF_TRY(check_input(state, factor->scales_name, scales, span));
    if (scales->dtype != MF_F32 && scales->dtype != MF_U8)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "%s is %s, but for a product of %s it must be f32, or E8M0, which u8 may "
                       "hold: cast it",
                       factor->scales_name, mf_dtype_name(scales->dtype),
                       mf_dtype_name(state->call->problem.operands[MF_A].dtype));
    MF_TRY(mf_check_e8m0(function, factor->scales_name, scales));
    return mf_find_blocking(function, factor, scales, blocking);
}

/* If either scale cannot be a stage, both belong to the sums. So one that is very large may still
 * meet one that is very small. `k` is the factors', which they have even if they are not read. */
static MF_NOINLINE mf_status add_fp8_scales(epilogue *state, const mf_product_options *options,
                                            int64_t k) {
    mf_problem *problem = &state->call->problem;
    const mf_tensor *given[] = {options->scale_a, options->scale_b};
    const mf_scaled_factor factors[] = {
        {state->op->a, "scale_a", problem->m, k, .is_weight = false},
        {state->op->b, "scale_b", problem->n, k, .is_weight = true, .is_transposed = true}};
    mf_block_scales scales = {.length = 1 << MF_LONG_BLOCK_SHIFT};
    mf_span spans[2];
    const char *blocked = NULL;
    for (int i = 0; i < 2; i++) {
        if (!given[i]) continue;
        mf_blocking *blocking = &scales.blockings[i];
        MF_TRY(check_fp8_scales(state, &factors[i], given[i], &spans[i], blocking));
        if (given[i]->dtype == MF_U8 || blocking->input_shift != MF_WHOLE_SHIFT)
            blocked = factors[i].scales_name;
        scales.length = (uint8_t)mf_min(scales.length, mf_length_of_blocks(*blocking));
    }
    if (!blocked) return add_plain_scales(state, options);
    if (state->call->place.device)
        return MF_FAIL(MF_ERROR_DEVICE, state->op->name,
                       "%s has block scales or E8M0, which CUDA does not take yet: move the "
                       "tensors to the CPU",
                       blocked);
    bool read = problem->k && !state->call->empty;
    for (int i = 0; i < 2; i++) {
        if (given[i] && read)
            scales.operands[i] = (uint8_t)bind_tensor(state, given[i], spans[i]);
        else if (given[i])
            state->tensors++;
    }
    if (read) problem->block_scales = scales;
    return MF_OK;
}

static mf_status add_amax(epilogue *state, const mf_tensor *amax) {
    const char *function = state->op->name;
    mf_problem *problem = &state->call->problem;
    mf_span span;
    MF_TRY(mf_check_tensor_at(function, "amax", amax, MF_CONJUGATE, state->call->place, &span));
    if (amax->dtype != MF_F32)
        return MF_FAIL(MF_ERROR_TYPE, function, "amax is %s, but must be f32",
                       mf_dtype_name(amax->dtype));
    if (problem->math != MF_F32)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "amax needs an epilogue in f32, but that of this product is in %s",
                       mf_dtype_name(problem->math));
    if (mf_element_count(amax) != 1)
        return MF_FAIL(MF_ERROR_SHAPE, function, "amax has shape %s, but must have one element",
                       mf_format_shape(amax).text);
    /* It is written last of all, so it needs no span. */
    problem->amax = bind_operand(state, MF_STAGE_AMAX, amax, (mf_span){0, 0}, one);
    return MF_OK;
}

mf_status mf_describe_epilogue(const mf_operator *op, const mf_product_options *options,
                               bool negated, const mf_result_shape *shape, mf_call *call) {
    mf_problem *problem = &call->problem;
    epilogue state = {op, shape, call, 0};
    mf_number alpha = one;
    mf_number beta = one;
    if (options->alpha.kind || options->beta.kind) { /* a small product feels each call */
        MF_TRY(mf_read_number(op->name, "alpha", &options->alpha, problem->math, &alpha));
        MF_TRY(mf_read_number(op->name, "beta", &options->beta, problem->math, &beta));
    }
    if (options->step_count) MF_TRY(mf_check_steps(op->name, options->steps, options->step_count));
    if (negated) alpha = mf_negated(alpha);

    int64_t k = problem->k;
    if (mf_number_is(alpha, 0)) problem->k = 0;
    if (options->scale_a || options->scale_b) {
        bool are_matrices =
            shape->rank == 2 && shape->has_rows && shape->has_columns && !options->sum_batch;
        MF_TRY(are_matrices && mf_is_fp8(problem->operands[MF_A].dtype)
                   ? add_fp8_scales(&state, options, k)
                   : add_plain_scales(&state, options));
    }
    if (problem->k) add_scale(&state, alpha);
    if (options->addend)
        MF_TRY(add_operand(&state, MF_STAGE_ADD, op->addend, options->addend, beta));
    if (options->bias) MF_TRY(add_operand(&state, MF_STAGE_ADD, "bias", options->bias, one));
    for (int i = 0; i < options->step_count; i++) MF_TRY(add_step(&state, &options->steps[i], i));
    if (options->amax) MF_TRY(add_amax(&state, options->amax));
    return options->scale_result
               ? add_scale_tensor(&state, "scale_result", options->scale_result, 0, "", true)
               : MF_OK;
}
