/* The passes. Each file says what its own does. */
#pragma once

#include "graph/match.h"
#include "graph/rewrite.h"

void mf_canonicalize(mf_rewriter *rewriter);
void mf_fold_constants(mf_rewriter *rewriter);
void mf_simplify_nodes(mf_rewriter *rewriter);
void mf_share_nodes(mf_rewriter *rewriter);
void mf_recognise_activations(mf_rewriter *rewriter);
void mf_recognise_norms(mf_rewriter *rewriter);
void mf_recognise_attention(mf_rewriter *rewriter);
void mf_fold_scales(mf_rewriter *rewriter);
void mf_fold_views(mf_rewriter *rewriter);
void mf_fuse_biases(mf_rewriter *rewriter);
void mf_merge_products(mf_rewriter *rewriter);
void mf_fuse_epilogues(mf_rewriter *rewriter);
void mf_join_chains(mf_rewriter *rewriter);
void mf_choose_layouts(mf_rewriter *rewriter);
void mf_pack_weights(mf_rewriter *rewriter);

/* Computes a node whose inputs are constants and whose sizes are numbers. The result is the
 * caller's to free. Returns false if that fails. */
bool mf_evaluate(mf_rewriter *rewriter, const mf_node *node, mf_tensor *result);

/* Whether a constant is a broadcast of far fewer elements. No pass reads one through, so that a few
 * bytes of a model cannot take hours to optimise. */
bool mf_is_inflated(const mf_node *constant);

/* How many elements one optimisation of this graph may compute by folding. */
double mf_fold_budget(const mf_graph *graph);
