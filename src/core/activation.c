#include "core/activation.h"

#include "core/error.h"
#include "core/types.h"

#include <math.h>

static const struct {
    const char *name;
    int parameter_count;
    double defaults[2];
} activations[] = {
    [MF_RELU] = {.name = "relu"},
    [MF_GELU] = {.name = "gelu"},
    [MF_GELU_TANH] = {.name = "gelu_tanh"},
    [MF_SILU] = {.name = "silu"},
    [MF_SWISH] = {"swish", 1, {1}},
    [MF_SIGMOID] = {.name = "sigmoid"},
    [MF_TANH] = {.name = "tanh"},
    [MF_LEAKY_RELU] = {"leaky_relu", 1, {0.01}},
    [MF_CLIP] = {"clip", 2, {-INFINITY, INFINITY}},
    [MF_RELU6] = {.name = "relu6"},
    [MF_HARD_SIGMOID] = {"hard_sigmoid", 2, {1.0 / 6, 0.5}},
    [MF_HARD_SWISH] = {.name = "hard_swish"},
    [MF_MISH] = {.name = "mish"},
    [MF_ABS] = {.name = "abs"},
    [MF_SQRT] = {.name = "sqrt"},
};

const char *mf_activation_name(mf_activation activation) {
    return (unsigned)activation < MF_COUNT(activations) ? activations[activation].name : NULL;
}

mf_status mf_read_activation(const char *function, mf_activation activation,
                             const mf_scalar given[2], double parameters[2]) {
    const char *name = activation == MF_ACTIVATION_NONE ? "none" : mf_activation_name(activation);
    if (!name) return MF_FAIL(MF_ERROR_VALUE, function, "unknown activation %d", (int)activation);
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
