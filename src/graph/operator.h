/* What the builder, the passes and the executor ask of an operator, and where a node's result lies.
 * operators/table.h has one record for each operator. */
#pragma once

#include "core/functions.h"
#include "graph/sizes.h"

/* The attributes that an operator reads. */
enum {
    MF_READS_AXIS = 1,
    MF_READS_SIZES = 2, /* in the list */
    MF_READS_AXES = 4,  /* likewise */
    MF_READS_RANGE = 8, /* start and stop */
    MF_READS_STEP = 16,
    MF_READS_ACTIVATION = 32, /* with both numbers */
    MF_READS_DTYPE = 64,
    MF_READS_CAUSAL = 128,
    MF_READS_TRANSPOSE = 256,
};

/* One node, on real tensors. */
typedef struct mf_work {
    const char *function; /* for messages */
    const mf_context *context;
    const mf_node *node;
    const int64_t *values;          /* of the graph's terms; may be NULL if the node has none */
    const mf_tensor *const *inputs; /* MF_NODE_INPUTS of them, with NULL for those left out */
    mf_tensor *result;              /* dense, in the node's order of axes, and not empty */
} mf_work;

/* Where a result lies in its input. It starts as zeros. */
typedef struct mf_view {
    int64_t strides[MF_MAX_RANK], offset; /* in elements */
} mf_view;

/* Corrects the node's type and shape, which start as its first input's, and its attributes. */
typedef bool mf_inference(mf_graph *graph, mf_node *node);
typedef mf_status mf_computation(const mf_work *work);
/* It gets no context, no data and only the first input. False means that it must be a copy. */
typedef bool mf_viewing(const mf_work *work, mf_view *view);
/* Adds what a product with rules of its own means, in other operators. Neither factor is NULL. */
typedef mf_node *mf_meaning(mf_graph *graph, const mf_node *node);

typedef struct mf_op_record {
    const char *name;
    int least_inputs, most_inputs; /* those past the least are optional, but for steps' tensors */
    mf_inference *infer;
    mf_computation *compute;
    mf_viewing *view;       /* if the result may be its first input's elements */
    mf_meaning *meaning;    /* if it is a composite, which gets that as an extra, first input */
    const char *numbers[2]; /* the names of those that it reads */
    unsigned reads;
    uint8_t packed_inputs; /* a bit for each that may be a packed weight */
    bool given;            /* no run computes it, or finds memory for it */
    bool internal;         /* only the optimiser may make it */
    bool joins_any;        /* it needs all its inputs, and takes any number, as a tree of nodes */
    bool commutes;         /* its two inputs may change places */
    bool any_order;        /* a pass may choose the order of its result's axes in memory */
    mf_step_kind step;     /* that it can become, in a fused product or a chain */
    int first_step_input;  /* if it has steps, where their tensors start */
    /* For pointwise operators and reductions. */
    mf_dtype gives, integers_give; /* the result's type, where it is not the inputs' */
    bool takes_complex;
    bool picks; /* it needs at least one element */
    /* What a computation that serves several operators is to call. */
    mf_function function;
    mf_reduction reduction;
    mf_status (*binary)(const mf_context *, mf_tensor *, const mf_tensor *, const mf_tensor *);
} mf_op_record;

extern MF_HIDDEN const mf_op_record mf_ops[];

static inline bool mf_is_given(mf_op op) { return mf_ops[op].given; }
static inline bool mf_is_view(mf_op op) { return mf_ops[op].view != NULL; }
static inline bool mf_is_composite(mf_op op) { return mf_ops[op].meaning != NULL; }
static inline bool mf_keeps_values(mf_op op) { return mf_is_view(op) || op == MF_OP_CAST; }
static inline bool mf_may_be_step(mf_op op) { return mf_ops[op].step != 0; }

/* How many of a node's inputs are not its steps' tensors. */
static inline int mf_own_input_count(const mf_node *node) {
    int first = mf_ops[node->op].first_step_input;
    return first ? first : node->input_count;
}

/* Fills in a dense tensor for the node's result, in its order of axes, with no data. `values` are
 * as in mf_work. */
mf_status mf_describe_result(const char *function, const mf_graph *graph, const mf_node *node,
                             const int64_t *values, mf_tensor *result);

/* Turns such a tensor into the view that the node is of `input`, and finds the bytes from the data
 * of one to that of the other. Returns false, and changes nothing, if it has to be a copy. */
bool mf_find_view(const mf_node *node, const int64_t *values, const mf_tensor *input,
                  mf_tensor *result, int64_t *offset);
