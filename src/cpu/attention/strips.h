/* One thread's work on attention. A strip is a few queries that go through both products and the
 * softmax together, against one block of keys at a time. */
#pragma once

#include "core/attention.h"
#include "kernels/set.h"

enum {
    /* The first two can change a result, so they follow neither cache nor thread count. */
    MF_KEY_BLOCK = 256, /* on Zen 3, 128 is 4% slower, and 512 no faster */
    MF_STRIP_ROWS = 24, /* whole tiles, whether they have 4, 6 or 8 rows */
    MF_MAX_STRIPS = 22, /* that share one copy of a block; on Zen 3, half as many are 2% slower */
};

/* Where each part of a thread's scratch memory starts, after the keys, and its rows' bytes. */
typedef struct mf_attention_scratch {
    int64_t values, scores, mask, strips, end;
    int64_t query_row, sum_row, score_row, strip_bytes;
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

/* Strips that have the same keys and values. */
typedef struct mf_attention_task {
    mf_matrix key, value;
    char *next_key, *next_value; /* those that this thread is likely to need next, or NULL */
    int64_t count;
    mf_strip strips[MF_MAX_STRIPS];
} mf_attention_task;

/* Lays out the working memory for up to `strips` strips of up to `rows` rows. */
void mf_lay_out_attention(mf_attention_plan *plan, int64_t strips, int64_t rows);

void mf_attend(const mf_attention_plan *plan, const mf_attention_task *task, char *scratch);
