/* A family of microkernels is one way to multiply: the words that it takes, the packers that make
 * them, and the kernels that sum their products. A tile is the rectangle of the result that a
 * microkernel holds in registers. A step is one word along k. */
#pragma once

#include "core/arithmetic.h"
#include "core/coding.h"
#include "core/stage.h"
#include "kernels/features.h"
#include "kernels/matrix.h"

/* These two lengths decide the bits of every result, so they follow neither cache nor thread count.
 * A tile sums each output as one chain of multiply-adds per block of steps, and adds the blocks in
 * order. A dot does the same with one chain in each lane, so its blocks can be longer. */
enum { MF_CHAIN_BLOCK = 512, MF_DOT_BLOCK = 4096 };

enum {
    MF_MAX_TILE_ROWS = 8,
    MF_MAX_TILE_VECTORS = 4,
    MF_MAX_TILE_BYTES = 256, /* in one row */
    MF_MAX_TILE_ADDENDS = 3,
    MF_MAX_TILE_WANTED = 2,
    MF_MAX_DOT_ROWS = 32,      /* past this, copying b into panels is the faster on Zen 3 */
    MF_MAX_STREAMED_ROWS = 16, /* against codes; past this, expanding them is the faster on Zen 5 */
    MF_MAX_AXPY_ROWS = 16,     /* past this, a copy of b is the faster on Zen 5 */
    MF_MANY_STREAMS = 16,      /* the most runs of memory that a kernel reads at once */
    MF_TILE_ROUND = 4,         /* the steps that a tile's loop does in one round */
};

/* Memory that tiles fetch into the cache for later, `pace` bytes in each round: some runs, each
 * `run_stride` after the last. A tile goes on from where the last stopped. */
typedef struct mf_prefetch {
    uintptr_t next, run;
    int64_t pace, run_stride;
    int64_t rounds_left, rounds_per_run;
    int64_t runs_left; /* 0 if there is nothing to fetch */
} mf_prefetch;

/* The shape of `count` tiles that lie at equal distances. The rows of b and c are contiguous. */
typedef struct mf_tile_run {
    int64_t depth;                        /* in steps */
    int64_t a_row, a_step, b_step, c_row; /* a step is along k */
    int last_bytes;                       /* in use in the last vector */
    int64_t count;
    int64_t a_next, b_next, c_next;
} mf_tile_run;

/* Shaped like a run's tiles, with contiguous rows. */
typedef struct mf_tile_operand {
    const char *data;
    int64_t row, next;
} mf_tile_operand;

/* What a microkernel may do beside its sums, while they are in registers, in this order. */
typedef struct mf_tile_extras {
    mf_tile_operand start; /* sums that the chains go on from, or no data */
    mf_prefetch prefetch;
    mf_tile_operand total; /* the sums of the earlier blocks, or no data */
    bool scaled;
    bool relu_drops_nan;
    int addend_count;
    int relu_place; /* of a ReLU among the addends, from 1; or 0 */
    double scale, factors[MF_MAX_TILE_ADDENDS];
    mf_tile_operand addends[MF_MAX_TILE_ADDENDS];
    /* Of those, and of c. Any but one of the family's `half_types` stands for that of the sums. */
    mf_dtype addend_types[MF_MAX_TILE_ADDENDS], c_type;
    /* Soon to be needed: each tile fetches its part as it starts, so many bytes of each row. */
    int wanted_count;
    mf_tile_operand wanted[MF_MAX_TILE_WANTED];
    int64_t wanted_bytes[MF_MAX_TILE_WANTED];
} mf_tile_extras;

/* A later matrix of a batch, in c, a and b. Each step prefetches a line of each, and moves on. */
enum { MF_UPCOMING = 3 };
typedef struct mf_upcoming {
    uintptr_t next[MF_UPCOMING];
    int64_t pace[MF_UPCOMING];
} mf_upcoming;

/* c = a @ b, for the rows and vectors that the kernel was built for. The count is at least 1, and
 * so is a plain tile's depth. */
typedef struct mf_microkernel {
    void (*plain)(const mf_tile_run *run, const char *a, const char *b, char *c);
    void (*full)(const mf_tile_run *run, const char *a, const char *b, char *c,
                 mf_tile_extras *extras);
    /* A plain tile of reals that prefetches. It does the stages of `extras`, if that is given. */
    void (*fetching)(const mf_tile_run *run, const char *a, const char *b, char *c,
                     const mf_tile_extras *extras, mf_upcoming *upcoming);
} mf_microkernel;

/* Dots and streams read b once. If it is too large for L2, a flag says what brings it soonest:
 * - MF_FETCH_MANY: many runs of memory at once, each prefetched into L1.
 * - MF_FETCH_FEW: few runs, left to the hardware. Tiles that share a run prefetch the next into L2.
 * Neither changes a sum. */

/* c = a @ b as dot products over `depth` elements. The rows of a are words, and the columns of b
 * are contiguous. For a complex c, each of its rows has two rows of a: one for each part. */
typedef void mf_dot_kernel(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                           int64_t columns, int64_t depth);

/* Panels of a packed weight, from the start of a block. */
typedef struct mf_panels {
    const char *data;
    int64_t count, next;
    mf_dtype dtype;          /* in which the words' elements are stored */
    int64_t depth;           /* in steps */
    int64_t step_bytes;      /* of one panel; for codes, on average */
    const mf_coding *coding; /* NULL for words */
    int64_t into_group;      /* how many of its group's blocks of codes come before `data` */
    uint32_t fetch;          /* one of the two flags, or 0 */
    int least_exponent;      /* if the family asks for it */
} mf_panels;

/* c = a @ b, or c += a @ b, with the sums of the microkernels, for a b that is read once. It is
 * widened in registers. The rows of a are words, and c has room for whole panels. */
typedef void mf_stream_kernel(const mf_matrix *a, const mf_panels *b, const mf_matrix *c,
                              int64_t rows, bool adding);

/* c = a @ b with the sums of the microkernels, over one block of `depth` elements. The rows of a
 * are words, and those of b are contiguous reals, bf16, f16 or i8, which become words in registers.
 * There are at most MF_MAX_AXPY_ROWS, and one more for compensation. */
typedef void mf_axpy_kernel(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c,
                            int64_t rows, int64_t columns, int64_t depth);

#define MF_TYPE_BIT(dtype) (1U << (dtype))

/* Each step takes one word of a, and one word for each lane from b. */
typedef struct mf_family {
    const char *name;
    uint32_t features;       /* that it needs beyond its set's */
    uint32_t types;          /* of a b that it reads where it lies, as MF_TYPE_BIT */
    uint32_t copied_types;   /* and of one that it takes only if the product copies b anyway */
    uint32_t half_types;     /* that its tiles widen addends from, and round results to */
    mf_dtype factor, sum;    /* the types of a word's elements, and of the results */
    int word, size;          /* the bytes in a word, and in a result */
    int lanes, lane_shift;   /* results in a vector */
    int tile_vectors, panel; /* the vectors and the columns of the fastest tile (powers of two) */
    int tile_rows[MF_MAX_TILE_VECTORS]; /* in the tallest tile, by vectors - 1 */

    /* The packers take contiguous rows of `factor`. Each is NULL if those are words already.
     * This one may work in place, and fills each row's last word with zeros. */
    mf_copy_kernel *pack_a;
    mf_dtype shifted; /* a type of a that has the wrong sign, which pack_a moves by 128; or none */
    /* Interleaves rows into panels of whole vectors. The target's column leads to a panel. */
    mf_copy_kernel *pack_b;
    /* A complex product is a real one with twice the steps: each row of b, then that times i. */
    mf_copy_kernel *times_i;

    const mf_microkernel (*microkernels)[MF_MAX_TILE_ROWS]; /* [vectors - 1][rows - 1] */
    mf_dot_kernel *dots;
    /* For one row and one column of the factors' type, with any strides and flags; or NULL. */
    mf_dot_kernel *lone_dot;
    mf_stream_kernel *stream;              /* or NULL */
    mf_axpy_kernel *axpy;                  /* or NULL */
    const struct mf_scaled_family *scaled; /* for block scales, if it has FP8 */

    /* For bf16 pairs, whose instruction takes subnormal numbers as zero: a family that keeps those,
     * and otherwise gives the same bits. `dots`, `stream` and `axpy` turn to it by themselves. */
    const struct mf_family *unflushed;
    /* The least biased exponent of the elements that are not zero, in rows of so many bytes. */
    int (*least_exponent)(const char *data, int64_t row, int64_t rows, int64_t bytes);
} mf_family;

/* Whether bf16 factors with these least exponents could be subnormal, or make a sum that is. The
 * last bit of an element is worth 2^(exponent - 134), and every sum is a multiple of the product of
 * two such bits, so from 2^-126 up none is subnormal. */
static inline bool mf_may_flush(int a, int b) { return !a || !b || a + b - 2 * 134 < -126; }

/* For a power of two. A division takes as long as a small tile. */
MF_INLINE int64_t mf_over(int64_t count, int power) {
    return count >> __builtin_ctz((unsigned)power);
}

/* Whether a word is one f32 or f64. */
static inline bool mf_is_real(const mf_family *family) {
    return family->factor == MF_F32 || family->factor == MF_F64;
}

static inline int64_t mf_vector_count(const mf_family *family, int64_t columns) {
    return (columns + family->lanes - 1) >> family->lane_shift;
}

/* The length of k that some steps cover. */
static inline int64_t mf_length_of(const mf_family *family, int64_t steps) {
    return steps * family->word >> __builtin_ctz((unsigned)mf_types[family->factor].size);
}

/* The steps that cover `k` elements. */
static inline int64_t mf_steps(const mf_family *family, int64_t k) {
    return (k * mf_types[family->factor].size + family->word - 1) >>
           __builtin_ctz((unsigned)family->word);
}
