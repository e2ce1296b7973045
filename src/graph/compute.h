/* One node, on real tensors. `values` are those of the graph's terms, and may be NULL if the node
 * has none. The executor and the folding of constants both come here. */
#pragma once

#include "graph/graph.h"

/* Fills in a dense tensor for the node's result, in its order of axes, with no data. */
mf_status mf_describe_result(const char *function, const mf_graph *graph, const mf_node *node,
                             const int64_t *values, mf_tensor *result);

/* Turns such a tensor into the view that the node is of `input`, and finds the bytes from the data
 * of one to that of the other. Returns false, and changes nothing, if it has to be a copy. */
bool mf_find_view(const mf_node *node, const int64_t *values, const mf_tensor *input,
                  mf_tensor *result, int64_t *offset);

/* Fills in a result that is not empty. */
mf_status mf_compute(const char *function, const mf_context *context, const mf_node *node,
                     const int64_t *values, const mf_tensor *const inputs[], mf_tensor *result);
