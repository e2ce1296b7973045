/* Pointwise nodes as the steps of a fused product or of a chain. */
#pragma once

#include "graph/operator.h"

/* A product that can have steps, not yet added, which does the same as `product`. That may be a
 * plain, a fused or a grouped one. */
mf_node mf_draft_fused(const mf_node *product);

static inline mf_scalar mf_step_number(const mf_kept_step *step, int place) {
    return step->given[place] ? mf_real(step->numbers[place]) : (mf_scalar){0};
}

/* A node's steps, with their tensors. */
void mf_bind_steps(const mf_work *work, mf_step steps[MF_MAX_STEPS]);

/* Why `node` cannot become the next steps of `host`, which is one of its inputs; or NULL if it can.
 * `step_count` are taken already. The reason reads on from the node's name. */
const char *mf_why_no_step(const mf_node *host, int step_count, const mf_node *node);

/* Appends those steps to a draft of the host, which is the node's input number `side`. */
bool mf_append_steps(mf_graph *graph, mf_node *draft, const mf_node *node, int side);

/* A step's tensor in a type that `dtype`'s products and chains take as it is. */
mf_node *mf_as_operand(mf_graph *graph, mf_node *operand, mf_dtype dtype);
