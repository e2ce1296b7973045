/* Builds a graph from any calls, then optimises, explains and runs it. Whatever the builder
 * accepts, the optimiser must keep sound, and with the same types and shapes of outputs. */
#include "graph/operator.h"
#include "input.h"

#include <string.h>

enum { MOST_CALLS = 48, MOST_ENDS = 4, MOST_SIZES = 8, LARGEST = 6, LONGEST_RUN = 2000 };

typedef struct building {
    mf_graph *graph;
    mf_dtype usual_type;
    mf_size sizes[MOST_SIZES];
    int size_count, input_count, output_count;
    mf_tensor inputs[MOST_ENDS];
    int64_t lengths[2]; /* of the two named sizes, in the run */
    bool vast;          /* a size is so large that a run could rightly take hours */
} building;

static int64_t any_extreme(building *state) {
    int64_t value = extreme();
    state->vast |= value > 20 && value <= INT64_C(1) << 56;
    return value;
}

static mf_size any_size(building *state) {
    if (rarely()) return any_extreme(state);
    if (choose(4) == 3) return state->sizes[choose(state->size_count)];
    return (choose(LARGEST + 1) + 2) % (LARGEST + 1) - 1;
}

static mf_dtype any_type(const building *state) {
    return choose(8) < 7 ? state->usual_type : (mf_dtype)mostly_between(0, MF_U64);
}

/* Mostly one of the latest. */
static mf_value any_value(const building *state) {
    mf_graph_info info;
    checked(mf_graph_get_info(state->graph, &info));
    if (rarely() || !info.value_count) return choose(2) ? MF_NO_VALUE : (mf_value)extreme();
    return info.value_count - choose(choose(2) ? 256 : 3) % info.value_count;
}

static mf_tensor dense(mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor tensor = {.dtype = dtype, .rank = rank};
    bool by_columns = choose(4) == 3;
    for (int64_t i = 0, stride = 1; i < rank; i++) {
        int64_t axis = by_columns ? i : rank - 1 - i;
        tensor.sizes[axis] = sizes[axis];
        tensor.strides[axis] = stride;
        stride *= sizes[axis] > 0 && sizes[axis] <= LARGEST ? sizes[axis] : 1;
    }
    give_memory(&tensor);
    return tensor;
}

static mf_value add_input(building *state) {
    static const char *const names[] = {"x", NULL, "", "\"<\\\n\xff"};
    mf_size sizes[4];
    int64_t lengths[4];
    int rank = (choose(5) + 2) % 5;
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = any_size(state);
        lengths[axis] = sizes[axis] >= 0 ? sizes[axis] : state->lengths[sizes[axis] & 1];
    }
    mf_dtype dtype = any_type(state);
    mf_value value = mf_graph_input(state->graph, names[choose(4)], dtype, rank, sizes);
    if (value > 0) state->inputs[state->input_count++] = dense(dtype, rank, lengths);
    return value;
}

static mf_value add_packed(building *state, const mf_tensor *values) {
    mf_tensor packed = {0};
    mf_pack_options options = {.quantize = (mf_quantization)choose(MF_QUANTIZE_INT4 + 1)};
    mf_status status = checked(mf_pack(NULL, &packed, values, &options));
    if (status != MF_OK) return -(mf_value)status;
    mf_tensor view = mf_transpose(&packed, -2, choose(2) - 2);
    mf_value value = mf_graph_constant(state->graph, &view);
    mf_free(&packed);
    return value;
}

static mf_value add_constant(building *state) {
    int64_t sizes[3];
    int rank = choose(4);
    for (int axis = 0; axis < rank; axis++) sizes[axis] = (choose(LARGEST) + 1) % LARGEST;
    mf_scalar number = any_scalar();
    mf_tensor tensor = choose(2) ? mf_wrap_scalar(&number) : dense(any_type(state), rank, sizes);
    if (tensor.rank >= 2 && choose(2)) return add_packed(state, &tensor);
    if (tensor.flags & MF_NUMBER || choose(2)) return mf_graph_constant(state->graph, &tensor);
    mf_weight *weight = NULL;
    checked(mf_weight_create(NULL, &weight, &tensor));
    mf_value value = mf_graph_weight(state->graph, weight);
    mf_weight_free(weight);
    return value;
}

/* They rise, which random values hardly ever would. */
static mf_value add_offsets(building *state) {
    int32_t ends[LARGEST] = {choose(3)};
    for (int i = 1; i < LARGEST; i++) ends[i] = ends[i - 1] + choose(3);
    mf_tensor tensor = mf_wrap(ends, MF_I32, MF_SHAPE((choose(LARGEST) + 1) % LARGEST));
    return mf_graph_constant(state->graph, &tensor);
}

static mf_op any_op(void) {
    int count = 0;
    while (mf_op_name((mf_op)(count + 1))) count++;
    return (mf_op)mostly_between(1, count);
}

static void choose_attributes(building *state, const mf_op_record *row, mf_attributes *given,
                              int64_t list[MF_MAX_RANK + 1]) {
    if (row->reads & MF_READS_AXIS) given->axis = mostly_between(-2, 2);
    if (row->reads & (MF_READS_SIZES | MF_READS_AXES))
        given->count = rarely() ? choose(MF_MAX_RANK + 2) : choose(5);
    for (int i = 0; i < given->count; i++) list[i] = any_size(state);
    if (row->reads & MF_READS_RANGE) {
        given->start = choose(2) ? any_size(state) : 0;
        given->stop = any_size(state);
    }
    if (row->reads & MF_READS_STEP) given->step = rarely() ? extreme() : choose(3);
    for (int i = 0; i < 2; i++) {
        if ((row->numbers[i] || row->reads & MF_READS_ACTIVATION) && choose(4) == 3)
            given->numbers[i] = any_scalar();
        if (row->reads & MF_READS_TRANSPOSE) given->transpose[i] = choose(2);
    }
    if (row->reads & MF_READS_ACTIVATION)
        given->activation = (mf_activation)mostly_between(0, MF_RELU_FMAX);
    if (row->reads & MF_READS_DTYPE) given->dtype = (mf_dtype)mostly_between(0, MF_U64);
    if (row->reads & MF_READS_CAUSAL)
        given->causal = (mf_causal)mostly_between(0, MF_CAUSAL_LOWER_RIGHT);
}

static mf_value add_node(building *state) {
    mf_op op = any_op();
    mf_value inputs[MF_MAX_NODE_INPUTS + 2];
    const mf_op_record *row = mf_op_name(op) ? &mf_ops[op] : &(mf_op_record){0};
    int usual = (int)mf_min(row->least_inputs + choose(3), row->most_inputs);
    int count = choose(8) == 7 ? choose(MF_COUNT(inputs) + 1) : usual;
    for (int i = 0; i < count; i++) inputs[i] = any_value(state);
    if (op == MF_OP_GROUPED_MM && count > MF_GROUPED_OFFS && choose(4))
        inputs[MF_GROUPED_OFFS] = add_offsets(state);
    int64_t list[MF_MAX_RANK + 1];
    mf_attributes given = {.list = list};
    choose_attributes(state, row, &given, list);
    return mf_graph_node(state->graph, op, count, inputs, &given);
}

static void add_size(building *state) {
    mf_size_op op = (mf_size_op)mostly_between(MF_SIZE_ADD, MF_SIZE_MAXIMUM);
    mf_size left = any_size(state);
    mf_size right = any_size(state);
    mf_size *size = &state->sizes[state->size_count];
    if (checked(mf_graph_combine_sizes(state->graph, size, op, left, right)) != MF_OK) return;
    /* Products of products, and remainders of what overflows, grow without bound. */
    state->vast |= (op == MF_SIZE_MUL && state->size_count > 3) || left > 20 || right > 20;
    state->size_count++;
    checked(mf_graph_format_size(state->graph, *size, (char[8]){0}, 8, NULL));
}

static void make_call(building *state) {
    int kind = choose(12);
    mf_value value = 1;
    if (kind == 0 && state->input_count < MOST_ENDS)
        value = add_input(state);
    else if (kind == 1 || kind == 2)
        value = add_constant(state);
    else if (kind == 3 && state->size_count < MOST_SIZES)
        add_size(state);
    else if (kind == 4 && state->output_count < MOST_ENDS - 1)
        state->output_count += checked(mf_graph_output(state->graph, any_value(state))) == MF_OK;
    else
        value = add_node(state);
    require(value != 0 && value >= -(mf_value)MF_ERROR_DEVICE, "a value, or minus a status");
    /* Concatenations lengthen an axis, and attention takes the square of that. */
    mf_value_info info;
    if (mf_graph_get_value(state->graph, value, &info) != MF_OK) return;
    for (int axis = 0; axis < info.rank; axis++) state->vast |= info.sizes[axis] > LONGEST_RUN;
}

static void compare_runs(const mf_context *context, const building *state, const mf_graph *fast) {
    mf_tensor plain[MOST_ENDS] = {{0}};
    mf_tensor fused[MOST_ENDS] = {{0}};
    mf_status first = checked(mf_graph_run(context, state->graph, state->output_count, plain,
                                           state->input_count, state->inputs, NULL));
    mf_status second = checked(mf_graph_run(context, fast, state->output_count, fused,
                                            state->input_count, state->inputs, NULL));
    require(first != MF_OK || second == MF_OK || second == MF_ERROR_MEMORY,
            "what runs plain runs optimised");
    for (int i = 0; i < state->output_count; i++) {
        require(first || second ||
                    (plain[i].dtype == fused[i].dtype && plain[i].rank == fused[i].rank &&
                     memcmp(plain[i].sizes, fused[i].sizes, sizeof plain[i].sizes) == 0),
                "the same types and shapes");
        mf_free(&plain[i]);
        mf_free(&fused[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const mf_context context = {.threads = 1, .allocator = small_allocator};
    start_input(data, size);
    building state = {.usual_type = (mf_dtype)(MF_F32 + choose(MF_U64)), .size_count = 2};
    checked(mf_graph_create(&context, &state.graph));
    for (int i = 0; i < 2; i++) {
        checked(mf_graph_size(state.graph, &state.sizes[i], i ? "length" : "batch"));
        state.lengths[i] = (choose(LARGEST) + 1) % LARGEST;
    }
    mf_optimize_options options = {.verify = true};
    options.pack.quantize = (mf_quantization)(choose(2) ? choose(MF_QUANTIZE_INT4 + 1) : 0);
    for (int call = 0; call < MOST_CALLS && has_input(); call++) make_call(&state);
    state.output_count += mf_graph_output(state.graph, any_value(&state)) == MF_OK;

    mf_graph *fast = NULL;
    if (checked(mf_graph_optimize(&context, &fast, state.graph, &options)) != MF_OK)
        require(!strstr(mf_error_message(), "a fault of"), "a sound graph after each pass");
    char text[256];
    checked(mf_graph_explain(state.graph, fast, (mf_format)(size % 2), text, sizeof text, NULL));
    if (fast && !state.vast) compare_runs(&context, &state, fast);
    mf_graph_free(fast);
    mf_graph_free(state.graph);
    return 0;
}
