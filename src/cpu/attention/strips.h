/* One thread's work on attention. A strip is a few queries that go through both products and the
 * softmax together, against one block of keys at a time. Each segment of the keys is summed by
 * itself, and the segments are merged in order, whichever threads sum them. */
#pragma once

#include "core/attention.h"
#include "kernels/set.h"

enum {
    /* The first three can change a result, so they follow neither cache nor thread count. */
    MF_KEY_BLOCK = 256,    /* on Zen 3, 128 is 4% slower, and 512 no faster */
    MF_KEY_SEGMENT = 1024, /* whole blocks; on Zen 5, 512 is 1% slower on one thread */
    MF_STRIP_ROWS = 24,    /* whole tiles, whether they have 4, 6 or 8 rows */
    MF_MAX_STRIPS = 22, /* that share one copy of a block; on Zen 3, half as many are 2% slower */
};

/* Where each part of a thread's scratch memory starts, after the keys, and its rows' bytes. */
typedef struct mf_attention_scratch {
    int64_t values, scores, mask, strips, partials, end;
    int64_t query_row, sum_row, score_row, strip_bytes, partial_bytes;
} mf_attention_scratch;

/* What the threads of one call share. */
typedef struct mf_attention_plan {
    const mf_kernel_set *set;
    int64_t keys, depth, width; /* how many keys, the length of one, and that of a value */
    float scale, blind;         /* as in the problem */
    bool few_rows;              /* keys and values are read where they lie, the keys by dots */
    int64_t sees_more;          /* how many more keys a row of a strip sees than the row before */
    mf_attention_scratch areas;
} mf_attention_plan;

typedef struct mf_strip {
    mf_matrix out, query, mask, log_sum_exp;
    int64_t rows;
    int64_t first_sees; /* how many keys the first row sees; it may be negative, or too many */
} mf_strip;

typedef struct mf_key_range {
    int64_t begin, end;
} mf_key_range;

/* Where strips leave their partials. A slot has one for each strip. The first slot is for the first
 * segment and all that is merged into it, and the later segments take the spare ones in turn. */
typedef struct mf_slots {
    char *data;
    int64_t bytes; /* from one to the next */
    int64_t spare;
} mf_slots;

/* Strips that have the same keys and values. */
typedef struct mf_attention_task {
    mf_matrix key, value;
    char *next_key, *next_value; /* those that this thread is likely to need next, or NULL */
    mf_slots slots;
    int64_t count;
    mf_strip strips[MF_MAX_STRIPS];
} mf_attention_task;

/* The size of a partial for a strip of up to `rows` rows. */
int64_t mf_partial_bytes(const mf_attention_plan *plan, int64_t rows);

/* Lays out the working memory for up to `strips` such strips, with some slots of their own. */
void mf_lay_out_attention(mf_attention_plan *plan, int64_t strips, int64_t rows, int64_t slots);

/* Takes the strips through all the keys. One spare slot is enough. */
void mf_attend(const mf_attention_plan *plan, const mf_attention_task *task, char *scratch);

/* The same in three steps, for threads that share the keys. A range is of whole segments, but for
 * the last that is seen. A spare slot must be merged before its next turn. */
void mf_sum_segments(const mf_attention_plan *plan, const mf_attention_task *task, char *scratch,
                     mf_key_range keys);
void mf_merge_segments(const mf_attention_plan *plan, const mf_attention_task *task,
                       mf_key_range keys);
void mf_finish_segments(const mf_attention_plan *plan, const mf_attention_task *task,
                        char *scratch);
