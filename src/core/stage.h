/* One step of arithmetic on a value t, element by element. */
#pragma once

#include "core/types.h"

/* The steps, with three scales, the addend, the bias, amax and scale_result. */
enum { MF_MAX_STAGES = MF_MAX_STEPS + 7 };

/* Kernels unroll a loop up to this, so that each activation is a constant in its own copy. */
enum { MF_LAST_ACTIVATION = MF_RELU_FMAX };

/* Flags that a description's operands may have beside a tensor's own. */
enum {
    MF_FETCH_MANY = 1 << 28, /* these two are for a b that is read once; see family.h */
    MF_FETCH_FEW = 1 << 27,
    MF_ON_HOST = 1 << 29,  /* in work for a GPU: one element, at an address on the CPU */
    MF_SATURATE = 1 << 30, /* an FP8 target clamps what is too large, infinities too */
};

typedef enum mf_stage_kind {
    MF_STAGE_SCALE,        /* t * factor */
    MF_STAGE_ADD,          /* t + factor * operand; for reals, rounded once */
    MF_STAGE_MULTIPLY,     /* t * operand */
    MF_STAGE_DIVIDE,       /* t / operand */
    MF_STAGE_ADD_PRODUCT,  /* t + factor * operand * second */
    MF_STAGE_ADD_QUOTIENT, /* t + factor * (operand / second) */
    MF_STAGE_LERP,         /* t + second * (operand - t) */
    MF_STAGE_ACTIVATION,   /* activation(t), with `parameters` */
    MF_STAGE_AMAX,         /* t, whose largest magnitude goes to the operand */
} mf_stage_kind;

typedef struct mf_stage {
    mf_stage_kind kind;
    mf_activation activation;
    int operand, second; /* 0 for one that it lacks */
    union {
        mf_number factor;
        double parameters[2];
    };
} mf_stage;

/* How many operands a stage reads beside t. */
MF_SHARED int mf_stage_operands(mf_stage_kind kind) {
    if (kind == MF_STAGE_SCALE || kind >= MF_STAGE_ACTIVATION) return 0;
    return kind <= MF_STAGE_DIVIDE ? 1 : 2;
}
