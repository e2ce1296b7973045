/* Graphs: build one, optimise it, see what was fused, and run it in one call, on the CPU. */
#ifndef MATFUSE_GRAPH_H
#define MATFUSE_GRAPH_H

#include "nodes.h"

/* The most values that can be built in one graph. */
#define MF_MAX_GRAPH_VALUES 250000

/* MF_VALUES(x, y) stands for two arguments: a count, and an array of that many values. */
#ifdef __cplusplus
#define MF_VALUES(...) MF_DETAIL_LIST(mf_value, __VA_ARGS__)
extern "C" {
#else
#define MF_VALUES(...) \
    (int)(sizeof((mf_value[]){__VA_ARGS__}) / sizeof(mf_value)), ((const mf_value[]){__VA_ARGS__})
#endif

/* One thread at a time may build a graph. While none does, any number may do all else with it. */
typedef struct mf_graph mf_graph;

/* Makes an empty graph. Its memory, and that of its runs' buffers, is the context's allocator's.
 * Graphs with the same allocator share those buffers. */
MF_API mf_status mf_graph_create(const mf_context *context, mf_graph **graph);

/* NULL is allowed. */
MF_API void mf_graph_free(mf_graph *graph);

/* The size of this name, which each run takes from the first input that has it as an axis. */
MF_API mf_status mf_graph_size(mf_graph *graph, mf_size *size, const char *name);

/* A size that is computed from two others. */
MF_API mf_status mf_graph_combine_sizes(mf_graph *graph, mf_size *size, mf_size_op op, mf_size left,
                                        mf_size right);

/* Adds the next input. Its name is for messages, and may be NULL. */
MF_API mf_value mf_graph_input(mf_graph *graph, const char *name, mf_dtype dtype, int rank,
                               const mf_size *sizes);

/* Adds a copy of a tensor. One from mf_wrap_scalar stays a number, in type promotion.
 *
 * A constant may be a packed weight or stack. Its transpose can then be a product's second factor,
 * and a gather can take a weight's rows. Nothing else can read it. */
MF_API mf_value mf_graph_constant(mf_graph *graph, const mf_tensor *tensor);

/* A constant that is not copied, and that graphs share: those that pack it in the same way use one
 * packed copy. */
typedef struct mf_weight mf_weight;

/* The tensor's memory must last, unchanged, until the weight and every graph that was given it or
 * optimised from one that was, have been freed. It may be a packed weight. */
MF_API mf_status mf_weight_create(const mf_context *context, mf_weight **weight,
                                  const mf_tensor *tensor);

/* Graphs may outlast this call. NULL is allowed. */
MF_API void mf_weight_free(mf_weight *weight);

/* Adds a weight, as a constant. */
MF_API mf_value mf_graph_weight(mf_graph *graph, mf_weight *weight);

/* Says that a constant is a model's embedding table or output layer, for `quantize_embeddings`.
 * One that a gather reads needs no mark. */
MF_API mf_status mf_graph_mark_embedding(mf_graph *graph, mf_value constant);

/* Adds a node, and infers its type and shape. What depends on a run's sizes is checked in each run.
 * `attributes` may be NULL. */
MF_API mf_value mf_graph_node(mf_graph *graph, mf_op op, int input_count, const mf_value *inputs,
                              const mf_attributes *attributes);

/* Makes a value the next output. */
MF_API mf_status mf_graph_output(mf_graph *graph, mf_value value);

/* The optimiser's passes. docs/graphs.md describes them, and gives their usual order. */
typedef enum mf_pass {
    MF_PASS_FOLD_CONSTANTS = 1,
    MF_PASS_SIMPLIFY = 2,
    MF_PASS_SHARE = 3,
    MF_PASS_ACTIVATIONS = 4,
    MF_PASS_NORMS = 5,
    MF_PASS_ATTENTION = 6,
    MF_PASS_SCALES = 7,
    MF_PASS_VIEWS = 8,
    MF_PASS_BIAS = 9,
    MF_PASS_MERGE = 10,
    MF_PASS_EPILOGUE = 11,
    MF_PASS_CHAINS = 12,
    MF_PASS_LAYOUTS = 13,
    MF_PASS_PACK = 14,
} mf_pass;

/* A pass's name, such as "fold_constants", or NULL past the last. */
MF_API const char *mf_pass_name(mf_pass pass);

/* The options of mf_graph_optimize. */
typedef struct mf_optimize_options {
    /* NULL for all. Whatever is listed, Paddle's products are restated and dead nodes are dropped.
     * Passes run in rounds, and the list orders them only within a round. */
    const mf_pass *passes;
    int32_t pass_count;
    bool verify;          /* check the graph after each pass, which is slower */
    mf_pack_options pack; /* how constant weights are packed */
    /* Takes the place of pack.quantize for a product's weight that is also an embedding. By default
     * it is the same, but int8 where that is int4. */
    mf_quantization quantize_embeddings;
    uint64_t reserved[5]; /* must be zero */
} mf_optimize_options;

/* Makes a new graph with the same inputs and outputs, and leaves `graph` as it is. Weights are
 * packed for the context's instruction set. `options` may be NULL. */
MF_API mf_status mf_graph_optimize(const mf_context *context, mf_graph **optimized,
                                   const mf_graph *graph, const mf_optimize_options *options);

/* The options of mf_graph_run. */
typedef struct mf_run_options {
    /* NULL, or room for one time for each value, from value 1 on. That of a node that touched no
     * data is 0, and that of any other is more. */
    double *seconds;
    uint64_t reserved[6]; /* must be zero */
} mf_run_options;

/* Runs a graph. The inputs may have any strides. Each output is {0}, to be allocated dense and
 * row-major (a result maker is called for each, in order), or is a tensor of the right type and
 * shape, which is written last of all and may overlap the inputs. Buffers are kept while runs need
 * them, so a steady state allocates only its results. `options` may be NULL. */
MF_API mf_status mf_graph_run(const mf_context *context, const mf_graph *graph, int output_count,
                              mf_tensor *outputs, int input_count, const mf_tensor *inputs,
                              const mf_run_options *options);

/* A graph's values. The lists last until it is changed or freed. */
typedef struct mf_graph_info {
    int32_t value_count, input_count, output_count;
    const mf_value *inputs, *outputs;
    uint64_t reserved[4];
} mf_graph_info;

/* Fills in what there is to know of a whole graph. */
MF_API mf_status mf_graph_get_info(const mf_graph *graph, mf_graph_info *info);

/* One value, and the node that makes it. */
typedef struct mf_value_info {
    mf_op op;
    mf_dtype dtype;
    int32_t rank;
    mf_size sizes[MF_MAX_RANK];
    int32_t input_count;
    mf_value inputs[MF_MAX_NODE_INPUTS];
    mf_value label;   /* its number in explanations: that of the value that it was optimised from */
    bool packed;      /* it is a packed constant */
    const char *name; /* an input's, which lasts as long as the graph; else NULL */
    /* A packed constant, for mf_get_packed_info, which lasts as long as the graph; else NULL. */
    const mf_tensor *weight;
    uint64_t reserved[3];
} mf_value_info;

/* Fills in the same for one of its values. */
MF_API mf_status mf_graph_get_value(const mf_graph *graph, mf_value value, mf_value_info *info);

/* The language of an explanation. */
typedef enum mf_format { MF_FORMAT_TEXT = 0, MF_FORMAT_GRAPHVIZ = 1 } mf_format;

/* Describes a graph and, unless it is NULL, the one that was optimised from it: for each product,
 * what was fused and why the next node was not. As snprintf does, it writes at most `capacity`
 * bytes, with a NUL at their end, and sets `length` to that of the whole text. */
MF_API mf_status mf_graph_explain(const mf_graph *graph, const mf_graph *optimized,
                                  mf_format format, char *text, size_t capacity, size_t *length);

/* The same for one size, such as "batch*length". */
MF_API mf_status mf_graph_format_size(const mf_graph *graph, mf_size size, char *text,
                                      size_t capacity, size_t *length);

#ifdef __cplusplus
}
#endif
#endif
