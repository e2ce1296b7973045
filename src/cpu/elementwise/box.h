/* A box is a chunk of any rank. Where axes are short, a rectangle of two of them is too small to
 * repay a kernel's call. A box of many is copied to a dense room, and the kernel runs there. */
#pragma once

#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/iterator.h"

/* One operand's elements, in the order that they have in the room. */
typedef struct mf_box {
    char *data;
    mf_dtype dtype;
    uint32_t flags;
    int rank; /* at least 1, and as low as the strides allow */
    int64_t count;
    int64_t sizes[MF_MAX_RANK + 1], strides[MF_MAX_RANK + 1];
} mf_box;

/* Makes a box of a matrix's first element. */
MF_INLINE void mf_begin_box(mf_box *box, const mf_matrix *corner) {
    box->data = corner->data;
    box->dtype = corner->dtype;
    box->flags = corner->flags;
    box->rank = 1;
    box->count = box->sizes[0] = 1;
    box->strides[0] = mf_types[corner->dtype].size;
}

/* Adds an axis inside those that it has. */
MF_INLINE void mf_add_axis(mf_box *box, int64_t size, int64_t stride) {
    if (size == 1) return;
    if (box->count > 1 && box->strides[box->rank - 1] != size * stride) box->sizes[box->rank++] = 1;
    box->sizes[box->rank - 1] *= size;
    box->strides[box->rank - 1] = stride;
    box->count *= size;
}

/* Adds the first `axes` of a chunk's. */
void mf_add_axes(mf_box *box, const mf_iteration *iteration, const mf_chunk *chunk, int operand,
                 int axes);

/* Whether a box is a room of this type already. */
MF_INLINE bool mf_is_dense_box(const mf_box *box, mf_dtype dtype) {
    return box->rank == 1 && box->strides[0] == mf_types[dtype].size &&
           mf_same_bits(box->dtype, dtype) && !box->flags;
}

/* These two convert as mf_convert does. */
void mf_read_box(const mf_kernel_set *set, char *room, mf_dtype dtype, const mf_box *from);
void mf_write_box(const mf_kernel_set *set, const mf_box *to, const char *room, mf_dtype dtype);

/* Whether an operand's elements lie closer along some other axis than along the last. */
bool mf_runs_across(const mf_iteration *iteration, int operand);

/* Chooses the extents of boxes of at most `most` elements in the first `axes`, which use the whole
 * of each line that they touch if they can. Later axes are not cut. Returns the elements. */
int64_t mf_shape_boxes(const mf_iteration *iteration, int axes, int64_t most,
                       int64_t extents[MF_MAX_RANK]);
