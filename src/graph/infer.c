#include "graph/infer.h"

#include "core/activation.h"
#include "ops/promotion.h"

#include <stdarg.h>
#include <stdio.h>

bool mf_refuse(mf_graph *graph, const mf_node *node, mf_status status, const char *format, ...) {
    if (graph->rewriting || graph->status != MF_OK) return false;
    char cause[400];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    char inputs[500];
    mf_text text = mf_begin_text(inputs, sizeof inputs);
    for (int i = 0; i < node->input_count; i++) {
        const mf_node *input = node->inputs[i];
        if (!input) continue;
        mf_write(&text, "%s %s ", text.length ? "," : " of", mf_dtype_name(input->dtype));
        mf_write_shape(&text, &graph->sizes, input->rank, input->sizes);
    }
    graph->status =
        MF_FAIL(status, graph->function, "%s%s: %s", mf_ops[node->op].name, inputs, cause);
    return false;
}

bool mf_require(mf_graph *graph, const mf_node *node, const char *what, mf_size left,
                mf_relation relation, mf_size right) {
    mf_size_table *table = &graph->sizes;
    mf_size_check check = {relation, left, right, what, node->op, graph->labels + 1};
    if (left == right || (relation >= MF_STRETCHES_TO && left == 1)) return true;
    if (left >= 0 && right >= 0) {
        if (mf_relation_holds(relation, left, right)) return true;
        char cause[200];
        mf_text text = mf_begin_text(cause, sizeof cause);
        mf_write_failure(&text, table, &check, NULL);
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "%s", cause);
    }
    if (graph->rewriting) return true;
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

void mf_take_shape(mf_node *node, const mf_node *input) {
    node->dtype = input->dtype;
    node->rank = input->rank;
    for (int axis = 0; axis < input->rank; axis++) node->sizes[axis] = input->sizes[axis];
}

mf_dtype mf_common_type(int count, mf_node *const inputs[]) {
    mf_type_tally tally = {0};
    for (int i = 0; i < count; i++)
        if (!mf_tally_type(&tally, inputs[i]->dtype, inputs[i]->rank, mf_is_number(inputs[i])))
            return MF_DTYPE_INVALID;
    return mf_promoted_type(&tally);
}

static bool infer_given(mf_graph *graph, mf_node *node) {
    (void)graph, (void)node;
    return true;
}

static bool infer_range(mf_graph *graph, mf_node *node) {
    const mf_node_attributes *range = &node->attributes;
    node->dtype = MF_I64;
    node->rank = node->op == MF_OP_RANGE;
    if (range->start == MF_ANY_SIZE || range->stop == MF_ANY_SIZE)
        return mf_refuse(graph, node, MF_ERROR_VALUE,
                         "start and stop must be sizes, not MF_ANY_SIZE");
    if (node->op == MF_OP_SIZE) return true;
    node->sizes[0] = mf_combine(graph, MF_SIZE_SUB, range->stop, range->start);
    return mf_require(graph, node, "start and stop", range->start, MF_AT_MOST, range->stop);
}

static bool infer_alias(mf_graph *graph, mf_node *node) {
    (void)graph;
    mf_take_shape(node, node->inputs[0]);
    return true;
}

static bool infer_cast(mf_graph *graph, mf_node *node) {
    mf_take_shape(node, node->inputs[0]);
    node->dtype = node->attributes.dtype;
    return mf_is_type(node->dtype) ||
           mf_refuse(graph, node, MF_ERROR_TYPE, "the dtype %d is no type", (int)node->dtype);
}

static bool infer_activation(mf_graph *graph, mf_node *node) {
    const mf_node_attributes *given = &node->attributes;
    mf_take_shape(node, node->inputs[0]);
    node->dtype = mf_common_type(1, node->inputs);
    if (mf_is_integer(node->dtype) && !mf_keeps_integers(given->activation, given->numbers))
        node->dtype = MF_F32;
    if (!given->activation) return mf_refuse(graph, node, MF_ERROR_VALUE, "no activation is given");
    if (node->dtype == MF_U32 || node->dtype == MF_U64)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "cast to a signed type first");
    mf_stage stage;
    graph->status =
        mf_read_activation(graph->function, given->activation, given->numbers, node->dtype, &stage);
    return graph->status == MF_OK;
}

static bool broadcast_inputs(mf_graph *graph, mf_node *node) {
    node->rank = 0;
    for (int i = 0; i < node->input_count; i++)
        node->rank = (int)mf_max(node->rank, node->inputs[i]->rank);
    for (int axis = 0; axis < node->rank; axis++) node->sizes[axis] = 1;
    for (int i = 0; i < node->input_count; i++)
        if (!mf_broadcast(graph, node, node->rank, node->inputs[i], node->inputs[i]->rank))
            return false;
    return true;
}

static bool refuse_complex(mf_graph *graph, const mf_node *node) {
    return mf_refuse(graph, node, MF_ERROR_TYPE, "complex numbers are not taken");
}

static bool infer_pointwise(mf_graph *graph, mf_node *node) {
    mf_op op = node->op;
    int first = op == MF_OP_WHERE;
    if (first && node->inputs[0]->dtype != MF_U8)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "the condition must be u8");
    node->dtype = mf_common_type(node->input_count - first, node->inputs + first);
    if (node->dtype == MF_DTYPE_INVALID)
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "there is no type in common: cast one of them");
    if (op >= MF_OP_EXP && mf_is_complex(node->dtype)) return refuse_complex(graph, node);
    if (mf_is_integer(node->dtype) && (op == MF_OP_DIV || (op >= MF_OP_EXP && op <= MF_OP_COS)))
        node->dtype = MF_F32;
    if (op >= MF_OP_EQUAL && op <= MF_OP_LESS_EQUAL) node->dtype = MF_U8;
    return broadcast_inputs(graph, node);
}

static bool infer_scaled_add(mf_graph *graph, mf_node *node) {
    mf_node sum = *node;
    sum.op = MF_OP_ADD;
    if (!infer_pointwise(graph, &sum)) return false;
    mf_take_shape(node, &sum);
    const mf_scalar *alpha = &node->attributes.numbers[0];
    if (mf_is_integer(node->dtype) && alpha->kind != MF_SCALAR_INTEGER && alpha->kind)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "for integers, alpha must be an integer");
    graph->status = mf_read_real(graph->function, "alpha", alpha, &(double){0});
    return graph->status == MF_OK;
}

static bool infer_chain(mf_graph *graph, mf_node *node) {
    node->dtype = node->inputs[0]->dtype;
    return broadcast_inputs(graph, node);
}

static bool infer_reduction(mf_graph *graph, mf_node *node) {
    mf_take_shape(node, node->inputs[0]);
    if (!mf_find_axis(graph, node, node->rank)) return false;
    if (mf_is_complex(node->dtype)) return refuse_complex(graph, node);
    mf_size *size = &node->sizes[node->attributes.axis];
    bool picks = node->op == MF_OP_AMAX || node->op == MF_OP_ARGMAX;
    if (picks && !mf_require(graph, node, "least length and the length", 1, MF_AT_MOST, *size))
        return false;
    if (node->op == MF_OP_ARGMAX || (mf_is_integer(node->dtype) && !picks))
        node->dtype = node->op == MF_OP_MEAN ? MF_F32 : MF_I64;
    if (node->op != MF_OP_CUMSUM) *size = 1;
    return true;
}

const mf_op_rules mf_ops[MF_OP_COUNT] = {
    [MF_OP_INPUT] = {"input", 0, 0, 0, infer_given},
    [MF_OP_CONSTANT] = {"constant", 0, 0, 0, infer_given},
    [MF_OP_SIZE] = {"size", 0, 0, MF_READS_RANGE, infer_range},
    [MF_OP_RANGE] = {"range", 0, 0, MF_READS_RANGE, infer_range},
    [MF_OP_RESHAPE] = {"reshape", 1, 1, MF_READS_SIZES, mf_infer_reshape},
    [MF_OP_PERMUTE] = {"permute", 1, 1, MF_READS_AXES, mf_infer_permute},
    [MF_OP_SLICE] = {"slice", 1, 1, MF_READS_AXIS | MF_READS_RANGE | MF_READS_STEP, mf_infer_slice},
    [MF_OP_EXPAND] = {"expand", 1, 1, MF_READS_SIZES, mf_infer_expand},
    [MF_OP_MATMUL] = {"matmul", 2, 2, 0, mf_infer_product},
    [MF_OP_LEGACY_MATMUL] = {"legacy_matmul", 2, 2, MF_READS_TRANSPOSE | MF_READS_NUMBER,
                             infer_alias},
    [MF_OP_MATMUL_V2] = {"matmul_v2", 2, 2, MF_READS_TRANSPOSE, infer_alias},
    [MF_OP_LEGACY_MUL] = {"legacy_mul", 2, 2, MF_READS_AXES, infer_alias},
    [MF_OP_FC] = {"fc", 2, 3, MF_READS_AXIS | MF_READS_ACTIVATION, infer_alias},
    [MF_OP_ADD] = {"add", 2, 2, 0, infer_pointwise},
    [MF_OP_SUB] = {"sub", 2, 2, 0, infer_pointwise},
    [MF_OP_MUL] = {"mul", 2, 2, 0, infer_pointwise},
    [MF_OP_DIV] = {"div", 2, 2, 0, infer_pointwise},
    [MF_OP_ACTIVATION] = {"activation", 1, 1, MF_READS_ACTIVATION, infer_activation},
    [MF_OP_CAST] = {"cast", 1, 1, MF_READS_DTYPE, infer_cast},
    [MF_OP_SOFTMAX] = {"softmax", 1, 1, MF_READS_AXIS, mf_infer_softmax},
    [MF_OP_LAYER_NORM] = {"layer_norm", 1, 3, MF_READS_AXIS | MF_READS_NUMBER, mf_infer_norm},
    [MF_OP_RMS_NORM] = {"rms_norm", 1, 3, MF_READS_AXIS | MF_READS_NUMBER, mf_infer_norm},
    [MF_OP_ATTENTION] = {"attention", 3, 4, MF_READS_CAUSAL | MF_READS_NUMBER, mf_infer_attention},
    [MF_OP_EXP] = {"exp", 1, 1, 0, infer_pointwise},
    [MF_OP_LOG] = {"log", 1, 1, 0, infer_pointwise},
    [MF_OP_ERF] = {"erf", 1, 1, 0, infer_pointwise},
    [MF_OP_RSQRT] = {"rsqrt", 1, 1, 0, infer_pointwise},
    [MF_OP_SIN] = {"sin", 1, 1, 0, infer_pointwise},
    [MF_OP_COS] = {"cos", 1, 1, 0, infer_pointwise},
    [MF_OP_POW] = {"pow", 2, 2, 0, infer_pointwise},
    [MF_OP_MINIMUM] = {"minimum", 2, 2, 0, infer_pointwise},
    [MF_OP_MAXIMUM] = {"maximum", 2, 2, 0, infer_pointwise},
    [MF_OP_EQUAL] = {"equal", 2, 2, 0, infer_pointwise},
    [MF_OP_NOT_EQUAL] = {"not_equal", 2, 2, 0, infer_pointwise},
    [MF_OP_LESS] = {"less", 2, 2, 0, infer_pointwise},
    [MF_OP_LESS_EQUAL] = {"less_equal", 2, 2, 0, infer_pointwise},
    [MF_OP_WHERE] = {"where", 3, 3, 0, infer_pointwise},
    [MF_OP_SUM] = {"sum", 1, 1, MF_READS_AXIS, infer_reduction},
    [MF_OP_MEAN] = {"mean", 1, 1, MF_READS_AXIS, infer_reduction},
    [MF_OP_AMAX] = {"amax", 1, 1, MF_READS_AXIS, infer_reduction},
    [MF_OP_ARGMAX] = {"argmax", 1, 1, MF_READS_AXIS, infer_reduction},
    [MF_OP_CUMSUM] = {"cumsum", 1, 1, MF_READS_AXIS, infer_reduction},
    [MF_OP_GATHER] = {"gather", 2, 2, MF_READS_AXIS, mf_infer_gather},
    [MF_OP_CONCAT] = {"concat", 1, MF_NODE_INPUTS, MF_READS_AXIS, mf_infer_concat},
    [MF_OP_FUSED_MATMUL] = {"fused_matmul", 2, MF_NODE_INPUTS, 0, mf_infer_product},
    [MF_OP_CHAIN] = {"chain", 1, 1 + MF_MAX_STEPS, 0, infer_chain},
    [MF_OP_ADDMM] = {"addmm", 2, 3, MF_READS_NUMBER | MF_READS_BETA, infer_alias},
    [MF_OP_SCALED_ADD] = {"scaled_add", 2, 2, MF_READS_NUMBER, infer_scaled_add},
};

const char *mf_op_name(mf_op op) { return (unsigned)op < MF_OP_COUNT ? mf_ops[op].name : NULL; }

static bool is_optional(const mf_node *node, int input) {
    if (node->op == MF_OP_FUSED_MATMUL) return input == MF_FUSED_BIAS;
    return input >= mf_ops[node->op].least_inputs && node->op != MF_OP_CONCAT &&
           node->op != MF_OP_CHAIN;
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

bool mf_infer(mf_graph *graph, mf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i] && !is_optional(node, i))
            return mf_refuse(graph, node, MF_ERROR_VALUE, "input %d is left out, but is needed", i);
    return mf_ops[node->op].infer(graph, node) && graph->status == MF_OK &&
           check_limit(graph, node);
}
