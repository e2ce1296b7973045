/* What a kernel set offers the driver. Kernels never allocate, schedule or validate. Strides are in
 * bytes, and no kernel touches memory outside the elements that it is given. */
#pragma once

#include "core/problem.h"
#include "core/rows.h"
#include "kernels/features.h"

/* These two lengths decide the bits of every result, so they follow neither cache nor thread count.
 * A tile sums each output as one chain of multiply-adds per block of steps, and adds the blocks in
 * order. A dot does the same with one chain in each lane, so its blocks can be longer. */
enum { MF_TILE_BLOCK = 512, MF_DOT_BLOCK = 4096 };

enum {
    MF_MAX_TILE_ROWS = 8,
    MF_MAX_TILE_VECTORS = 4,
    MF_MAX_TILE_BYTES = 256, /* in one row */
    MF_MAX_TILE_ADDENDS = 3,
    MF_MAX_TILE_WANTED = 2,
    MF_MAX_DOT_ROWS = 32, /* past this, copying b into panels is the faster on Zen 3 */
    MF_MANY_STREAMS = 16, /* the most runs of memory that a kernel reads at once */
    MF_INT4_STEPS = 8, /* in one vector, so rows of a are padded with zeros to a multiple of this */
    MF_TILE_ROUND = 4, /* the steps that a tile's loop does in one round */
};

/* A strided matrix. */
typedef struct mf_matrix {
    char *data;
    int64_t row, column;
    mf_dtype dtype;
    uint32_t flags;
} mf_matrix;

static inline mf_matrix mf_matrix_at(mf_matrix matrix, int64_t row, int64_t column) {
    matrix.data += row * matrix.row + column * matrix.column;
    return matrix;
}

static inline mf_matrix mf_transposed(mf_matrix matrix) {
    return (mf_matrix){matrix.data, matrix.column, matrix.row, matrix.dtype, matrix.flags};
}

/* Contiguous rows that start `row` bytes apart. */
static inline mf_matrix mf_dense_matrix(char *data, int64_t row, mf_dtype dtype) {
    return (mf_matrix){data, row, mf_types[dtype].size, dtype, 0};
}

/* Memory that tiles fetch into the cache for later, `pace` bytes in each round: some runs, each
 * `run_stride` after the last. A tile goes on from where the last stopped. */
typedef struct mf_prefetch {
    uintptr_t next, run;
    int64_t pace, run_stride;
    int64_t rounds_left, rounds_per_run;
    int64_t runs_left; /* 0 if there is nothing to fetch */
} mf_prefetch;

/* The shape of `count` tiles that lie at equal distances. The rows of b and c are contiguous. */
typedef struct mf_tile {
    int64_t depth;                        /* in steps */
    int64_t a_row, a_step, b_step, c_row; /* a step is along k */
    int last_bytes;                       /* in use in the last vector */
    int64_t count;
    int64_t a_next, b_next, c_next;
} mf_tile;

typedef struct mf_tile_addend {
    const char *data;
    int64_t row, next;
    double factor;
} mf_tile_addend;

typedef struct mf_tile_wanted {
    const char *data;
    int64_t row, next;
    int64_t bytes; /* in one row of a tile */
} mf_tile_wanted;

/* What a tile may do beside its sums, while they are in registers, in this order. */
typedef struct mf_tile_extras {
    const char *start; /* sums that the chains go on from */
    int64_t start_row, start_next;
    mf_prefetch prefetch;
    const char *total; /* the sums of the earlier blocks */
    int64_t total_row, total_next;
    bool scaled;
    bool relu_drops_nan;
    int addend_count;
    int relu_place; /* of a ReLU among the addends, from 1; or 0 */
    double scale;
    mf_tile_addend addends[MF_MAX_TILE_ADDENDS];
    /* Shaped like the tiles, and soon to be needed: each tile fetches its part as it starts. */
    int wanted_count;
    mf_tile_wanted wanted[MF_MAX_TILE_WANTED];
} mf_tile_extras;

/* A later matrix of a batch, in c, a and b. Each step prefetches a line of each, and moves on. */
enum { MF_UPCOMING = 3 };
typedef struct mf_upcoming {
    uintptr_t next[MF_UPCOMING];
    int64_t pace[MF_UPCOMING];
} mf_upcoming;

/* c = a @ b, for the rows and vectors that the kernel was built for. The count is at least 1, and
 * so is a plain tile's depth. */
typedef struct mf_tile_kernel {
    void (*plain)(const mf_tile *tile, const char *a, const char *b, char *c);
    void (*full)(const mf_tile *tile, const char *a, const char *b, char *c,
                 mf_tile_extras *extras);
    /* A plain tile of reals that prefetches. It does the stages of `extras`, unless that is NULL.
     */
    void (*fetching)(const mf_tile *tile, const char *a, const char *b, char *c,
                     const mf_tile_extras *extras, mf_upcoming *upcoming);
} mf_tile_kernel;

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
    mf_dtype dtype; /* in which the words are stored */
    mf_quantization quantize;
    int64_t depth, block; /* in steps */
    uint32_t fetch;       /* one of the two flags, or 0 */
} mf_panels;

/* c = a @ b, or c += a @ b, with the sums of the tiles, for a b that is read once. It is widened in
 * registers. The rows of a are words, and c has room for whole panels. */
typedef void mf_stream_kernel(const mf_matrix *a, const mf_panels *b, const mf_matrix *c,
                              int64_t rows, bool adding);

/* to = from, in a way that each use describes. */
typedef void mf_copy_kernel(const mf_matrix *to, const mf_matrix *from, int64_t rows,
                            int64_t columns);

/* to = stage(from, operands), for contiguous rows. `to` may be any of the others. The f32 kernel
 * also takes bf16 or f16 throughout, except in an activation. For reals, an input may have one
 * value for a whole row. */
typedef void mf_stage_kernel(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                             const mf_matrix *operands, int64_t rows, int64_t columns);

/* Contiguous rows for a row operator. A matrix that is not given has no data. `to` may be `from` or
 * `residual`. */
typedef struct mf_row_work {
    mf_row_kind kind;
    double eps;
    bool divides; /* by a norm's root, which is slower than its reciprocal but exact */
    mf_matrix to, from, residual;
    const char *weight, *bias;
    int64_t rows, columns;
} mf_row_work;

typedef void mf_row_kernel(const mf_row_work *work);

enum { MF_MAX_WEIGHED_ROWS = 32 };

/* What a streaming softmax knows of each row, from the blocks of scores so far. */
typedef struct mf_running_softmax {
    float largest[MF_MAX_WEIGHED_ROWS]; /* never below -FLT_MAX */
    float totals[MF_MAX_WEIGHED_ROWS];  /* of exp(score - largest) */
    float factors[MF_MAX_WEIGHED_ROWS]; /* by which the last block shrank the earlier weights */
} mf_running_softmax;

/* A block of scores, in rows with room for whole vectors. */
typedef struct mf_weighing {
    float *scores;
    int64_t score_row; /* in floats */
    int64_t rows, columns;
    int64_t first_sees, sees_more; /* row r sees only its first first_sees + r * sees_more scores */
    mf_matrix mask;                /* contiguous rows of u8 or f32, or with no type */
    int64_t mask_columns;          /* that may be read: at least `columns` */
    mf_running_softmax *running;
} mf_weighing;

/* Turns each score into exp(score + mask - largest), or into 0 if it is hidden. */
typedef void mf_weigh_kernel(const mf_weighing *work);

/* The ways to multiply. Each step takes one word of a, and one word for each lane from b. */
typedef enum mf_arithmetic {
    MF_REAL_32,
    MF_REAL_64,
    MF_COMPLEX_32,
    MF_COMPLEX_64, /* as reals, two steps for each k, with b's second row turned by i */
    MF_INTEGER_32,
    MF_INTEGER_64,
    MF_I16_PAIRS, /* a word is two elements that follow each other along k */
    MF_BF16_PAIRS,
    MF_BYTE_QUADS, /* four bytes, which are signed in b */
    MF_ARITHMETIC_COUNT,
} mf_arithmetic;

/* The kernels of one arithmetic. */
typedef struct mf_kernels {
    mf_arithmetic arithmetic;
    uint32_t features;       /* that it needs beyond its set's */
    mf_dtype factor, sum;    /* the types of a word's elements, and of the results */
    mf_dtype offset;         /* a type of a that has the wrong sign for quads, or none */
    int word, size;          /* the bytes in a word, and in a result */
    int lanes, lane_shift;   /* results in a vector */
    int tile_vectors, panel; /* the vectors and the columns of the fastest tile (powers of two) */
    int tile_rows[MF_MAX_TILE_VECTORS];              /* in the tallest tile, by vectors - 1 */
    const mf_tile_kernel (*tiles)[MF_MAX_TILE_ROWS]; /* [vectors - 1][rows - 1] */
    mf_dot_kernel *dots;
    /* For one row and one column of the factors' type, with any strides and flags; or NULL. */
    mf_dot_kernel *lone_dot;
    mf_stream_kernel *stream; /* NULL if tiles are used */
    /* Makes rows of b's words. If a word has several elements, it interleaves rows of those, and
     * writes whole vectors. For complex numbers, it multiplies by i. Otherwise it is NULL. */
    mf_copy_kernel *arrange;
    /* For quads and bf16 pairs: copies rows of bytes, perhaps in place, and fills each one's last
     * vector with zeros. If the two types differ, it moves the bytes by 128. */
    mf_copy_kernel *copy_bytes;
    /* For bf16 pairs, whose instruction takes subnormal numbers as zero: the tiles, dots and stream
     * that keep those, and otherwise give the same bits. Dots turn to them unasked. */
    const struct mf_kernels *unflushed;
    /* The least biased exponent of the elements that are not zero, in rows of so many bytes. */
    int (*least_exponent)(const char *data, int64_t row, int64_t rows, int64_t bytes);
} mf_kernels;

/* Whether bf16 factors with these least exponents could be subnormal, or make a sum that is. The
 * last bit of an element is worth 2^(exponent - 134), and every sum is a multiple of the product of
 * two such bits, so from 2^-126 up none is subnormal. */
static inline bool mf_may_flush(int a, int b) { return !a || !b || a + b - 2 * 134 < -126; }

/* All that is built for one instruction set. */
typedef struct mf_kernel_set {
    const char *name;
    mf_isa isa;
    uint32_t features;                 /* that it needs */
    bool fused;                        /* whether a multiply-add rounds once */
    mf_copy_kernel *copy_32, *copy_64; /* elements of that many bits, with any strides */
    mf_copy_kernel
        *convert; /* contiguous rows, between real types; a narrow float's partner is f32 */
    /* From contiguous columns of bf16 or f16 to rows of f32, at least a vector each way. */
    mf_copy_kernel *widen_columns;
    void (*write_around)(char *to, const char *from,
                         int64_t bytes); /* a copy that bypasses the caches */
    mf_row_kernel *rows_32, *rows_64;
    mf_weigh_kernel *weigh;
    mf_stage_kernel *stages[MF_TYPE_COUNT];         /* by accumulator */
    const mf_kernels *kernels[MF_ARITHMETIC_COUNT]; /* NULL where the set has none */
} mf_kernel_set;

extern MF_HIDDEN const mf_kernel_set mf_set_portable, mf_set_fused, mf_set_avx2, mf_set_avx512,
    mf_set_neon;

/* Makes what write_around wrote visible to other threads. */
static inline void mf_fence_writes(void) {
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}

/* The steps that cover `k` elements. */
static inline int64_t mf_steps(const mf_kernels *kernels, int64_t k) {
    return (k * mf_types[kernels->factor].size + kernels->word - 1) >>
           __builtin_ctz((unsigned)kernels->word);
}

/* The bytes that a panel of `width` bytes a step takes for one block of `steps`, once packed. A
 * block of integers that stand for reals starts with a scale for each column. */
static inline int64_t mf_packed_bytes(const mf_panels *panels, mf_dtype factor, int64_t width,
                                      int64_t steps) {
    if (panels->quantize == MF_QUANTIZE_INT4)
        return width + mf_divide_up(steps, MF_INT4_STEPS) * width;
    int64_t bytes = steps * width * mf_types[panels->dtype].size >>
                    __builtin_ctz((unsigned)mf_types[factor].size);
    return panels->quantize == MF_QUANTIZE_INT8 ? width + bytes : bytes;
}
