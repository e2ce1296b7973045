/* One step of arithmetic on a value t, element by element. */
#pragma once

#include "core/functions.h"
#include "core/types.h"

/* The steps, with three scales, the addend, the bias, amax and scale_result. */
enum { MF_MAX_STAGES = MF_MAX_STEPS + 7 };

/* Kernels make a case of each, so that it is a constant in a loop of its own. Their switches have
 * no default, so an activation or a kind of stage that no list has does not compile. */
/* clang-format off */
#define MF_EACH_ACTIVATION(X) \
    X(MF_RELU) X(MF_GELU) X(MF_GELU_TANH) X(MF_SILU) X(MF_SWISH) X(MF_SIGMOID) X(MF_TANH) \
    X(MF_LEAKY_RELU) X(MF_CLIP) X(MF_RELU6) X(MF_HARD_SIGMOID) X(MF_HARD_SWISH) X(MF_MISH) \
    X(MF_ABS) X(MF_SQRT) X(MF_RELU_FMAX)
#define MF_EACH_ARITHMETIC(X) \
    X(MF_STAGE_SCALE) X(MF_STAGE_ADD) X(MF_STAGE_MULTIPLY) X(MF_STAGE_DIVIDE) \
    X(MF_STAGE_ADD_PRODUCT) X(MF_STAGE_ADD_QUOTIENT) X(MF_STAGE_LERP)
#define MF_EACH_OTHER_STAGE(X) X(MF_STAGE_ACTIVATION) X(MF_STAGE_AMAX) X(MF_STAGE_FUNCTION)
/* clang-format on */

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
    MF_STAGE_FUNCTION,     /* function(t, operand, second): on the CPU, and with no other stage */
} mf_stage_kind;

typedef struct mf_stage {
    mf_stage_kind kind;
    mf_activation activation;
    int operand, second; /* 0 for one that it lacks */
    union {
        mf_number factor;
        double parameters[2];
        int64_t bounds[2]; /* on integers, every activation but abs is a clip to these */
        struct {
            mf_function function;
            mf_dtype common; /* the type that its inputs are promoted to */
        };
    };
} mf_stage;

/* How many operands a stage reads beside t. A function may read fewer. */
MF_SHARED int mf_stage_operands(mf_stage_kind kind) {
    switch (kind) {
    case MF_STAGE_SCALE:
    case MF_STAGE_ACTIVATION:
    case MF_STAGE_AMAX: break;
    case MF_STAGE_ADD:
    case MF_STAGE_MULTIPLY:
    case MF_STAGE_DIVIDE: return 1;
    case MF_STAGE_ADD_PRODUCT:
    case MF_STAGE_ADD_QUOTIENT:
    case MF_STAGE_LERP:
    case MF_STAGE_FUNCTION: return 2;
    }
    return 0;
}

MF_SHARED bool mf_is_arithmetic(mf_stage_kind kind) {
    switch (kind) {
        MF_EACH_ARITHMETIC(MF_CASE) return true;
        MF_EACH_OTHER_STAGE(MF_CASE) break;
    }
    return false;
}
