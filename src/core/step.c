#include "core/step.h"

#include "core/arithmetic.h"

const char *const mf_step_tensor_names[MF_MAX_STEPS] = {
    "steps[0].tensor", "steps[1].tensor", "steps[2].tensor", "steps[3].tensor",
    "steps[4].tensor", "steps[5].tensor", "steps[6].tensor", "steps[7].tensor",
};

mf_status mf_check_steps(const char *function, const mf_step *steps, int count) {
    if (count < 0 || count > MF_MAX_STEPS)
        return MF_FAIL(count < 0 ? MF_ERROR_VALUE : MF_ERROR_LIMIT, function,
                       "step_count is %d, but must be from 0 to %d", count, MF_MAX_STEPS);
    if (count && !steps)
        return MF_FAIL(MF_ERROR_VALUE, function, "step_count is %d, but steps is NULL", count);
    for (int i = 0; i < count; i++) MF_TRY(MF_CHECK_RESERVED(function, "a step", &steps[i]));
    return MF_OK;
}

static mf_status read_activation(const char *function, const mf_step *step, mf_dtype dtype,
                                 mf_dtype math, mf_stage *stage) {
    mf_stage read;
    MF_TRY(mf_read_activation(function, step->activation, step->activation_parameters,
                              mf_is_integer(math) ? dtype : math, &read));
    if (step->activation == MF_ACTIVATION_NONE) return MF_OK;
    /* They are held as signed numbers of the same size. */
    if (dtype == MF_U32 || dtype == MF_U64)
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "activation %s does not apply to %s: cast to a signed type first",
                       mf_activation_name(step->activation), mf_dtype_name(dtype));
    *stage = read;
    int64_t most = math == MF_I32 ? INT32_MAX : INT64_MAX;
    for (int i = 0; mf_is_integer(math) && i < 2; i++)
        stage->bounds[i] = mf_clamp((int64_t)mf_truncated(read.parameters[i], false), ~most, most);
    return MF_OK;
}

mf_status mf_read_step(const char *function, const mf_step *step, int index, mf_dtype dtype,
                       mf_dtype math, mf_stage *stage) {
    *stage = (mf_stage){.kind = MF_STAGE_SCALE,
                        .factor = mf_whole_number(step->kind == MF_STEP_SUB ? -1 : 1)};
    switch (step->kind) {
    case MF_STEP_ADD:
    case MF_STEP_SUB: stage->kind = MF_STAGE_ADD; return MF_OK;
    case MF_STEP_MUL: stage->kind = MF_STAGE_MULTIPLY; return MF_OK;
    case MF_STEP_SCALE:
        return mf_read_number(function, "a step's scale", &step->scale, math, &stage->factor);
    case MF_STEP_ACTIVATION: return read_activation(function, step, dtype, math, stage);
    case MF_STEP_DIV:
        stage->kind = MF_STAGE_DIVIDE;
        if (!mf_is_integer(math)) return MF_OK;
        return MF_FAIL(
            MF_ERROR_TYPE, function,
            "steps[%d] divides, which does not apply to %s: ask for a floating-point result", index,
            mf_dtype_name(dtype));
    }
    return MF_FAIL(MF_ERROR_VALUE, function, "steps[%d] has the unknown kind %d", index,
                   (int)step->kind);
}
