#include "graph/graph.h"

#include "core/memory.h"
#include "cpu/threads/store.h"
#include "graph/weight.h"

#include <string.h>

/* Nodes lie side by side in the order of their making, which is near to that of every walk. */
typedef struct mf_node_chunk {
    struct mf_node_chunk *earlier;
    int64_t count, capacity;
    mf_node nodes[];
} mf_node_chunk;

/* Each doubles the room, up to a huge page. */
enum { FIRST_CHUNK = 8 << 10, LARGEST_CHUNK = 2 << 20 };

void *mf_graph_allocate(mf_graph *graph, int64_t count, size_t size) {
    void *memory = NULL;
    int64_t bytes = count * (int64_t)size;
    if (graph->status != MF_OK || !mf_succeeded(graph, mf_allocate(graph->function, "the graph",
                                                                   &graph->memory, bytes, &memory)))
        return NULL;
    return memset(memory, 0, (size_t)bytes);
}

char *mf_graph_copy_name(mf_graph *graph, const char *name) {
    char *copy = name ? mf_graph_allocate(graph, (int64_t)strlen(name) + 1, 1) : NULL;
    return copy ? memcpy(copy, name, strlen(name) + 1) : NULL;
}

bool mf_graph_grow(mf_graph *graph, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity) return true;
    void *old = NULL;
    memcpy(&old, items, sizeof old);
    if (count > INT32_MAX / 4)
        return mf_succeeded(graph,
                            MF_FAIL(MF_ERROR_LIMIT, graph->function, "the graph is too large"));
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
    mf_node_chunk *last = graph->chunk;
    if (!last || last->count == last->capacity) {
        int64_t bytes =
            mf_clamp(graph->count * (int64_t)sizeof(mf_node), FIRST_CHUNK, LARGEST_CHUNK) -
            MF_CACHE_LINE;
        void *memory = NULL;
        if (!mf_succeeded(graph, mf_allocate_large(graph->function, "the graph", &graph->memory,
                                                   bytes, &memory)))
            return NULL;
        graph->chunk = memory;
        *graph->chunk =
            (mf_node_chunk){last, 0, (bytes - (int64_t)sizeof *last) / (int64_t)sizeof(mf_node)};
    }
    return &graph->chunk->nodes[graph->chunk->count++];
}

mf_node *mf_append_node(mf_graph *graph, const mf_node *draft) {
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

void mf_free_node(mf_graph *graph, mf_node *node) {
    if (node->op == MF_OP_INPUT) mf_release(node->name);
    if (node->op == MF_OP_CONSTANT) mf_weight_free(node->constant.weight);
    node->link = graph->spare;
    graph->spare = node;
}

void mf_free_nodes(mf_graph *graph) {
    for (int i = 0; i < graph->count; i++) mf_free_node(graph, graph->nodes[i]);
    for (mf_node_chunk *chunk = graph->chunk, *earlier = NULL; chunk; chunk = earlier) {
        earlier = chunk->earlier;
        mf_release(chunk);
    }
    mf_release(graph->nodes);
}
