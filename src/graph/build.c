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

static mf_status begin(const char *function, mf_graph *graph, change *state) {
    if (!graph) return MF_FAIL(MF_ERROR_VALUE, function, "graph is NULL");
    mf_drop_frames(graph);
    graph->function = function;
    graph->status = MF_OK;
    *state = (change){graph, graph->count, graph->labels, graph->sizes.check_count};
    return MF_OK;
}

static mf_value finish(const change *state, mf_status status, const mf_node *node) {
    mf_graph *graph = state->graph;
    if (status == MF_OK) status = graph->status;
    if (status == MF_OK && graph->count > MF_MAX_GRAPH_VALUES)
        status = MF_FAIL(MF_ERROR_LIMIT, graph->function, "the graph is at its limit of %d values",
                         MF_MAX_GRAPH_VALUES);
    if (status == MF_OK && node) return node->index + 1;
    if (graph) {
        mf_truncate(graph, state->count);
        graph->labels = state->labels;
        graph->sizes.check_count = state->check_count;
    }
    return -(mf_value)status;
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
    if (value > 0 && value <= graph->count && mf_is_packed(graph->nodes[value - 1]))
        return MF_FAIL(MF_ERROR_VALUE, graph->function,
                       "the value %d is packed, so only its product can read it", value);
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

static mf_status add_input(mf_graph *graph, const char *name, mf_dtype dtype, int rank,
                           const mf_size *sizes, mf_node **node) {
    MF_TRY(mf_check_type(graph->function, "the input", dtype));
    MF_TRY(check_list(graph, "the shape", rank, sizes));
    MF_TRY(check_sizes(graph, "the shape", rank, sizes, true));
    mf_node draft = {.op = MF_OP_INPUT, .dtype = dtype, .rank = rank, .name = (char *)name};
    for (int axis = 0; axis < rank; axis++)
        draft.sizes[axis] = sizes[axis] == MF_ANY_SIZE ? mf_size_symbol(graph, NULL) : sizes[axis];
    *node = mf_add_node(graph, &draft);
    if (*node && graph->count <= MF_MAX_GRAPH_VALUES)
        mf_append_value(graph, &graph->inputs, graph->count);
    return MF_OK;
}

mf_value mf_graph_input(mf_graph *graph, const char *name, mf_dtype dtype, int rank,
                        const mf_size *sizes) {
    change state = {0};
    mf_node *node = NULL;
    mf_status status = begin("graph_input", graph, &state);
    if (status == MF_OK) status = add_input(graph, name, dtype, rank, sizes, &node);
    return finish(&state, status, node);
}

mf_value mf_graph_constant(mf_graph *graph, const mf_tensor *tensor) {
    change state = {0};
    mf_status status = begin("graph_constant", graph, &state);
    if (status == MF_OK)
        status =
            mf_check_tensor(graph->function, "the tensor", tensor, MF_INPUT_FLAGS, &(mf_span){0});
    return finish(&state, status,
                  status == MF_OK ? mf_add_copy(graph, tensor, tensor->dtype) : NULL);
}

mf_value mf_graph_weight(mf_graph *graph, mf_weight *weight) {
    change state = {0};
    mf_status status = begin("graph_weight", graph, &state);
    if (status == MF_OK && !weight)
        status = MF_FAIL(MF_ERROR_VALUE, graph->function, "weight is NULL");
    return finish(&state, status,
                  status == MF_OK ? mf_add_constant(graph, weight, &weight->tensor) : NULL);
}

static mf_status read_attributes(const mf_graph *graph, mf_op op, const mf_attributes *given,
                                 mf_node_attributes *kept) {
    unsigned reads = mf_ops[op].reads;
    MF_TRY(mf_check_reserved(graph->function, "the attributes", given->reserved,
                             MF_COUNT(given->reserved)));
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

static mf_status add_node(mf_graph *graph, mf_op op, int count, const mf_value *inputs,
                          const mf_attributes *attributes, mf_node **node) {
    MF_TRY(check_operator(graph, op, count, inputs));
    mf_node draft = {.op = op};
    MF_TRY(read_attributes(graph, op, attributes ? attributes : &(mf_attributes){0},
                           &draft.attributes));
    *node = add_tree(graph, &draft, count, inputs);
    return MF_OK;
}

mf_value mf_graph_node(mf_graph *graph, mf_op op, int input_count, const mf_value *inputs,
                       const mf_attributes *attributes) {
    change state = {0};
    mf_node *node = NULL;
    mf_status status = begin("graph_node", graph, &state);
    if (status == MF_OK) status = add_node(graph, op, input_count, inputs, attributes, &node);
    return finish(&state, status, node);
}

mf_status mf_graph_output(mf_graph *graph, mf_value value) {
    MF_TRY(begin("graph_output", graph, &(change){0}));
    MF_TRY(check_value(graph, value, false));
    if (mf_append_value(graph, &graph->outputs, value)) graph->nodes[value - 1]->readers++;
    return graph->status;
}
