/* A graph as text or for Graphviz, with what each product took in and why it took no more. */
#include "core/memory.h"
#include "graph/match.h"
#include "graph/steps.h"

#include <inttypes.h>

static const char function[] = "graph_explain";

typedef struct writer {
    mf_text text;
    const mf_graph *graph;
    const mf_node **readers; /* one of each node's, or NULL; only for an optimised graph */
    const char *separator;   /* before the next item of a list */
} writer;

/* Begins the next item of a list, and returns where to write it. */
static mf_text *item(writer *state) {
    mf_write(&state->text, "%s", state->separator);
    state->separator = ", ";
    return &state->text;
}

/* A number is shown where it is used. */
static bool is_inline(const mf_node *node) { return mf_is_single(node) && !node->rank; }

static bool is_shown(const mf_node *node) { return !node->inner && !is_inline(node); }

static void write_value(writer *state, const char *before, const mf_node *node) {
    if (!node)
        mf_write(item(state), "none");
    else if (is_inline(node))
        mf_write(item(state), "%s%g", before, node->constant.value);
    else
        mf_write(item(state), "%s%%%d", before, node->label);
}

static void write_number(writer *state, const char *name, const char *sign, mf_scalar number) {
    if (!number.kind) return;
    mf_write(item(state), "%s%s%g", name, sign,
             number.kind == MF_SCALAR_INTEGER ? (double)number.integer : number.real);
}

static void write_activation(writer *state, mf_activation activation,
                             const mf_scalar parameters[2]) {
    if (!activation) return;
    mf_write(item(state), "%s", mf_activation_name(activation));
    state->separator = "(";
    write_number(state, "", "", parameters[0]);
    write_number(state, "", parameters[0].kind ? "" : "p1=", parameters[1]);
    if (parameters[0].kind || parameters[1].kind) mf_write(&state->text, ")");
    state->separator = ", ";
}

static void write_steps(writer *state, const mf_node *node) {
    static const char *const signs[] = {
        [MF_STEP_ADD] = "+ ", [MF_STEP_MUL] = "* ", [MF_STEP_SUB] = "- ", [MF_STEP_DIV] = "/ "};
    for (const mf_kept_step *step = node->steps; step < node->steps + node->step_count; step++) {
        if (step->input)
            write_value(state, signs[step->kind], node->inputs[step->input]);
        else if (step->kind == MF_STEP_SCALE)
            mf_write(item(state), "* %g", step->numbers[0]);
        else
            write_activation(state, step->activation,
                             (mf_scalar[]){mf_step_number(step, 0), mf_step_number(step, 1)});
    }
}

static void write_attributes(writer *state, const mf_node *node) {
    const mf_node_attributes *given = &node->attributes;
    const mf_size_table *sizes = &state->graph->sizes;
    unsigned reads = mf_ops[node->op].reads;
    if (reads & MF_READS_AXIS) mf_write(item(state), "axis=%d", given->axis);
    if (reads & MF_READS_AXES)
        mf_write(item(state), "%s", mf_format_list(given->count, given->list).text);
    if (reads & MF_READS_RANGE) {
        mf_text *text = item(state);
        if (node->op != MF_OP_SIZE) mf_write_size(text, sizes, given->start);
        if (node->op != MF_OP_SIZE) mf_write(text, ":");
        mf_write_size(text, sizes, given->stop);
        if (given->step > 1) mf_write(text, ":%" PRId64, given->step);
    }
    if (given->transpose[0]) mf_write(item(state), "transpose_x");
    if (given->transpose[1]) mf_write(item(state), "transpose_y");
    if (given->causal == MF_CAUSAL_UPPER_LEFT) mf_write(item(state), "causal");
    if (given->causal == MF_CAUSAL_LOWER_RIGHT)
        mf_write(item(state), "causal from the lower right");
    for (int i = 0; i < 2; i++)
        if (mf_ops[node->op].numbers[i])
            write_number(state, mf_ops[node->op].numbers[i], "=", given->numbers[i]);
    if (reads & MF_READS_ACTIVATION) write_activation(state, given->activation, given->numbers);
}

static void begin_note(writer *state, const char *title) {
    mf_write(&state->text, "%s%s", state->text.quoted ? "\\l  " : "\n        ", title);
    state->separator = "";
}

static void write_scales_and_bias(writer *state, const mf_node *node) {
    if (node->fusion.alpha != 1) mf_write(item(state), "alpha=%g", node->fusion.alpha);
    if (node->fusion.beta != 1) mf_write(item(state), "beta=%g", node->fusion.beta);
    if (node->inputs[MF_FUSED_BIAS]) write_value(state, "bias ", node->inputs[MF_FUSED_BIAS]);
}

static void write_fused(writer *state, const mf_node *node) {
    begin_note(state, "fused: ");
    if (node->fusion.merged > 1) mf_write(item(state), "%d products merged", node->fusion.merged);
    for (int i = MF_LEFT; i <= MF_RIGHT; i++)
        if (node->inputs[i]->op == MF_OP_PERMUTE)
            write_value(state, "strides of ", node->inputs[i]);
    if (mf_is_packed(node->inputs[MF_RIGHT])) mf_write(item(state), "packed weight");
    if (mf_is_product(node)) write_scales_and_bias(state, node);
    write_steps(state, node);
    if (node->ordered) mf_write(item(state), "the permutation of its result");
    if (!*state->separator) mf_write(item(state), "nothing");
}

static const char *why_apart(const mf_node *product, const mf_node *next) {
    for (int i = MF_FUSED_BIAS; mf_is_any_product(next) && i < next->input_count; i++)
        if (next->inputs[i] == product && (mf_is_product(next) || i >= MF_FIRST_GROUPED_STEP))
            return "took the node that joins them";
    if (next->op == MF_OP_CHAIN) return "starts with a step that cannot be fused";
    const char *reason = mf_why_no_step(product, product->step_count, next);
    return reason ? reason : "may change the shape, or its pass is off";
}

static void write_unfused(writer *state, const mf_node *node) {
    const mf_node *next = state->readers[node->index];
    mf_text *text = &state->text;
    begin_note(state, "not fused: ");
    if (!next)
        mf_write(text, "the result is an output");
    else if (node->fusion.merged > 1)
        mf_write(text, "each part of the result has readers of its own");
    else if (node->readers > 1)
        mf_write(text, "the result is used %d times", node->readers);
    else
        mf_write(text, "%%%d = %s %s", next->label, mf_ops[next->op].name, why_apart(node, next));
}

/* A fused product's bias and steps are in its notes. */
static int count_shown_inputs(const mf_node *node) {
    int count = mf_is_product(node) ? MF_FUSED_BIAS : mf_own_input_count(node);
    while (count && !node->inputs[count - 1]) count--;
    return count;
}

static void write_node(writer *state, const mf_node *node) {
    mf_text *text = &state->text;
    mf_write(text, "%%%d: %s ", node->label, mf_dtype_name(node->dtype));
    mf_write_shape(text, &state->graph->sizes, node->rank, node->sizes);
    mf_write(text, " = %s%s", mf_is_packed(node) ? "packed " : "", mf_ops[node->op].name);
    if (node->op == MF_OP_INPUT && node->name) {
        mf_write(text, " ");
        mf_write_name(text, node->name);
    }
    if (mf_is_single(node)) mf_write(text, " %g", node->constant.value);
    if (mf_is_given(node->op)) return;
    state->separator = "";
    mf_write(text, "(");
    for (int i = mf_is_composite(node->op); i < count_shown_inputs(node); i++)
        write_value(state, "", node->inputs[i]);
    write_attributes(state, node);
    if (!mf_is_any_product(node)) write_steps(state, node);
    mf_write(text, ")");
    if (!state->readers || !mf_is_any_product(node)) return;
    write_fused(state, node);
    write_unfused(state, node);
}

static void write_text(writer *state, const char *title) {
    const mf_graph *graph = state->graph;
    mf_write(&state->text, "%s:\n", title);
    for (int i = 0; i < graph->count; i++) {
        if (!is_shown(graph->nodes[i])) continue;
        mf_write(&state->text, "  ");
        write_node(state, graph->nodes[i]);
        mf_write(&state->text, "\n");
    }
    mf_write(&state->text, "  outputs:");
    state->separator = " ";
    for (int i = 0; i < graph->outputs.count; i++)
        write_value(state, "", graph->nodes[graph->outputs.items[i] - 1]);
    mf_write(&state->text, "\n");
}

static void write_cluster(writer *state, const char *title) {
    const mf_graph *graph = state->graph;
    mf_text *text = &state->text;
    mf_write(text, "  subgraph cluster_%s {\n    label=\"%s\";\n", title, title);
    for (int index = 0; index < graph->count; index++) {
        const mf_node *node = graph->nodes[index];
        if (!is_shown(node)) continue;
        mf_write(text, "    %s%d [label=\"", title, index);
        text->quoted = true;
        write_node(state, node);
        text->quoted = false;
        mf_write(text, "\\l\"%s];\n",
                 mf_is_any_product(node) || mf_is_composite(node->op) ? ", style=filled" : "");
        for (int i = mf_is_composite(node->op); i < node->input_count; i++)
            if (node->inputs[i] && is_shown(node->inputs[i]))
                mf_write(text, "    %s%d -> %s%d;\n", title, node->inputs[i]->index, title, index);
    }
    for (int i = 0; i < graph->outputs.count; i++)
        if (is_shown(graph->nodes[graph->outputs.items[i] - 1]))
            mf_write(text, "    %s%d [peripheries=2];\n", title, graph->outputs.items[i] - 1);
    mf_write(text, "  }\n");
}

static mf_status find_readers(const mf_graph *graph, const mf_node ***readers) {
    void *memory = NULL;
    MF_TRY(mf_allocate(function, "the explanation", &graph->memory,
                       graph->count * (int64_t)sizeof(mf_node *), &memory));
    *readers = memory;
    for (int index = 0; index < graph->count; index++) {
        const mf_node *node = graph->nodes[index];
        (*readers)[index] = NULL;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) (*readers)[node->inputs[i]->index] = node;
    }
    return MF_OK;
}

mf_status mf_graph_explain(const mf_graph *graph, const mf_graph *optimized, mf_format format,
                           char *text, size_t capacity, size_t *length) {
    if (!graph || (capacity && !text))
        return MF_FAIL(MF_ERROR_VALUE, function, "%s is NULL", graph ? "text" : "graph");
    if ((unsigned)format > MF_FORMAT_GRAPHVIZ)
        return MF_FAIL(MF_ERROR_VALUE, function, "unknown format %d", (int)format);
    const mf_node **readers = NULL;
    if (optimized) MF_TRY(find_readers(optimized, &readers));
    void (*write_graph)(writer *, const char *) =
        format == MF_FORMAT_TEXT ? write_text : write_cluster;
    writer state = {.text = mf_begin_text(text, capacity), .graph = graph};
    if (format == MF_FORMAT_GRAPHVIZ)
        mf_write(&state.text, "digraph matfuse {\n  node [shape=box, fontname=monospace];\n");
    write_graph(&state, optimized ? "before" : "built");
    state.graph = optimized;
    state.readers = readers;
    if (optimized) write_graph(&state, "after");
    if (format == MF_FORMAT_GRAPHVIZ) mf_write(&state.text, "}\n");
    mf_release(readers);
    if (length) *length = state.text.length;
    return MF_OK;
}
