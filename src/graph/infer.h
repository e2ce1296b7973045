/* The table of operators, and the type and shape of each one's result. */
#pragma once

#include "graph/graph.h"

/* The attributes that an operator reads. */
enum {
    MF_READS_AXIS = 1,
    MF_READS_SIZES = 2, /* in the list */
    MF_READS_AXES = 4,  /* likewise */
    MF_READS_RANGE = 8, /* start and stop */
    MF_READS_STEP = 16,
    MF_READS_NUMBER = 32,
    MF_READS_ACTIVATION = 64, /* with both numbers */
    MF_READS_DTYPE = 128,
    MF_READS_CAUSAL = 256,
    MF_READS_TRANSPOSE = 512,
    MF_READS_BETA = 1024, /* the second number */
};

typedef struct mf_op_rules {
    const char *name;
    int least_inputs, most_inputs; /* those past the least are optional, but in a concatenation */
    unsigned reads;
    bool (*infer)(mf_graph *graph, mf_node *node);
} mf_op_rules;

enum { MF_OP_COUNT = MF_OP_SCALED_ADD + 1 };

extern MF_HIDDEN const mf_op_rules mf_ops[MF_OP_COUNT];

/* Fills in the node's type and shape, and completes its attributes. */
bool mf_infer(mf_graph *graph, mf_node *node);

/* The type that these inputs are promoted to, or MF_DTYPE_INVALID. */
mf_dtype mf_common_type(int count, mf_node *const inputs[]);

/* For the rules. Each returns whether all is well, and otherwise sets the graph's status and a
 * message with the inputs' types and shapes. */

MF_PRINTF(4)
bool mf_refuse(mf_graph *graph, const mf_node *node, mf_status status, const char *format, ...);

/* If the sizes are not both numbers, each run checks them. */
bool mf_require(mf_graph *graph, const mf_node *node, const char *what, mf_size left,
                mf_relation relation, mf_size right);

/* Widens the node's first `rank` axes to take in the first `count` of `input`, aligned at their
 * ends. */
bool mf_broadcast(mf_graph *graph, mf_node *node, int rank, const mf_node *input, int count);

/* Counts the node's axis from the first, among `rank`. */
bool mf_find_axis(mf_graph *graph, mf_node *node, int rank);

void mf_take_shape(mf_node *node, const mf_node *input);

bool mf_infer_reshape(mf_graph *graph, mf_node *node);
bool mf_infer_permute(mf_graph *graph, mf_node *node);
bool mf_infer_slice(mf_graph *graph, mf_node *node);
bool mf_infer_expand(mf_graph *graph, mf_node *node);
bool mf_infer_gather(mf_graph *graph, mf_node *node);
bool mf_infer_concat(mf_graph *graph, mf_node *node);
bool mf_infer_product(mf_graph *graph, mf_node *node);
bool mf_infer_attention(mf_graph *graph, mf_node *node);
bool mf_infer_softmax(mf_graph *graph, mf_node *node);
bool mf_infer_norm(mf_graph *graph, mf_node *node);

/* What a composite means, in the other operators. */
mf_node *mf_add_meaning(mf_graph *graph, mf_node *legacy);

/* The fused product that an addmm stands for. Neither factor is NULL. */
mf_node *mf_add_addmm(mf_graph *graph, const mf_node *addmm);
