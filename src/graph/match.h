/* The patterns that passes share. Each takes NULL as a node that does not match. */
#pragma once

#include "graph/make.h"

static inline bool mf_is(const mf_node *node, mf_op op) { return node && node->op == op; }

/* The same, for a node that nothing else reads, so that a rewrite does away with it. */
static inline bool mf_is_only(const mf_node *node, mf_op op) {
    return mf_is(node, op) && node->readers == 1;
}

static inline bool mf_is_activation(const mf_node *node, mf_activation activation) {
    return mf_is(node, MF_OP_ACTIVATION) && node->attributes.activation == activation;
}

static inline bool mf_is_norm(mf_op op) { return op == MF_OP_LAYER_NORM || op == MF_OP_RMS_NORM; }

/* Whether the node is a constant with one real element. */
static inline bool mf_is_single(const mf_node *node) {
    return mf_is(node, MF_OP_CONSTANT) && node->constant.single;
}

static inline bool mf_is_number_of(const mf_node *node, double value) {
    return mf_is_single(node) && node->constant.value == value;
}

/* If the node is `op` of some x and a number, in that order unless it commutes, and has x's type
 * and rank, returns x. */
mf_node *mf_match_with_number(const mf_node *node, mf_op op, double *value);

bool mf_is_power_of_two(double factor);
bool mf_is_normal_in_f32(double factor);

/* If the node is some x times a number or over one, and f32 holds that factor, returns x. 0 does
 * not count, since an alpha of 0 would hide NaNs. */
mf_node *mf_match_factor(const mf_node *node, double *factor);

/* The same, if multiplying by the factor rounds as the node does. With a reciprocal, 41 / 41 falls
 * short of 1. */
mf_node *mf_match_scale(const mf_node *node, double *factor);

/* Multiplies `factor` by `other`, if one multiplication then rounds as the two would. */
bool mf_join_factors(double *factor, double other);

/* The node that this is a reshape or permutation of, through any with one reader; or itself. */
mf_node *mf_behind_views(mf_node *node);

/* The same views of `base` as `node` is of `behind`, which mf_behind_views has found. */
mf_node *mf_add_same_views(mf_graph *graph, const mf_node *node, const mf_node *behind,
                           mf_node *base);

/* Whether the node has at most one value for each column: all its other axes have a size of 1. */
bool mf_is_row(const mf_node *node);
