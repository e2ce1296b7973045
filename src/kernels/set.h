/* The kernels of one instruction set. */
#pragma once

#include "core/rows.h"
#include "core/stage.h"
#include "kernels/block_family.h"

/* to = stage(from, operands), for contiguous rows. `to` may be any of the others. The f32 kernel
 * also takes bf16 or f16 throughout, in the stages that stage.h lists. For reals and narrow
 * integers, an input may have one value for a row, which beside bf16 or f16 may be in f32. */
typedef void mf_stage_kernel(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                             const mf_matrix *operands, int64_t rows, int64_t columns);

/* A sum takes its terms in blocks, and those of a block in interleaved chains. */
enum { MF_SUM_BLOCK = 256, MF_SUM_CHAINS = 16, MF_MAX_LINES = 512 };

/* What a reduction knows of some lines, from their elements so far. */
typedef struct mf_line_totals {
    union {
        double reals[MF_MAX_LINES]; /* the sum, or the largest */
        uint64_t integers[MF_MAX_LINES];
    };
    union {
        int64_t places[MF_MAX_LINES]; /* of the largest */
        double errors[MF_MAX_LINES];  /* of a sum of f64 */
    };
} mf_line_totals;

/* Takes `length` more elements of each line, under 2^31, from `start`, a multiple of MF_SUM_BLOCK.
 * Lines are the columns of `from`, in f32, bf16 or f16. Each is contiguous, or else MF_SUM_CHAINS
 * or more lie side by side. It has no running sum. MF_REDUCE_ARGMAX leaves the largest too. */
typedef void mf_reduction_kernel(mf_reduction reduction, mf_line_totals *totals,
                                 const mf_matrix *from, int64_t start, int64_t length,
                                 int64_t lines);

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

/* The same bits, with a row in each lane. There is at least a vector of rows, the matrices have
 * contiguous columns, and `to` overlaps neither of the others. Returns false if a norm has a row
 * that is beyond it, such as one whose squares overflow. */
typedef bool mf_across_kernel(const mf_row_work *work);

/* Contiguous rows for the rotary embedding. `to` may be `from`. */
typedef struct mf_rotary_work {
    mf_matrix to, from, cos, sin;
    int64_t rows, columns;
    bool interleaved, by_pair; /* as in mf_rotary */
} mf_rotary_work;

typedef void mf_rotary_kernel(const mf_rotary_work *work);

enum { MF_MAX_SCORE_ROWS = 32 };

/* What an online softmax knows of each row, from the blocks of scores so far. */
typedef struct mf_softmax_state {
    float largest[MF_MAX_SCORE_ROWS]; /* never below -FLT_MAX */
    float totals[MF_MAX_SCORE_ROWS];  /* of exp(score - largest) */
    float factors[MF_MAX_SCORE_ROWS]; /* by which the last block shrank the earlier weights */
} mf_softmax_state;

/* A block of scores, in rows with room for whole vectors. */
typedef struct mf_score_block {
    float *scores;
    int64_t score_row; /* in floats */
    int64_t rows, columns;
    int64_t first_sees, sees_more; /* row r sees only its first first_sees + r * sees_more scores */
    mf_matrix mask;                /* contiguous rows of u8 or f32, or with no type */
    int64_t mask_columns;          /* that may be read: at least `columns` */
    mf_softmax_state *running;
} mf_score_block;

/* Turns each score into exp(score + mask - largest), or into 0 if it is hidden. */
typedef void mf_online_softmax_kernel(const mf_score_block *work);

/* All that is built for one instruction set. */
typedef struct mf_kernel_set {
    const char *name;
    mf_isa isa;
    uint32_t features;                 /* that it needs */
    bool has_fma;                      /* whether a multiply-add rounds once */
    mf_copy_kernel *copy_32, *copy_64; /* elements of that many bits, with any strides */
    mf_copy_kernel *convert; /* contiguous rows of real types; narrow floats pair with f32 */
    /* The same from 32 or 64 bits to an f32 that a narrow float rounds as it would the source. */
    mf_copy_kernel *round_to_odd;
    /* From contiguous columns of bf16 or f16 to rows of f32, at least a vector each way. */
    mf_copy_kernel *widen_columns;
    void (*write_around)(char *to, const char *from, int64_t bytes); /* a copy past the caches */
    mf_row_kernel *rows_32, *rows_64;
    mf_across_kernel *across_32, *across_64;
    mf_rotary_kernel *rotary_32, *rotary_64;
    mf_stage_kernel *function; /* MF_STAGE_FUNCTION in f32; no value stands for a row */
    mf_reduction_kernel *reduce;
    mf_online_softmax_kernel *online_softmax;
    mf_stage_kernel *stages[MF_TYPE_COUNT]; /* by accumulator */
    mf_stage_kernel *narrow_integer_stage;  /* for one type of 8 or 16 bits throughout */
    const mf_family *f32;                   /* the family that attention and most products take */
    const mf_family *const *families;       /* all of them, the fastest for a type first */

    /* For weights that are codes. */
    int code_panel; /* the outputs in a panel, which divide those in one of f32 */
    void (*expand_codes)(char *to, const mf_panels *from); /* into whole panels of f32 */
    mf_stream_kernel *stream_codes;                        /* for at most MF_MAX_STREAMED_ROWS */
    /* For int4: by what to multiply a scale, from a group's weights in steps of it, from -8 to 8.
     */
    float (*search_scale)(const float *steps, int64_t count);
    const mf_block_family *const *block_families; /* the fastest first */
} mf_kernel_set;

extern MF_HIDDEN const mf_kernel_set mf_set_portable, mf_set_portable_fma, mf_set_avx2,
    mf_set_avx512, mf_set_neon;

/* Makes what write_around wrote visible to other threads. */
static inline void mf_fence_writes(void) {
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}
