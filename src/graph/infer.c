#include "graph/infer.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

bool mf_refuse(mf_graph *graph, const mf_node *node, mf_status status, const char *format, ...) {
    if (graph->rewriter || graph->status != MF_OK) return false;
    char cause[400];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    mf_text text = MF_LOCAL_TEXT(500);
    for (int i = 0; i < node->input_count; i++) {
        const mf_node *input = node->inputs[i];
        if (!input) continue;
        mf_write(&text, "%s %s ", text.length ? "," : " of", mf_dtype_name(input->dtype));
        mf_write_shape(&text, &graph->sizes, input->rank, input->sizes);
    }
    graph->status =
        MF_FAIL(status, graph->function, "%s%s: %s", mf_ops[node->op].name, text.bytes, cause);
    return false;
}

bool mf_require(mf_graph *graph, const mf_node *node, const char *what, mf_size left,
                mf_relation relation, mf_size right) {
    mf_size_table *table = &graph->sizes;
    mf_size_check check = {relation, left, right, what, node->op, graph->labels + 1};
    if (left == right || (mf_lets_left_be_one(relation) && left == 1)) return true;
    if (left >= 0 && right >= 0) {
        if (mf_relation_holds(relation, left, right)) return true;
        mf_text cause = MF_LOCAL_TEXT(200);
        mf_write_failure(&cause, table, &check, NULL);
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "%s", cause.bytes);
    }
    if (graph->rewriter) return true;
    if (!mf_graph_grow(graph, &table->checks, table->check_count, &table->check_capacity,
                       sizeof check))
        return false;
    table->checks[table->check_count++] = check;
    return true;
}

bool mf_broadcast(mf_graph *graph, mf_node *node, int rank, const mf_node *input, int count) {
    for (int axis = 0; axis < count; axis++) {
        mf_size *size = &node->sizes[rank - count + axis];
        mf_size other = input->sizes[axis];
        if (other != 1 && !mf_require(graph, node, "sizes", *size, MF_BROADCASTS_WITH, other))
            return false;
        *size = mf_combine(graph, MF_SIZE_BROADCAST, *size, other);
    }
    return true;
}

bool mf_find_axis(mf_graph *graph, mf_node *node, int rank) {
    int *axis = &node->attributes.axis;
    if (*axis < -rank || *axis >= rank)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "there is no axis %d", *axis);
    if (*axis < 0) *axis += rank;
    return true;
}

bool mf_read_attribute(mf_graph *graph, const mf_node *node, int place, double *value) {
    return mf_succeeded(graph, mf_read_real(graph->function, mf_ops[node->op].numbers[place],
                                            &node->attributes.numbers[place], value));
}

bool mf_check_not_nan(mf_graph *graph, const mf_node *node) {
    double value = 0;
    return mf_read_attribute(graph, node, 0, &value) &&
           (!isnan(value) ||
            mf_refuse(graph, node, MF_ERROR_VALUE, "%s is NaN", mf_ops[node->op].numbers[0]));
}

bool mf_settle_type(mf_graph *graph, mf_node *node) {
    const mf_op_record *record = &mf_ops[node->op];
    if (mf_is_complex(node->dtype) && !record->takes_complex)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "complex numbers are not taken");
    if (record->integers_give && mf_is_integer(node->dtype)) node->dtype = record->integers_give;
    if (record->gives) node->dtype = record->gives;
    return true;
}

static bool is_optional(const mf_node *node, int input) {
    return input >= mf_ops[node->op].least_inputs && input < mf_own_input_count(node) &&
           !mf_ops[node->op].joins_any;
}

/* The sizes that are numbers must leave room for the others to be 1. */
static bool check_limit(mf_graph *graph, const mf_node *node) {
    int64_t count = 1;
    for (int axis = 0; axis < node->rank; axis++)
        if (__builtin_mul_overflow(count, mf_max(node->sizes[axis], 1), &count) ||
            count > MF_MAX_ELEMENTS)
            return mf_refuse(graph, node, MF_ERROR_LIMIT,
                             "the result is past the limit of 2^56 elements");
    return true;
}

/* Passes make their nodes this way too, so none can hand a packed weight to an operator that would
 * read it as plain memory. A composite leaves that check to its meaning. */
static bool check_input(mf_graph *graph, const mf_node *node, int place) {
    if (!node->inputs[place])
        return is_optional(node, place) ||
               mf_refuse(graph, node, MF_ERROR_VALUE, "input %d is left out, but is needed", place);
    return !mf_is_packed(node->inputs[place]) || mf_ops[node->op].packed_inputs >> place & 1 ||
           mf_is_composite(node->op) ||
           mf_refuse(graph, node, MF_ERROR_VALUE,
                     "input %d is a packed weight, which can only be a product's second factor or "
                     "have its rows gathered: unpack it",
                     place);
}

bool mf_infer(mf_graph *graph, mf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (!check_input(graph, node, i)) return false;
    const mf_node *first = node->inputs[0];
    if (first) {
        node->dtype = first->dtype;
        node->rank = first->rank;
        for (int axis = 0; axis < first->rank; axis++) node->sizes[axis] = first->sizes[axis];
    }
    mf_inference *infer = mf_ops[node->op].infer;
    return (!infer || infer(graph, node)) && graph->status == MF_OK && check_limit(graph, node);
}
