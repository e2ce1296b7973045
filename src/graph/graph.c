#include "graph/graph.h"

#include "core/context.h"
#include "core/memory.h"
#include "cpu/threads/scratch.h"
#include "cpu/threads/store.h"
#include "graph/frame.h"
#include "graph/infer.h"
#include "graph/weight.h"

#include <string.h>

/* Nodes lie side by side in the order of their making, which is near to that of every walk. */
typedef struct mf_slab {
    struct mf_slab *earlier;
    int64_t count, capacity;
    mf_node nodes[];
} mf_slab;

/* Each doubles the room, up to a huge page. */
enum { FIRST_SLAB = 8 << 10, LARGEST_SLAB = 2 << 20 };

static bool succeeded(mf_graph *graph, mf_status status) {
    if (graph->status == MF_OK) graph->status = status;
    return status == MF_OK;
}

void *mf_graph_allocate(mf_graph *graph, int64_t count, size_t size) {
    void *memory = NULL;
    int64_t bytes = count * (int64_t)size;
    if (graph->status != MF_OK ||
        !succeeded(graph, mf_allocate(graph->function, "the graph", &graph->memory, bytes,
                                      MF_CACHE_LINE, &memory)))
        return NULL;
    return memset(memory, 0, (size_t)bytes);
}

static void *copy_of(mf_graph *graph, const void *items, int64_t count, size_t size) {
    void *copy = items ? mf_graph_allocate(graph, count, size) : NULL;
    return copy ? memcpy(copy, items, (size_t)count * size) : NULL;
}

char *mf_graph_copy_name(mf_graph *graph, const char *name) {
    return name ? copy_of(graph, name, (int64_t)strlen(name) + 1, 1) : NULL;
}

bool mf_graph_grow(mf_graph *graph, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity) return true;
    void *old = NULL;
    memcpy(&old, items, sizeof old);
    if (count > INT32_MAX / 4)
        return succeeded(graph, MF_FAIL(MF_ERROR_LIMIT, graph->function, "the graph is too large"));
    int wanted = count ? 2 * count : 16;
    void *grown = mf_graph_allocate(graph, wanted, size);
    if (!grown) return false;
    if (count) memcpy(grown, old, (size_t)count * size);
    mf_release(old);
    memcpy(items, &grown, sizeof grown);
    *capacity = wanted;
    return true;
}

bool mf_append_value(mf_graph *graph, mf_value_list *list, mf_value value) {
    if (!mf_graph_grow(graph, &list->items, list->count, &list->capacity, sizeof value))
        return false;
    list->items[list->count++] = value;
    return true;
}

static mf_node *find_room(mf_graph *graph) {
    mf_node *spare = graph->spare;
    if (spare) {
        graph->spare = spare->link;
        return spare;
    }
    mf_slab *last = graph->slab;
    if (!last || last->count == last->capacity) {
        int64_t bytes =
            mf_clamp(graph->count * (int64_t)sizeof(mf_node), FIRST_SLAB, LARGEST_SLAB) -
            MF_CACHE_LINE;
        void *memory = NULL;
        if (!succeeded(graph, mf_allocate_large(graph->function, "the graph", &graph->memory, bytes,
                                                &memory)))
            return NULL;
        graph->slab = memory;
        *graph->slab =
            (mf_slab){last, 0, (bytes - (int64_t)sizeof *last) / (int64_t)sizeof(mf_node)};
    }
    return &graph->slab->nodes[graph->slab->count++];
}

/* Takes a hold of what the node refers to, and lists it. */
static mf_node *append(mf_graph *graph, const mf_node *draft) {
    if (!mf_graph_grow(graph, &graph->nodes, graph->count, &graph->capacity, sizeof(mf_node *)))
        return NULL;
    mf_node *node = graph->status == MF_OK ? find_room(graph) : NULL;
    if (!node) return NULL;
    *node = *draft;
    if (node->op == MF_OP_INPUT) node->name = mf_graph_copy_name(graph, draft->name);
    if (node->op == MF_OP_CONSTANT) mf_hold_weight(node->constant.weight);
    node->index = graph->count;
    graph->nodes[graph->count++] = node;
    return graph->status == MF_OK ? node : NULL;
}

mf_node *mf_add_node(mf_graph *graph, const mf_node *draft) {
    mf_node inferred = *draft;
    if (graph->status != MF_OK || !mf_infer(graph, &inferred)) return NULL;
    inferred.readers = 0;
    inferred.replacement = NULL;
    inferred.label = ++graph->labels;
    int count = graph->count;
    mf_node *node = append(graph, &inferred);
    for (int i = 0; graph->count > count && i < draft->input_count; i++)
        if (draft->inputs[i]) draft->inputs[i]->readers++;
    return node;
}

void mf_free_node(mf_graph *graph, mf_node *node) {
    if (node->op == MF_OP_INPUT) mf_release(node->name);
    if (node->op == MF_OP_CONSTANT) mf_weight_free(node->constant.weight);
    node->link = graph->spare;
    graph->spare = node;
}

void mf_truncate(mf_graph *graph, int count) {
    while (graph->count > count) {
        mf_node *node = graph->nodes[--graph->count];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) node->inputs[i]->readers--;
        mf_free_node(graph, node);
    }
}

static mf_status create(const char *function, const mf_context *context, mf_graph **graph) {
    mf_graph empty = {.memory.allocator = context->allocator, .function = function};
    MF_TRY(mf_join_store(function, context, &empty.store));
    *graph = copy_of(&empty, &empty, 1, sizeof empty);
    if (!*graph) mf_leave_store(empty.store);
    return empty.status;
}

mf_status mf_graph_create(const mf_context *context, mf_graph **graph) {
    MF_TRY(mf_check_context("graph_create", &context));
    if (!graph) return MF_FAIL(MF_ERROR_VALUE, "graph_create", "graph is NULL");
    mf_graph *made = NULL;
    MF_TRY(create("graph_create", context, &made));
    *graph = made;
    return MF_OK;
}

void mf_graph_free(mf_graph *graph) {
    if (!graph) return;
    mf_drop_frames(graph);
    /* No call may follow to show that its buffers are no longer needed. */
    if (graph->ran_large) mf_trim_store(graph->store);
    mf_leave_store(graph->store);
    for (int i = 0; i < graph->count; i++) mf_free_node(graph, graph->nodes[i]);
    for (mf_slab *slab = graph->slab, *earlier = NULL; slab; slab = earlier) {
        earlier = slab->earlier;
        mf_release(slab);
    }
    mf_free_sizes(&graph->sizes);
    mf_release(graph->nodes);
    mf_release(graph->inputs.items);
    mf_release(graph->outputs.items);
    mf_release(graph);
}

mf_status mf_copy_graph(const char *function, const mf_context *context, const mf_graph *graph,
                        mf_graph **copy) {
    mf_graph *made = NULL;
    MF_TRY(create(function, context, &made));
    made->labels = graph->labels;
    mf_copy_sizes(made, &graph->sizes);
    for (int i = 0; i < graph->inputs.count; i++)
        mf_append_value(made, &made->inputs, graph->inputs.items[i]);
    for (int i = 0; i < graph->outputs.count; i++)
        mf_append_value(made, &made->outputs, graph->outputs.items[i]);
    for (int i = 0; i < graph->count; i++) {
        mf_node *node = append(made, mf_walk_to(graph, i, sizeof(mf_node)));
        if (!node) break;
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j]) node->inputs[j] = made->nodes[node->inputs[j]->index];
    }
    mf_status status = made->status;
    if (status == MF_OK)
        *copy = made;
    else
        mf_graph_free(made);
    return status;
}
