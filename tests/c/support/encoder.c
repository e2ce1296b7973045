#include "encoder.h"

#include "tensors.h"

enum { HEADS = 4, HIDDEN = 48 };

mf_value add_op(mf_graph *graph, mf_op op, mf_value x, mf_value y) {
    return mf_graph_node(graph, op, y ? 2 : 1, (mf_value[]){x, y}, NULL);
}

mf_value with_list(mf_graph *graph, mf_op op, mf_value x, int count, const int64_t *list) {
    return mf_graph_node(graph, op, MF_VALUES(x), &(mf_attributes){.count = count, .list = list});
}

mf_value add_random(mf_graph *graph, int rank, const int64_t *sizes) {
    mf_tensor values = random_dense(MF_F32, rank, sizes);
    return mf_graph_constant(graph, &values);
}

/* Each step is given the last one's value, so the first failure is the one that comes out. */
static mf_value add_linear(mf_graph *graph, mf_value x, int64_t in, int64_t out) {
    if (x < 0) return x;
    mf_value weight = add_random(graph, MF_SHAPE(in, out));
    mf_value bias = weight < 0 ? weight : add_random(graph, MF_SHAPE(out));
    return mf_graph_node(graph, MF_OP_FC, MF_VALUES(x, weight, bias), &(mf_attributes){.axis = 2});
}

static mf_value add_heads(mf_graph *graph, mf_value x, const mf_size sizes[2]) {
    x = with_list(graph, MF_OP_RESHAPE, add_linear(graph, x, ENCODER_WIDTH, ENCODER_WIDTH),
                  MF_SHAPE(sizes[0], sizes[1], HEADS, MF_ANY_SIZE));
    return with_list(graph, MF_OP_PERMUTE, x, MF_SHAPE(0, 2, 1, 3));
}

static mf_value add_norm(mf_graph *graph, mf_value x, mf_value y) {
    return mf_graph_node(graph, MF_OP_LAYER_NORM, MF_VALUES(add_op(graph, MF_OP_ADD, x, y)),
                         &(mf_attributes){.axis = -1});
}

mf_status add_encoder(mf_graph *graph, int layers) {
    mf_size sizes[2];
    mf_status status = mf_graph_size(graph, &sizes[0], "batch");
    if (status || (status = mf_graph_size(graph, &sizes[1], "length"))) return status;
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(sizes[0], sizes[1], ENCODER_WIDTH));
    for (int layer = 0; layer < layers; layer++) {
        mf_value heads[3];
        for (int i = 0; i < 3; i++) heads[i] = add_heads(graph, x, sizes);
        mf_value y = mf_graph_node(graph, MF_OP_MATMUL_V2, 2, heads,
                                   &(mf_attributes){.transpose = {false, true}});
        y = mf_graph_node(graph, MF_OP_SOFTMAX, MF_VALUES(y), &(mf_attributes){.axis = -1});
        y = with_list(graph, MF_OP_PERMUTE, add_op(graph, MF_OP_MATMUL, y, heads[2]),
                      MF_SHAPE(0, 2, 1, 3));
        y = with_list(graph, MF_OP_RESHAPE, y, MF_SHAPE(sizes[0], sizes[1], ENCODER_WIDTH));
        x = add_norm(graph, x, add_linear(graph, y, ENCODER_WIDTH, ENCODER_WIDTH));
        y = mf_graph_node(graph, MF_OP_ACTIVATION,
                          MF_VALUES(add_linear(graph, x, ENCODER_WIDTH, HIDDEN)),
                          &(mf_attributes){.activation = MF_GELU});
        x = add_norm(graph, x, add_linear(graph, y, HIDDEN, ENCODER_WIDTH));
    }
    return mf_graph_output(graph, x);
}
