/* Makes packed weights, and reads them back. A weight that is made is released with mf_release. Its
 * `header` has all but its strides and its size. */
#pragma once

#include "core/tensor.h"
#include "cpu/weights/format.h"

/* A matrix that a weight is made from, or the first of a stack's. */
typedef struct mf_source_matrix {
    mf_matrix matrix;
    int64_t columns;
    mf_dtype read_as; /* by a packer of codes */
    int row_shift;    /* an output's row is its index, shifted right by this */
    int64_t next;     /* the bytes to the next of a stack's */
} mf_source_matrix;

static inline mf_matrix mf_source_at(const mf_source_matrix *source, int64_t index) {
    mf_matrix matrix = source->matrix;
    if (index) matrix.data += index * source->next;
    return matrix;
}

/* Packs a weight of n x k as words: in panels or in plain columns, as the header says. A narrow one
 * may take the half of its set. */
mf_status mf_pack_words(const char *function, const mf_context *context,
                        const mf_source_matrix *weight, mf_packed header, mf_packed **packed);

typedef struct mf_code_source {
    mf_column_packer *pack;
    const void *argument;
    int count;
    mf_source_matrix matrices[3];
} mf_code_source;

/* Packs a weight as codes. If the packer refuses an output, `refused` is the first such, counted
 * through a stack, and nothing is made. Otherwise it is -1. */
mf_status mf_pack_columns(const char *function, const mf_context *context,
                          const mf_code_source *source, mf_packed header, mf_packed **packed,
                          int64_t *refused);

/* Memory for a weight or a stack whose header is complete. It writes every header. */
mf_status mf_allocate_packed(const char *function, const mf_context *context,
                             const mf_packed *header, mf_packed **packed);

/* Refuses a weight that is too large once it has whole panels of this width. */
mf_status mf_check_packed_size(const char *function, const mf_packed *header, int64_t width);

/* Converts one output's weights into the first row of `to`. */
void mf_unpack_output(const mf_packed *packed, int64_t output, const mf_matrix *to);
