/* The pointwise operators. Each names its inputs, and lists its stages. */
#include "core/step.h"
#include "ops/fill.h"
#include "ops/promotion.h"

/* What an operator does with inputs that are all integers. */
typedef enum integer_rule { KEEP_INTEGERS, INTEGERS_GIVE_F32, REFUSE_INTEGERS } integer_rule;

/* An operator of one stage, whose t is the first input. */
typedef struct pointwise_operator {
    const char *name;
    const char *inputs[3];
    mf_stage_kind kind;
    integer_rule integers;
    const char *factor; /* its name, if it has one */
    bool subtracts;
} pointwise_operator;

typedef struct argument {
    const char *name;
    const mf_tensor *tensor;
} argument;

typedef struct pointwise_call {
    mf_fill fill;
    mf_pointwise problem;
    char *data[MF_MAX_POINTWISE_OPERANDS];
} pointwise_call;

static mf_status compute(const mf_context *context, mf_fill *fill, const mf_tensor *out) {
    (void)out;
    return mf_run_pointwise(context, fill->place, &((pointwise_call *)fill)->problem, fill->data,
                            &fill->threads);
}

static mf_status begin(const char *function, const mf_context **context, const mf_tensor *out,
                       pointwise_call *call) {
    call->problem.function = function;
    call->problem.stage_count = 0;
    call->fill = (mf_fill){function, compute, &call->problem.iteration, .data = call->data};
    call->fill.keeps_order = true;
    call->fill.method = "pointwise";
    MF_TRY(mf_begin_call(function, context));
    if (out && !mf_is_to_be_made(out)) call->fill.place = mf_place_of(out, "out");
    return mf_check_out(function, out, call->fill.place,
                        &call->problem.iteration.operands[MF_TARGET].span);
}

/* Widens the iteration's shape to take in an input's. `owners` are those that gave its sizes. */
static mf_status broadcast(mf_pointwise *problem, const argument *input, const argument *owners[]) {
    const mf_tensor *tensor = input->tensor;
    for (int own = 0, axis = problem->iteration.rank - tensor->rank; own < tensor->rank;
         own++, axis++) {
        int64_t *size = &problem->iteration.sizes[axis];
        if (tensor->sizes[own] == 1 || tensor->sizes[own] == *size) continue;
        if (owners[axis])
            return MF_FAIL(MF_ERROR_SHAPE, problem->function,
                           "%s has shape %s and %s has shape %s, which do not broadcast together",
                           owners[axis]->name, mf_format_shape(owners[axis]->tensor).text,
                           input->name, mf_format_shape(tensor).text);
        *size = tensor->sizes[own];
        owners[axis] = input;
    }
    return MF_OK;
}

/* Checks the inputs, which become the operands from MF_SOURCE on, and broadcasts them together and
 * to `shape`, if that is given. Unless out has chosen the place, they do. */
static mf_status bind_inputs(pointwise_call *call, const argument inputs[], int count,
                             const mf_tensor *shape) {
    const char *function = call->problem.function;
    mf_iteration *iteration = &call->problem.iteration;
    mf_layout *layouts = &iteration->operands[MF_SOURCE];
    iteration->rank = shape ? shape->rank : 0;
    iteration->operand_count = MF_SOURCE + count;
    for (int i = 0; i < count && !call->fill.place.witness; i++) {
        mf_place place = mf_place_of(inputs[i].tensor, inputs[i].name);
        if (place.device) call->fill.place = place;
    }
    for (int i = 0; i < count; i++) {
        MF_TRY(mf_check_tensor_at(function, inputs[i].name, inputs[i].tensor, MF_INPUT_FLAGS,
                                  mf_input_place(call->fill.place, inputs[i].tensor),
                                  &layouts[i].span));
        if (shape && !mf_broadcasts_to(inputs[i].tensor, shape->rank, shape->sizes))
            return MF_FAIL(MF_ERROR_SHAPE, function,
                           "%s has shape %s, which does not broadcast to the shape of out, %s",
                           inputs[i].name, mf_format_shape(inputs[i].tensor).text,
                           mf_format_shape(shape).text);
        iteration->rank = (int)mf_max(iteration->rank, inputs[i].tensor->rank);
    }
    call->fill.rank = iteration->rank;
    for (int axis = 0; axis < iteration->rank; axis++)
        iteration->sizes[axis] = shape ? shape->sizes[axis] : 1;
    const argument *owners[MF_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        MF_TRY(broadcast(&call->problem, &inputs[i], owners));
        mf_bind_layout(iteration, MF_SOURCE + i, inputs[i].tensor);
        if (inputs[i].tensor->device != call->fill.place.device) layouts[i].flags |= MF_ON_HOST;
        call->data[MF_SOURCE + i] = inputs[i].tensor->data;
    }
    return MF_OK;
}

static mf_status promote_inputs(const char *function, const argument inputs[], int count,
                                mf_dtype *common) {
    mf_type_tally tally = {0};
    for (int i = 0; i < count; i++) {
        const mf_tensor *tensor = inputs[i].tensor;
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it loses sight of the check
        if (!mf_tally_type(&tally, tensor->dtype, tensor->rank, tensor->flags & MF_NUMBER))
            return MF_FAIL(
                MF_ERROR_TYPE, function,
                "%s is %s, which has no type in common with the %s before it: cast one of them",
                inputs[i].name, mf_dtype_name(tensor->dtype),
                mf_dtype_name(tensor->rank ? tally.with_axes : tally.without_axes));
    }
    *common = mf_promoted_type(&tally);
    return MF_OK;
}

static mf_status finish(const mf_context *context, pointwise_call *call, mf_tensor *out,
                        mf_dtype result) {
    if (out->dtype != MF_DTYPE_NONE && out->dtype != result) {
        if (mf_type_category(out->dtype) < mf_type_category(result))
            return MF_FAIL(
                MF_ERROR_TYPE, call->problem.function,
                "the result is %s, which out cannot hold, being %s: cast the result afterwards",
                mf_dtype_name(result), mf_dtype_name(out->dtype));
        /* Integers wrap in their own type, before they become out's. */
        if (call->problem.stage_count && result != call->problem.math && mf_is_integer(result))
            call->fill.through = result;
    }
    if (call->problem.stage_count) call->fill.in_place = call->fill.iteration->operand_count - 1;
    return mf_fill_out(context, &call->fill, out, result);
}

static mf_status read_factor(const pointwise_operator *op, const mf_scalar *given, mf_dtype result,
                             mf_number *factor) {
    *factor = mf_whole_number(1);
    if (given) {
        if (op->kind == MF_STAGE_ADD && mf_is_integer(result) && given->kind == MF_SCALAR_REAL)
            return MF_FAIL(MF_ERROR_TYPE, op->name,
                           "%s is the real number %g, but for %s it must be an integer", op->factor,
                           given->real, mf_dtype_name(result));
        MF_TRY(mf_read_number(op->name, op->factor, given, result, factor));
    }
    if (op->subtracts) *factor = mf_negated(*factor);
    return MF_OK;
}

/* `reserved` is that of the options, if there are any. */
static mf_status call_operator(const pointwise_operator *op, const mf_context *context,
                               mf_tensor *out, const mf_tensor *const tensors[3],
                               const mf_scalar *factor, const uint64_t reserved[4]) {
    pointwise_call call;
    MF_TRY(begin(op->name, &context, out, &call));
    if (reserved) MF_TRY(mf_check_reserved(op->name, "the options", reserved, 4));
    int count = mf_stage_operands(op->kind) == 2 ? 3 : 2;
    argument inputs[3];
    for (int i = 0; i < count; i++) inputs[i] = (argument){op->inputs[i], tensors[i]};
    MF_TRY(bind_inputs(&call, inputs, count, NULL));

    mf_dtype result = MF_DTYPE_NONE;
    MF_TRY(promote_inputs(op->name, inputs, count, &result));
    if (op->integers == REFUSE_INTEGERS && count == 3) {
        bool divides = op->kind == MF_STAGE_ADD_QUOTIENT;
        if (divides ? mf_is_integer(tensors[1]->dtype) && mf_is_integer(tensors[2]->dtype)
                    : mf_is_integer(result))
            return MF_FAIL(MF_ERROR_TYPE, op->name,
                           "%s is %s and %s is %s, but integers are not taken there: cast one to a "
                           "floating-point type",
                           op->inputs[1], mf_dtype_name(tensors[1]->dtype), op->inputs[2],
                           mf_dtype_name(tensors[2]->dtype));
    }
    if (op->integers == INTEGERS_GIVE_F32 && mf_is_integer(result)) result = MF_F32;

    mf_stage *stage = &call.problem.stages[call.problem.stage_count++];
    *stage = (mf_stage){
        .kind = op->kind, .operand = MF_SOURCE + 1, .second = count == 3 ? MF_SOURCE + 2 : 0};
    MF_TRY(read_factor(op, factor, result, &stage->factor));
    call.problem.math = mf_types[result].accumulator;
    return finish(context, &call, out, result);
}

mf_status mf_add(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                 const mf_tensor *other, const mf_add_options *options) {
    static const pointwise_operator op = {
        "add", {"input", "other"}, MF_STAGE_ADD, .factor = "alpha"};
    return call_operator(&op, context, out, (const mf_tensor *[3]){input, other},
                         options ? &options->alpha : NULL, options ? options->reserved : NULL);
}

mf_status mf_sub(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                 const mf_tensor *other, const mf_add_options *options) {
    static const pointwise_operator op = {
        "sub", {"input", "other"}, MF_STAGE_ADD, .factor = "alpha", .subtracts = true};
    return call_operator(&op, context, out, (const mf_tensor *[3]){input, other},
                         options ? &options->alpha : NULL, options ? options->reserved : NULL);
}

mf_status mf_mul(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                 const mf_tensor *other) {
    static const pointwise_operator op = {"mul", {"input", "other"}, .kind = MF_STAGE_MULTIPLY};
    return call_operator(&op, context, out, (const mf_tensor *[3]){input, other}, NULL, NULL);
}

mf_status mf_div(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                 const mf_tensor *other) {
    static const pointwise_operator op = {
        "div", {"input", "other"}, MF_STAGE_DIVIDE, .integers = INTEGERS_GIVE_F32};
    return call_operator(&op, context, out, (const mf_tensor *[3]){input, other}, NULL, NULL);
}

mf_status mf_addcmul(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                     const mf_tensor *tensor1, const mf_tensor *tensor2,
                     const mf_addcmul_options *options) {
    static const pointwise_operator op = {
        "addcmul", {"input", "tensor1", "tensor2"}, MF_STAGE_ADD_PRODUCT, .factor = "value"};
    return call_operator(&op, context, out, (const mf_tensor *[]){input, tensor1, tensor2},
                         options ? &options->value : NULL, options ? options->reserved : NULL);
}

mf_status mf_addcdiv(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                     const mf_tensor *tensor1, const mf_tensor *tensor2,
                     const mf_addcmul_options *options) {
    static const pointwise_operator op = {"addcdiv",
                                          {"input", "tensor1", "tensor2"},
                                          MF_STAGE_ADD_QUOTIENT,
                                          REFUSE_INTEGERS,
                                          .factor = "value"};
    return call_operator(&op, context, out, (const mf_tensor *[]){input, tensor1, tensor2},
                         options ? &options->value : NULL, options ? options->reserved : NULL);
}

mf_status mf_lerp(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                  const mf_tensor *end, const mf_tensor *weight) {
    static const pointwise_operator op = {
        "lerp", {"input", "end", "weight"}, MF_STAGE_LERP, .integers = REFUSE_INTEGERS};
    return call_operator(&op, context, out, (const mf_tensor *[]){input, end, weight}, NULL, NULL);
}

/* The type that a step leaves, apart from what its tensor does to it. */
static mf_dtype type_after(const mf_step *step, mf_dtype dtype) {
    if (step->kind == MF_STEP_SCALE && step->scale.kind > MF_SCALAR_INTEGER)
        return mf_promote_with_number(dtype, step->scale.kind == MF_SCALAR_COMPLEX ? 2 : 1);
    bool leaves_integers = step->kind == MF_STEP_DIV ||
                           (step->kind == MF_STEP_ACTIVATION &&
                            !mf_keeps_integers(step->activation, step->activation_parameters));
    return leaves_integers && mf_is_integer(dtype) ? MF_F32 : dtype;
}

static mf_status run_chain(const char *function, const mf_context *context, mf_tensor *out,
                           const mf_tensor *input, const mf_step *steps, int step_count) {
    pointwise_call call;
    mf_pointwise *problem = &call.problem;
    MF_TRY(begin(function, &context, out, &call));
    MF_TRY(mf_check_steps(function, steps, step_count));
    argument inputs[1 + MF_MAX_STEPS];
    int count = 0;
    inputs[count++] = (argument){"input", input};
    for (int i = 0; i < step_count; i++)
        if (mf_step_has_tensor(&steps[i]))
            inputs[count++] = (argument){mf_step_tensor_names[i], steps[i].tensor};
    MF_TRY(bind_inputs(&call, inputs, count, NULL));

    mf_dtype result = MF_DTYPE_NONE;
    MF_TRY(promote_inputs(function, inputs, count, &result));
    for (int i = 0; i < step_count; i++) result = type_after(&steps[i], result);
    problem->math = mf_types[result].accumulator;
    for (int i = 0, operand = MF_SOURCE; i < step_count; i++) {
        MF_TRY(mf_read_step(function, &steps[i], i, result, problem->math, &problem->stages[i]));
        if (mf_step_has_tensor(&steps[i])) problem->stages[i].operand = ++operand;
    }
    problem->stage_count = step_count;
    return finish(context, &call, out, result);
}

mf_status mf_chain(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                   int step_count, const mf_step *steps) {
    return run_chain("chain", context, out, input, steps, step_count);
}

mf_status mf_activate(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                      mf_activation activation, const mf_scalar *parameters) {
    mf_step step = {.kind = MF_STEP_ACTIVATION, .activation = activation};
    for (int i = 0; parameters && i < 2; i++) step.activation_parameters[i] = parameters[i];
    const char *name = mf_activation_name(activation);
    return run_chain(name ? name : "activate", context, out, input, &step, 1);
}

mf_status mf_copy(const mf_context *context, mf_tensor *out, const mf_tensor *input) {
    pointwise_call call;
    MF_TRY(begin("copy", &context, out, &call));
    MF_TRY(bind_inputs(&call, &(argument){"input", input}, 1, mf_is_to_be_made(out) ? NULL : out));
    call.problem.math = input->dtype;
    return mf_fill_out(context, &call.fill, out, input->dtype);
}
