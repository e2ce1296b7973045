/* Checks an epilogue, and lists it as stages. */
#include "core/activation.h"
#include "ops/describe.h"

typedef struct epilogue {
    const mf_operator *op;
    const mf_result_shape *shape;
    mf_call *call;
    int tensors; /* of the options, so far */
} epilogue;

static mf_stage *add_stage(const epilogue *state, mf_stage_kind kind, double value) {
    mf_problem *problem = &state->call->problem;
    mf_stage *stage = &problem->stages[problem->stage_count++];
    *stage = (mf_stage){.kind = kind, .values = {value}};
    return stage;
}

/* With a factor of 0 the tensor is checked, but never read. */
static mf_status add_operand(epilogue *state, mf_stage_kind kind, const char *name,
                             const mf_tensor *tensor, double factor) {
    const mf_operator *op = state->op;
    const mf_result_shape *shape = state->shape;
    mf_call *call = state->call;
    mf_problem *problem = &call->problem;
    mf_span span;
    MF_TRY(mf_check_tensor(op->name, name, tensor, MF_INPUT_FLAGS, &span));
    if (tensor->dtype != problem->dtype)
        return mf_refuse_type(op, name, tensor->dtype, problem->dtype);
    if (!mf_broadcasts_to(tensor, shape->rank, shape->sizes))
        return MF_FAIL(MF_ERROR_SHAPE, op->name,
                       "%s has shape %s, which does not broadcast to the result's shape %s", name,
                       mf_format_shape(tensor).text,
                       mf_format_list(shape->rank, shape->sizes).text);
    int place = state->tensors++;
    if (factor == 0 || call->empty) return MF_OK;

    int index = problem->operand_count++;
    problem->operands[index].span = span;
    mf_bind_like_result(&problem->operands[index], tensor, shape, problem->batch_rank);
    call->data[index] = tensor->data;
    call->places[index] = (int8_t)place;
    add_stage(state, kind, factor)->operand = index;
    return MF_OK;
}

static mf_status add_step(epilogue *state, const mf_step *step, int index) {
    static const char *const tensor_names[MF_MAX_STEPS] = {
        "steps[0].tensor", "steps[1].tensor", "steps[2].tensor", "steps[3].tensor",
        "steps[4].tensor", "steps[5].tensor", "steps[6].tensor", "steps[7].tensor",
    };
    const char *function = state->op->name;
    const char *name = (state->op->steps ? state->op->steps : tensor_names)[index];
    double values[2] = {1};
    MF_TRY(mf_check_reserved(function, "a step", step->reserved, MF_COUNT(step->reserved)));
    switch (step->kind) {
    case MF_STEP_ADD: return add_operand(state, MF_STAGE_ADD, name, step->tensor, 1);
    case MF_STEP_MULTIPLY: return add_operand(state, MF_STAGE_MULTIPLY, name, step->tensor, 1);
    case MF_STEP_SCALE:
        MF_TRY(mf_read_real(function, "a step's scale", &step->scale, values));
        if (values[0] != 1) add_stage(state, MF_STAGE_SCALE, values[0]);
        return MF_OK;
    case MF_STEP_ACTIVATION:
        MF_TRY(mf_read_activation(function, step->activation, step->activation_parameters, values));
        if (step->activation != MF_ACTIVATION_NONE) {
            mf_stage *stage = add_stage(state, MF_STAGE_ACTIVATION, values[0]);
            stage->activation = step->activation;
            stage->values[1] = values[1];
        }
        return MF_OK;
    }
    return MF_FAIL(MF_ERROR_VALUE, function, "steps[%d] has the unknown kind %d", index,
                   (int)step->kind);
}

static mf_status add_result_scale(epilogue *state, const mf_tensor *scale) {
    const char *function = state->op->name;
    mf_span span;
    MF_TRY(mf_check_tensor(function, "scale_result", scale, MF_INPUT_FLAGS, &span));
    for (int axis = 0; axis < scale->rank; axis++)
        if (scale->sizes[axis] != 1)
            return MF_FAIL(MF_ERROR_SHAPE, function,
                           "scale_result has shape %s, but must have one element",
                           mf_format_shape(scale).text);
    mf_tensor element = *scale;
    element.rank = 0;
    return add_operand(state, MF_STAGE_MULTIPLY, "scale_result", &element, 1);
}

mf_status mf_describe_epilogue(const mf_operator *op, const mf_product_options *options,
                               const mf_result_shape *shape, mf_call *call) {
    epilogue state = {op, shape, call, 0};
    double alpha = 1;
    double beta = 1;
    MF_TRY(mf_read_real(op->name, "alpha", &options->alpha, &alpha));
    MF_TRY(mf_read_real(op->name, "beta", &options->beta, &beta));
    if (options->step_count < 0 || options->step_count > MF_MAX_STEPS)
        return MF_FAIL(options->step_count < 0 ? MF_ERROR_VALUE : MF_ERROR_LIMIT, op->name,
                       "step_count is %d, but must be from 0 to %d", options->step_count,
                       MF_MAX_STEPS);
    if (options->step_count && !options->steps)
        return MF_FAIL(MF_ERROR_VALUE, op->name, "step_count is %d, but steps is NULL",
                       options->step_count);

    if (alpha == 0) call->problem.k = 0;
    if (alpha != 1 && call->problem.k) add_stage(&state, MF_STAGE_SCALE, alpha);
    if (options->addend)
        MF_TRY(add_operand(&state, MF_STAGE_ADD, op->addend, options->addend, beta));
    if (options->bias) MF_TRY(add_operand(&state, MF_STAGE_ADD, "bias", options->bias, 1));
    for (int i = 0; i < options->step_count; i++) MF_TRY(add_step(&state, &options->steps[i], i));
    return options->scale_result ? add_result_scale(&state, options->scale_result) : MF_OK;
}
