/* The rotary position embedding. */
#include "cpu/elementwise/elementwise.h"
#include "ops/fill.h"

static const char function[] = "rotary_embedding";

typedef struct rotary_call {
    mf_fill fill;
    mf_rotary problem;
} rotary_call;

static mf_status check_type(const char *name, mf_dtype dtype) {
    if (mf_is_plain_float(dtype)) return MF_OK;
    return MF_FAIL(MF_ERROR_TYPE, function, "%s is %s, but must be f64, f32, bf16 or f16: cast it",
                   name, mf_dtype_name(dtype));
}

static mf_status check_input(const char *name, const mf_tensor *tensor) {
    MF_TRY(mf_check_tensor(function, name, tensor, MF_INPUT_FLAGS, &(mf_span){0}));
    MF_TRY(check_type(name, tensor->dtype));
    if (tensor->rank) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function, "%s has shape (), but must have at least 1 axis",
                   name);
}

static int64_t last_size(const mf_tensor *tensor) { return tensor->sizes[tensor->rank - 1]; }

static mf_status check_table(const char *name, const mf_tensor *table, const mf_tensor *input) {
    MF_TRY(check_input(name, table));
    int64_t length = last_size(input);
    if (last_size(table) != length / 2 && last_size(table) != length)
        return MF_FAIL(MF_ERROR_SHAPE, function,
                       "input has shape %s and %s %s, but a table's last axis must have a value "
                       "for each pair or for each element",
                       mf_format_shape(input).text, name, mf_format_shape(table).text);
    mf_tensor leading = *table;
    leading.rank--;
    if (mf_broadcasts_to(&leading, input->rank - 1, input->sizes)) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "input has shape %s and %s %s, but a table's leading axes must broadcast to the "
                   "input's",
                   mf_format_shape(input).text, name, mf_format_shape(table).text);
}

static mf_status check_inputs(const mf_tensor *input, const mf_tensor *cos, const mf_tensor *sin) {
    MF_TRY(check_input("input", input));
    if (last_size(input) % 2)
        return MF_FAIL(MF_ERROR_SHAPE, function,
                       "input has shape %s, but its last axis must have an even size",
                       mf_format_shape(input).text);
    MF_TRY(check_table("cos", cos, input));
    MF_TRY(check_table("sin", sin, input));
    if (last_size(cos) == last_size(sin)) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "cos has shape %s and sin %s, but their last axes must have the same size",
                   mf_format_shape(cos).text, mf_format_shape(sin).text);
}

static mf_status compute(const mf_context *context, mf_fill *fill, const mf_tensor *out) {
    (void)out;
    return mf_cpu_rotary(context, &((rotary_call *)fill)->problem, fill->data, &fill->threads);
}

mf_status mf_rotary_embedding(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                              const mf_tensor *cos, const mf_tensor *sin,
                              const mf_rotary_options *options) {
    static const mf_rotary_options defaults;
    if (!options) options = &defaults;
    MF_TRY(mf_begin_call(function, &context));
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    MF_TRY(check_inputs(input, cos, sin));
    rotary_call call;
    char *data[MF_ROTARY_OPERANDS];
    mf_iteration *iteration = &call.problem.iteration;
    call.problem.function = function;
    call.problem.math = mf_types[input->dtype].accumulator;
    call.problem.interleaved = options->interleaved;
    call.problem.by_pair = last_size(cos) != last_size(input);
    /* Out has the input's shape, and takes its place once it is known. */
    mf_bind_tensors(iteration, data, MF_ROTARY_OPERANDS,
                    (const mf_tensor *[]){input, input, cos, sin});
    call.fill = (mf_fill){function, compute, iteration, data, .rank = input->rank};
    call.fill.in_place = MF_SOURCE;
    call.fill.method = "rows";
    MF_TRY(mf_check_out(function, out, (mf_place){0}, &iteration->operands[MF_TARGET].span));
    if (out->dtype != MF_DTYPE_NONE) MF_TRY(check_type("out", out->dtype));
    return mf_fill_out(context, &call.fill, out, input->dtype);
}
