/* The product operators. Each only names its arguments and fills in the general product. */
#include "ops/cache.h"

mf_status mf_product(const mf_context *context, mf_tensor *out, const mf_tensor *a,
                     const mf_tensor *b, const mf_product_options *options) {
    static const mf_operator op = MF_GENERAL_PRODUCT("product");
    return mf_call_operator(&op, context, out, a, b, options);
}

mf_status mf_matmul(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                    const mf_tensor *other) {
    static const mf_operator op = {"matmul", "input", "other", .a_rank = 0, .b_rank = 0};
    return mf_call_operator(&op, context, out, input, other, NULL);
}

mf_status mf_mm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                const mf_tensor *mat2) {
    static const mf_operator op = {"mm", "input", "mat2", .a_rank = 2, .b_rank = 2};
    return mf_call_operator(&op, context, out, input, mat2, NULL);
}

mf_status mf_bmm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                 const mf_tensor *mat2) {
    static const mf_operator op = {"bmm", "input", "mat2", .a_rank = 3, .b_rank = 3};
    return mf_call_operator(&op, context, out, input, mat2, NULL);
}

mf_status mf_mv(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                const mf_tensor *vec) {
    static const mf_operator op = {"mv", "input", "vec", .a_rank = 2, .b_rank = 1};
    return mf_call_operator(&op, context, out, input, vec, NULL);
}

mf_status mf_dot(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                 const mf_tensor *tensor) {
    static const mf_operator op = {"dot", "input", "tensor", .a_rank = 1, .b_rank = 1};
    return mf_call_operator(&op, context, out, input, tensor, NULL);
}

mf_status mf_vdot(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                  const mf_tensor *other) {
    static const mf_operator op = {"vdot", "input", "other", .a_rank = 1, .b_rank = 1};
    if (!input || !mf_is_complex(input->dtype))
        return mf_call_operator(&op, context, out, input, other, NULL);
    mf_tensor conjugate = *input;
    conjugate.flags ^= MF_CONJUGATE;
    return mf_call_operator(&op, context, out, &conjugate, other, NULL);
}

static mf_status add_product(const mf_operator *op, const mf_context *context, mf_tensor *out,
                             const mf_tensor *input, const mf_tensor *a, const mf_tensor *b,
                             const mf_addmm_options *options, bool sum_batch) {
    static const mf_addmm_options defaults;
    if (!options) options = &defaults;
    MF_TRY(MF_CHECK_RESERVED(op->name, "the options", options));
    if (!input) return MF_FAIL(MF_ERROR_VALUE, op->name, "input is NULL");
    mf_step step = mf_activation_step(options->activation, options->activation_parameters);
    mf_product_options general = {.alpha = options->alpha,
                                  .beta = options->beta,
                                  .addend = input,
                                  .steps = &step,
                                  .step_count = 1,
                                  .sum_batch = sum_batch};
    return mf_call_operator(op, context, out, a, b, &general);
}

mf_status mf_addmm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                   const mf_tensor *mat1, const mf_tensor *mat2, const mf_addmm_options *options) {
    static const mf_operator op = {"addmm", "mat1", "mat2", "input", .a_rank = 2, .b_rank = 2};
    return add_product(&op, context, out, input, mat1, mat2, options, false);
}

mf_status mf_baddbmm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                     const mf_tensor *batch1, const mf_tensor *batch2,
                     const mf_addmm_options *options) {
    static const mf_operator op = {"baddbmm", "batch1",    "batch2",
                                   "input",   .a_rank = 3, .b_rank = 3};
    return add_product(&op, context, out, input, batch1, batch2, options, false);
}

mf_status mf_addbmm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                    const mf_tensor *batch1, const mf_tensor *batch2,
                    const mf_addmm_options *options) {
    static const mf_operator op = {"addbmm", "batch1", "batch2", "input", .a_rank = 3, .b_rank = 3};
    return add_product(&op, context, out, input, batch1, batch2, options, true);
}

mf_status mf_addmv(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                   const mf_tensor *mat, const mf_tensor *vec, const mf_addmm_options *options) {
    static const mf_operator op = {"addmv", "mat", "vec", "input", .a_rank = 2, .b_rank = 1};
    return add_product(&op, context, out, input, mat, vec, options, false);
}

mf_status mf_linear(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                    const mf_tensor *weight, const mf_linear_options *options) {
    const char *names[3] = {"activation"};
    const mf_operator op = {"linear", "input", "weight", .b_transposed = true, .steps = names};
    if (!options) return mf_call_operator(&op, context, out, input, weight, NULL);
    MF_TRY(MF_CHECK_RESERVED(op.name, "the options", options));
    mf_step steps[3];
    steps[0] = mf_activation_step(options->activation, options->activation_parameters);
    int count = 1 + mf_gate_and_residual(options->gate, options->residual, steps + 1, names + 1);
    mf_product_options general = {.bias = options->bias, .steps = steps, .step_count = count};
    return mf_call_operator(&op, context, out, input, weight, &general);
}

mf_status mf_int_mm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                    const mf_tensor *mat2) {
    static const mf_operator op = {"int_mm",    "input",     "mat2",
                                   .a_rank = 2, .b_rank = 2, .types = MF_BYTE_TYPES};
    return mf_call_operator(&op, context, out, input, mat2, NULL);
}

mf_status mf_scaled_mm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                       const mf_tensor *mat2, const mf_scaled_mm_options *options) {
    static const mf_operator op = {"scaled_mm", "input",     "mat2",
                                   .a_rank = 2, .b_rank = 2, .types = MF_SCALED_TYPES};
    if (!options) return mf_call_operator(&op, context, out, input, mat2, NULL);
    MF_TRY(MF_CHECK_RESERVED(op.name, "the options", options));
    mf_product_options general = {.use_fast_accum = options->use_fast_accum,
                                  .scale_a = options->scale_a,
                                  .scale_b = options->scale_b,
                                  .bias = options->bias,
                                  .scale_result = options->scale_result,
                                  .amax = options->amax};
    return mf_call_operator(&op, context, out, input, mat2, &general);
}
