/* The functions that the table's rows name. */
#pragma once

#include "graph/infer.h"
#include "graph/make.h"

mf_inference mf_infer_activation, mf_infer_attention, mf_infer_broadcast, mf_infer_cast,
    mf_infer_concat, mf_infer_expand, mf_infer_gather, mf_infer_grouped, mf_infer_norm,
    mf_infer_permute, mf_infer_pointwise, mf_infer_product, mf_infer_range, mf_infer_reduction,
    mf_infer_reshape, mf_infer_scaled_add, mf_infer_slice, mf_infer_softmax;

mf_computation mf_compute_activation, mf_compute_add, mf_compute_attention, mf_compute_binary,
    mf_compute_chain, mf_compute_concat, mf_compute_copy, mf_compute_function, mf_compute_fused,
    mf_compute_gather, mf_compute_grouped, mf_compute_norm, mf_compute_range, mf_compute_reduction,
    mf_compute_softmax;

mf_viewing mf_view_expand, mf_view_permute, mf_view_reshape, mf_view_slice;

mf_meaning mf_add_addmm, mf_add_fc, mf_add_legacy_matmul, mf_add_legacy_mul, mf_add_matmul_v2;

/* What the inferences of plain and grouped products share. */

/* Checks the factors' types and inner sizes, and which way a packed one lies. */
bool mf_check_factors(mf_graph *graph, const mf_node *node);

/* Widens the node's shape to take in its inputs from `first` on, none of which may add an axis. */
bool mf_take_in_operands(mf_graph *graph, mf_node *node, int first);
