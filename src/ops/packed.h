/* What the functions that make and read packed weights share. */
#pragma once

#include "cpu/weights/pack.h"
#include "ops/call.h"

/* Checks a packed weight, a stack or the transpose of either, and gives its header. */
mf_status mf_check_packed(const char *function, const mf_tensor *tensor, const mf_packed **packed);

/* Checks a matrix that a weight is made from, or a stack of them. `axes` names the last two. */
mf_status mf_check_matrix(const char *function, const char *name, const mf_tensor *tensor,
                          const char *axes);

/* Checks that two such tensors are both matrices, or stacks of as many. */
mf_status mf_check_same_stack(const char *function, const char *name, const mf_tensor *tensor,
                              const char *other_name, const mf_tensor *other);

static inline int64_t mf_rows_of(const mf_tensor *matrix) {
    return matrix->sizes[matrix->rank - 2];
}

static inline int64_t mf_columns_of(const mf_tensor *matrix) {
    return matrix->sizes[matrix->rank - 1];
}

mf_status mf_check_input_quantization(const char *function, mf_quantization quantize_input);

/* Such a tensor's layout. It keeps only the flags that change its values. */
mf_source_matrix mf_as_source(const mf_tensor *tensor, mf_dtype read_as);

/* The header of a weight for this context, with its format's coding. */
mf_packed mf_begin_packed(const mf_context *context, int format, mf_dtype dtype, int64_t n,
                          int64_t k);

/* Makes the header a stack's, if the tensor that it is packed from is one. */
void mf_stack_like(mf_packed *header, const mf_tensor *source);

/* Each of these two sets `packed` only if it succeeds. `flags` are MF_NEGATE, or 0. */
mf_status mf_make_words(const char *function, const mf_context *context,
                        const mf_source_matrix *weight, mf_packed header, uint32_t flags,
                        mf_tensor *packed);

/* `refused` is as for mf_pack_columns, or NULL if the packer refuses nothing. */
mf_status mf_make_codes(const char *function, const mf_context *context,
                        const mf_code_source *source, mf_packed header, uint32_t flags,
                        mf_tensor *packed, int64_t *refused);
