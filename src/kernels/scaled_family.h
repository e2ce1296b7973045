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

/* One span of some panels, and how rows meet it. */
typedef struct mf_scaled_work {
    const char *b;
    int64_t panels;
    int64_t totals_row;     /* which has room for whole panels */
    int64_t blocks, length; /* that have scales, and the inputs in each */
    bool scales_a;          /* or else the scales of every usual row are 1 */
    bool b_is_unusual;      /* it has a subnormal scale */
} mf_scaled_work;

typedef struct mf_memory_run {
    const char *data;
    int64_t bytes;
} mf_memory_run;

typedef struct mf_scaled_family {
    /* Whether the words of a span, which are all set, are usual. */
    bool (*is_usual)(const char *words);
    /* Widens whole, contiguous spans of FP8, for rows whose tails are set. Unless `length` is 0,
     * the scales are powers of two for so many inputs each, and go into the words of usual rows. */
    void (*pack_a)(char *to, const mf_matrix *from, int64_t rows, int64_t length);
    /* Makes the steps of a panel from a whole one of FP8, which is contiguous along either axis. */
    void (*pack_b)(char *to, const mf_matrix *from);
    /* Makes whole panels from a span of FP8 codes. It returns whether a scale is subnormal. */
    bool (*expand)(char *to, const mf_panels *from);
    /* Adds a span to the totals. What is unusual takes care, which is slower but changes no other
     * bit. Meanwhile it fetches `ahead` into L2. */
    void (*multiply)(const mf_scaled_work *work, const char *a, char *totals, int64_t rows,
                     mf_memory_run ahead);
    /* The same totals for a few usual rows with no scales, and a usual weight, which is read once.
     * `a` has each span of every row in turn, and `room` is for their whole blocks in f32. */
    void (*stream)(const char *a, const mf_panels *b, const mf_matrix *totals, int64_t rows,
                   float *room);
    int streamed_rows;
} mf_scaled_family;
