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

static void begin_item(writer *state) {
    mf_write(&state->text, "%s", state->separator);
    state->separator = ", ";
}

static void write_value(writer *state, const char *before, const mf_node *node) {
    double number = 0;
    begin_item(state);
    if (!node)
        mf_write(&state->text, "none");
    else if (mf_match_number(node, &number) && !node->rank)
        mf_write(&state->text, "%s%g", before, number);
    else
        mf_write(&state->text, "%s%%%d", before, node->label);
}

static void write_number(writer *state, const char *name, const char *sign, mf_scalar number) {
    if (!number.kind) return;
    begin_item(state);
    mf_write(&state->text, "%s%s%g", name, sign,
             number.kind == MF_SCALAR_INTEGER ? (double)number.integer : number.real);
}

static void write_activation(writer *state, mf_activation activation,
                             const mf_scalar parameters[2]) {
    if (!activation) return;
    begin_item(state);
    mf_write(&state->text, "%s", mf_activation_name(activation));
    state->separator = "(";
    write_number(state, "", "", parameters[0]);
    write_number(state, "", parameters[0].kind ? "" : "p1=", parameters[1]);
    if (parameters[0].kind || parameters[1].kind) mf_write(&state->text, ")");
    state->separator = ", ";
}

static void write_steps(writer *state, const mf_node *node) {
    static const char *const signs[] = {
        [MF_STEP_ADD] = "+ ", [MF_STEP_MUL] = "* ", [MF_STEP_SUB] = "- ", [MF_STEP_DIV] = "/ "};
    for (int i = 0; i < node->step_count; i++) {
        mf_step step = mf_step_of(node, i);
        if (node->steps[i].input)
            write_value(state, signs[step.kind], node->inputs[node->steps[i].input]);
        if (step.kind == MF_STEP_SCALE) write_number(state, "", "* ", step.scale);
        if (step.kind == MF_STEP_ACTIVATION)
            write_activation(state, step.activation, step.activation_parameters);
    }
}

static void write_words(writer *state, const char *words) {
    begin_item(state);
    mf_write(&state->text, "%s", words);
}

static void write_attributes(writer *state, const mf_node *node) {
    const mf_node_attributes *given = &node->attributes;
    const mf_size_table *sizes = &state->graph->sizes;
    unsigned reads = mf_ops[node->op].reads;
    mf_text *text = &state->text;
    if (reads & MF_READS_AXIS) write_number(state, "axis", "=", mf_integer(given->axis));
    if (reads & MF_READS_AXES) write_words(state, mf_format_list(given->count, given->list).text);
    if (reads & MF_READS_RANGE) {
        begin_item(state);
        if (node->op != MF_OP_SIZE) mf_write_size(text, sizes, given->start);
        if (node->op != MF_OP_SIZE) mf_write(text, ":");
        mf_write_size(text, sizes, given->stop);
        if (given->step > 1) mf_write(text, ":%" PRId64, given->step);
    }
    if (given->transpose[0]) write_words(state, "transpose_x");
    if (given->transpose[1]) write_words(state, "transpose_y");
    if (given->causal)
        write_words(state, given->causal == MF_CAUSAL_UPPER_LEFT ? "causal"
                                                                 : "causal from the lower right");
    for (int i = 0; i < 2; i++)
        if (mf_ops[node->op].numbers[i])
            write_number(state, mf_ops[node->op].numbers[i], "=", given->numbers[i]);
    if (reads & MF_READS_ACTIVATION) write_activation(state, given->activation, given->numbers);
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
    if (!mf_is_product(node)) write_steps(state, node);
    mf_write(text, ")");
}

static void begin_note(writer *state, const char *title) {
    mf_write(&state->text, "%s%s", state->text.quoted ? "\\l  " : "\n        ", title);
    state->separator = "";
}

static void write_fused(writer *state, const mf_node *node) {
    begin_note(state, "fused: ");
    if (node->fusion.merged > 1) {
        begin_item(state);
        mf_write(&state->text, "%d products merged", node->fusion.merged);
    }
    for (int i = MF_LEFT; i <= MF_RIGHT; i++)
        if (node->inputs[i]->op == MF_OP_PERMUTE)
            write_value(state, "strides of ", node->inputs[i]);
    if (mf_is_packed(node->inputs[MF_RIGHT])) write_words(state, "packed weight");
    if (node->fusion.alpha != 1) write_number(state, "alpha", "=", mf_real(node->fusion.alpha));
    if (node->fusion.beta != 1) write_number(state, "beta", "=", mf_real(node->fusion.beta));
    if (node->inputs[MF_FUSED_BIAS]) write_value(state, "bias ", node->inputs[MF_FUSED_BIAS]);
    write_steps(state, node);
    if (node->ordered) write_words(state, "the permutation of its result");
    if (!*state->separator) write_words(state, "nothing");
}

static const char *why_apart(const mf_node *product, const mf_node *next) {
    if (next->op == MF_OP_FUSED_MATMUL && next->inputs[MF_LEFT] != product &&
        next->inputs[MF_RIGHT] != product)
        return "took the node that joins them";
    if (next->op == MF_OP_CHAIN) return "starts with a step that cannot be fused";
    const char *reason = mf_why_no_step(product, product->step_count, next);
    return reason ? reason : "may change the shape, or its pass is off";
}

static void write_unfused(writer *state, const mf_node *node) {
    const mf_node *next = state->readers[node->index];
    mf_text *text = &state->text;
    begin_note(state, "not fused: ");
    if (!next) {
        mf_write(text, "the result is an output");
    } else if (node->fusion.merged > 1) {
        mf_write(text, "each part of the result has readers of its own");
    } else if (node->readers > 1) {
        mf_write(text, "the result is used %d times", node->readers);
    } else {
        mf_write(text, "%%%d = %s %s", next->label, mf_ops[next->op].name, why_apart(node, next));
    }
}

static void write_with_notes(writer *state, const mf_node *node) {
    write_node(state, node);
    if (!state->readers || !mf_is_product(node)) return;
    write_fused(state, node);
    write_unfused(state, node);
}

/* A number is shown where it is used. */
static bool is_shown(const mf_node *node) {
    return !node->inner && !(mf_is_single(node) && !node->rank);
}

static void write_text(writer *state, const char *title) {
    const mf_graph *graph = state->graph;
    mf_write(&state->text, "%s:\n", title);
    for (int i = 0; i < graph->count; i++) {
        if (!is_shown(graph->nodes[i])) continue;
        mf_write(&state->text, "  ");
        write_with_notes(state, graph->nodes[i]);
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
        write_with_notes(state, node);
        text->quoted = false;
        mf_write(text, "\\l\"%s];\n",
                 mf_is_product(node) || mf_is_composite(node->op) ? ", style=filled" : "");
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
                       graph->count * (int64_t)sizeof(mf_node *), MF_CACHE_LINE, &memory));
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
    MF_TRY(mf_check_text_arguments(function, graph, text, capacity));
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
