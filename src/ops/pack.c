#include "cpu/product/methods/dots.h"
#include "ops/call.h"
#include "ops/private.h"

mf_status mf_complete_pack_options(const char *function, mf_pack_options *options, mf_dtype dtype) {
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    if ((unsigned)options->quantize >= mf_format_count)
        return MF_FAIL(MF_ERROR_VALUE, function, "unknown quantize %d", (int)options->quantize);
    if (options->quantize && !mf_is_plain_float(dtype))
        return MF_FAIL(MF_ERROR_TYPE, function,
                       "weight is %s, but only f64, f32, bf16 and f16 can be quantised: cast it, "
                       "or pack it as it is",
                       mf_dtype_name(dtype));
    const mf_weight_format *format = mf_formats[options->quantize];
    int group = options->group_size;
    if (group && !format->group_size)
        return MF_FAIL(MF_ERROR_VALUE, function, "group_size is %d, but only int4 has groups",
                       group);
    if (group && (group < 32 || group > 512 || (group & (group - 1))))
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "group_size is %d, but must be 32, 64, 128, 256 or 512", group);
    if (!group) options->group_size = format->group_size;
    return MF_OK;
}

mf_status mf_pack(const mf_context *context, mf_tensor *packed, const mf_tensor *weight,
                  const mf_pack_options *options) {
    MF_TRY(mf_begin_call("pack", &context));
    if (!packed) return MF_FAIL(MF_ERROR_VALUE, "pack", "packed is NULL");

    mf_span span;
    MF_TRY(mf_check_tensor("pack", "weight", weight, MF_INPUT_FLAGS, &span));
    if (weight->rank != 2)
        return MF_FAIL(MF_ERROR_SHAPE, "pack",
                       "weight has shape %s, but must have 2 axes: (out_features, in_features)",
                       mf_format_shape(weight).text);
    mf_pack_options chosen = options ? *options : (mf_pack_options){0};
    MF_TRY(mf_complete_pack_options("pack", &chosen, weight->dtype));
    mf_packed header = {.mark = MF_PACKED_MARK,
                        .n = weight->sizes[0],
                        .k = weight->sizes[1],
                        .dtype = weight->dtype,
                        .isa = mf_cpu_kernel_set(context, MF_ISA_BEST)->isa,
                        .format = chosen.quantize,
                        .group_size = chosen.group_size};
    header.in_panels = mf_wants_panels(context, &header);
    mf_packed *made = NULL;
    MF_TRY(mf_cpu_pack(context, weight, header, &made));
    *packed = (mf_tensor){.data = made,
                          .dtype = weight->dtype,
                          .rank = 2,
                          .flags = MF_PACKED | MF_READ_ONLY |
                                   (weight->flags & MF_NEGATE & ~mf_factor_flags(weight)),
                          .sizes = {made->n, made->k},
                          .strides = {0, 1},
                          .owner = made};
    return MF_OK;
}
