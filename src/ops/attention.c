/* Scaled dot-product attention. */
#include "core/error.h"

mf_status mf_attention(const mf_context *context, mf_tensor *out, const mf_tensor *query,
                       const mf_tensor *key, const mf_tensor *value,
                       const mf_attention_options *options) {
    (void)context, (void)out, (void)query, (void)key, (void)value, (void)options;
    return MF_FAIL(MF_ERROR_VALUE, "attention", "this operator is not built yet");
}
