/* Packs FP8 weights that have block scales. */
#include "ops/blocking.h"
#include "ops/packed.h"

static const char function[] = "pack_scaled";

static mf_status check_types(const mf_tensor *weight, const mf_tensor *scales) {
    if (!mf_is_fp8(weight->dtype))
        return MF_FAIL(MF_ERROR_TYPE, function, "weight is %s, but must be f8_e4m3fn or f8_e5m2",
                       mf_dtype_name(weight->dtype));
    if (scales->dtype != MF_U8 && !mf_is_plain_float(scales->dtype))
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "scales is %s, but must be f64, f32, bf16, f16, or E8M0, which u8 may hold",
                       mf_dtype_name(scales->dtype));
    return mf_check_e8m0(function, "scales", scales);
}

mf_status mf_pack_scaled(const mf_context *context, mf_tensor *packed, const mf_tensor *weight,
                         const mf_tensor *scales, const mf_pack_scaled_options *options) {
    MF_TRY(mf_begin_call(function, &context));
    if (!packed) return MF_FAIL(MF_ERROR_VALUE, function, "packed is NULL");
    if (options) MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    MF_TRY(mf_check_matrix(function, "weight", weight, "out_features, in_features"));
    MF_TRY(mf_check_tensor(function, "scales", scales, MF_INPUT_FLAGS, &(mf_span){0}));
    MF_TRY(check_types(weight, scales));
    bool stacked = weight->rank == 3;
    mf_scaled_factor factor = {.name = stacked ? "a stack" : "a weight",
                               .scales_name = "scales",
                               .outputs = mf_rows_of(weight),
                               .inputs = mf_columns_of(weight),
                               .is_weight = true,
                               .is_stack = stacked,
                               .count = weight->sizes[0]};
    mf_blocking blocking;
    MF_TRY(mf_find_blocking(function, &factor, scales, &blocking));

    mf_dtype scale_type = scales->dtype == MF_U8 ? MF_U8 : MF_F32;
    int format = mf_format_of_fp8(weight->dtype, scale_type);
    mf_packed header = mf_begin_packed(context, format, MF_F32, factor.outputs, factor.inputs);
    mf_stack_like(&header, weight);
    header.coding.group_blocks = mf_length_of_blocks(blocking) / MF_CODE_BLOCK;
    mf_tensor matrix = *scales;
    if (scales->rank != weight->rank) { /* one element */
        matrix.rank = 2;
        matrix.sizes[0] = matrix.sizes[1] = 1;
    }
    mf_code_source source = {
        .pack = mf_formats[format]->pack,
        .argument = &blocking,
        .count = 2,
        .matrices = {mf_as_source(weight, weight->dtype), mf_as_source(&matrix, scale_type)}};
    source.matrices[1].row_shift = blocking.output_shift;
    return mf_make_codes(function, context, &source, header, 0, packed, NULL);
}
