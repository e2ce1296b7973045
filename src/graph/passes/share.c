/* Makes one node of those that compute the same, such as a mask that each layer works out. */
#include "core/memory.h"
#include "graph/passes/passes.h"

#include <string.h>

/* All that sets a node apart, as words. */
typedef struct signature {
    int64_t words[20 + MF_NODE_INPUTS + 2 * MF_MAX_RANK];
    int count;
} signature;

static void add_word(signature *made, int64_t word) { made->words[made->count++] = word; }

static void add_real(signature *made, double real) {
    memcpy(&made->words[made->count++], &real, sizeof real);
}

/* A double holds every number but the largest integers. */
static void describe_constant(signature *made, const mf_constant *constant) {
    const mf_tensor *tensor = &constant->tensor;
    bool by_value = constant->single && (!mf_is_integer(tensor->dtype) ||
                                         (constant->value < 0x1p53 && constant->value > -0x1p53));
    add_word(made, by_value);
    add_word(made, tensor->flags);
    if (by_value) {
        add_real(made, constant->value);
        return;
    }
    add_word(made, (int64_t)(uintptr_t)tensor->data);
    /* A packed weight's strides say whether it is transposed, whatever its sizes. */
    for (int axis = 0; axis < tensor->rank; axis++)
        add_word(made, tensor->flags & MF_PACKED ? tensor->strides[axis] : mf_stride(tensor, axis));
}

static void describe(signature *made, const mf_node *node) {
    const mf_node_attributes *given = &node->attributes;
    made->count = 0;
    add_word(made, node->op);
    add_word(made, (int64_t)node->dtype << 16 | node->rank << 8 | node->input_count);
    for (int axis = 0; axis < node->rank; axis++) add_word(made, node->sizes[axis]);
    if (node->op == MF_OP_CONSTANT) {
        describe_constant(made, &node->constant);
        return;
    }
    for (int i = 0; i < node->input_count; i++)
        add_word(made, node->inputs[i] ? node->inputs[i]->index : -1);
    for (int i = 0; i < given->count; i++) add_word(made, given->list[i]);
    const int64_t rest[] = {given->axis,
                            given->start,
                            given->stop,
                            given->step,
                            given->activation,
                            given->causal,
                            given->spelled | given->transpose[0] << 1 | given->transpose[1] << 2};
    for (int i = 0; i < MF_COUNT(rest); i++) add_word(made, rest[i]);
    for (int i = 0; i < 2; i++) {
        add_word(made, given->numbers[i].kind);
        add_word(made, given->numbers[i].kind ? given->numbers[i].integer : 0);
    }
    add_real(made, node->fusion.alpha);
    add_real(made, node->fusion.beta);
    add_word(made, node->fusion.merged);
}

typedef struct bucket {
    uint64_t hash;
    mf_node *node;
} bucket;

/* The bucket that holds a node like this one, or else the empty one where it belongs. */
static bucket *find_bucket(bucket *buckets, uint64_t bucket_count, const mf_node *node) {
    signature own;
    signature other;
    describe(&own, node);
    uint64_t hash = 0;
    for (int i = 0; i < own.count; i++) hash = mf_mix(hash, (uint64_t)own.words[i]);
    for (uint64_t place = hash;; place++) {
        bucket *found = &buckets[place % bucket_count];
        if (!found->node) {
            found->hash = hash;
            return found;
        }
        if (found->hash != hash) continue;
        describe(&other, found->node);
        if (own.count == other.count &&
            memcmp(own.words, other.words, (size_t)own.count * sizeof(int64_t)) == 0)
            return found;
    }
}

void mf_share_nodes(mf_graph *graph) {
    int64_t bucket_count = 2 * (int64_t)graph->count + 1;
    bucket *buckets = mf_graph_allocate(graph, bucket_count, sizeof *buckets);
    for (int index = 0; buckets && index < graph->count; index++) {
        mf_node *node = mf_walk_to(graph, index, sizeof *node);
        for (int i = 0; i < node->input_count; i++) node->inputs[i] = mf_current(node->inputs[i]);
        if (node->op == MF_OP_INPUT || node->ordered || node->step_count) continue;
        bucket *found = find_bucket(buckets, (uint64_t)bucket_count, node);
        if (!mf_replace(graph, node, found->node)) found->node = node;
    }
    mf_release(buckets);
}
