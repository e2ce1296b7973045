#include "core/memory.h"
#include "graph/infer.h"
#include "graph/rewrite.h"

static bool is_listed(const mf_graph *graph, const mf_node *node, int before) {
    return node->index >= 0 && node->index < before && graph->nodes[node->index] == node;
}

static bool has_its_tensors(const mf_node *node) {
    int count = mf_own_input_count(node);
    for (int i = 0; i < node->step_count; i++) count += node->steps[i].input == count;
    return count == node->input_count;
}

/* Returns what is wrong with the node, or NULL. */
static const char *find_fault(mf_graph *graph, const mf_node *node, int readers) {
    if (node->replacement) return "has been replaced";
    if (node->readers != readers) return "has a wrong count of readers";
    if (!readers && node->op != MF_OP_INPUT) return "is dead";
    if (mf_is_composite(node->op)) return "is a composite";
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        if (!is_listed(graph, node->inputs[i], node->index)) return "comes before its input";
    }
    if ((node->step_count && !mf_ops[node->op].first_step_input) ||
        (node->ordered && !mf_ops[node->op].any_order) ||
        (!mf_is_product(node) && !mf_is_given(node->op) && node->fusion.alpha != 0))
        return "has attributes that are not its operator's";
    if (!has_its_tensors(node)) return "lacks a step's tensor, or has one too many";
    mf_node again = *node;
    if (!mf_infer(graph, &again) || again.dtype != node->dtype || !mf_same_shape(&again, node))
        return "does not have the type and shape that its inputs give";
    return NULL;
}

void mf_verify(mf_graph *graph, const char *pass) {
    int *readers = mf_graph_allocate(graph, graph->count, sizeof *readers);
    if (!readers) return;
    for (int i = 0; i < graph->outputs.count; i++) readers[graph->outputs.items[i] - 1]++;
    for (int index = graph->count - 1; index >= 0 && graph->status == MF_OK; index--) {
        const mf_node *node = graph->nodes[index];
        const char *fault =
            node->index == index ? find_fault(graph, node, readers[index]) : "is out of place";
        if (fault && graph->status == MF_OK)
            graph->status = MF_FAIL(MF_ERROR_VALUE, graph->function,
                                    "a fault of matfuse's: after the pass %s, %%%d = %s %s", pass,
                                    node->label, mf_ops[node->op].name, fault);
        for (int i = 0; !fault && i < node->input_count; i++)
            if (node->inputs[i]) readers[node->inputs[i]->index]++;
    }
    mf_release(readers);
}
