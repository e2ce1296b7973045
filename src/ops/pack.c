/* Packs a weight from its values. */
#include "ops/packed.h"
#include "ops/private.h"

static mf_status check_group_size(const char *function, const mf_weight_format *format, int size) {
    if (!format->has_group_size)
        return MF_FAIL(MF_ERROR_VALUE, function, "group_size is %d, but only int4 has groups",
                       size);
    if (size < 32 || size > 512 || (size & (size - 1)))
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "group_size is %d, but must be 32, 64, 128, 256 or 512", size);
    return MF_OK;
}

mf_status mf_complete_pack_options(const char *function, mf_pack_options *options, mf_dtype dtype) {
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    if ((unsigned)options->quantize > MF_QUANTIZE_INT4)
        return MF_FAIL(MF_ERROR_VALUE, function, "unknown quantize %d", (int)options->quantize);
    if (options->quantize && !mf_is_plain_float(dtype))
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "weight is %s, but only f64, f32, bf16 and f16 can be quantised: cast it, "
                       "or pack it as it is",
                       mf_dtype_name(dtype));
    const mf_weight_format *format = mf_formats[options->quantize];
    MF_TRY(mf_check_input_quantization(function, options->quantize_input));
    if (options->quantize_input && !format->coding.kind)
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "quantize_input is int8, so quantize must be int8 or int4");
    if (options->group_size) return check_group_size(function, format, options->group_size);
    options->group_size = (int32_t)format->coding.group_blocks * MF_CODE_BLOCK;
    return MF_OK;
}

mf_status mf_pack(const mf_context *context, mf_tensor *packed, const mf_tensor *weight,
                  const mf_pack_options *options) {
    static const char function[] = "pack";
    MF_TRY(mf_begin_call(function, &context));
    if (!packed) return MF_FAIL(MF_ERROR_VALUE, function, "packed is NULL");
    MF_TRY(mf_check_matrix(function, "weight", weight, "out_features, in_features"));
    mf_pack_options chosen = options ? *options : (mf_pack_options){0};
    MF_TRY(mf_complete_pack_options(function, &chosen, weight->dtype));

    mf_packed header = mf_begin_packed(context, (int)chosen.quantize, weight->dtype,
                                       mf_rows_of(weight), mf_columns_of(weight));
    mf_stack_like(&header, weight);
    /* A float's negation stays a flag, which goes into each product's alpha. */
    mf_source_matrix values = mf_as_source(weight, MF_F32);
    uint32_t flags = values.matrix.flags & ~mf_factor_flags(weight);
    values.matrix.flags &= ~flags;
    if (!mf_has_codes(&header))
        return mf_make_words(function, context, &values, header, flags, packed);
    header.rounds_input = chosen.quantize_input;
    if (chosen.group_size) header.coding.group_blocks = chosen.group_size / MF_CODE_BLOCK;
    mf_code_source source = {
        .pack = mf_formats[header.format]->pack, .count = 1, .matrices = {values}};
    return mf_make_codes(function, context, &source, header, flags, packed, NULL);
}
