/* A packed weight is panels for all of k, one after another. Its format says how a block of one
 * panel is stored. */
#pragma once

#include "core/problem.h"
#include "cpu/platform/caches.h"
#include "cpu/platform/sets.h"

/* The part of a weight that one panel is packed from. */
typedef struct mf_panel_source {
    const mf_kernel_set *set;
    const mf_family *family;
    mf_matrix weight; /* as b, from the panel's first column */
    int64_t k, columns;
    char *words; /* room for one block */
} mf_panel_source;

typedef struct mf_weight_format {
    mf_dtype stored; /* the type of its elements, unless that is the weight's own */
    int bits;        /* in one, if it is narrower than that type */
    bool scaled;     /* each block starts with an f32 for each column */
    int group_size;  /* the default length of a block, if a caller may choose one */
    mf_dtype input;  /* the type that a is converted to, if the weight is quantised */
    int input_steps; /* steps are stored so many together, so rows of a are padded with zeros */
    void (*pack)(const mf_panel_source *source, const mf_panels *panel);
    /* For elements of a type other than the words': makes panels of words, with `row` bytes for
     * each step. If this is NULL, only the streaming kernel can read the weight, and it needs whole
     * panels. */
    void (*expand)(const mf_kernel_set *set, const mf_family *family, char *to, int64_t row,
                   const mf_panels *from);
} mf_weight_format;

/* By mf_quantization. */
extern MF_HIDDEN const mf_weight_format *const mf_formats[];
extern MF_HIDDEN const unsigned mf_format_count;

/* The family that multiplies by a packed weight. */
MF_INLINE const mf_family *mf_family_of_packed(const mf_kernel_set *set, const mf_packed *packed) {
    return mf_find_family(set, packed->format ? mf_formats[packed->format]->input : packed->dtype,
                          true);
}

/* The type of the elements in a weight's panels. */
MF_INLINE mf_dtype mf_stored_type(const mf_family *family, const mf_packed *packed) {
    mf_dtype stored = mf_formats[packed->format]->stored;
    return stored ? stored : packed->dtype == MF_U16 ? family->factor : packed->dtype;
}

/* The bytes in the first `steps` of a panel. */
int64_t mf_panel_bytes(const mf_family *family, const mf_packed *packed, int64_t steps);

/* The panels of a packed weight, whose elements are at `origin`, that hold `depth` of k and some
 * columns. They start at a block and at a panel. */
mf_panels mf_find_panels(const mf_family *family, const mf_packed *packed, const char *origin,
                         int64_t k, int64_t depth, int64_t column, int64_t columns);

/* Makes the words of the block that starts at `step`, with zeros for the columns that the weight
 * lacks. Returns how many steps it has. */
int64_t mf_read_block(const mf_panel_source *source, const mf_panels *panel, int64_t step);

/* Packs a weight of n x k. `header` has all but its strides, which follow from `in_panels`, and a
 * narrow weight may take the half of its set. The result is released with mf_release. */
mf_status mf_cpu_pack(const mf_context *context, const mf_tensor *weight, mf_packed header,
                      mf_packed **packed);
