/* The one description of work that goes element by element:
 *
 *     out = stage_n(... stage_1(input))
 *
 * Like a product's, it holds no address, and its strides are in bytes. */
#pragma once

#include "core/stage.h"
#include "core/tensor.h"

/* The first places in `operands`. Those of the stages follow. */
enum { MF_TARGET, MF_SOURCE, MF_MAX_POINTWISE_OPERANDS = 1 + MF_MAX_STAGES };

/* A tensor, broadcast to the result. An axis of size 1 or a broadcast has stride 0. */
typedef struct mf_layout {
    mf_dtype dtype;
    uint32_t flags; /* MF_CONJUGATE and MF_NEGATE, and those of core/stage.h */
    mf_span span;
    int64_t strides[MF_MAX_RANK];
} mf_layout;

/* Tensors that are stepped through together. */
typedef struct mf_iteration {
    int rank, operand_count;
    int64_t sizes[MF_MAX_RANK];
    mf_layout operands[MF_MAX_POINTWISE_OPERANDS];
} mf_iteration;

typedef struct mf_pointwise {
    const char *function; /* for messages alone */
    mf_dtype math;        /* the type that the stages work in, if there are any */
    int stage_count;      /* 0 for a cast */
    mf_stage stages[MF_MAX_STAGES];
    mf_iteration iteration;
} mf_pointwise;

/* Fills in an operand, which has its span already, from a tensor with the iteration's last axes. */
void mf_bind_layout(mf_iteration *iteration, int operand, const mf_tensor *tensor);

/* The same with the span, for a tensor that is known to be sound. Returns its address. */
char *mf_bind_tensor(mf_iteration *iteration, int operand, const mf_tensor *tensor);

/* Fills in all of an iteration, and its data, from such tensors. The first has its shape. */
void mf_bind_tensors(mf_iteration *iteration, char *data[], int count,
                     const mf_tensor *const tensors[]);

void mf_swap_axes(mf_iteration *iteration, int one, int other);

/* Lists the axes from the outermost in memory to the innermost. The first operand, from `first` on,
 * that steps along both of two axes decides their order. */
void mf_order_axes(const mf_iteration *iteration, int first, uint8_t order[MF_MAX_RANK]);

/* Restates an iteration that is not empty with as few axes as it can, in memory order, but with at
 * least `least_rank`. */
void mf_simplify(mf_iteration *iteration, int least_rank);
