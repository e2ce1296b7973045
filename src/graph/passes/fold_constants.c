/* Computes the nodes that depend on no input. A view of a constant stays a view of its memory. */
#include "graph/passes/passes.h"
#include "ops/result.h"

/* A result may have this many elements more than its inputs hold. A larger one, such as a mask made
 * by broadcasting, is cheaper to compute than to keep and read. */
enum { MOST_GROWTH = 1 << 20 };

/* All results together may have this many times the elements of the graph's constants, and a fixed
 * number more. Without a total, a few nodes that each double a constant would use up the memory. */
enum { BUDGET_TIMES = 8, BUDGET_MORE = 1 << 26 };

bool mf_evaluate(mf_graph *graph, const mf_node *node, mf_tensor *result) {
    const mf_tensor *inputs[MF_NODE_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) inputs[i] = &node->inputs[i]->constant.tensor;
    *result = (mf_tensor){0};
    mf_status status = mf_describe_result(graph->function, graph, node, NULL, result);
    if (status == MF_OK)
        status = mf_allocate_tensor(graph->function, graph->rewriter->context, result);
    mf_work work = {graph->function, graph->rewriter->context, node, NULL, inputs, result};
    if (status == MF_OK && mf_dense_bytes(result)) status = mf_ops[node->op].compute(&work);
    if (status != MF_OK) mf_free(result);
    return mf_succeeded(graph, status);
}

static bool is_constant(const mf_node *node) {
    if (mf_is_given(node->op)) return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->op != MF_OP_CONSTANT) return false;
    bool constant = node->attributes.start >= 0 && node->attributes.stop >= 0;
    for (int axis = 0; axis < node->rank; axis++) constant &= node->sizes[axis] >= 0;
    return constant;
}

static int64_t held_count(const mf_tensor *tensor) {
    if (tensor->flags & MF_PACKED) return mf_element_count(tensor);
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= tensor->strides[axis] ? tensor->sizes[axis] : 1;
    return count;
}

double mf_fold_budget(const mf_graph *graph) {
    double held = 0;
    for (int i = 0; i < graph->count; i++)
        if (graph->nodes[i]->op == MF_OP_CONSTANT && !mf_is_packed(graph->nodes[i]))
            held += (double)held_count(&graph->nodes[i]->constant.tensor);
    return BUDGET_TIMES * held + BUDGET_MORE;
}

bool mf_is_inflated(const mf_node *constant) {
    const mf_tensor *tensor = &constant->constant.tensor;
    return mf_element_count(tensor) > held_count(tensor) + MOST_GROWTH;
}

static bool is_worth_keeping(const mf_node *node, const mf_tensor *result) {
    int64_t held = MOST_GROWTH;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        if (mf_is_inflated(node->inputs[i])) return false;
        held += held_count(&node->inputs[i]->constant.tensor);
    }
    return mf_element_count(result) <= held;
}

static mf_node *evaluate(mf_graph *graph, mf_node *node) {
    mf_tensor result;
    if (!is_constant(node)) return NULL;
    if (!mf_succeeded(graph, mf_describe_result(graph->function, graph, node, NULL, &result)))
        return NULL;
    const mf_constant *source = mf_is_view(node->op) ? &node->inputs[0]->constant : NULL;
    int64_t offset = 0;
    if (source && mf_find_view(node, NULL, &source->tensor, &result, &offset)) {
        if (mf_dense_bytes(&result)) result.data = (char *)source->tensor.data + offset;
        return mf_add_constant(graph, source->weight, &result);
    }
    double elements = (double)mf_element_count(&result);
    if (!is_worth_keeping(node, &result) || elements > graph->rewriter->fold_budget) return NULL;
    graph->rewriter->fold_budget -= elements;
    return mf_evaluate(graph, node, &result) ? mf_adopt_constant(graph, &result) : NULL;
}

mf_node *mf_fold_constants(mf_graph *graph, mf_node *node) {
    mf_node *folded = evaluate(graph, node);
    if (!folded) return NULL;
    folded->embedding =
        node->embedding || (mf_keeps_values(node->op) && node->inputs[0]->embedding);
    folded->constant.of_numbers = true;
    for (int i = 0; i < node->input_count; i++) {
        const mf_node *input = node->inputs[i];
        if (input && !input->constant.single && !input->constant.of_numbers)
            folded->constant.of_numbers = false;
    }
    return folded;
}
