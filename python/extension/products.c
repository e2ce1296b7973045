#include "products.h"

static const family plain = {.call = call_plain};

static mf_status call_adding(entry_point entry, const mf_context *context, mf_tensor *out,
                             const arguments *given) {
    const mf_scalar *parameters = given->activation.parameters;
    mf_addmm_options options = {.beta = given->scalars[0],
                                .alpha = given->scalars[1],
                                .activation = given->activation.kind,
                                .activation_parameters = {parameters[0], parameters[1]}};
    return entry.adding(context, out, given->tensors[0], given->tensors[1], given->tensors[2],
                        &options);
}

static const family adding = {
    .call = call_adding,
    .options = {{"beta", SCALAR, "1"}, {"alpha", SCALAR, "1"}, {"activation", ACTIVATION, "None"}},
    .first_factor = 1,
    .has_in_place = true,
};

static mf_status call_linear(entry_point Py_UNUSED(entry), const mf_context *context,
                             mf_tensor *out, const arguments *given) {
    const mf_scalar *parameters = given->activation.parameters;
    mf_linear_options options = {.bias = given->tensors[2],
                                 .activation = given->activation.kind,
                                 .activation_parameters = {parameters[0], parameters[1]},
                                 .gate = given->tensors[3],
                                 .residual = given->tensors[4]};
    return mf_linear(context, out, given->tensors[0], given->tensors[1], &options);
}

static const family linear = {
    .call = call_linear,
    .options = {{"bias", TENSOR, "None"},
                {"activation", ACTIVATION, "None"},
                {"gate", TENSOR, "None"},
                {"residual", TENSOR, "None"}},
    .positional_options = 1,
};

static mf_status call_grouped(entry_point Py_UNUSED(entry), const mf_context *context,
                              mf_tensor *out, const arguments *given) {
    const mf_scalar *parameters = given->activation.parameters;
    mf_grouped_mm_options options = {.offs = given->tensors[2],
                                     .bias = given->tensors[3],
                                     .activation = given->activation.kind,
                                     .activation_parameters = {parameters[0], parameters[1]},
                                     .gate = given->tensors[4],
                                     .residual = given->tensors[5]};
    return mf_grouped_mm(context, out, given->tensors[0], given->tensors[1], &options);
}

static const family grouped = {
    .call = call_grouped,
    .options = {{"offs", INDICES, "None"},
                {"bias", TENSOR, "None"},
                {"activation", ACTIVATION, "None"},
                {"gate", TENSOR, "None"},
                {"residual", TENSOR, "None"}},
};

static mf_status call_scaled(entry_point Py_UNUSED(entry), const mf_context *context,
                             mf_tensor *out, const arguments *given) {
    mf_scaled_mm_options options = {.scale_a = given->tensors[2],
                                    .scale_b = given->tensors[3],
                                    .bias = given->tensors[4],
                                    .scale_result = given->tensors[5],
                                    .amax = given->amax,
                                    .use_fast_accum = given->fast_accum};
    return mf_scaled_mm(context, out, given->tensors[0], given->tensors[1], &options);
}

static const family scaled = {
    .call = call_scaled,
    .options = {{"scale_a", SCALE, "None"},
                {"scale_b", SCALE, "None"},
                {"bias", TENSOR, "None"},
                {"scale_result", SCALE, "None"},
                {"use_fast_accum", FAST_ACCUM, "False"},
                {"return_amax", RETURN_AMAX, "False"}},
    .positional_options = 2,
};

#define ZERO_SCALES                                                            \
    "\n\n`input` broadcasts to the product's shape. If `beta` is 0 it is not " \
    "read,\nand if `alpha` is 0 the factors are not read."

/* clang-format off */
const operator_row product_operators[] = {
    {"matmul", {"input", "other"}, &plain, {.plain = mf_matmul},
     "(..., m, k) @ (..., k, n) gives (..., m, n), and the leading axes broadcast.\n\n"
     "A vector is one row on the left and one column on the right, and that axis\n"
     "is dropped from the result."},
    {"mm", {"input", "mat2"}, &plain, {.plain = mf_mm},
     "(m, k) @ (k, n) gives (m, n)."},
    {"bmm", {"input", "mat2"}, &plain, {.plain = mf_bmm},
     "(batch, m, k) @ (batch, k, n) gives (batch, m, n), with no broadcasting."},
    {"mv", {"input", "vec"}, &plain, {.plain = mf_mv},
     "(m, k) @ (k,) gives (m,)."},
    {"dot", {"input", "tensor"}, &plain, {.plain = mf_dot},
     "(k,) @ (k,) gives an array of rank 0."},
    {"vdot", {"input", "other"}, &plain, {.plain = mf_vdot},
     "dot() with `input` conjugated."},
    {"addmm", {"input", "mat1", "mat2"}, &adding, {.adding = mf_addmm},
     "activation(beta * input + alpha * mm(mat1, mat2))" ZERO_SCALES},
    {"baddbmm", {"input", "batch1", "batch2"}, &adding, {.adding = mf_baddbmm},
     "activation(beta * input + alpha * bmm(batch1, batch2))" ZERO_SCALES},
    {"addbmm", {"input", "batch1", "batch2"}, &adding, {.adding = mf_addbmm},
     "activation(beta * input + alpha * bmm(batch1, batch2).sum(0))" ZERO_SCALES},
    {"addmv", {"input", "mat", "vec"}, &adding, {.adding = mf_addmv},
     "activation(beta * input + alpha * mv(mat, vec))" ZERO_SCALES},
    {"linear", {"input", "weight"}, &linear, {0},
     "activation(input @ weight.T + bias) * gate + residual, as one fused product.\n\n"
     "`input` is (..., in_features). `weight` is (out_features, in_features), and\n"
     "may come from pack(). `bias`, `gate` and `residual` broadcast to the result."},
    {"grouped_mm", {"mat_a", "mat_b"}, &grouped, {0},
     "Products of different sizes as one job, such as those of a mixture of experts.\n\n"
     "`offs` has each group's end along the axis that is cut:\n\n"
     "    (m, k) and (groups, k, n) cut m, and give (m, n)\n"
     "    (groups, m, k) and (k, n) cut n, and give (m, n)\n"
     "    (m, k) and (k, n) cut k, and give (groups, m, n)\n"
     "    (groups, m, k) and (groups, k, n) take no `offs`, and are bmm()\n\n"
     "`mat_b` may be the mT of a packed stack. `bias` is (groups, n), or broadcasts to\n"
     "that. The result is t * gate + residual, where t is activation(product + bias)\n"
     "in the groups, and 0 past the last of them."},
    {"int_mm", {"input", "mat2"}, &plain, {.plain = mf_int_mm},
     "mm() of an int8 or uint8 `input` and an int8 `mat2`, with an exact int32 result."},
    {"scaled_mm", {"input", "mat2"}, &scaled, {0},
     "scale_result * t, where t = scale_a * scale_b * mm(input, mat2) + bias.\n\n"
     "The factors are of either FP8 type, or as for int_mm(). A scale is a number, or\n"
     "float32 with one element; `scale_a` may also be (m, 1), and `scale_b` (1, n).\n\n"
     "FP8 factors also take a scale for each block of k: `scale_a` of shape (m, k / 32)\n"
     "or (m, k / 128), and `scale_b` of shape (k / 32, n), (k / 128, n) or\n"
     "(k / 128, n / 128), each rounded up. So with `weight.T`, pass `scales.T`. Their\n"
     "scales may be E8M0 too: float8_e8m0fnu, or uint8 that holds it.\n\n"
     "The result is float32, bfloat16, float16 or FP8, which saturates: by default\n"
     "the type of an FP8 `input`, and float32 for integers. `return_amax` gives\n"
     "(result, max |t|). `use_fast_accum` changes nothing on the CPU."},
    {0},
};
/* clang-format on */
