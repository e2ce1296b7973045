/* Pointwise nodes as the steps of a fused product or of a chain. */
#pragma once

#include "graph/graph.h"

static inline bool mf_may_be_step(mf_op op) { return op >= MF_OP_ADD && op <= MF_OP_ACTIVATION; }

/* Of a product, plain or fused. */
static inline double mf_alpha_of(const mf_node *product) {
    return product->op == MF_OP_FUSED_MATMUL ? product->fusion.alpha : 1;
}

/* Likewise. It is NULL if there is none. */
static inline mf_node *mf_bias_of(const mf_node *product) {
    return product->op == MF_OP_FUSED_MATMUL ? product->inputs[MF_FUSED_BIAS] : NULL;
}

/* A fused product that does the same as `product`, which may be a plain one. It is not yet added.
 */
mf_node mf_draft_fused(const mf_node *product);

/* One of a node's steps, without its tensor. */
mf_step mf_step_of(const mf_node *node, int index);

/* Why `node` cannot become the next steps of `host`, which is one of its inputs; or NULL if it can.
 * `step_count` are taken already. The reason reads on from the node's name. */
const char *mf_why_no_step(const mf_node *host, int step_count, const mf_node *node);

/* Appends those steps to a draft of the host. `side` is the host's place among the node's inputs.
 */
bool mf_append_steps(mf_graph *graph, mf_node *draft, const mf_node *node, int side);

/* A step's tensor in a type that `dtype`'s products and chains take as it is. */
mf_node *mf_as_operand(mf_graph *graph, mf_node *operand, mf_dtype dtype);
