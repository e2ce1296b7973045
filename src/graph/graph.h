/* What a graph is made of, and the memory that holds it. */
#pragma once

#include "core/problem.h"
#include "core/tensor.h"

typedef struct mf_node mf_node;

/* mf_attributes, with axes counted from the first, and zeros in all that the operator ignores. */
typedef struct mf_node_attributes {
    int axis, count;
    int64_t list[MF_MAX_RANK];
    mf_size start, stop;
    int64_t step;
    mf_scalar numbers[2];
    mf_activation activation;
    mf_dtype dtype; /* also of a norm whose result is wider than its input */
    mf_causal causal;
    bool transpose[2];
    bool spelled; /* a recognised attention or norm that must give its pieces' answer */
} mf_node_attributes;

/* The places of a fused product's inputs. Its steps' tensors follow, in order. */
enum { MF_LEFT, MF_RIGHT, MF_FUSED_BIAS, MF_FIRST_STEP_INPUT };

/* Those of a grouped product, after its factors. */
enum { MF_GROUPED_OFFS = MF_RIGHT + 1, MF_GROUPED_BIAS, MF_FIRST_GROUPED_STEP };

/* An mf_step in a quarter of the room. The size of a node decides how large a graph
 * can be optimised within the caches. */
typedef struct mf_kept_step {
    uint8_t kind, activation;
    uint8_t input; /* the place of its tensor among the node's inputs, or 0 if it has none */
    bool given[2];
    double numbers[2]; /* the activation's parameters, or the scale */
} mf_kept_step;

/* What has been fused into a product. In a plain one, all are 1. */
typedef struct mf_fusion {
    double alpha, beta; /* of the sums, and of the bias */
    int merged;         /* how many products it stands for */
} mf_fusion;

typedef struct mf_constant {
    mf_weight *weight; /* which holds the memory */
    mf_tensor tensor;
    bool of_numbers; /* it was folded from numbers and ranges alone, so it is no weight */
    bool single;     /* it has one real element, which is `value` */
    double value;
} mf_constant;

/* A grouped product has the most. The public limit leaves room for more. */
enum { MF_NODE_INPUTS = MF_FIRST_GROUPED_STEP + MF_MAX_STEPS };

/* What every pass reads of every node comes first, in one cache line. */
struct mf_node {
    _Alignas(MF_CACHE_LINE) mf_op op;
    mf_dtype dtype;
    int rank, input_count;
    int index;                       /* in the graph's list */
    int readers;                     /* the inputs of live nodes, and the outputs, that it is */
    mf_node *replacement;            /* during a pass */
    mf_node *link;                   /* for a list of nodes that one function makes and uses */
    mf_node *inputs[MF_NODE_INPUTS]; /* NULL for an optional one that is left out */
    mf_size sizes[MF_MAX_RANK];
    int label, step_count;
    bool inner;     /* a part of the meaning of a composite */
    bool embedding; /* it is a model's embedding table or output layer, or a view of one */
    bool ordered;   /* its axes lie in memory in `order`, from the outermost */
    uint8_t order[MF_MAX_RANK];
    mf_node_attributes attributes;
    union {
        char *name; /* an input's */
        mf_constant constant;
        struct {
            mf_fusion fusion;
            mf_kept_step steps[MF_MAX_STEPS];
        };
    };
};

/* One of the sizes that only a run knows. sizes.h works with them. */
typedef struct mf_term {
    int kind;
    mf_size left, right; /* earlier terms or numbers; a symbol has its own index as `left` */
    char *name;          /* a symbol's, or NULL */
} mf_term;

typedef enum mf_relation {
    MF_EQUALS,
    MF_AT_MOST,
    MF_STRETCHES_TO, /* is 1, or equals */
    MF_BROADCASTS_WITH,
} mf_relation;

/* What a node needs of two sizes. */
typedef struct mf_size_check {
    mf_relation relation;
    mf_size left, right;
    const char *what; /* such as "inner sizes" */
    mf_op op;
    int label;
} mf_size_check;

typedef struct mf_size_table {
    mf_term *terms;
    int count, capacity;
    int *buckets; /* twice the capacity; each is 0, or one more than an index */
    mf_size_check *checks;
    int check_count, check_capacity;
} mf_size_table;

typedef struct mf_value_list {
    mf_value *items;
    int count, capacity;
} mf_value_list;

/* As many runs at once find their frames kept. */
enum { MF_KEPT_FRAMES = 64 };

struct mf_graph {
    mf_context memory;    /* only its allocator is set */
    const char *function; /* that is changing it, for messages */
    mf_status status;     /* of the first failure in that function */
    /* Only while the passes run. A node that cannot be inferred is then no error, but a rewrite
     * that does not apply, and the checks of a run stay those of the graph as it was built. */
    struct mf_rewriter *rewriter;
    mf_node **nodes; /* each after its inputs */
    int count, capacity, labels;
    struct mf_node_chunk *chunk; /* the latest of those that hold the nodes */
    mf_node *spare;              /* freed nodes, by their links */
    mf_value_list inputs, outputs;
    mf_size_table sizes;
    struct mf_store *store; /* which lends each run its buffers */
    _Atomic bool ran_large; /* some run has needed a large slab of it */
    _Atomic(struct mf_frame *) frames[MF_KEPT_FRAMES];
};

enum { MF_WALK_AHEAD = 16 };

/* For a walk through the list. A large graph outgrows the caches, so this fetches the first `bytes`
 * of a later node. */
static inline mf_node *mf_walk_to(const mf_graph *graph, int index, size_t bytes) {
    const char *later = (const char *)graph->nodes[mf_min(index + MF_WALK_AHEAD, graph->count - 1)];
    for (size_t offset = 0; offset < bytes; offset += MF_CACHE_LINE)
        __builtin_prefetch(later + offset);
    return graph->nodes[index];
}

/* Keeps `status` unless the graph has failed already, and returns whether all is still well. */
static inline bool mf_succeeded(mf_graph *graph, mf_status status) {
    if (graph->status == MF_OK) graph->status = status;
    return graph->status == MF_OK;
}

/* These return NULL or false if they fail, and leave the cause in the graph's status. */

/* Zeroed memory, to be released with mf_release. */
void *mf_graph_allocate(mf_graph *graph, int64_t count, size_t size);

char *mf_graph_copy_name(mf_graph *graph, const char *name);

/* Makes room for one more item in an array that holds `count`. */
bool mf_graph_grow(mf_graph *graph, void *items, int count, int *capacity, size_t size);

bool mf_append_value(mf_graph *graph, mf_value_list *list, mf_value value);

/* Lists a copy of `draft` as it is, and takes a hold of what that refers to. */
mf_node *mf_append_node(mf_graph *graph, const mf_node *draft);

/* Frees a node that is in no list. */
void mf_free_node(mf_graph *graph, mf_node *node);

/* Frees every node, and their list. */
void mf_free_nodes(mf_graph *graph);

static inline mf_size mf_size_from_end(const mf_node *node, int place) {
    return place <= node->rank ? node->sizes[node->rank - place] : 1;
}

static inline bool mf_same_shape(const mf_node *one, const mf_node *other) {
    bool same = one->rank == other->rank;
    for (int axis = 0; same && axis < one->rank; axis++)
        same = one->sizes[axis] == other->sizes[axis];
    return same;
}

static inline bool mf_is_number(const mf_node *node) {
    return node->op == MF_OP_CONSTANT && node->constant.tensor.flags & MF_NUMBER;
}

static inline bool mf_is_packed(const mf_node *node) {
    return node->op == MF_OP_CONSTANT && node->constant.tensor.flags & MF_PACKED;
}

static inline bool mf_is_quantized_constant(const mf_node *node) {
    return node->op == MF_OP_CONSTANT && mf_is_quantized_weight(&node->constant.tensor);
}

static inline bool mf_is_transposed(const mf_node *packed) {
    return mf_is_transposed_weight(&packed->constant.tensor);
}

static inline bool mf_is_product(const mf_node *node) {
    return node->op == MF_OP_MATMUL || node->op == MF_OP_FUSED_MATMUL;
}

/* Whether it can take in steps, and a packed second factor. */
static inline bool mf_is_any_product(const mf_node *node) {
    return mf_is_product(node) || node->op == MF_OP_GROUPED_MM;
}
