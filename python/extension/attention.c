#include "attention.h"

static mf_status call_attention(entry_point Py_UNUSED(entry), const mf_context *context,
                                mf_tensor *out, const arguments *given) {
    mf_attention_options options = {
        .mask = given->tensors[3], .causal = given->causal, .scale = given->scalars[0]};
    return mf_attention(context, out, given->tensors[0], given->tensors[1], given->tensors[2],
                        &options);
}

static const family attention = {
    .call = call_attention,
    .options = {{"attn_mask", MASK, "None"},
                {"is_causal", CAUSAL, "False"},
                {"scale", SCALAR, "None"}},
    .positional_options = 1,
};

static mf_status call_rotary(entry_point Py_UNUSED(entry), const mf_context *context,
                             mf_tensor *out, const arguments *given) {
    mf_rotary_options options = {.interleaved = given->interleaved};
    return mf_rotary_embedding(context, out, given->tensors[0], given->tensors[1],
                               given->tensors[2], &options);
}

static const family rotary = {
    .call = call_rotary,
    .options = {{"interleaved", INTERLEAVED, "False"}},
    .elementwise = true,
    .outputs = OUT_ALONE,
};

/* clang-format off */
const operator_row attention_operators[] = {
    {"attention", {"query", "key", "value"}, &attention, {0},
     "softmax(scale * query @ key.T + attn_mask) @ value, without storing the scores.\n\n"
     "The shapes (..., l, d), (..., s, d) and (..., s, e) give (..., l, e). The heads of `key`\n"
     "and `value` may be any divisor of the query's. A bool mask says which scores to keep.\n"
     "With `is_causal`, query i sees the keys up to i, or up to i + s - l if it is\n"
     "'lower_right'. By default `scale` is 1 / sqrt(d). A query that sees no key gives zeros.\n"
     "A float32 query may have keys and values in float16 or bfloat16."},
    {"rotary_embedding", {"input", "cos", "sin"}, &rotary, {0},
     "Turn each pair (x, y) along the last axis into (x * cos - y * sin, y * cos + x * sin).\n\n"
     "Of d elements, pair i is i and i + d / 2, or 2i and 2i + 1 if `interleaved`. `cos` and\n"
     "`sin` have a value for each pair or for each element, and their leading axes broadcast\n"
     "to the input's. `out` may be `input`."},
    {0},
};
/* clang-format on */
