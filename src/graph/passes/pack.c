/* Packs each constant matrix that is a product's right factor, and each stack that is a grouped
 * product's, and joins the matrices that came packed. Products and graphs that do the same to the
 * same weights share one copy. */
#include "cpu/platform/sets.h"
#include "graph/passes/passes.h"
#include "graph/weight.h"
#include "ops/private.h"

const mf_pack_options *mf_packing_of(const mf_graph *graph, const mf_node *constant) {
    static const mf_pack_options exact;
    if (constant->constant.of_numbers) return &exact;
    return constant->embedding ? &graph->rewriter->embeddings : &graph->rewriter->options->pack;
}

static mf_pack_key make_key(const mf_graph *graph, mf_node *const parts[], int count,
                            const mf_pack_options *options) {
    mf_pack_key key = {.isa = mf_cpu_kernel_set(graph->rewriter->context, MF_ISA_BEST)->isa,
                       .reproducible = graph->rewriter->context->reproducible,
                       .quantize = options->quantize,
                       .group_size = options->group_size,
                       .quantize_input = options->quantize_input};
    for (int i = 0; i < count; i++) {
        const mf_tensor *part = &parts[i]->constant.tensor;
        mf_pack_source *source = &key.sources[i];
        *source = (mf_pack_source){parts[i]->constant.weight->serial, part->data,
                                   .dtype = part->dtype, .flags = part->flags};
        for (int axis = 0; axis < part->rank; axis++) {
            source->sizes[axis] = part->sizes[axis];
            source->strides[axis] = mf_stride(part, axis);
        }
    }
    return key;
}

/* Lists what has just been packed under its key, unless that failed. */
static mf_weight *adopt(mf_graph *graph, const mf_tensor *packed, const mf_pack_key *key) {
    mf_weight *weight = NULL;
    if (graph->status == MF_OK)
        graph->status =
            mf_adopt_tensor(graph->function, graph->rewriter->context, packed, key, &weight);
    return weight;
}

/* Takes over the caller's use of the weight, which may be NULL. */
static mf_node *add_factor(mf_graph *graph, mf_weight *packed) {
    if (!packed) return NULL;
    mf_tensor view = mf_transpose(&packed->tensor, -2, -1);
    mf_node *factor = mf_add_constant(graph, packed, &view);
    mf_weight_free(packed);
    return factor;
}

static mf_weight *pack_anew(mf_graph *graph, const mf_node *factor, const mf_pack_options *options,
                            const mf_pack_key *key) {
    mf_tensor matrix = {0};
    if (factor->op == MF_OP_CONSTANT) {
        matrix = factor->constant.tensor;
    } else {
        /* Joined in the order in which they lie, so that only the packing transposes. */
        mf_node joined = *factor;
        joined.ordered = factor->inputs[0]->constant.tensor.strides[0] == 1;
        joined.order[0] = 1;
        joined.order[1] = 0;
        if (!mf_evaluate(graph, &joined, &matrix)) return NULL;
    }
    mf_tensor by_output = mf_transpose(&matrix, -2, -1);
    mf_tensor packed;
    graph->status = mf_pack(graph->rewriter->context, &packed, &by_output, options);
    mf_free(&matrix);
    return adopt(graph, &packed, key);
}

mf_node *mf_pack_weights(mf_graph *graph, mf_node *node) {
    if (!mf_is_any_product(node) || !mf_is_plain_float(node->dtype)) return NULL;
    mf_node *factor = node->inputs[MF_RIGHT];
    bool is_stack = node->op == MF_OP_GROUPED_MM;
    /* A lone column, once packed, could not stretch to an epilogue's width. */
    if (factor->rank != 2 + is_stack || mf_size_from_end(factor, 1) < 2) return NULL;
    if (is_stack && factor->sizes[0] > MF_MAX_STACK) return NULL;
    /* The factor is a constant, or matrices side by side. */
    bool joined = !is_stack && factor->op == MF_OP_CONCAT && factor->attributes.axis == 1;
    mf_node *const *parts = joined ? factor->inputs : &factor;
    int count = joined ? factor->input_count : 1;
    for (int i = 0; i < count; i++)
        if (parts[i]->op != MF_OP_CONSTANT || mf_is_packed(parts[i]) || mf_is_inflated(parts[i]))
            return NULL;
    /* The finest form that any part asks for serves them all. */
    const mf_pack_options *options = mf_packing_of(graph, parts[0]);
    for (int i = 1; i < count; i++) {
        const mf_pack_options *own = mf_packing_of(graph, parts[i]);
        if (own->quantize < options->quantize) options = own;
    }
    mf_pack_key key = make_key(graph, parts, count, options);
    mf_weight *packed = mf_find_packed(&key);
    if (!packed) packed = pack_anew(graph, factor, options, &key);
    mf_node draft = mf_draft_fused(node);
    draft.inputs[MF_RIGHT] = add_factor(graph, packed);
    return mf_add_node(graph, &draft);
}

mf_node *mf_add_joined(mf_graph *graph, mf_node *const parts[], int count) {
    if (graph->status != MF_OK) return NULL;
    mf_pack_key key = make_key(graph, parts, count, &(mf_pack_options){0});
    mf_weight *joined = mf_find_packed(&key);
    if (!joined) {
        const mf_tensor *tensors[MF_NODE_INPUTS];
        for (int i = 0; i < count; i++) tensors[i] = &parts[i]->constant.tensor;
        mf_tensor packed;
        graph->status =
            mf_join_packed(graph->function, graph->rewriter->context, &packed, tensors, count);
        joined = adopt(graph, &packed, &key);
    }
    return add_factor(graph, joined);
}
