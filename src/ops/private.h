/* What graphs need of the operators, beyond the public API. */
#pragma once

#include "core/rows.h"

/* These two give the answer of the pieces that a pass has recognised. `blind` is the result of a
 * query whose scores are all minus infinity: 0 in mf_attention, and NaN in a softmax. A norm that
 * `divides` by its root makes 41 / 41 exactly 1, which a reciprocal does not. */
mf_status mf_attention_with(float blind, const mf_context *context, mf_tensor *out,
                            const mf_tensor *query, const mf_tensor *key, const mf_tensor *value,
                            const mf_attention_options *options);
mf_status mf_norm_with(mf_row_kind kind, bool divides, const mf_context *context, mf_tensor *out,
                       const mf_tensor *input, const mf_norm_options *options);

/* Whether two packed weights have codes, and differ only in their outputs. */
bool mf_can_join_packed(const mf_tensor *one, const mf_tensor *other);

/* Makes one packed weight of the outputs of such weights, in order. Each may be transposed. The
 * result is not, and is released with mf_free. */
mf_status mf_join_packed(const char *function, const mf_context *context, mf_tensor *packed,
                         const mf_tensor *const parts[], int count);

/* Checks the options for a weight of this type, and fills in their defaults. */
mf_status mf_complete_pack_options(const char *function, mf_pack_options *options, mf_dtype dtype);
