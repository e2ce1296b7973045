/* A packed weight, or a stack of them: its header, and how its tensor stands for it. */
#pragma once

#include "core/coding.h"

/* The start of a packed weight. Its elements follow MF_PACKED_HEADER bytes on, which is b's address
 * for a back end. A stack is such a header, and then whole packed weights, each with its own. */
typedef struct mf_packed {
    uint64_t mark; /* MF_PACKED_MARK */
    int64_t n, k;
    int32_t count; /* of a stack's weights, or 1 */
    bool is_stack;
    bool is_unusual; /* it has a value that its format's quickest kernels would misread */
    mf_dtype dtype;
    mf_isa isa;
    int format;             /* in the table of formats; 0 if it is not quantised */
    bool rounds_input;      /* to int8 */
    bool in_panels;         /* or else it is a plain matrix */
    int16_t least_exponent; /* in the panels, if their family asks for it */
    /* Its strides as b. For panels, `row` is that of the widened words, and `column` leads only to
     * the start of a panel. */
    int64_t row, column;
    int64_t bytes; /* of one weight's elements */
    mf_coding coding;
} mf_packed;

enum { MF_PACKED_HEADER = 2 * MF_CACHE_LINE };
_Static_assert(sizeof(mf_packed) <= MF_PACKED_HEADER, "a packed weight's header must fit");

/* Whether two packed weights are stored in the same way, however many outputs each has. */
static inline bool mf_same_form(const mf_packed *one, const mf_packed *other) {
    const mf_coding *first = &one->coding;
    const mf_coding *second = &other->coding;
    return one->k == other->k && one->dtype == other->dtype && one->isa == other->isa &&
           one->format == other->format && one->rounds_input == other->rounds_input &&
           one->in_panels == other->in_panels && first->group_blocks == second->group_blocks &&
           first->scale_type == second->scale_type && first->offset_type == second->offset_type;
}

#define MF_PACKED_MARK UINT64_C(0x6d66207061636b73)

/* The bytes from one of a stack's weights to the next. */
static inline int64_t mf_stack_stride(const mf_packed *packed) {
    return MF_PACKED_HEADER + mf_round_up(packed->bytes, MF_CACHE_LINE);
}

/* The memory of a weight or a stack, with its headers. */
static inline int64_t mf_packed_bytes(const mf_packed *packed) {
    return MF_PACKED_HEADER +
           (packed->is_stack ? packed->count * mf_stack_stride(packed) : packed->bytes);
}

/* One of a stack's weights. A lone weight is its own first. */
static inline mf_packed *mf_weight_at(const mf_packed *packed, int64_t index) {
    int64_t offset = packed->is_stack ? MF_PACKED_HEADER + index * mf_stack_stride(packed) : 0;
    return (mf_packed *)((char *)packed + offset);
}

/* The strides of a packed tensor only tell its axes apart. */
enum { MF_AXIS_OF_OUTPUTS, MF_AXIS_OF_INPUTS, MF_AXIS_OF_STACK };

/* Whether a packed tensor's last axes are (in_features, out_features). */
static inline bool mf_is_transposed_weight(const mf_tensor *packed) {
    return packed->strides[packed->rank - 1] != MF_AXIS_OF_INPUTS;
}

static inline bool mf_is_quantized_weight(const mf_tensor *tensor) {
    return tensor->flags & MF_PACKED && ((const mf_packed *)tensor->data)->format;
}
