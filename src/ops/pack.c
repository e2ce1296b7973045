#include "ops/run.h"

mf_status mf_pack(const mf_context *context, mf_tensor *packed, const mf_tensor *weight,
                  const mf_pack_options *options) {
    MF_TRY(mf_begin_call("pack", &context));
    if (!packed) return MF_FAIL(MF_ERROR_VALUE, "pack", "packed is NULL");
    if (options)
        MF_TRY(mf_check_reserved("pack", "the options", options->reserved,
                                 MF_COUNT(options->reserved)));
    mf_span span;
    MF_TRY(mf_check_tensor("pack", "weight", weight, MF_INPUT_FLAGS, &span));
    if (weight->rank != 2)
        return MF_FAIL(MF_ERROR_SHAPE, "pack",
                       "weight has shape %s, but must have 2 axes: (out_features, in_features)",
                       mf_format_shape(weight).text);
    mf_packed *made = NULL;
    MF_TRY(mf_cpu_pack(context, weight, &made));
    *packed = (mf_tensor){.data = made,
                          .dtype = weight->dtype,
                          .rank = 2,
                          .flags = MF_PACKED | MF_READ_ONLY,
                          .sizes = {made->n, made->k},
                          .strides = {0, 1},
                          .owner = made};
    return MF_OK;
}
