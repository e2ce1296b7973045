/* A product with its alpha and its addend, as one node from the start. Apart, each would round, and
 * a pass that gave the product a second reader would keep them apart. */
#include "graph/operators/operators.h"

#include <math.h>

/* A product keeps it as a double. */
static bool read_factor(mf_graph *graph, const mf_node *addmm, int place, double *factor) {
    if (!mf_read_attribute(graph, addmm, place, factor)) return false;
    return !mf_is_integer(addmm->inputs[MF_LEFT]->dtype) ||
           (*factor == trunc(*factor) && fabs(*factor) < 0x1p53) ||
           mf_refuse(graph, addmm, MF_ERROR_VALUE,
                     "for integers, %s must be a whole number within 2^53",
                     mf_ops[addmm->op].numbers[place]);
}

/* The addend with the product's own sizes, on the axes where it has more than 1. */
static mf_node *fit_addend(mf_graph *graph, const mf_node *addmm, const mf_node *product) {
    mf_node *addend = addmm->inputs[MF_FUSED_BIAS];
    if (addend->dtype != product->dtype || mf_is_number(addend))
        return MF_REFUSE_NODE(graph, addmm, MF_ERROR_TYPE,
                              "the addend must have the factors' type: cast it");
    if (addend->rank > product->rank)
        return MF_REFUSE_NODE(graph, addmm, MF_ERROR_SHAPE,
                              "the addend has more axes than the product");
    mf_node expand = {.op = MF_OP_EXPAND, .inputs = {addend}, .attributes.count = addend->rank};
    bool differs = false;
    for (int axis = 0; axis < addend->rank; axis++) {
        mf_size own = addend->sizes[axis];
        mf_size size = own == 1 ? 1 : mf_size_from_end(product, addend->rank - axis);
        if (!mf_require(graph, addmm, "sizes", own, MF_STRETCHES_TO, size)) return NULL;
        expand.attributes.list[axis] = size;
        differs |= size != own;
    }
    return differs ? mf_add_node(graph, &expand) : addend;
}

mf_node *mf_add_addmm(mf_graph *graph, const mf_node *addmm) {
    mf_node product = {.op = MF_OP_ADDMM,
                       .input_count = MF_FUSED_BIAS,
                       .inputs = {addmm->inputs[MF_LEFT], addmm->inputs[MF_RIGHT]}};
    double beta = 1;
    if (!mf_infer_product(graph, &product) ||
        !read_factor(graph, addmm, 0, &product.fusion.alpha) ||
        !read_factor(graph, addmm, 1, &beta))
        return NULL;
    if (addmm->inputs[MF_FUSED_BIAS]) {
        mf_node *addend = fit_addend(graph, addmm, &product);
        if (!addend) return NULL;
        product.inputs[MF_FUSED_BIAS] = addend;
        product.fusion.beta = beta;
    }
    product.op = MF_OP_FUSED_MATMUL;
    product.input_count = MF_FIRST_STEP_INPUT;
    return mf_add_node(graph, &product);
}
