#include "pointwise.h"

#include "types.h"

/* What most of the families here share. */
#define ELEMENTWISE .elementwise = true, .outputs = OUT_ALONE

enum { FIRST_TWO = 1 | 2, THIRD = 4 };

static mf_status call_copy(entry_point Py_UNUSED(entry), const mf_context *context, mf_tensor *out,
                           const arguments *given) {
    return mf_copy(context, out, given->tensors[0]);
}

static const family copy = {.call = call_copy, ELEMENTWISE};

static const family cast = {
    .call = call_copy,
    .elementwise = true,
    .options = {{"dtype", OUT_DTYPE, NULL}},
    .positional_options = 1,
    .outputs = NO_OUT,
};

static mf_status call_sum(entry_point entry, const mf_context *context, mf_tensor *out,
                          const arguments *given) {
    mf_add_options options = {.alpha = given->scalars[0]};
    return entry.sum(context, out, given->tensors[0], given->tensors[1], &options);
}

static const family sum = {
    .call = call_sum,
    .options = {{"alpha", SCALAR, "1"}},
    .numbers = FIRST_TWO,
    .has_in_place = true,
    ELEMENTWISE,
};

static const family binary = {
    .call = call_plain,
    .numbers = FIRST_TWO,
    .has_in_place = true,
    ELEMENTWISE,
};

static mf_status call_addcmul(entry_point entry, const mf_context *context, mf_tensor *out,
                              const arguments *given) {
    mf_addcmul_options options = {.value = given->scalars[0]};
    return entry.addcmul(context, out, given->tensors[0], given->tensors[1], given->tensors[2],
                         &options);
}

static const family addcmul = {
    .call = call_addcmul,
    .options = {{"value", SCALAR, "1"}},
    .has_in_place = true,
    ELEMENTWISE,
};

static mf_status call_lerp(entry_point Py_UNUSED(entry), const mf_context *context, mf_tensor *out,
                           const arguments *given) {
    return mf_lerp(context, out, given->tensors[0], given->tensors[1], given->tensors[2]);
}

static const family lerp = {.call = call_lerp, .numbers = THIRD, .has_in_place = true, ELEMENTWISE};

static mf_status call_activate(entry_point Py_UNUSED(entry), const mf_context *context,
                               mf_tensor *out, const arguments *given) {
    return mf_activate(context, out, given->tensors[0], given->activation.kind,
                       given->activation.parameters);
}

static const family activate = {
    .call = call_activate,
    .options = {{"activation", ACTIVATION, NULL}},
    .positional_options = 1,
    ELEMENTWISE,
};

/* The row names the activation, unless an option has chosen another form of it. */
static mf_status call_named(entry_point entry, const mf_context *context, mf_tensor *out,
                            const arguments *given) {
    mf_activation kind = given->activation.kind ? given->activation.kind : entry.activation;
    return mf_activate(context, out, given->tensors[0], kind, given->scalars);
}

static const family named = {.call = call_named, ELEMENTWISE};

static const family gelu = {
    .call = call_named,
    .options = {{"approximate", APPROXIMATE, "'none'"}},
    ELEMENTWISE,
};

static const family swish = {
    .call = call_named,
    .options = {{"beta", SCALAR, "1"}},
    .positional_options = 1,
    ELEMENTWISE,
};

static const family relu_fmax = {
    .call = call_named,
    .options = {{"min", SCALAR, "0"}},
    .positional_options = 1,
    ELEMENTWISE,
};

static const family leaky_relu = {
    .call = call_named,
    .options = {{"negative_slope", SCALAR, "0.01"}},
    .positional_options = 1,
    ELEMENTWISE,
};

static const family clip = {
    .call = call_named,
    .options = {{"min", SCALAR, "None"}, {"max", SCALAR, "None"}},
    .positional_options = 2,
    ELEMENTWISE,
};

static const family hard_sigmoid = {
    .call = call_named,
    .options = {{"slope", SCALAR, "None"}, {"offset", SCALAR, "None"}},
    .positional_options = 2,
    ELEMENTWISE,
};

/* Unlike clip, PyTorch's hardtanh wants its bounds in order, and truncates them for integers. */
static bool prepare_hardtanh(arguments *given) {
    uint8_t code = type_of_dtype(given->tensors[0]->dtype)->dlpack.code;
    double values[2];
    for (int i = 0; i < 2; i++) {
        mf_scalar *bound = &given->scalars[i];
        if (bound->kind == MF_SCALAR_NONE) *bound = mf_integer(i ? 1 : -1);
        values[i] = bound->kind == MF_SCALAR_INTEGER ? (double)bound->integer : bound->real;
        if ((code == DL_INT || code == DL_UINT) && bound->kind == MF_SCALAR_REAL &&
            fabs(bound->real) < 0x1p63)
            *bound = mf_integer((int64_t)bound->real);
    }
    if (!(values[0] > values[1])) return true;
    refuse(PyExc_ValueError, (site){"hardtanh", "min_val"}, "is greater than max_val");
    return false;
}

static const family hardtanh = {
    .call = call_named,
    .prepare = prepare_hardtanh,
    .options = {{"min_val", SCALAR, "-1"}, {"max_val", SCALAR, "1"}},
    .positional_options = 2,
    ELEMENTWISE,
};

static mf_status call_chain(entry_point Py_UNUSED(entry), const mf_context *context, mf_tensor *out,
                            const arguments *given) {
    return mf_chain(context, out, given->tensors[0], given->step_count, given->steps);
}

static const family chain = {
    .call = call_chain,
    .options = {{"*steps", STEPS, NULL}},
    .positional_options = 1,
    ELEMENTWISE,
};

static mf_status call_softmax(entry_point Py_UNUSED(entry), const mf_context *context,
                              mf_tensor *out, const arguments *given) {
    return mf_softmax(context, out, given->tensors[0], given->axis);
}

static const family softmax = {
    .call = call_softmax,
    .options = {{"dim", AXIS, NULL}},
    .positional_options = 1,
    ELEMENTWISE,
};

static mf_status call_layer_norm(entry_point Py_UNUSED(entry), const mf_context *context,
                                 mf_tensor *out, const arguments *given) {
    mf_norm_options options = {.axis_count = given->row_rank,
                               .weight = given->tensors[1],
                               .bias = given->tensors[2],
                               .residual = given->tensors[3],
                               .eps = given->scalars[0]};
    return mf_layer_norm(context, out, given->tensors[0], &options);
}

static const family layer_norm = {
    .call = call_layer_norm,
    .options = {{"normalized_shape", ROW_SHAPE, NULL},
                {"weight", TENSOR, "None"},
                {"bias", TENSOR, "None"},
                {"eps", SCALAR, "1e-05"},
                {"residual", TENSOR, "None"}},
    .positional_options = 4,
    ELEMENTWISE,
};

static mf_status call_rms_norm(entry_point Py_UNUSED(entry), const mf_context *context,
                               mf_tensor *out, const arguments *given) {
    mf_norm_options options = {.axis_count = given->row_rank,
                               .weight = given->tensors[1],
                               .residual = given->tensors[2],
                               .eps = given->scalars[0]};
    return mf_rms_norm(context, out, given->tensors[0], &options);
}

static const family rms_norm = {
    .call = call_rms_norm,
    .options = {{"normalized_shape", ROW_SHAPE, NULL},
                {"weight", TENSOR, "None"},
                {"eps", SCALAR, "None"},
                {"residual", TENSOR, "None"}},
    .positional_options = 3,
    ELEMENTWISE,
};

#define PROMOTES "\n\nThe operands broadcast together, and their types are promoted as in PyTorch."
#define ROW_OF_A_NORM                                                              \
    "\n\nx is input + residual, and a row is its last axes, whose sizes must be\n" \
    "`normalized_shape`."

/* clang-format off */
const operator_row pointwise_operators[] = {
    {"cast", {"input"}, &cast, {0},
     "A new array of the type `dtype`, and of the same kind as `input`.\n\n"
     "A cast rounds once, to nearest even, and overflows to infinity, or to NaN in\n"
     "float8_e4m3fn. Floats become integers by dropping the fraction, integers wrap,\n"
     "and a complex number loses its imaginary part."},
    {"copy", {"input"}, &copy, {0},
     "Copy `input`, which broadcasts to the shape of `out` and is cast to its type."},
    {"add", {"input", "other"}, &sum, {.sum = mf_add},
     "input + alpha * other" PROMOTES},
    {"sub", {"input", "other"}, &sum, {.sum = mf_sub},
     "input - alpha * other" PROMOTES},
    {"mul", {"input", "other"}, &binary, {.plain = mf_mul},
     "input * other" PROMOTES},
    {"div", {"input", "other"}, &binary, {.plain = mf_div},
     "input / other. Integers give float32." PROMOTES},
    {"addcmul", {"input", "tensor1", "tensor2"}, &addcmul, {.addcmul = mf_addcmul},
     "input + value * tensor1 * tensor2" PROMOTES},
    {"addcdiv", {"input", "tensor1", "tensor2"}, &addcmul, {.addcmul = mf_addcdiv},
     "input + value * tensor1 / tensor2. The two must not both be integers." PROMOTES},
    {"lerp", {"input", "end", "weight"}, &lerp, {0},
     "input + weight * (end - input), which is exact at weights of 0 and 1." PROMOTES},

    {"activate", {"input"}, &activate, {0},
     "Apply an activation: a name such as 'relu', or a tuple such as ('leaky_relu', 0.1)."},
    {"relu", {"input"}, &named, {.activation = MF_RELU}, "max(input, 0)"},
    {"relu_fmax", {"input"}, &relu_fmax, {.activation = MF_RELU_FMAX},
     "fmax(input, min), which gives `min` for NaN, as Paddle's relu gives 0."},
    {"relu6", {"input"}, &named, {.activation = MF_RELU6}, "min(max(input, 0), 6)"},
    {"leaky_relu", {"input"}, &leaky_relu, {.activation = MF_LEAKY_RELU},
     "input, or negative_slope * input where that is negative."},
    {"gelu", {"input"}, &gelu, {.activation = MF_GELU},
     "input * (1 + erf(input / sqrt(2))) / 2, or gelu_tanh() if `approximate` is 'tanh'."},
    {"gelu_tanh", {"input"}, &named, {.activation = MF_GELU_TANH},
     "input * (1 + tanh(sqrt(2 / pi) * (input + 0.044715 * input**3))) / 2"},
    {"silu", {"input"}, &named, {.activation = MF_SILU}, "input * sigmoid(input)"},
    {"swish", {"input"}, &swish, {.activation = MF_SWISH}, "input * sigmoid(beta * input)"},
    {"sigmoid", {"input"}, &named, {.activation = MF_SIGMOID}, "1 / (1 + exp(-input))"},
    {"tanh", {"input"}, &named, {.activation = MF_TANH}, "The hyperbolic tangent."},
    {"mish", {"input"}, &named, {.activation = MF_MISH}, "input * tanh(log(1 + exp(input)))"},
    {"clip", {"input"}, &clip, {.activation = MF_CLIP},
     "Raise `input` to the number `min`, then lower it to `max`. None is no bound."},
    {"clamp", {"input"}, &clip, {.activation = MF_CLIP}, "Another name for clip()."},
    {"hardtanh", {"input"}, &hardtanh, {.activation = MF_CLIP},
     "clip(input, min_val, max_val). For integers the bounds lose their fractions."},
    {"hard_sigmoid", {"input"}, &hard_sigmoid, {.activation = MF_HARD_SIGMOID},
     "clip(slope * input + offset, 0, 1). By default `slope` is 1/6 and `offset` 1/2."},
    {"hardsigmoid", {"input"}, &named, {.activation = MF_HARD_SIGMOID},
     "PyTorch's name for hard_sigmoid() with its defaults."},
    {"hard_swish", {"input"}, &named, {.activation = MF_HARD_SWISH},
     "input * hard_sigmoid(input)"},
    {"hardswish", {"input"}, &named, {.activation = MF_HARD_SWISH},
     "PyTorch's name for hard_swish()."},
    {"abs", {"input"}, &named, {.activation = MF_ABS}, "The magnitude of real numbers."},
    {"sqrt", {"input"}, &named, {.activation = MF_SQRT}, "The square root of real numbers."},

    {"chain", {"input"}, &chain, {0},
     "Apply up to 8 steps in order, in one pass over memory, and round once.\n\n"
     "A step is an activation, as for activate(), or ('add', x), ('sub', x), ('mul', x)\n"
     "or ('div', x), where x is an array or a number." PROMOTES},

    {"softmax", {"input"}, &softmax, {0},
     "exp(input) / sum(exp(input)) along the axis `dim`."},
    {"layer_norm", {"input"}, &layer_norm, {0},
     "(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, for each row." ROW_OF_A_NORM},
    {"rms_norm", {"input"}, &rms_norm, {0},
     "x / sqrt(mean(x**2) + eps) * weight, for each row." ROW_OF_A_NORM
     " By default `eps` is the epsilon of float32, or of float64\nfor that type."},
    {0},
};
/* clang-format on */
