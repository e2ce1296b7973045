#include "cpu/elementwise/box.h"

enum {
    STAGING_BYTES = 4096,
    RUN_BYTES = 2 * MF_CACHE_LINE, /* that a box takes of an operand at once, if it can */
    CACHED_BYTES = 16 << 10,       /* unless the operand is so small that it stays in L1 */
    LEAST_SQUARE = 8,              /* the side from which a plane is transposed in registers */
};

void mf_add_axes(mf_box *box, const mf_iteration *iteration, const mf_chunk *chunk, int operand,
                 int axes) {
    for (int axis = 0; axis < axes; axis++)
        mf_add_axis(box, chunk->sizes[axis], iteration->operands[operand].strides[axis]);
}

/* The longest of the first `axes`, apart from `taken`. */
static int longest_axis(const mf_box *box, int axes, int taken) {
    int longest = taken == 0;
    for (int axis = longest + 1; axis < axes; axis++)
        if (axis != taken && box->sizes[axis] >= box->sizes[longest]) longest = axis;
    return longest;
}

/* An axis that the last makes a plane with that is worth transposing in registers, or -1. */
static int transposed_axis(const mf_box *box, int64_t size) {
    int last = box->rank - 1;
    for (int axis = 0; axis < last && box->sizes[last] >= LEAST_SQUARE; axis++)
        if (box->strides[axis] == size && box->sizes[axis] >= LEAST_SQUARE) return axis;
    return -1;
}

/* Copies the bits of a box of rank 3 or more, plane by plane. A contiguous last axis moves as one
 * element, and the plane is the largest that the others have. */
static void copy_planes(const mf_kernel_set *set, const mf_box *box, char *room, bool reads) {
    int64_t size = mf_types[box->dtype].size;
    int64_t room_strides[MF_MAX_RANK + 1];
    for (int64_t axis = box->rank - 1, stride = size; axis >= 0; stride *= box->sizes[axis--])
        room_strides[axis] = stride;
    int axes = box->rank;
    int64_t run = box->strides[axes - 1] == size ? size * box->sizes[--axes] : size;
    int down = run == size ? transposed_axis(box, size) : -1;
    bool transposes = down >= 0;
    int along = transposes ? axes - 1 : longest_axis(box, axes, -1);
    if (!transposes) down = longest_axis(box, axes, along);

    mf_matrix own = {box->data, box->strides[down], box->strides[along], box->dtype, 0};
    mf_matrix dense = {room, room_strides[down], room_strides[along], box->dtype, 0};
    const mf_matrix *to = reads ? &dense : &own, *from = reads ? &own : &dense;
    int64_t indices[MF_MAX_RANK + 1] = {0};
    for (int axis = 0; axis >= 0;) {
        if (transposes)
            mf_copy_bits(set, to, from, box->sizes[down], box->sizes[along]);
        else
            mf_copy_runs(to, from, box->sizes[down], box->sizes[along], run);
        for (axis = axes - 1; axis >= 0; axis--) {
            if (axis == down || axis == along) continue;
            int64_t step = indices[axis] + 1 < box->sizes[axis] ? 1 : -indices[axis];
            indices[axis] += step;
            own.data += step * box->strides[axis];
            dense.data += step * room_strides[axis];
            if (step == 1) break;
        }
    }
}

/* Between a box of rank 1 or 2 and its room. */
static void convert_plane(const mf_kernel_set *set, const mf_box *box, char *room, mf_dtype dtype,
                          bool reads) {
    int64_t rows = box->rank == 2 ? box->sizes[0] : 1;
    int64_t columns = box->sizes[box->rank - 1];
    mf_matrix own = {box->data, box->strides[0], box->strides[box->rank - 1], box->dtype,
                     box->flags};
    mf_matrix dense = mf_dense_matrix(room, columns * mf_types[dtype].size, dtype);
    mf_convert(set, reads ? &dense : &own, reads ? &own : &dense, rows, columns);
}

/* Planes may be too small to convert one by one, so they are put end to end in their own type. */
static MF_NOINLINE void convert_staged(const mf_kernel_set *set, const mf_box *box, char *room,
                                       mf_dtype dtype, bool reads) {
    _Alignas(MF_CACHE_LINE) char staging[STAGING_BYTES];
    mf_box staged;
    mf_begin_box(&staged, &(mf_matrix){staging, .dtype = box->dtype, .flags = box->flags});
    mf_add_axis(&staged, box->count, mf_types[box->dtype].size);
    if (reads) copy_planes(set, box, staging, true);
    convert_plane(set, &staged, room, dtype, reads);
    if (!reads) copy_planes(set, box, staging, false);
}

// NOLINTNEXTLINE(misc-no-recursion): a piece fits the staging memory, or has a lower rank
static void transfer(const mf_kernel_set *set, const mf_box *box, char *room, mf_dtype dtype,
                     bool reads) {
    int64_t size = mf_types[box->dtype].size;
    if (box->rank <= 2) {
        convert_plane(set, box, room, dtype, reads);
    } else if (mf_same_bits(box->dtype, dtype) && !box->flags) {
        copy_planes(set, box, room, reads);
    } else if (box->count * size <= STAGING_BYTES) {
        convert_staged(set, box, room, dtype, reads);
    } else {
        int64_t layer = box->count / box->sizes[0];
        int64_t layers = mf_max(STAGING_BYTES / (layer * size), 1);
        for (int64_t first = 0; first < box->sizes[0]; first += layers) {
            mf_box piece;
            mf_begin_box(&piece, &(mf_matrix){box->data + first * box->strides[0],
                                              .dtype = box->dtype, .flags = box->flags});
            mf_add_axis(&piece, mf_min(layers, box->sizes[0] - first), box->strides[0]);
            for (int axis = 1; axis < box->rank; axis++)
                mf_add_axis(&piece, box->sizes[axis], box->strides[axis]);
            transfer(set, &piece, room + first * layer * mf_types[dtype].size, dtype, reads);
        }
    }
}

void mf_read_box(const mf_kernel_set *set, char *room, mf_dtype dtype, const mf_box *from) {
    transfer(set, from, room, dtype, true);
}

void mf_write_box(const mf_kernel_set *set, const mf_box *to, const char *room, mf_dtype dtype) {
    transfer(set, to, (char *)room, dtype, false);
}

bool mf_runs_across(const mf_iteration *iteration, int operand) {
    const int64_t *strides = iteration->operands[operand].strides;
    int last = iteration->rank - 1;
    for (int axis = 0; axis < last; axis++)
        if (strides[axis] && mf_abs(strides[axis]) < mf_abs(strides[last])) return true;
    return false;
}

/* Widens a box of `count` elements along one axis, as far as `wanted` and `most` let it, to an
 * extent that cuts the axis evenly. Returns its new count. */
static int64_t widen(int64_t *extent, int64_t size, int64_t wanted, int64_t count, int64_t most) {
    if (*extent >= mf_min(size, wanted)) return count;
    int64_t others = mf_max(count / *extent, 1);
    int64_t widest = mf_min(wanted, most / others);
    *extent = mf_max(*extent, mf_divide_up(size, mf_divide_up(size, widest)));
    return others * *extent;
}

int64_t mf_shape_boxes(const mf_iteration *iteration, int axes, int64_t most,
                       int64_t extents[MF_MAX_RANK]) {
    const int64_t *sizes = iteration->sizes;
    int64_t count = 1;
    for (int axis = 0; axis < iteration->rank; axis++) extents[axis] = sizes[axis];
    for (int axis = 0; axis < axes; axis++) count *= sizes[axis];
    if (count <= most) return count;
    count = 1;
    for (int axis = 0; axis < axes; axis++) extents[axis] = 1;
    for (int i = 0; i < iteration->operand_count; i++) {
        const mf_span span = iteration->operands[i].span;
        for (int axis = axes - 1; axis >= 0 && span.high - span.low > CACHED_BYTES; axis--) {
            int64_t stride = mf_abs(iteration->operands[i].strides[axis]);
            if (stride && stride < MF_CACHE_LINE)
                count = widen(&extents[axis], sizes[axis], RUN_BYTES / stride, count, most);
        }
    }
    for (int axis = axes - 1; axis >= 0; axis--)
        count = widen(&extents[axis], sizes[axis], most, count, most);
    return count;
}
