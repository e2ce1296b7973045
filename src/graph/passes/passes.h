/* The passes. Each file says what its own does. */
#pragma once

#include "graph/match.h"
#include "graph/rewrite.h"
#include "graph/steps.h"

mf_rule mf_canonicalize, mf_choose_layouts, mf_fold_constants, mf_fold_scales, mf_fold_views,
    mf_fuse_biases, mf_fuse_epilogues, mf_join_chains, mf_pack_weights, mf_recognise_activations,
    mf_recognise_attention, mf_recognise_norms, mf_simplify_nodes;

/* These need more than a sweep. */
void mf_share_nodes(mf_graph *graph);
void mf_merge_products(mf_graph *graph);
void mf_mark_embeddings(mf_graph *graph);

/* How a constant is to be packed. */
const mf_pack_options *mf_packing_of(const mf_graph *graph, const mf_node *constant);

/* One second factor with the columns of these packed ones, which mf_can_join_packed accepts. */
mf_node *mf_add_joined(mf_graph *graph, mf_node *const parts[], int count);

/* Computes a node whose inputs are constants and whose sizes are numbers. The result is the
 * caller's to free. Returns false if that fails. */
bool mf_evaluate(mf_graph *graph, const mf_node *node, mf_tensor *result);

/* Whether a constant is a broadcast of far fewer elements. No pass reads one through, so that a few
 * bytes of a model cannot take hours to optimise. */
bool mf_is_inflated(const mf_node *constant);

/* How many elements one optimisation of this graph may compute by folding. */
double mf_fold_budget(const mf_graph *graph);
