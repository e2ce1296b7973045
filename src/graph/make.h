/* The ways in which builders and passes add nodes. Each returns NULL if it fails, and leaves the
 * cause in the graph's status. */
#pragma once

#include "graph/operator.h"

/* Infers and adds a copy of `draft`, whose input_count may be 0 for the operator's least. A NULL
 * for an input that it needs fails, so calls can nest. */
mf_node *mf_add_node(mf_graph *graph, const mf_node *draft);

mf_node *mf_add_binary(mf_graph *graph, mf_op op, mf_node *x, mf_node *y);
mf_node *mf_add_reshape(mf_graph *graph, mf_node *x, int rank, const mf_size *sizes);
mf_node *mf_add_transpose(mf_graph *graph, mf_node *x);
mf_node *mf_add_scale(mf_graph *graph, mf_node *x, double factor);
mf_node *mf_add_activation(mf_graph *graph, mf_node *x, mf_activation activation,
                           const mf_scalar numbers[2]);

/* A node like `node`, but for its first input. */
mf_node *mf_add_like(mf_graph *graph, const mf_node *node, mf_node *input);

/* A constant that views the memory of `weight`. */
mf_node *mf_add_constant(mf_graph *graph, mf_weight *weight, const mf_tensor *tensor);

/* A constant that takes over what `tensor` owns, in a graph that has not failed. */
mf_node *mf_adopt_constant(mf_graph *graph, const mf_tensor *tensor);

/* A constant with a copy of `tensor`, in the type `dtype`. */
mf_node *mf_add_copy(mf_graph *graph, const mf_tensor *tensor, mf_dtype dtype);
