/* What the public steps and activations mean, for an epilogue and for a chain alike. */
#pragma once

#include "core/error.h"
#include "core/stage.h"

/* Whether an activation takes no longer than an addition. */
bool mf_is_cheap_activation(mf_activation activation);

/* Whether a stage computes a function, which takes far longer than moving its operands. */
static inline bool mf_is_costly(const mf_stage *stage) {
    return (stage->kind == MF_STAGE_ACTIVATION && !mf_is_cheap_activation(stage->activation)) ||
           (stage->kind == MF_STAGE_FUNCTION && mf_is_computed(stage->function));
}

/* Whether an activation of integers gives integers. `given` may hold anything. */
bool mf_keeps_integers(mf_activation activation, const mf_scalar given[2]);

/* Checks an activation of values of type `dtype`, and fills in its stage, but for `bounds`. */
mf_status mf_read_activation(const char *function, mf_activation activation,
                             const mf_scalar given[2], mf_dtype dtype, mf_stage *stage);

/* "steps[0].tensor" and so on. */
extern const char *const mf_step_tensor_names[MF_MAX_STEPS];

/* Checks the count and the reserved fields. */
mf_status mf_check_steps(const char *function, const mf_step *steps, int count);

static inline bool mf_step_has_tensor(const mf_step *step) {
    return step->kind == MF_STEP_ADD || step->kind == MF_STEP_SUB || step->kind == MF_STEP_MUL ||
           step->kind == MF_STEP_DIV;
}

/* Checks step `index`, on values of type `dtype` that are held as `math`, and gives its stage
 * without the operand. A step that does nothing gives a scale by 1. */
mf_status mf_read_step(const char *function, const mf_step *step, int index, mf_dtype dtype,
                       mf_dtype math, mf_stage *stage);
