/* The public functions that add to a graph. This is where their arguments are checked. */
#include "graph/frame.h"
#include "graph/infer.h"
#include "graph/make.h"
#include "graph/weight.h"

#include <inttypes.h>
#include <string.h>

/* What a call that fails puts back. Terms that it made stay, unused. */
typedef struct change {
    mf_graph *graph;
    int count, labels, check_count;
} change;

/* MF_TRY, for a function that returns a value and has added nothing yet. */
#define TRY_VALUE(call)                              \
    do {                                             \
        mf_status tried = (call);                    \
        if (tried != MF_OK) return -(mf_value)tried; \
    } while (0)

static mf_status begin(const char *function, mf_graph *graph, change *state) {
    if (!graph) return MF_FAIL(MF_ERROR_VALUE, function, "graph is NULL");
    mf_drop_frames(graph);
    graph->function = function;
    graph->status = MF_OK;
    *state = (change){graph, graph->count, graph->labels, graph->sizes.check_count};
    return MF_OK;
}

static mf_value finish(const change *state, const mf_node *node) {
    mf_graph *graph = state->graph;
    if (graph->status == MF_OK && graph->count > MF_MAX_GRAPH_VALUES)
        graph->status = MF_FAIL(MF_ERROR_LIMIT, graph->function,
                                "the graph is at its limit of %d values", MF_MAX_GRAPH_VALUES);
    if (graph->status == MF_OK && node) return node->index + 1;
    while (graph->count > state->count) {
        mf_node *last = graph->nodes[--graph->count];
        for (int i = 0; i < last->input_count; i++)
            if (last->inputs[i]) last->inputs[i]->readers--;
        mf_free_node(graph, last);
    }
    graph->labels = state->labels;
    graph->sizes.check_count = state->check_count;
    return -(mf_value)graph->status;
}

static mf_status check_sizes(const mf_graph *graph, const char *name, int count,
                             const mf_size *sizes, bool may_be_open) {
    for (int i = 0; i < count; i++)
        if (!mf_is_size(&graph->sizes, sizes[i]) && !(may_be_open && sizes[i] == MF_ANY_SIZE))
            return MF_FAIL(MF_ERROR_VALUE, graph->function,
                           "%s has %" PRId64 ", which is no size of this graph", name, sizes[i]);
    return MF_OK;
}

static mf_status check_list(const mf_graph *graph, const char *name, int count,
                            const int64_t *list) {
    if (count < 0 || count > MF_MAX_RANK)
        return MF_FAIL(count < 0 ? MF_ERROR_SHAPE : MF_ERROR_LIMIT, graph->function,
                       "%s has %d entries, but must have from 0 to %d", name, count, MF_MAX_RANK);
    return count && !list ? MF_FAIL(MF_ERROR_VALUE, graph->function, "%s is NULL", name) : MF_OK;
}

/* A value that is a failure keeps its message. */
static mf_status check_value(const mf_graph *graph, mf_value value, bool optional) {
    if (value < 0 && value >= -(mf_value)MF_ERROR_DEVICE) return (mf_status)-value;
    if (value >= !optional && value <= graph->count) return MF_OK;
    return MF_FAIL(MF_ERROR_VALUE, graph->function, "%d is no value of this graph, which has %d",
                   value, graph->count);
}

static mf_status give_size(const mf_graph *graph, mf_size *size, mf_size made) {
    if (!size) return MF_FAIL(MF_ERROR_VALUE, graph->function, "size is NULL");
    if (graph->status == MF_OK) *size = made;
    return graph->status;
}

mf_status mf_graph_size(mf_graph *graph, mf_size *size, const char *name) {
    MF_TRY(begin("graph_size", graph, &(change){0}));
    if (!name || !*name) return MF_FAIL(MF_ERROR_VALUE, graph->function, "a size needs a name");
    return give_size(graph, size, mf_size_symbol(graph, name));
}

mf_status mf_graph_combine_sizes(mf_graph *graph, mf_size *size, mf_size_op op, mf_size left,
                                 mf_size right) {
    MF_TRY(begin("graph_combine_sizes", graph, &(change){0}));
    if (op < MF_SIZE_ADD || op > MF_SIZE_MAXIMUM)
        return MF_FAIL(MF_ERROR_VALUE, graph->function, "unknown op %d", (int)op);
    MF_TRY(check_sizes(graph, "the pair", MF_SHAPE(left, right), false));
    if (op == MF_SIZE_DIV && !right)
        return MF_FAIL(MF_ERROR_VALUE, graph->function, "the divisor is 0");
    return give_size(graph, size, mf_combine(graph, (int)op, left, right));
}

mf_value mf_graph_input(mf_graph *graph, const char *name, mf_dtype dtype, int rank,
                        const mf_size *sizes) {
    change state;
    TRY_VALUE(begin("graph_input", graph, &state));
    TRY_VALUE(mf_check_type(graph->function, "the input", dtype));
    TRY_VALUE(check_list(graph, "the shape", rank, sizes));
    TRY_VALUE(check_sizes(graph, "the shape", rank, sizes, true));
    mf_node draft = {.op = MF_OP_INPUT, .dtype = dtype, .rank = rank, .name = (char *)name};
    for (int axis = 0; axis < rank; axis++)
        draft.sizes[axis] = sizes[axis] == MF_ANY_SIZE ? mf_size_symbol(graph, NULL) : sizes[axis];
    const mf_node *node = mf_add_node(graph, &draft);
    if (node && graph->count <= MF_MAX_GRAPH_VALUES)
        mf_append_value(graph, &graph->inputs, graph->count);
    return finish(&state, node);
}

/* Only its codes and scales are known here, and not its layout. */
static mf_node *add_packed_copy(mf_graph *graph, const mf_tensor *packed) {
    bool transposed = mf_is_transposed_weight(packed);
    mf_tensor weight = transposed ? mf_transpose(packed, -2, -1) : *packed;
    mf_tensor bytes = {0};
    mf_tensor copy = {0};
    if (mf_succeeded(graph, mf_save_packed(&graph->memory, &bytes, &weight)))
        graph->status = mf_load_packed(&graph->memory, &copy, bytes.data, bytes.sizes[0]);
    mf_free(&bytes);
    if (graph->status != MF_OK) return NULL;
    mf_node *node = mf_adopt_constant(graph, &copy);
    return transposed ? mf_add_transpose(graph, node) : node;
}

mf_value mf_graph_constant(mf_graph *graph, const mf_tensor *tensor) {
    change state;
    TRY_VALUE(begin("graph_constant", graph, &state));
    TRY_VALUE(mf_check_constant(graph->function, tensor));
    return finish(&state, tensor->flags & MF_PACKED ? add_packed_copy(graph, tensor)
                                                    : mf_add_copy(graph, tensor, tensor->dtype));
}

mf_value mf_graph_weight(mf_graph *graph, mf_weight *weight) {
    change state;
    TRY_VALUE(begin("graph_weight", graph, &state));
    if (!weight) return MF_FAIL(-MF_ERROR_VALUE, graph->function, "weight is NULL");
    return finish(&state, mf_add_constant(graph, weight, &weight->tensor));
}

mf_status mf_graph_mark_embedding(mf_graph *graph, mf_value constant) {
    MF_TRY(begin("graph_mark_embedding", graph, &(change){0}));
    MF_TRY(check_value(graph, constant, false));
    mf_node *node = graph->nodes[constant - 1];
    if (node->op != MF_OP_CONSTANT)
        return MF_FAIL(MF_ERROR_VALUE, graph->function,
                       "the value %d is %s, but must be a constant", constant,
                       mf_op_name(node->op));
    node->embedding = true;
    return MF_OK;
}

static mf_status read_attributes(const mf_graph *graph, mf_op op, const mf_attributes *given,
                                 mf_node_attributes *kept) {
    unsigned reads = mf_ops[op].reads;
    MF_TRY(MF_CHECK_RESERVED(graph->function, "the attributes", given));
    if (reads & (MF_READS_SIZES | MF_READS_AXES)) {
        MF_TRY(check_list(graph, "the list", given->count, given->list));
        if (reads & MF_READS_SIZES)
            MF_TRY(check_sizes(graph, "the list", given->count, given->list, true));
        for (; kept->count < given->count; kept->count++)
            kept->list[kept->count] = given->list[kept->count];
    }
    if (reads & MF_READS_RANGE) {
        MF_TRY(check_sizes(graph, "the range", MF_SHAPE(given->start, given->stop), true));
        kept->start = given->start;
        kept->stop = given->stop;
    }
    if (reads & MF_READS_AXIS) kept->axis = given->axis;
    if (reads & MF_READS_STEP) kept->step = given->step;
    for (int i = 0; i < 2; i++)
        if (mf_ops[op].numbers[i] || reads & MF_READS_ACTIVATION)
            kept->numbers[i] = given->numbers[i];
    if (reads & MF_READS_ACTIVATION) kept->activation = given->activation;
    if (reads & MF_READS_DTYPE) kept->dtype = given->dtype;
    if (reads & MF_READS_CAUSAL) kept->causal = given->causal;
    if (reads & MF_READS_TRANSPOSE)
        memcpy(kept->transpose, given->transpose, sizeof kept->transpose);
    return MF_OK;
}

static mf_status check_operator(const mf_graph *graph, mf_op op, int count,
                                const mf_value *inputs) {
    const char *function = graph->function;
    if (!mf_op_name(op)) return MF_FAIL(MF_ERROR_VALUE, function, "unknown op %d", (int)op);
    const mf_op_record *record = &mf_ops[op];
    if (record->given || record->internal)
        return MF_FAIL(MF_ERROR_VALUE, function, "%s is made by %s", record->name,
                       record->given ? "a function of its own" : "the optimiser alone");
    int most = record->joins_any ? MF_MAX_GRAPH_VALUES : record->most_inputs;
    if (count < record->least_inputs || count > most)
        return MF_FAIL(MF_ERROR_VALUE, function, "%s takes from %d to %d inputs, but is given %d",
                       record->name, record->least_inputs, most, count);
    if (count && !inputs) return MF_FAIL(MF_ERROR_VALUE, function, "inputs is NULL");
    for (int i = 0; i < count; i++) MF_TRY(check_value(graph, inputs[i], true));
    return MF_OK;
}

static mf_node *add_composite(mf_graph *graph, mf_node *draft) {
    if (!draft->inputs[MF_LEFT] || !draft->inputs[MF_RIGHT])
        return MF_REFUSE_NODE(graph, draft, MF_ERROR_VALUE, "both factors are needed");
    int first = graph->count;
    mf_node *meaning = mf_ops[draft->op].meaning(graph, draft);
    if (!meaning) return NULL;
    for (int i = first; i < graph->count; i++) graph->nodes[i]->inner = true;
    for (int i = draft->input_count++; i > 0; i--) draft->inputs[i] = draft->inputs[i - 1];
    draft->inputs[0] = meaning;
    return mf_add_node(graph, draft);
}

/* Too many inputs for a node make a tree, so that no element is copied more than a few times. */
// NOLINTNEXTLINE(misc-no-recursion): at most 6 deep
static mf_node *add_tree(mf_graph *graph, const mf_node *draft, int count, const mf_value *inputs) {
    mf_node whole = *draft;
    if (count <= MF_NODE_INPUTS) {
        for (int i = 0; i < count; i++)
            whole.inputs[whole.input_count++] = inputs[i] ? graph->nodes[inputs[i] - 1] : NULL;
        return mf_is_composite(whole.op) ? add_composite(graph, &whole)
                                         : mf_add_node(graph, &whole);
    }
    int share = (int)mf_max(mf_divide_up(count, MF_NODE_INPUTS), MF_NODE_INPUTS);
    for (int first = 0; first < count; first += share)
        whole.inputs[whole.input_count++] =
            add_tree(graph, draft, (int)mf_min(share, count - first), inputs + first);
    return mf_add_node(graph, &whole);
}

mf_value mf_graph_node(mf_graph *graph, mf_op op, int input_count, const mf_value *inputs,
                       const mf_attributes *attributes) {
    change state;
    TRY_VALUE(begin("graph_node", graph, &state));
    TRY_VALUE(check_operator(graph, op, input_count, inputs));
    mf_node draft = {.op = op};
    TRY_VALUE(read_attributes(graph, op, attributes ? attributes : &(mf_attributes){0},
                              &draft.attributes));
    return finish(&state, add_tree(graph, &draft, input_count, inputs));
}

mf_status mf_graph_output(mf_graph *graph, mf_value value) {
    MF_TRY(begin("graph_output", graph, &(change){0}));
    MF_TRY(check_value(graph, value, false));
    if (mf_is_packed(graph->nodes[value - 1]))
        return MF_FAIL(MF_ERROR_VALUE, graph->function,
                       "the value %d is a packed weight, which cannot be an output: unpack it",
                       value);
    if (mf_append_value(graph, &graph->outputs, value)) graph->nodes[value - 1]->readers++;
    return graph->status;
}
