/* The one description of a product that back ends see:
 *
 *     out = stage_n(... stage_1(sum over terms of a @ b))
 *
 * for each matrix of a batch. It holds no address, so that a plan can keep it: those come beside
 * it, in an array that is indexed like `operands`. Strides are in bytes. */
#pragma once

#include "core/overlap.h"
#include "core/packed.h"
#include "core/stage.h"

enum { MF_MAX_BATCH_RANK = MF_MAX_RANK - 2 };

/* The places in `operands`. The epilogue's follow in the order of their stages. */
enum { MF_OUT, MF_A, MF_B, MF_FIRST_EXTRA, MF_MAX_OPERANDS = MF_FIRST_EXTRA + MF_MAX_STAGES - 1 };

/* The layout of a batch of matrices. An axis of size 1 or a broadcast has stride 0, but a packed b
 * has its header's strides. */
typedef struct mf_operand {
    mf_dtype dtype;
    uint32_t flags; /* MF_CONJUGATE, MF_NEGATE and MF_ON_HOST; for a factor, mf_factor_flags */
    int64_t row, column;
    mf_span span; /* empty if the operand is not read */
    int64_t term; /* along the summed batch axis; only the factors have one */
    int64_t batch[MF_MAX_BATCH_RANK];
} mf_operand;

/* Which elements of a factor share a scale: those whose output (a's row or b's column) and input
 * are the same once they are shifted right by these. */
typedef struct mf_blocking {
    uint8_t output_shift, input_shift;
} mf_blocking;

enum { MF_SHORT_BLOCK_SHIFT = 5, MF_LONG_BLOCK_SHIFT = 7, MF_WHOLE_SHIFT = 63 };

/* Scales that belong to the sums, and not to a stage. Their operands are shaped as they were given,
 * and not like out. */
typedef struct mf_block_scales {
    uint8_t length; /* the inputs that are summed before they are scaled; if 0, the rest is unset */
    uint8_t operands[2]; /* a's and b's; 0 for one that has none */
    mf_blocking blockings[2];
} mf_block_scales;

typedef struct mf_problem {
    const char *function; /* for messages alone */
    mf_dtype math;        /* the type that the stages work in */
    mf_packed packed;     /* b's header; its isa is 0 if b is not packed */
    int amax;             /* the operand that amax goes to, or 0 */
    bool fast_sums;       /* use_fast_accum; set only for a GPU */
    mf_block_scales block_scales;
    int64_t m, n, k;  /* k is 0 if the factors are not to be read */
    int64_t terms;    /* the size of the summed batch axis, or 1 */
    int64_t matrices; /* the product of `batch` */
    int left, right;  /* MF_A and MF_B, which trade places when the problem is transposed */
    int batch_rank, operand_count, stage_count;
    int64_t batch[MF_MAX_BATCH_RANK];
    mf_operand operands[MF_MAX_OPERANDS];
    mf_stage stages[MF_MAX_STAGES];
} mf_problem;

MF_INLINE bool mf_has_panels(const mf_problem *problem) {
    return problem->packed.isa && problem->packed.in_panels;
}

MF_INLINE bool mf_is_quantized(const mf_problem *problem) {
    return problem->packed.isa && problem->packed.format;
}

/* The address of b's elements, from that of its tensor. */
MF_INLINE char *mf_elements_of_b(const mf_problem *problem, const void *data) {
    if (!problem->packed.isa) return (char *)data;
    return (char *)data + (problem->packed.is_stack ? 2 * MF_PACKED_HEADER : MF_PACKED_HEADER);
}

/* The flags that a factor is read with. Its negation can go into alpha instead, unless it wraps. */
MF_INLINE uint32_t mf_factor_flags(const mf_tensor *factor) {
    if (!factor->flags) return 0;
    return mf_value_flags(factor) & (mf_is_integer(factor->dtype) ? MF_NEGATE : MF_CONJUGATE);
}

/* For factors that are not to be read. They may have no address, so nothing may step through them.
 */
void mf_drop_factors(mf_problem *problem, char *data[]);

/* Leaves as few batch axes as the strides allow, by folding them into the rows or each other. */
void mf_fold_batch(mf_problem *problem);

/* Restates the problem as out^T = b^T @ a^T, which has the same sums. */
void mf_transpose_problem(mf_problem *problem);

/* Gives out the strides of a dense, row-major batch, and returns its bytes. */
int64_t mf_make_out_dense(mf_problem *problem);

/* Whether two of the operands that are shaped like out have the same type and strides. */
bool mf_same_layout(const mf_problem *problem, int first, int second);

/* Whether writing out could change an operand before it is read. One of the epilogue that is out,
 * element for element, is safe. */
MF_INLINE bool mf_out_overlaps_operand(const mf_problem *problem, char *const data[], int i) {
    mf_nearness nearness =
        mf_find_nearness(problem->operands[MF_OUT].span, problem->operands[i].span);
    return mf_are_near(data[MF_OUT], data[i], nearness) &&
           (i < MF_FIRST_EXTRA || data[i] != data[MF_OUT] || !mf_same_layout(problem, MF_OUT, i));
}

MF_INLINE bool mf_out_overlaps_epilogue(const mf_problem *problem, char *const data[]) {
    for (int i = MF_FIRST_EXTRA; i < problem->operand_count; i++)
        if (mf_out_overlaps_operand(problem, data, i)) return true;
    return false;
}

/* The same, for any input. */
MF_INLINE bool mf_out_overlaps(const mf_problem *problem, char *const data[]) {
    return mf_out_overlaps_operand(problem, data, MF_A) ||
           mf_out_overlaps_operand(problem, data, MF_B) || mf_out_overlaps_epilogue(problem, data);
}

/* A slower look, for when the spans meet. It can tell that blocks of one matrix are apart. */
bool mf_out_may_share_elements(const mf_problem *problem, char *const data[]);

/* The offset of one matrix of an operand, with the batch counted in row-major order. */
static inline int64_t mf_matrix_offset(const mf_problem *problem, int operand, int64_t matrix) {
    if (matrix == 0) return 0;
    const int64_t *strides = problem->operands[operand].batch;
    int64_t offset = 0;
    for (int axis = problem->batch_rank - 1; axis > 0; axis--) {
        offset += matrix % problem->batch[axis] * strides[axis];
        matrix /= problem->batch[axis];
    }
    return offset + matrix * strides[0];
}
