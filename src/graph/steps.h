/* Pointwise nodes as the steps of a fused product or of a chain. */
#pragma once

#include "graph/operator.h"

/* A fused product, not yet added, that does the same as `product`, which may be a plain one. */
mf_node mf_draft_fused(const mf_node *product);

/* One of a node's steps, without its tensor. */
mf_step mf_step_of(const mf_node *node, int index);

/* All of them, with their tensors. */
void mf_bind_steps(const mf_work *work, mf_step steps[MF_MAX_STEPS]);

/* Why `node` cannot become the next steps of `host`, which is one of its inputs; or NULL if it can.
 * `step_count` are taken already. The reason reads on from the node's name. */
const char *mf_why_no_step(const mf_node *host, int step_count, const mf_node *node);

/* Appends those steps to a draft of the host, which is the node's input number `side`. */
bool mf_append_steps(mf_graph *graph, mf_node *draft, const mf_node *node, int side);

/* A step's tensor in a type that `dtype`'s products and chains take as it is. */
mf_node *mf_as_operand(mf_graph *graph, mf_node *operand, mf_dtype dtype);
