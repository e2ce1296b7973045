/* What Paddle's products mean. No other file knows their rules. */
#include "graph/operators/operators.h"

#include <inttypes.h>

static mf_node *turned(mf_graph *graph, mf_node *x, bool transpose) {
    return transpose && x && x->rank > 1 ? mf_add_transpose(graph, x) : x;
}

/* Wider types lose nothing by a rounding between the nodes, and other types promote there. */
static mf_node *add_product(mf_graph *graph, mf_node *x, mf_node *y, double alpha, mf_node *bias) {
    if (!x || !y) return NULL;
    if ((x->dtype == MF_BF16 || x->dtype == MF_F16) &&
        (bias ? bias->dtype == x->dtype : alpha != 1))
        return mf_add_addmm(graph, &(mf_node){.op = MF_OP_ADDMM,
                                              .input_count = 3,
                                              .inputs = {x, y, bias},
                                              .attributes.numbers = {mf_real(alpha)}});
    mf_node *product = mf_add_scale(graph, mf_add_binary(graph, MF_OP_MATMUL, x, y), alpha);
    return bias ? mf_add_binary(graph, MF_OP_ADD, product, bias) : product;
}

static mf_node *add_turned(mf_graph *graph, const mf_node *legacy, mf_node *x, mf_node *y,
                           double alpha) {
    const bool *transpose = legacy->attributes.transpose;
    x = turned(graph, x, transpose[0]);
    y = turned(graph, y, transpose[1]);
    return add_product(graph, x, y, alpha, NULL);
}

mf_node *mf_add_matmul_v2(mf_graph *graph, const mf_node *legacy) {
    return add_turned(graph, legacy, legacy->inputs[0], legacy->inputs[1], 1);
}

/* Batches must be equal, or missing on one side. */
static bool check_batches(mf_graph *graph, const mf_node *legacy) {
    const mf_node *x = legacy->inputs[0];
    const mf_node *y = legacy->inputs[1];
    if (x->rank <= 2 || y->rank <= 2) return true;
    if (x->rank != y->rank)
        return mf_refuse(graph, legacy, MF_ERROR_SHAPE, "their batches must have as many axes");
    for (int axis = 0; axis < x->rank - 2; axis++)
        if (!mf_require(graph, legacy, "batch sizes", x->sizes[axis], MF_EQUALS, y->sizes[axis]))
            return false;
    return true;
}

/* A vector becomes a row or a column before its flag applies. Its axis is dropped from the result
 * only if that has a size of 1. */
mf_node *mf_add_legacy_matmul(mf_graph *graph, const mf_node *legacy) {
    mf_node *x = legacy->inputs[0];
    mf_node *y = legacy->inputs[1];
    double alpha = 1;
    if (!mf_read_attribute(graph, legacy, 0, &alpha) || !check_batches(graph, legacy)) return NULL;
    mf_node *row = x->rank == 1 ? mf_add_reshape(graph, x, MF_SHAPE(1, x->sizes[0])) : x;
    mf_node *column = y->rank == 1 ? mf_add_reshape(graph, y, MF_SHAPE(y->sizes[0], 1)) : y;
    mf_node *product = add_turned(graph, legacy, row, column, alpha);
    if (!product) return NULL;
    mf_node shape = *product;
    if (x->rank == 1 && mf_size_from_end(&shape, 2) == 1) {
        shape.sizes[shape.rank - 2] = shape.sizes[shape.rank - 1];
        shape.rank--;
    }
    if (y->rank == 1 && mf_size_from_end(&shape, 1) == 1) shape.rank--;
    return mf_add_reshape(graph, product, shape.rank, shape.sizes);
}

static mf_node *as_matrix(mf_graph *graph, const mf_node *legacy, mf_node *x, int64_t leading) {
    if (leading < 1 || leading >= x->rank)
        return MF_REFUSE_NODE(graph, legacy, MF_ERROR_SHAPE,
                              "the rows of a tensor of rank %d cannot be %" PRId64 " of its axes",
                              x->rank, leading);
    mf_size rows = mf_size_product(graph, (int)leading, x->sizes);
    mf_size columns = mf_size_product(graph, x->rank - (int)leading, x->sizes + leading);
    return mf_add_reshape(graph, x, MF_SHAPE(rows, columns));
}

static mf_node *add_flattened(mf_graph *graph, const mf_node *legacy, int64_t x_leading,
                              int64_t y_leading, mf_node *bias) {
    mf_node *x = legacy->inputs[0];
    mf_node *y = legacy->inputs[1];
    mf_node *left = as_matrix(graph, legacy, x, x_leading);
    mf_node *product = add_product(graph, left, as_matrix(graph, legacy, y, y_leading), 1, bias);
    if (!product) return NULL;
    if (x_leading + y->rank - y_leading > MF_MAX_RANK)
        return MF_REFUSE_NODE(graph, legacy, MF_ERROR_LIMIT,
                              "the result would have more than %d axes", MF_MAX_RANK);
    mf_size sizes[MF_MAX_RANK];
    int rank = 0;
    for (int64_t axis = 0; axis < x_leading; axis++) sizes[rank++] = x->sizes[axis];
    for (int64_t axis = y_leading; axis < y->rank; axis++) sizes[rank++] = y->sizes[axis];
    return mf_add_reshape(graph, product, rank, sizes);
}

mf_node *mf_add_legacy_mul(mf_graph *graph, const mf_node *legacy) {
    const mf_node_attributes *given = &legacy->attributes;
    return add_flattened(graph, legacy, given->count > 0 ? given->list[0] : 1,
                         given->count > 1 ? given->list[1] : 1, NULL);
}

mf_node *mf_add_fc(mf_graph *graph, const mf_node *legacy) {
    const mf_node_attributes *given = &legacy->attributes;
    const mf_node *weight = legacy->inputs[1];
    mf_node *bias = legacy->inputs[2];
    if (weight->rank != 2)
        return MF_REFUSE_NODE(graph, legacy, MF_ERROR_SHAPE, "the weight must have 2 axes");
    if (bias) bias = mf_add_reshape(graph, bias, 1, &weight->sizes[1]);
    mf_node *result = add_flattened(graph, legacy, given->axis ? given->axis : 1, 1, bias);
    if (!given->activation) return result;
    return mf_add_activation(graph, result, given->activation, given->numbers);
}
