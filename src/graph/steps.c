#include "graph/steps.h"

#include "graph/match.h"

mf_node mf_draft_fused(const mf_node *product) {
    mf_node draft = *product;
    if (product->op == MF_OP_GROUPED_MM) return draft;
    draft.op = MF_OP_FUSED_MATMUL;
    draft.input_count = (int)mf_max(draft.input_count, MF_FIRST_STEP_INPUT);
    return draft;
}

void mf_bind_steps(const mf_work *work, mf_step steps[MF_MAX_STEPS]) {
    for (int i = 0; i < work->node->step_count; i++) {
        const mf_kept_step *kept = &work->node->steps[i];
        steps[i] = (mf_step){.kind = kept->kind,
                             .activation = kept->activation,
                             .tensor = kept->input ? work->inputs[kept->input] : NULL};
        if (kept->kind == MF_STEP_SCALE) steps[i].scale = mf_real(kept->numbers[0]);
        for (int j = 0; kept->kind == MF_STEP_ACTIVATION && j < 2; j++)
            steps[i].activation_parameters[j] = mf_step_number(kept, j);
    }
}

static mf_kept_step scale_step(double factor) {
    return (mf_kept_step){.kind = MF_STEP_SCALE, .numbers = {factor}};
}

static mf_kept_step activation_step(const mf_node_attributes *attributes) {
    mf_kept_step step = {.kind = MF_STEP_ACTIVATION, .activation = (uint8_t)attributes->activation};
    for (int i = 0; i < 2; i++) {
        const mf_scalar *number = &attributes->numbers[i];
        step.given[i] = number->kind != MF_SCALAR_NONE;
        step.numbers[i] =
            number->kind == MF_SCALAR_INTEGER ? (double)number->integer : number->real;
    }
    return step;
}

/* Any axis that is not known to be 1 may turn out as long as the node's. */
static bool may_hold(const mf_node *host, const mf_node *node) {
    bool holds = host->rank == node->rank;
    for (int axis = 0; holds && axis < host->rank; axis++)
        holds = host->sizes[axis] != 1 || node->sizes[axis] == 1;
    return holds;
}

const char *mf_why_no_step(const mf_node *host, int step_count, const mf_node *node) {
    mf_step_kind kind = mf_ops[node->op].step;
    if (!kind) return "is not an activation, add, sub, mul or div";
    bool second = node->inputs[0] != host;
    const mf_node *other = kind == MF_STEP_ACTIVATION ? NULL : node->inputs[!second];
    if (!mf_is_plain_float(host->dtype)) return "is not of f64, f32, bf16 or f16";
    if (node->dtype != host->dtype ||
        (other && other->dtype != host->dtype && !mf_is_single(other)))
        return "brings in another type";
    if (!may_hold(host, node)) return "broadcasts it to a larger shape";
    if (second && kind == MF_STEP_DIV) return "divides by it";
    if (step_count + (second && kind == MF_STEP_SUB) >= MF_MAX_STEPS)
        return "would be past the limit of 8 steps";
    return NULL;
}

/* With no axes, it does not raise the type of a chain. */
mf_node *mf_as_operand(mf_graph *graph, mf_node *operand, mf_dtype dtype) {
    if (operand->dtype == dtype && !mf_is_number(operand)) return operand;
    mf_tensor value = mf_wrap(&operand->constant.value, MF_F64, 0, NULL);
    return mf_add_copy(graph, &value, mf_types[dtype].accumulator);
}

bool mf_append_steps(mf_graph *graph, mf_node *draft, const mf_node *node, int side) {
    mf_step_kind kind = mf_ops[node->op].step;
    mf_kept_step *step = &draft->steps[draft->step_count++];
    double factor = 1;
    if (kind == MF_STEP_ACTIVATION) {
        *step = activation_step(&node->attributes);
        return true;
    }
    if (mf_match_scale(node, &factor) == node->inputs[side]) {
        *step = scale_step(factor);
        return true;
    }
    if (side && kind == MF_STEP_SUB) {
        *step = scale_step(-1);
        step = &draft->steps[draft->step_count++];
        kind = MF_STEP_ADD;
    }
    *step = (mf_kept_step){.kind = (uint8_t)kind, .input = (uint8_t)draft->input_count};
    mf_node *operand = mf_as_operand(graph, node->inputs[!side], node->dtype);
    draft->inputs[draft->input_count++] = operand;
    return operand != NULL;
}
