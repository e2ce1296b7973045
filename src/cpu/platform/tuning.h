/* The measured constants for one family of cores. None changes a result's bits: a constant that
 * does stands beside the code that sums, and is the same on every CPU. */
#pragma once

#include <stdint.h>

typedef struct mf_tuning {
    int64_t thread_cycles;  /* the least work that repays a thread */
    int64_t joining_cycles; /* that each thread adds to a job, as they come and go one by one */
    int64_t waking_cycles;  /* the least work that repays waking a worker */
    int64_t fast_bf16;      /* whether a dot product of bf16 beats widening */
    int64_t fetch;          /* MF_FETCH_MANY or MF_FETCH_FEW, for a b that is read once */

    /* Elementwise work */
    int64_t bypass_bytes;     /* the least out that is written past the caches */
    int64_t bare_chunk_bytes; /* in a chunk that needs no buffer: just enough to share out */
    int64_t short_row_bytes;  /* shorter rows are joined up, so that vectors are full */
    int64_t row_chunk_bytes;  /* of short rows that a row operator takes together */
    int64_t row_cycles;       /* that such an operator takes for a row, apart from its elements */
    /* The cycles that a KiB takes: */
    int64_t bare_cycles, buffered_cycles; /* of each operand, where it lies or through a buffer */
    int64_t function_cycles;              /* in a function, or an activation or softmax with one */
    int64_t norm_cycles;                  /* in a norm, or a reduction's kernel */

    /* Products */
    int64_t direct_vectors;     /* of multiply-adds, past which a matrix is worth cutting up */
    int64_t direct_dot_vectors; /* the same for dots, which wait on their loads */
    int64_t stationary_bytes;   /* the largest b that all of a passes with no prefetch */
    int64_t matrices_ahead;     /* how far a batch is prefetched */
    int64_t long_column_bytes;  /* the least for which dots follow MF_FETCH_MANY */
    int64_t streamed_rows;      /* the most against a packed weight that repay streaming it */
    int64_t fewest_chains;      /* with which a microkernel keeps up with L2 */
    int64_t strip_bytes;        /* in a row of a part, so that the epilogue's strip stays in L1 */
    int64_t unbuffered_bytes;   /* the same with no such strip */
    int64_t run_bytes;          /* of each row of b that is read at once, if b is read by rows */
    int64_t sweep_bytes;        /* of all those runs in one sweep */
    int64_t axpy_rows;          /* the most for which axpy beats tiles, if b needs no converting */
    int64_t rowwise_rows;       /* the most that read such a b where it lies, if over two tiles' */
    int64_t band_bytes;         /* of a band's sums, and of its copy of a */
    int64_t short_k_rows;       /* a part's rows for each step of k, past which b costs little */
    int64_t reading_rows;       /* a part reads its b in the time of so many rows' arithmetic */
    int64_t reading_columns;    /* and its a in that of so many columns' */
    int64_t split_k_bytes;      /* the largest result for which threads may share out k */
    int64_t round_bytes;        /* of one thread's sums at a time, if they do */
    int64_t rounded_bytes;      /* of inputs that are rounded to int8 at a time, for each thread */
    int64_t block_sums_bytes;   /* of their sums that wait for the epilogue */

    /* Attention */
    int64_t cycle_multiply_adds; /* that a core does in a cycle */
    int64_t fetch_rows;          /* using a key for so many rows takes as long as fetching it */
} mf_tuning;

/* The constants for a core, from the maker's name and the family that it reports. */
mf_tuning mf_find_tuning(const char *maker, uint32_t family);
