#include "graph/match.h"

#include <float.h>
#include <math.h>

bool mf_match_number(const mf_node *node, double *value) {
    if (!mf_is_single(node)) return false;
    *value = node->constant.value;
    return true;
}

mf_node *mf_match_with_number(const mf_node *node, mf_op op, double *value) {
    if (!mf_is(node, op) || !mf_is_plain_float(node->dtype)) return NULL;
    for (int side = 0; side <= mf_ops[op].commutes; side++) {
        mf_node *x = node->inputs[side];
        if (x->dtype == node->dtype && x->rank == node->rank && !mf_is_number(x) &&
            mf_match_number(node->inputs[!side], value))
            return x;
    }
    return NULL;
}

bool mf_is_power_of_two(double factor) { return fabs(frexp(factor, &(int){0})) == 0.5; }

bool mf_is_normal_in_f32(double factor) {
    return fabs(factor) >= FLT_MIN && fabs(factor) <= FLT_MAX;
}

mf_node *mf_match_factor(const mf_node *node, double *factor) {
    bool divides = mf_is(node, MF_OP_DIV);
    double value = 0;
    mf_node *x = mf_match_with_number(node, divides ? MF_OP_DIV : MF_OP_MUL, &value);
    if (!x || !mf_is_normal_in_f32(value) || (divides && !mf_is_normal_in_f32(1 / value)))
        return NULL;
    *factor = divides ? 1 / value : value;
    return x;
}

mf_node *mf_match_scale(const mf_node *node, double *factor) {
    bool rounds_alike =
        !mf_is(node, MF_OP_DIV) ||
        (mf_is_single(node->inputs[1]) && mf_is_power_of_two(node->inputs[1]->constant.value));
    return rounds_alike ? mf_match_factor(node, factor) : NULL;
}

bool mf_join_factors(double *factor, double other) {
    bool joins = (mf_is_power_of_two(*factor) || mf_is_power_of_two(other)) &&
                 mf_is_normal_in_f32(*factor) && mf_is_normal_in_f32(*factor * other);
    if (joins) *factor *= other;
    return joins;
}

static int list_views(mf_node *node, mf_node *views[MF_MOST_VIEWS + 1]) {
    int count = 0;
    for (; count < MF_MOST_VIEWS &&
           (mf_is_only(node, MF_OP_RESHAPE) || mf_is_only(node, MF_OP_PERMUTE));
         node = node->inputs[0])
        views[count++] = node;
    views[count] = node;
    return count;
}

mf_node *mf_behind_views(mf_node *node) {
    mf_node *views[MF_MOST_VIEWS + 1];
    return views[list_views(node, views)];
}

mf_node *mf_add_same_views(mf_graph *graph, mf_node *node, mf_node *base) {
    mf_node *views[MF_MOST_VIEWS + 1];
    for (int i = list_views(node, views) - 1; i >= 0; i--)
        base = mf_add_like(graph, views[i], base);
    return base;
}

bool mf_is_row(const mf_node *node) {
    for (int axis = 0; axis < node->rank - 1; axis++)
        if (node->sizes[axis] != 1) return false;
    return true;
}
