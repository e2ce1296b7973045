/* How passes change a graph.
 *
 * A rule looks at one node, and backwards at its inputs. It adds nodes, and returns the one that is
 * to take that node's place, or NULL. It may build freely: if what it returns has another type or
 * shape, or a part of it could not be inferred, nothing changes. */
#pragma once

#include "graph/graph.h"

typedef struct mf_rewriter {
    const mf_context *context;
    const mf_optimize_options *options;
    mf_pack_options embeddings; /* in place of the options' own, for those weights */
    double fold_budget;         /* how many more elements of constants may be computed */
    bool changed;
} mf_rewriter;

typedef mf_node *mf_rule(mf_graph *graph, mf_node *node);

/* Applies a rule to each live node, in order. Its inputs have been replaced by then, so one sweep
 * follows a whole chain. */
void mf_sweep(mf_graph *graph, mf_rule *rule);

/* Hands a node's readers to another, if that can stand for it. */
bool mf_replace(mf_graph *graph, mf_node *node, mf_node *replacement);

/* The node that now stands for this one. */
static inline mf_node *mf_current(mf_node *node) {
    while (node && node->replacement) node = node->replacement;
    return node;
}

/* The copy of a graph that the passes change. If it is made but not filled, its status says so. */
mf_status mf_copy_graph(const char *function, const mf_context *context, const mf_graph *graph,
                        mf_graph **copy);

/* Lists the inputs and all that the outputs need, each after its own inputs, and frees the rest.
 * The order follows from the graph's form alone, so not from the order of the passes. */
void mf_drop_dead_nodes(mf_graph *graph);

/* Checks all that passes rely on, and sets the graph's status if `pass` has broken any of it. */
void mf_verify(mf_graph *graph, const char *pass);
