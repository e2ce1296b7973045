/* The activations' names and parameters. */
#include "core/step.h"

#include <math.h>

static const struct {
    const char *name;
    int parameter_count;
    bool on_integers; /* any such, but abs, is then a clip to its parameters */
    bool cheap;
    double defaults[2];
} activations[] = {
    [MF_RELU] = {.name = "relu", .on_integers = true, .cheap = true, .defaults = {0, INFINITY}},
    [MF_GELU] = {.name = "gelu"},
    [MF_GELU_TANH] = {.name = "gelu_tanh"},
    [MF_SILU] = {.name = "silu"},
    [MF_SWISH] = {"swish", 1, .defaults = {1}},
    [MF_SIGMOID] = {.name = "sigmoid"},
    [MF_TANH] = {.name = "tanh"},
    [MF_LEAKY_RELU] = {"leaky_relu", 1, .defaults = {0.01}},
    [MF_CLIP] = {"clip", 2, .on_integers = true, .cheap = true, .defaults = {-INFINITY, INFINITY}},
    [MF_RELU6] = {.name = "relu6", .on_integers = true, .cheap = true, .defaults = {0, 6}},
    [MF_HARD_SIGMOID] = {"hard_sigmoid", 2, .defaults = {1.0 / 6, 0.5}},
    [MF_HARD_SWISH] = {.name = "hard_swish"},
    [MF_MISH] = {.name = "mish"},
    [MF_ABS] = {.name = "abs", .on_integers = true, .cheap = true},
    [MF_SQRT] = {.name = "sqrt"},
    [MF_RELU_FMAX] = {"relu_fmax", 1, .cheap = true},
};
#define ONE(activation) 1,
_Static_assert(MF_COUNT(activations) == 1 + sizeof((char[]){MF_EACH_ACTIVATION(ONE)}),
               "each activation needs a row");

bool mf_is_cheap_activation(mf_activation activation) { return activations[activation].cheap; }

const char *mf_activation_name(mf_activation activation) {
    return (unsigned)activation < MF_COUNT(activations) ? activations[activation].name : NULL;
}

bool mf_keeps_integers(mf_activation activation, const mf_scalar given[2]) {
    if (!mf_activation_name(activation)) return true;
    return activations[activation].on_integers && given[0].kind <= MF_SCALAR_INTEGER &&
           given[1].kind <= MF_SCALAR_INTEGER;
}

mf_status mf_read_activation(const char *function, mf_activation activation,
                             const mf_scalar given[2], mf_dtype dtype, mf_stage *stage) {
    const char *name = activation == MF_ACTIVATION_NONE ? "none" : mf_activation_name(activation);
    if (!name) return MF_FAIL(MF_ERROR_VALUE, function, "unknown activation %d", (int)activation);
    if (activation &&
        (mf_is_complex(dtype) || (mf_is_integer(dtype) && !activations[activation].on_integers)))
        return MF_FAIL(
            MF_ERROR_TYPE, function,
            "activation %s does not apply to %s: convert to a real floating-point type first", name,
            mf_dtype_name(dtype));
    *stage = (mf_stage){.kind = MF_STAGE_ACTIVATION, .activation = activation};
    double *parameters = stage->parameters;
    int count = activations[activation].parameter_count;
    for (int i = 0; i < 2; i++) {
        parameters[i] = activations[activation].defaults[i];
        if (given[i].kind == MF_SCALAR_NONE) continue;
        if (i >= count)
            return MF_FAIL(
                MF_ERROR_VALUE, function,
                "activation %s takes %d parameter%s, but activation_parameters[%d] is given", name,
                count, count == 1 ? "" : "s", i);
        MF_TRY(mf_read_real(function, "activation_parameters", &given[i], &parameters[i]));
        if (isnan(parameters[i]))
            return MF_FAIL(MF_ERROR_VALUE, function, "activation_parameters[%d] of %s is NaN", i,
                           name);
    }
    return MF_OK;
}
