/* The executor. It first works out every tensor's shape, strides and place, which is where bad
 * sizes show, and only then computes. */
#include "graph/frame.h"
#include "graph/operator.h"
#include "ops/call.h"
#include "ops/result.h"

#include <float.h>
#include <math.h>

static const char function[] = "graph_run";

typedef struct run {
    const mf_context *context;
    const mf_graph *graph;
    mf_frame *frame;
    const mf_tensor *inputs;
    mf_tensor *outputs;
    int delivered; /* the outputs that have been made, or found to be given */
} run;

typedef struct argument_name {
    char text[120];
} argument_name;

static MF_COLD argument_name name_argument(const char *kind, int place, const char *name) {
    argument_name made;
    mf_text text = mf_begin_text(made.text, sizeof made.text);
    mf_write(&text, "%s %d%s", kind, place, name ? " (" : "");
    if (name) mf_write_name(&text, name);
    if (name) mf_write(&text, ")");
    return made;
}

static const mf_node *input_node(const mf_graph *graph, int place) {
    return graph->nodes[graph->inputs.items[place] - 1];
}

static MF_COLD mf_status refuse_input(const run *state, int place, bool sized) {
    const mf_node *node = input_node(state->graph, place);
    const mf_tensor *input = &state->inputs[place];
    argument_name name = name_argument("input", place, node->name);
    MF_TRY(mf_check_tensor(function, name.text, input, MF_INPUT_FLAGS, &(mf_span){0}));
    if (input->dtype != node->dtype)
        return MF_FAIL(MF_ERROR_TYPE, function, "%s is %s, but must be %s: cast it", name.text,
                       mf_dtype_name(input->dtype), mf_dtype_name(node->dtype));
    char wanted[500];
    mf_text text = mf_begin_text(wanted, sizeof wanted);
    mf_write_shape(&text, &state->graph->sizes, node->rank, node->sizes);
    mf_tensor here;
    bool varies = false;
    for (int axis = 0; axis < node->rank; axis++) varies |= node->sizes[axis] < 0;
    if (sized && varies &&
        mf_describe_result(function, state->graph, node, state->frame->values, &here) == MF_OK)
        mf_write(&text, ", which here is %s", mf_format_shape(&here).text);
    return MF_FAIL(MF_ERROR_SHAPE, function, "%s has shape %s, but must have %s", name.text,
                   mf_format_shape(input).text, wanted);
}

static mf_status check_relations(const mf_size_table *table, const int64_t *values) {
    for (int i = 0; i < table->check_count; i++) {
        const mf_size_check *check = &table->checks[i];
        if (mf_relation_holds(check->relation, mf_size_value(values, check->left),
                              mf_size_value(values, check->right)))
            continue;
        char cause[500];
        mf_text text = mf_begin_text(cause, sizeof cause);
        mf_write_failure(&text, table, check, values);
        return MF_FAIL(MF_ERROR_SHAPE, function, "%%%d = %s: %s", check->label,
                       mf_ops[check->op].name, cause);
    }
    return MF_OK;
}

static mf_status bind_sizes(const run *state) {
    const mf_graph *graph = state->graph;
    const mf_size_table *table = &graph->sizes;
    int64_t *values = state->frame->values;
    for (int i = 0; i < table->count; i++) values[i] = MF_NO_SIZE;
    for (int i = 0; i < graph->inputs.count; i++) {
        const mf_node *node = input_node(graph, i);
        const mf_tensor *input = &state->inputs[i];
        if (mf_check_tensor(function, "an input", input, MF_INPUT_FLAGS, &(mf_span){0}) ||
            input->dtype != node->dtype || input->rank != node->rank)
            return refuse_input(state, i, false);
        for (int axis = 0; axis < node->rank; axis++)
            if (mf_size_value(values, node->sizes[axis]) == MF_NO_SIZE)
                values[mf_term_index(node->sizes[axis])] = input->sizes[axis];
    }
    mf_evaluate_sizes(table, values);
    for (int i = 0; i < graph->inputs.count; i++) {
        const mf_node *node = input_node(graph, i);
        for (int axis = 0; axis < node->rank; axis++)
            if (mf_size_value(values, node->sizes[axis]) != state->inputs[i].sizes[axis])
                return refuse_input(state, i, true);
        mf_tensor *tensor = &state->frame->slots[node->index].tensor;
        *tensor = state->inputs[i];
        tensor->flags &= ~(uint32_t)MF_NUMBER;
    }
    return check_relations(table, values);
}

static mf_status find_strides(const run *state) {
    const mf_graph *graph = state->graph;
    mf_frame *frame = state->frame;
    for (int i = 0; i < graph->count; i++) {
        const mf_node *node = graph->nodes[i];
        mf_slot *slot = &frame->slots[i];
        slot->root = i;
        slot->output = -1;
        if (node->op == MF_OP_CONSTANT) slot->tensor = node->constant.tensor;
        if (slot->last_use < 0 || mf_is_given(node->op)) continue;
        MF_TRY(mf_describe_result(function, graph, node, frame->values, &slot->tensor));
        const mf_slot *source = mf_is_view(node->op) ? &frame->slots[node->inputs[0]->index] : NULL;
        if (!source ||
            !mf_find_view(node, frame->values, &source->tensor, &slot->tensor, &slot->offset))
            continue;
        slot->root = source->root;
        if (source->root != node->inputs[0]->index) slot->offset += source->offset;
    }
    return MF_OK;
}

static mf_slot *output_slot(const run *state, int place) {
    return &state->frame->slots[state->graph->outputs.items[place] - 1];
}

static mf_status check_output(const run *state, int place) {
    const mf_tensor *value = &output_slot(state, place)->tensor;
    const mf_tensor *out = &state->outputs[place];
    mf_span span = {0, 0};
    MF_TRY(mf_check_out(function, out, (mf_place){0}, &span));
    if (out->dtype != MF_DTYPE_NONE && out->dtype != value->dtype)
        return MF_FAIL(MF_ERROR_TYPE, function, "output %d is %s, but must be %s", place,
                       mf_dtype_name(out->dtype), mf_dtype_name(value->dtype));
    return mf_is_to_be_made(out) ? MF_OK
                                 : mf_check_fit(function, out, span, value->rank, value->sizes);
}

/* A new output that is the whole of a node's result, in order, is computed where it is to be. */
static void claim_root(const run *state, int place) {
    const mf_slot *slot = output_slot(state, place);
    mf_slot *root = &state->frame->slots[slot->root];
    if (mf_is_to_be_made(&state->outputs[place]) &&
        !mf_is_given(state->graph->nodes[slot->root]->op) && root->output < 0 &&
        mf_is_plain(&slot->tensor) &&
        mf_dense_bytes(&slot->tensor) == mf_dense_bytes(&root->tensor))
        root->output = place;
}

static mf_status lease(mf_frame *frame, const mf_tensor *tensor, int now, int last_use,
                       int64_t *offset) {
    *offset = mf_lease_bytes(frame, mf_dense_bytes(tensor), now, last_use);
    return *offset >= 0 ? MF_OK
                        : MF_FAIL(MF_ERROR_LIMIT, function,
                                  "the graph's buffers would be past the limit of 2^56 bytes");
}

static mf_status find_places(const run *state) {
    const mf_graph *graph = state->graph;
    mf_frame *frame = state->frame;
    mf_clear_leases(frame, graph->count);
    for (int i = 0; i < graph->outputs.count; i++) {
        MF_TRY(check_output(state, i));
        claim_root(state, i);
    }
    for (int i = 0; i < graph->count; i++) {
        mf_slot *slot = &frame->slots[i];
        if (slot->last_use >= 0 && slot->root == i && slot->output < 0 &&
            !mf_is_given(graph->nodes[i]->op))
            MF_TRY(lease(frame, &slot->tensor, i, slot->last_use, &slot->offset));
    }
    /* An output that is a view of an input must be read before any is written. */
    for (int i = 0; i < graph->outputs.count; i++) {
        const mf_slot *slot = output_slot(state, i);
        frame->deliveries[i].stop = -1;
        if (graph->nodes[slot->root]->op == MF_OP_INPUT && !mf_is_to_be_made(&state->outputs[i]) &&
            mf_dense_bytes(&slot->tensor))
            MF_TRY(lease(frame, &slot->tensor, graph->count, graph->count,
                         &frame->deliveries[i].stop));
    }
    return mf_take_arena(function, graph, frame);
}

static mf_status make_outputs(run *state) {
    for (; state->delivered < state->graph->outputs.count; state->delivered++) {
        const mf_tensor *value = &output_slot(state, state->delivered)->tensor;
        mf_tensor *tensor = &state->frame->deliveries[state->delivered].tensor;
        *tensor = state->outputs[state->delivered];
        if (!mf_is_to_be_made(tensor)) continue;
        MF_TRY(mf_describe_dense(function, "an output", tensor, value->dtype, value->rank,
                                 value->sizes));
        MF_TRY(mf_allocate_result(function, state->context, tensor));
    }
    return MF_OK;
}

static mf_status compute_node(const run *state, const mf_context *context, int index,
                              double *seconds) {
    const mf_node *node = state->graph->nodes[index];
    mf_frame *frame = state->frame;
    mf_slot *slot = &frame->slots[index];
    if (seconds) *seconds = 0;
    if (slot->last_use < 0 || mf_is_given(node->op)) return MF_OK;
    if (!mf_dense_bytes(&slot->tensor)) return MF_OK;
    if (slot->root != index) {
        slot->tensor.data = (char *)frame->slots[slot->root].tensor.data + slot->offset;
        return MF_OK;
    }
    slot->tensor.data = slot->output < 0 ? frame->arena + slot->offset
                                         : frame->deliveries[slot->output].tensor.data;
    const mf_tensor *inputs[MF_NODE_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) inputs[i] = &frame->slots[node->inputs[i]->index].tensor;
    double start = seconds ? mf_seconds() : 0;
    MF_TRY(mf_ops[node->op].compute(
        &(mf_work){function, context, node, frame->values, inputs, &slot->tensor}));
    if (seconds) *seconds = fmax(mf_seconds() - start, DBL_MIN);
    return MF_OK;
}

/* The outputs that the caller gave come last, when nothing else can fail. */
static mf_status deliver(const run *state, const mf_context *context, bool given) {
    mf_frame *frame = state->frame;
    for (int i = 0; i < state->graph->outputs.count; i++) {
        const mf_slot *slot = output_slot(state, i);
        mf_delivery *delivery = &frame->deliveries[i];
        const mf_tensor *value = &slot->tensor;
        if (delivery->stop >= 0) {
            mf_tensor stop =
                mf_wrap(frame->arena + delivery->stop, value->dtype, value->rank, value->sizes);
            MF_TRY(given ? mf_copy(context, &delivery->tensor, &stop)
                         : mf_copy(context, &stop, value));
        } else if (given != mf_is_to_be_made(&state->outputs[i]) &&
                   frame->slots[slot->root].output != i) {
            MF_TRY(mf_copy(context, &delivery->tensor, value));
        }
    }
    return MF_OK;
}

static mf_status execute(run *state, double *seconds) {
    MF_TRY(bind_sizes(state));
    MF_TRY(find_strides(state));
    MF_TRY(find_places(state));
    MF_TRY(make_outputs(state));
    mf_context context = *state->context;
    if (context.allocator.allocate) context.allocator = mf_lending_allocator(state->graph);
    for (int i = 0; i < state->graph->count; i++)
        MF_TRY(compute_node(state, &context, i, seconds ? &seconds[i] : NULL));
    MF_TRY(deliver(state, &context, false));
    return deliver(state, &context, true);
}

static mf_status check_count(const char *name, int count, const mf_tensor *tensors, int wanted) {
    if (count != wanted)
        return MF_FAIL(MF_ERROR_VALUE, function, "the graph has %d %s, but is given %d", wanted,
                       name, count);
    return count && !tensors ? MF_FAIL(MF_ERROR_VALUE, function, "%s is NULL", name) : MF_OK;
}

mf_status mf_graph_run(const mf_context *context, const mf_graph *graph, int output_count,
                       mf_tensor *outputs, int input_count, const mf_tensor *inputs,
                       const mf_run_options *options) {
    MF_TRY(mf_begin_call(function, &context));
    if (!graph) return MF_FAIL(MF_ERROR_VALUE, function, "graph is NULL");
    if (options)
        MF_TRY(mf_check_reserved(function, "the options", options->reserved,
                                 MF_COUNT(options->reserved)));
    MF_TRY(check_count("inputs", input_count, inputs, graph->inputs.count));
    MF_TRY(check_count("outputs", output_count, outputs, graph->outputs.count));
    run state = {.context = context, .graph = graph, .inputs = inputs, .outputs = outputs};
    MF_TRY(mf_take_frame(function, graph, &state.frame));
    mf_status status = execute(&state, options ? options->seconds : NULL);
    for (int i = 0; i < state.delivered; i++)
        if (mf_is_to_be_made(&outputs[i]))
            (void)mf_hand_over(status, &state.frame->deliveries[i].tensor, &outputs[i]);
    mf_return_frame(graph, state.frame);
    return status;
}
