#include "tensors.h"

#include "random.h"
#include "testing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { VALUE_FLAGS = MF_CONJUGATE | MF_NEGATE };

/* Walks a tensor in row-major order. */
typedef struct cursor {
    const mf_tensor *tensor;
    const element_type *type;
    char *element;
    int64_t left;
    int64_t index[MF_MAX_RANK];
} cursor;

static cursor first_of(const mf_tensor *tensor) {
    return (cursor){tensor, type_of(tensor->dtype), tensor->data, element_count(tensor), {0}};
}

MF_INLINE void advance(cursor *at) {
    at->left--;
    for (int axis = at->tensor->rank - 1; axis >= 0; axis--) {
        int64_t last = at->tensor->sizes[axis] - 1;
        if (last == 0) continue;
        int64_t step = at->tensor->strides[axis] * at->type->size;
        if (at->index[axis]++ < last) {
            at->element += step;
            return;
        }
        at->index[axis] = 0;
        at->element -= last * step;
    }
}

int64_t element_count(const mf_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->sizes[axis];
    return count;
}

mf_tensor dense_layout(mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor tensor = {.dtype = dtype, .rank = rank};
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor.sizes[axis] = sizes[axis];
        tensor.strides[axis] = stride;
        if (sizes[axis]) stride *= sizes[axis];
    }
    return tensor;
}

/* The axes from the innermost in memory to the outermost. */
static void random_order(int rank, int order[MF_MAX_RANK]) {
    for (int i = 0; i < rank; i++) order[i] = rank - 1 - i;
    int shuffled = random_one_in(5) ? rank : random_one_in(4) ? 0 : 2;
    for (int i = shuffled <= rank ? shuffled - 1 : 0; i > 0; i--) {
        int other = random_index(i + 1);
        int axis = order[i];
        order[i] = order[other];
        order[other] = axis;
    }
}

/* The stride of the next axis out, given the least that it can be. */
static int64_t widen(int64_t least, int64_t elements_outside) {
    /* Rows a power of two apart fall in the same cache sets, which a library may treat apart. */
    if (least > 1 && least < 1024 && elements_outside <= 512 && random_one_in(4)) return 1024;
    return least > 1 && !random_one_in(4) ? least + random_between(1, 9)
                                          : least * random_between(2, 3);
}

mf_tensor random_layout(mf_dtype dtype, int rank, const int64_t *sizes, bool may_repeat) {
    static const int64_t unused_strides[] = {0, 1, -1, 3, 1572864, INT64_MAX, INT64_MIN};
    mf_tensor tensor = dense_layout(dtype, rank, sizes);
    int order[MF_MAX_RANK];
    random_order(rank, order);
    bool odd = random_one_in(3);
    int gaps_left = odd ? 2 : random_index(2);
    int64_t stride = 1;
    int64_t outside = element_count(&tensor);
    for (int i = 0; i < rank; i++) {
        int axis = order[i];
        if (sizes[axis] <= 1) {
            tensor.strides[axis] =
                random_one_in(2) ? stride : unused_strides[random_index(MF_COUNT(unused_strides))];
            continue;
        }
        if (gaps_left && (odd || stride > 1) && random_one_in(2)) {
            stride = widen(stride, outside);
            gaps_left--;
        }
        outside /= sizes[axis];
        tensor.strides[axis] = odd && random_one_in(3) ? -stride : stride;
        if (odd && may_repeat && random_one_in(5))
            tensor.strides[axis] = random_one_in(3); /* a broadcast, or a sliding window */
        stride *= sizes[axis];
    }
    return tensor;
}

int64_t span_bytes(const mf_tensor *tensor) {
    if (element_count(tensor) == 0) return 0;
    int64_t span = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        span += llabs((tensor->sizes[axis] - 1) * tensor->strides[axis]);
    return span * type_of(tensor->dtype)->size;
}

void place_at(mf_tensor *tensor, char *lowest) {
    int64_t below = 0;
    for (int axis = 0; element_count(tensor) && axis < tensor->rank; axis++)
        if (tensor->strides[axis] < 0) below -= (tensor->sizes[axis] - 1) * tensor->strides[axis];
    tensor->data = lowest + below * type_of(tensor->dtype)->size;
}

void place(mf_tensor *tensor, placement where, int byte) {
    size_t alignment = (size_t)alignment_of(tensor->dtype);
    place_at(tensor, guarded_allocate(span_bytes(tensor), alignment, where, byte));
}

static mf_tensor dense_tensor(mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor tensor = dense_layout(dtype, rank, sizes);
    place(&tensor, AT_END, NAN_BYTE);
    return tensor;
}

mf_tensor full(mf_dtype dtype, int rank, const int64_t *sizes, double value) {
    mf_tensor tensor = dense_tensor(dtype, rank, sizes);
    fill(&tensor, value);
    return tensor;
}

mf_tensor literal(mf_dtype dtype, int rank, const int64_t *sizes, int count, const double *values) {
    mf_tensor tensor = dense_tensor(dtype, rank, sizes);
    assert_int_equal(count, element_count(&tensor));
    for (int i = 0; i < count; i++) store(dtype, element_at(&tensor, i), values[i]);
    return tensor;
}

mf_tensor random_dense(mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor tensor = dense_tensor(dtype, rank, sizes);
    if (is_in(dtype, INTEGER_TYPES))
        fill_with_random_bits(&tensor);
    else
        fill_with(&tensor, random_real);
    return tensor;
}

mf_tensor broadcast(const mf_tensor *tensor, int rank, const int64_t *sizes) {
    mf_tensor view = {.data = tensor->data, .dtype = tensor->dtype, .rank = rank};
    view.flags = tensor->flags & VALUE_FLAGS;
    for (int axis = 0; axis < rank; axis++) {
        int source = axis - (rank - tensor->rank);
        view.sizes[axis] = sizes[axis];
        view.strides[axis] = source < 0 || tensor->sizes[source] == 1 ? 0 : tensor->strides[source];
    }
    return view;
}

mf_tensor part_of(const mf_tensor *tensor, bool imaginary) {
    mf_tensor part = broadcast(tensor, tensor->rank, tensor->sizes);
    part.dtype = type_of(tensor->dtype)->part;
    for (int axis = 0; axis < part.rank; axis++)
        part.strides[axis] = part.sizes[axis] ? 2 * part.strides[axis] : 0;
    if (imaginary && part.data) part.data = (char *)part.data + type_of(part.dtype)->size;
    if (imaginary && part.flags & MF_CONJUGATE) part.flags ^= MF_NEGATE;
    return part;
}

void fill(const mf_tensor *tensor, double value) {
    for (cursor at = first_of(tensor); at.left; advance(&at))
        store(tensor->dtype, at.element, value);
}

void fill_with(const mf_tensor *tensor, double (*draw)(void)) {
    int part_size = alignment_of(tensor->dtype);
    for (cursor at = first_of(tensor); at.left; advance(&at))
        for (int offset = 0; offset < at.type->size; offset += part_size)
            store(at.type->part, at.element + offset, draw());
}

void fill_with_random_bits(const mf_tensor *tensor) {
    for (cursor at = first_of(tensor); at.left; advance(&at))
        store_bits(tensor->dtype, at.element, random_bits());
}

char *element_at(const mf_tensor *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        offset += index % tensor->sizes[axis] * tensor->strides[axis];
        index /= tensor->sizes[axis];
    }
    return (char *)tensor->data + offset * type_of(tensor->dtype)->size;
}

const char *wrapped_negative(mf_dtype dtype, const char *element, uint64_t *room) {
    *room = 0 - load_integer(dtype, element);
    return (const char *)room;
}

double *values_of(const mf_tensor *tensor) {
    double *values = temporary(element_count(tensor), sizeof *values);
    double *next = values;
    bool negated = tensor->flags & MF_NEGATE;
    for (cursor at = first_of(tensor); at.left; advance(&at)) {
        uint64_t room = 0;
        if (negated && is_in(tensor->dtype, INTEGER_TYPES))
            *next++ = load(tensor->dtype, wrapped_negative(tensor->dtype, at.element, &room));
        else
            *next++ = (negated ? -1 : 1) * load(tensor->dtype, at.element);
    }
    return values;
}

uint64_t *integers_of(const mf_tensor *tensor) {
    uint64_t *values = temporary(element_count(tensor), sizeof *values);
    uint64_t *next = values;
    for (cursor at = first_of(tensor); at.left; advance(&at)) {
        uint64_t room = 0;
        *next++ =
            load_integer(tensor->dtype, tensor->flags & MF_NEGATE
                                            ? wrapped_negative(tensor->dtype, at.element, &room)
                                            : at.element);
    }
    return values;
}

mf_tensor snapshot(const mf_tensor *tensor) {
    mf_tensor copy = dense_layout(tensor->dtype, tensor->rank, tensor->sizes);
    size_t size = (size_t)type_of(tensor->dtype)->size;
    char *next = temporary(element_count(tensor), size);
    copy.data = next;
    copy.flags = tensor->flags & VALUE_FLAGS;
    for (cursor at = first_of(tensor); at.left; advance(&at), next += size)
        memcpy(next, at.element, size);
    return copy;
}

void restore(const mf_tensor *tensor, const mf_tensor *dense) {
    size_t size = (size_t)type_of(tensor->dtype)->size;
    const char *next = dense->data;
    for (cursor at = first_of(tensor); at.left; advance(&at), next += size)
        memcpy(at.element, next, size);
}

void assert_shape(const mf_tensor *tensor, int rank, const int64_t *sizes) {
    assert_int_equal(tensor->rank, rank);
    for (int axis = 0; axis < rank; axis++) assert_int_equal(tensor->sizes[axis], sizes[axis]);
}

static void assert_element(const cursor *at, double expected) {
    double actual = load(at->type->dtype, at->element);
    if (actual != expected && !(isnan(actual) && isnan(expected)))
        fail_msg("%s element %" PRId64 " is %.17g, not %.17g", mf_dtype_name(at->type->dtype),
                 element_count(at->tensor) - at->left, actual, expected);
    if (at->type->kind == KIND_COMPLEX && !isnan(expected))
        assert_true(load(at->type->part, at->element + at->type->size / 2) == 0);
}

void assert_values(const mf_tensor *tensor, int count, const double *values) {
    assert_int_equal(element_count(tensor), count);
    for (cursor at = first_of(tensor); at.left; advance(&at)) assert_element(&at, *values++);
}

void assert_all(const mf_tensor *tensor, double value) {
    for (cursor at = first_of(tensor); at.left; advance(&at)) assert_element(&at, value);
}

void assert_same_bits(const mf_tensor *actual, const mf_tensor *expected) {
    assert_int_equal(actual->dtype, expected->dtype);
    assert_shape(actual, expected->rank, expected->sizes);
    cursor other = first_of(expected);
    for (cursor at = first_of(actual); at.left; advance(&at), advance(&other))
        if (memcmp(at.element, other.element, (size_t)at.type->size) != 0)
            fail_msg("element %" PRId64 " is %a, not %a", element_count(actual) - at.left,
                     load(at.type->dtype, at.element), load(at.type->dtype, other.element));
}

static void note_list(int count, const int64_t *values) {
    for (int i = 0; i < count; i++) note("%s%" PRId64, i ? ", " : "", values[i]);
}

void note_tensor(const char *name, const mf_tensor *tensor) {
    note("  %s: %s (", name, mf_dtype_name(tensor->dtype));
    note_list(tensor->rank, tensor->sizes);
    note("), strides (");
    note_list(tensor->rank, tensor->strides);
    note("), at %p%s%s\n", tensor->data, tensor->flags & MF_CONJUGATE ? ", conjugate" : "",
         tensor->flags & MF_NEGATE ? ", negated" : "");
}
