/* Operators as a graph's passes recognise them, where the pieces give another answer than the
 * public operator does. */
#pragma once

#include "matfuse/attention.h"
#include "matfuse/rows.h"

/* As a softmax does, it gives NaN for a query whose scores are all minus infinity. */
mf_status mf_spelled_attention(const mf_context *context, mf_tensor *out, const mf_tensor *query,
                               const mf_tensor *key, const mf_tensor *value,
                               const mf_attention_options *options);

/* A layer norm if `centred`, or else an RMS norm, that divides by the root. With a reciprocal,
 * 41 / 41 falls short of 1. */
mf_status mf_dividing_norm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                           const mf_norm_options *options, bool centred);
