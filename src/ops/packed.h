/* What the functions that make and read packed weights share. */
#pragma once

#include "cpu/weights/pack.h"
#include "ops/call.h"

/* Checks a packed weight or its transpose, and gives its header. */
mf_status mf_check_packed(const char *function, const mf_tensor *tensor, const mf_packed **packed);

/* Checks a matrix that a weight is made from. `axes` says what its two axes are. */
mf_status mf_check_matrix(const char *function, const char *name, const mf_tensor *tensor,
                          const char *axes);

mf_status mf_check_input_quantization(const char *function, mf_quantization quantize_input);

/* A matrix's layout. It keeps only the flags that change its values. */
mf_matrix mf_as_matrix(const mf_tensor *tensor);

/* The header of a weight for this context, with its format's coding. */
mf_packed mf_begin_packed(const mf_context *context, int format, mf_dtype dtype, int64_t n,
                          int64_t k);

/* Each of these two sets `packed` only if it succeeds. `flags` are MF_NEGATE, or 0. */
mf_status mf_make_words(const char *function, const mf_context *context, const mf_matrix *weight,
                        mf_packed header, uint32_t flags, mf_tensor *packed);

/* `refused` is as for mf_pack_columns, or NULL if the packer refuses nothing. */
mf_status mf_make_codes(const char *function, const mf_context *context,
                        const mf_code_source *source, mf_packed header, uint32_t flags,
                        mf_tensor *packed, int64_t *refused);
