/* The kernels for factors with a scale for each block of k. A block is summed as a chain of its
 * own, and then joins the output's total:
 *
 *     total = (sum * a's scale) * b's scale + total
 *
 * Both factors are first packed as a family's words, a span of k at a time, with zeros up to a
 * whole block of 32. */
#pragma once

#include "kernels/family.h"

enum {
    MF_SPAN_BLOCKS = 4, /* of 32 inputs; the longest that has one scale */
    MF_SPAN = MF_SPAN_BLOCKS * MF_CODE_BLOCK,
    MF_MAX_SCALED_STREAM = 4, /* the most rows that any family streams */
};

/* A usual input is 0, or has an exponent within the first of these from 0, and a usual scale of a
 * within the second. No sum of those is subnormal or overflows, before or after that scale. */
enum { MF_USUAL_INPUT_EXPONENT = 96, MF_USUAL_SCALE_EXPONENT = 80 };

/* This follows the words of one row's span, in a cache line of its own. */
typedef struct mf_span_tail {
    float scales[MF_SPAN_BLOCKS];
    bool is_unusual; /* an input or a scale is, so the row needs care */
} mf_span_tail;

MF_INLINE int64_t mf_span_bytes(const mf_family *family) {
    return mf_steps(family, MF_SPAN) * family->word + MF_CACHE_LINE;
}

/* A panel of b's span is its steps, and then a row of scales for each block. */
MF_INLINE int64_t mf_span_panel_bytes(const mf_family *family) {
    return (mf_steps(family, MF_SPAN) + MF_SPAN_BLOCKS) * family->panel * family->size;
}

/* One span of some rows and panels. */
typedef struct mf_scaled_work {
    const char *a, *b;
    mf_matrix totals; /* with room for whole panels */
    int64_t rows, panels;
    int64_t blocks, length; /* that have scales, and the inputs in each */
    bool scales_a;          /* or else the scales of every usual row are 1 */
    bool b_is_unusual;      /* it has a subnormal scale */
} mf_scaled_work;

typedef struct mf_scaled_family {
    /* Whether the words of a span, which are all set, are usual. */
    bool (*is_usual)(const char *words);
    /* Makes whole panels from a span of FP8 codes. It returns whether a scale is subnormal. */
    bool (*expand)(char *to, const mf_panels *from);
    /* What needs care is slower, but has the same bits wherever it would not have. */
    void (*multiply)(const mf_scaled_work *work);
    /* The same totals for a few usual rows with no scales, and a usual weight, which is read once.
     * `a` has each span of every row in turn. */
    void (*stream)(const char *a, const mf_panels *b, const mf_matrix *totals, int64_t rows);
    int streamed_rows;
} mf_scaled_family;
