/* Packs each constant matrix that is a product's right factor. Products and graphs that pack the
 * same weights in the same way share one copy. */
#include "cpu/platform/sets.h"
#include "graph/passes/passes.h"
#include "graph/weight.h"

/* The factor is a constant, or constants that merging put side by side. */
static bool make_key(const mf_rewriter *rewriter, mf_node *factor, mf_pack_key *key) {
    const mf_pack_options *options = &rewriter->options->pack;
    bool joined = factor->op == MF_OP_CONCAT && factor->attributes.axis == 1;
    mf_node *const *parts = joined ? factor->inputs : &factor;
    *key = (mf_pack_key){.isa = mf_cpu_kernel_set(rewriter->context, MF_ISA_BEST)->isa,
                         .reproducible = rewriter->context->reproducible,
                         .quantize = options->quantize,
                         .group_size = options->group_size};
    for (int i = 0; i < (joined ? factor->input_count : 1); i++) {
        if (parts[i]->op != MF_OP_CONSTANT || mf_is_packed(parts[i]) || mf_is_inflated(parts[i]))
            return false;
        if (parts[i]->constant.of_numbers) key->quantize = key->group_size = 0;
        const mf_tensor *part = &parts[i]->constant.tensor;
        key->sources[i] = (mf_pack_source){
            parts[i]->constant.weight->serial,        part->data,  {part->sizes[0], part->sizes[1]},
            {mf_stride(part, 0), mf_stride(part, 1)}, part->dtype, part->flags};
    }
    return true;
}

static mf_weight *pack_anew(mf_rewriter *rewriter, const mf_node *factor, const mf_pack_key *key) {
    mf_graph *graph = rewriter->graph;
    mf_tensor matrix = {0};
    if (factor->op == MF_OP_CONSTANT) {
        matrix = factor->constant.tensor;
    } else {
        /* Joined in the order in which they lie, so that only the packing transposes. */
        mf_node joined = *factor;
        joined.ordered = factor->inputs[0]->constant.tensor.strides[0] == 1;
        joined.order[0] = 1;
        joined.order[1] = 0;
        if (!mf_evaluate(rewriter, &joined, &matrix)) return NULL;
    }
    mf_tensor by_output = mf_transpose(&matrix, 0, 1);
    mf_tensor packed;
    mf_weight *weight = NULL;
    graph->status = mf_pack(rewriter->context, &packed, &by_output,
                            key->quantize ? &rewriter->options->pack : NULL);
    mf_free(&matrix);
    if (graph->status == MF_OK)
        graph->status = mf_adopt_tensor(graph->function, rewriter->context, &packed, &weight);
    return weight;
}

mf_node *mf_pack_weights(mf_rewriter *rewriter, mf_node *node) {
    if (!mf_is_product(node) || !mf_is_plain_float(node->dtype)) return NULL;
    mf_node *factor = node->inputs[MF_RIGHT];
    mf_pack_key key;
    /* A lone column, once packed, could not stretch to an epilogue's width. */
    if (factor->rank != 2 || factor->sizes[1] < 2 || !make_key(rewriter, factor, &key)) return NULL;
    mf_weight *packed = mf_find_packed(&key);
    if (!packed && (packed = pack_anew(rewriter, factor, &key))) mf_list_packed(&key, packed);
    if (!packed) return NULL;
    mf_tensor view = mf_transpose(&packed->tensor, 0, 1);
    mf_node draft = mf_draft_fused(node);
    draft.inputs[MF_RIGHT] = mf_add_constant(rewriter->graph, packed, &view);
    mf_weight_free(packed);
    return mf_add_node(rewriter->graph, &draft);
}
