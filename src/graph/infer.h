/* The type and shape of a node's result, and what the operators' inferences share. */
#pragma once

#include "graph/operator.h"

/* Fills in the node's type and shape, and completes its attributes. */
bool mf_infer(mf_graph *graph, mf_node *node);

/* For the operators. Each returns whether all is well, and otherwise sets the graph's status and a
 * message with the inputs' types and shapes. */

MF_PRINTF(4)
bool mf_refuse(mf_graph *graph, const mf_node *node, mf_status status, const char *format, ...);

/* The same, where a node is to be returned. */
#define MF_REFUSE_NODE(...) (mf_refuse(__VA_ARGS__), (mf_node *)NULL)

/* If the sizes are not both numbers, each run checks them. */
bool mf_require(mf_graph *graph, const mf_node *node, const char *what, mf_size left,
                mf_relation relation, mf_size right);

/* Widens the node's first `rank` axes to take in the first `count` of `input`, aligned at their
 * ends. */
bool mf_broadcast(mf_graph *graph, mf_node *node, int rank, const mf_node *input, int count);

/* Counts the node's axis from the first, among `rank`. */
bool mf_find_axis(mf_graph *graph, mf_node *node, int rank);

/* Reads one of the node's numbers. `value` stays as it is if that is not given. */
bool mf_read_attribute(mf_graph *graph, const mf_node *node, int place, double *value);

/* Reads the first, which must not be NaN. */
bool mf_check_not_nan(mf_graph *graph, const mf_node *node);

/* Turns the node's type from that of its inputs into the one that its record gives for them. */
bool mf_settle_type(mf_graph *graph, mf_node *node);

void mf_take_shape(mf_node *node, const mf_node *input);
