/* The grouped product, which has its epilogue in the node itself. */
#include "core/step.h"
#include "graph/operators/operators.h"
#include "graph/steps.h"

static bool check_offsets(mf_graph *graph, const mf_node *node, bool are_needed) {
    const mf_node *offs = node->inputs[MF_GROUPED_OFFS];
    if (!offs != !are_needed)
        return mf_refuse(graph, node, MF_ERROR_VALUE,
                         offs ? "two stacks take no offs" : "offs is needed to cut a matrix");
    if (offs && offs->dtype != MF_I32 && offs->dtype != MF_I64)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "offs must be i32 or i64");
    return !offs || offs->rank == 1 ||
           mf_refuse(graph, node, MF_ERROR_SHAPE, "offs must have 1 axis");
}

/* It broadcasts to (groups, n), or with 3 axes to (groups, m, n). */
static bool check_bias(mf_graph *graph, const mf_node *node, mf_size groups) {
    const mf_node *bias = node->inputs[MF_GROUPED_BIAS];
    if (!bias) return true;
    if ((bias->dtype != node->dtype && bias->dtype != mf_types[node->dtype].accumulator) ||
        mf_is_number(bias))
        return mf_refuse(graph, node, MF_ERROR_TYPE, "the bias must have mat_a's type: cast it");
    if (bias->rank > 3)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "the bias has more than 3 axes");
    for (int place = 1; place <= bias->rank; place++) {
        mf_size size = place > 1 && place == bias->rank ? groups : mf_size_from_end(node, place);
        if (!mf_require(graph, node, "sizes of the bias and the product",
                        mf_size_from_end(bias, place), MF_STRETCHES_TO, size))
            return false;
    }
    return true;
}

/* The offsets count rows, so no run can stretch the factors to fit a step's tensor. */
static bool holds_steps(mf_graph *graph, const mf_node *node) {
    mf_node whole = *node;
    return mf_take_in_operands(graph, &whole, MF_FIRST_GROUPED_STEP) && mf_same_shape(&whole, node);
}

bool mf_infer_grouped(mf_graph *graph, mf_node *node) {
    const mf_node *a = node->inputs[MF_LEFT];
    const mf_node *b = node->inputs[MF_RIGHT];
    const mf_node *offs = node->inputs[MF_GROUPED_OFFS];
    if (mf_min(a->rank, b->rank) < 2 || mf_max(a->rank, b->rank) > 3)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "each factor must have 2 or 3 axes");
    if (!mf_is_plain_float(a->dtype))
        return mf_refuse(graph, node, MF_ERROR_TYPE, "mat_a must be f64, f32, bf16 or f16");
    if (mf_is_packed(b) && b->rank == 2)
        return mf_refuse(graph, node, MF_ERROR_VALUE,
                         "offs cannot cut a packed weight: pack a stack, or unpack it");
    if (!mf_check_factors(graph, node) || !check_offsets(graph, node, a->rank == 2 || b->rank == 2))
        return false;
    mf_size groups = offs ? offs->sizes[0] : a->sizes[0];
    for (int i = MF_LEFT; i <= MF_RIGHT; i++)
        if (node->inputs[i]->rank == 3 && !mf_require(graph, node, "numbers of groups", groups,
                                                      MF_EQUALS, node->inputs[i]->sizes[0]))
            return false;
    node->rank = 0;
    if (a->rank == b->rank) node->sizes[node->rank++] = groups;
    node->sizes[node->rank++] = mf_size_from_end(a, 2);
    node->sizes[node->rank++] = mf_size_from_end(b, 1);
    node->input_count = (int)mf_max(node->input_count, MF_FIRST_GROUPED_STEP);
    const mf_node_attributes *given = &node->attributes;
    return check_bias(graph, node, groups) && holds_steps(graph, node) &&
           mf_succeeded(graph, mf_read_activation(graph->function, given->activation,
                                                  given->numbers, node->dtype, &(mf_stage){0}));
}

mf_status mf_compute_grouped(const mf_work *work) {
    const mf_node_attributes *given = &work->node->attributes;
    mf_step steps[MF_MAX_STEPS];
    mf_bind_steps(work, steps);
    mf_grouped_mm_options options = {
        .offs = work->inputs[MF_GROUPED_OFFS],
        .bias = work->inputs[MF_GROUPED_BIAS],
        .activation = given->activation,
        .activation_parameters = {given->numbers[0], given->numbers[1]},
        .steps = steps,
        .step_count = work->node->step_count};
    return mf_grouped_mm(work->context, work->result, work->inputs[MF_LEFT], work->inputs[MF_RIGHT],
                         &options);
}
