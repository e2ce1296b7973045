/* What only C can see of graphs: errors that travel, memory, outputs, threads and the stack. The
 * passes are tested from Python. */
#include "support/contexts.h"
#include "support/encoder.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <math.h>
#include <string.h>

static mf_graph *new_graph(const mf_context *context) {
    mf_graph *graph = NULL;
    assert_ok(mf_graph_create(context, &graph));
    return graph;
}

/* Frees the graph that it is given. */
static mf_graph *optimized(const mf_context *context, mf_graph *graph) {
    mf_graph *fast = NULL;
    assert_ok(mf_graph_optimize(context, &fast, graph, &(mf_optimize_options){.verify = true}));
    mf_graph_free(graph);
    return fast;
}

static mf_graph *new_encoder(const mf_context *context, int layers) {
    mf_graph *graph = new_graph(context);
    random_seed(1);
    assert_ok(add_encoder(graph, layers));
    return graph;
}

static mf_tensor run_once(const mf_context *context, const mf_graph *graph, const mf_tensor *x) {
    mf_tensor y = {0};
    assert_ok(mf_graph_run(context, graph, 1, &y, 1, x, NULL));
    mf_tensor kept = snapshot(&y);
    mf_free(&y);
    return kept;
}

static void test_a_layer_is_four_products_an_attention_and_two_norms(void **state) {
    (void)state;
    mf_graph *graph = new_encoder(NULL, 1);
    mf_tensor x = random_dense(MF_F32, MF_SHAPE(2, 5, ENCODER_WIDTH));
    mf_tensor plain = run_once(NULL, graph, &x);
    graph = optimized(NULL, graph);
    mf_graph_info info;
    assert_ok(mf_graph_get_info(graph, &info));
    double *seconds = temporary(info.value_count, sizeof(double));
    mf_tensor y = full(MF_F32, x.rank, x.sizes, NAN);
    assert_ok(mf_graph_run(NULL, graph, 1, &y, 1, &x, &(mf_run_options){.seconds = seconds}));
    char ran[200] = "";
    for (mf_value value = 1; value <= info.value_count; value++) {
        mf_value_info node;
        assert_ok(mf_graph_get_value(graph, value, &node));
        if (seconds[value - 1] > 0) strncat(ran, mf_op_name(node.op), 4);
    }
    assert_string_equal(ran, "fuse"
                             "atte"
                             "fuse"
                             "laye"
                             "fuse"
                             "fuse"
                             "laye");
    const double *wanted = values_of(&plain), *found = values_of(&y);
    for (int64_t i = 0; i < element_count(&y); i++) assert_true(fabs(found[i] - wanted[i]) < 1e-4);
    mf_graph_free(graph);
}

static void test_a_steady_state_allocates_nothing(void **state) {
    (void)state;
    ledger record = {0};
    mf_context context = {.allocator = ledger_allocator(&record)};
    mf_graph *graph = optimized(&context, new_encoder(&context, 2));
    for (int round = 0; round < 2; round++) {
        int64_t requests = record.requests;
        for (int64_t length = 150; length > 0; length -= 49) {
            mf_tensor x = random_dense(MF_F32, MF_SHAPE(2, length, ENCODER_WIDTH));
            assert_ok(mf_graph_run(&context, graph, 1, &x, 1, &x, NULL));
        }
        assert_true(round ? record.requests == requests : record.requests > requests);
    }
    mf_graph_free(graph);
    assert_int_equal(record.live_bytes, 0);
}

static void test_buffers_are_reused_by_lifetime(void **state) {
    (void)state;
    ledger record = {0};
    mf_context context = {.allocator = ledger_allocator(&record)};
    mf_graph *graph = new_graph(&context);
    mf_tensor x = full(MF_F32, MF_SHAPE(1 << 16), 1);
    mf_value first = mf_graph_input(graph, NULL, MF_F32, x.rank, x.sizes), sum = first;
    for (int i = 0; i < 50; i++) sum = add_op(graph, MF_OP_ADD, sum, first);
    assert_ok(mf_graph_output(graph, sum));
    int64_t built = record.live_bytes;
    assert_ok(mf_graph_run(&context, graph, 1, &x, 1, &x, NULL));
    assert_all(&x, 51);
    assert_true(record.peak_bytes - built < 3 * span_bytes(&x));
    mf_graph_free(graph);
}

static mf_status build_optimize_and_run(const mf_context *context, const mf_tensor *x,
                                        mf_tensor *y) {
    mf_graph *graph = NULL, *fast = NULL;
    random_seed(1);
    mf_status status = mf_graph_create(context, &graph);
    if (!status) status = add_encoder(graph, 1);
    if (!status)
        status = mf_graph_optimize(context, &fast, graph, &(mf_optimize_options){.verify = true});
    if (!status) status = mf_graph_explain(graph, fast, MF_FORMAT_GRAPHVIZ, NULL, 0, NULL);
    if (!status) status = mf_graph_run(context, fast, 1, y, 1, x, NULL);
    mf_graph_free(graph);
    mf_graph_free(fast);
    return status;
}

static void test_each_allocation_may_fail(void **state) {
    (void)state;
    for (int64_t refused = 1;; refused++) {
        ledger record = {.refused_request = refused};
        mf_context context = {.allocator = ledger_allocator(&record)};
        mf_tensor x = full(MF_F32, MF_SHAPE(1, 3, ENCODER_WIDTH), 1), y = {0};
        note("request %d\n", (int)refused);
        mf_status status = build_optimize_and_run(&context, &x, &y);
        assert_int_equal(status, record.requests < refused ? MF_OK : MF_ERROR_MEMORY);
        assert_true(status ? !y.data && strstr(mf_error_message(), "out of memory")
                           : y.data != NULL);
        mf_free(&y);
        assert_int_equal(record.live_bytes, 0);
        finish_case();
        if (status == MF_OK) break;
    }
}

/* With each count of sizes before it, so that the broadcast is what outgrows their table. */
static void test_a_node_whose_sizes_found_no_memory_fails(void **state) {
    (void)state;
    for (int earlier = 0; earlier < 20; earlier++) {
        ledger record = {0};
        mf_graph *graph = new_graph(&(mf_context){.allocator = ledger_allocator(&record)});
        mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(MF_ANY_SIZE, MF_ANY_SIZE));
        mf_value y = mf_graph_input(graph, "y", MF_F32, MF_SHAPE(MF_ANY_SIZE));
        assert_true(mf_graph_node(graph, MF_OP_ADD, MF_VALUES(x, y), NULL) > 0);
        for (int i = 0; i < earlier; i++)
            y = mf_graph_input(graph, NULL, MF_F32, MF_SHAPE(MF_ANY_SIZE));
        record.refused_request = record.requests + 1;
        mf_value sum = mf_graph_node(graph, MF_OP_SCALED_ADD, MF_VALUES(x, y), NULL);
        assert_int_equal(sum == -MF_ERROR_MEMORY, record.requests >= record.refused_request);
        mf_graph_free(graph);
    }
}

static void test_graphs_share_a_packed_weight(void **state) {
    (void)state;
    ledger record = {0};
    mf_context context = {.allocator = ledger_allocator(&record)};
    mf_tensor values = full(MF_F32, MF_SHAPE(512, 512), 0.5), x = full(MF_F32, MF_SHAPE(1, 512), 1);
    mf_weight *weight = NULL;
    assert_ok(mf_weight_create(&context, &weight, &values));
    mf_graph *graphs[3];
    for (int i = 0; i < 3; i++) {
        mf_graph *graph = new_graph(&context);
        mf_value input = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(i ? MF_ANY_SIZE : 1, 512));
        assert_ok(mf_graph_output(
            graph, add_op(graph, MF_OP_MATMUL, input, mf_graph_weight(graph, weight))));
        graphs[i] = optimized(&context, graph);
    }
    assert_true(record.peak_bytes > span_bytes(&values) &&
                record.peak_bytes < 3 * span_bytes(&values) / 2);
    mf_weight_free(weight);
    for (int i = 0; i < 3; i++) {
        mf_tensor y = run_once(&context, graphs[i], &x);
        assert_all(&y, 256);
        mf_graph_free(graphs[i]);
    }
    assert_int_equal(record.live_bytes, 0);
}

static void test_outputs_may_be_the_inputs_swapped(void **state) {
    (void)state;
    mf_graph *graph = new_graph(NULL);
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(2, 2));
    mf_value y = mf_graph_input(graph, "y", MF_F32, MF_SHAPE(2, 2));
    assert_ok(mf_graph_output(graph, with_list(graph, MF_OP_PERMUTE, y, MF_SHAPE(1, 0))));
    assert_ok(mf_graph_output(graph, x));
    mf_tensor pair[] = {literal(MF_F32, MF_SHAPE(2, 2), VALUES(1, 2, 3, 4)),
                        literal(MF_F32, MF_SHAPE(2, 2), VALUES(5, 6, 7, 8))};
    assert_ok(mf_graph_run(NULL, graph, 2, pair, 2, pair, NULL));
    assert_values(&pair[0], VALUES(5, 7, 6, 8));
    assert_values(&pair[1], VALUES(1, 2, 3, 4));
    mf_graph_free(graph);
}

static void test_a_run_that_fails_midway_writes_nothing(void **state) {
    (void)state;
    mf_graph *graph = new_graph(NULL);
    mf_value ids = mf_graph_input(graph, "ids", MF_I64, MF_SHAPE(2));
    assert_ok(mf_graph_output(graph, add_op(graph, MF_OP_ADD, ids, ids)));
    assert_ok(mf_graph_output(graph,
                              add_op(graph, MF_OP_GATHER, add_random(graph, MF_SHAPE(3, 4)), ids)));
    mf_tensor given = literal(MF_I64, MF_SHAPE(2), VALUES(0, 3));
    mf_tensor outputs[2] = {full(MF_I64, MF_SHAPE(2), 7)};
    assert_refused(mf_graph_run(NULL, graph, 2, outputs, 1, &given, NULL), MF_ERROR_VALUE,
                   "graph_run", "index 3", "(3, 4)");
    assert_all(&outputs[0], 7);
    assert_null(outputs[1].data);
    mf_graph_free(graph);
}

static void test_a_failure_travels_to_the_output(void **state) {
    (void)state;
    mf_graph *graph = new_graph(NULL);
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(2, 3));
    mf_value wrong = add_op(graph, MF_OP_MATMUL_V2, x, x);
    assert_int_equal(wrong, -MF_ERROR_SHAPE);
    assert_refused(mf_graph_output(graph, add_op(graph, MF_OP_ADD, x, wrong)), MF_ERROR_SHAPE,
                   "graph_node", "matmul", "inner sizes 3 and 2");
    mf_graph_info info;
    assert_ok(mf_graph_get_info(graph, &info));
    assert_true(info.value_count == 1 && info.output_count == 0);

    assert_refused(-add_op(graph, MF_OP_ADD, x, 9), MF_ERROR_VALUE, "graph_node", "9 is no value");
    assert_refused(-add_op(graph, MF_OP_ADD, x, MF_NO_VALUE), MF_ERROR_VALUE, "graph_node",
                   "is given 1");
    assert_refused(-add_op(graph, MF_OP_CHAIN, x, x), MF_ERROR_VALUE, "graph_node", "optimiser");
    assert_refused(-add_op(graph, (mf_op)99, x, x), MF_ERROR_VALUE, "graph_node", "99");
    assert_refused(-with_list(graph, MF_OP_RESHAPE, x, MF_SHAPE(-7)), MF_ERROR_VALUE, "graph_node",
                   "no size");
    assert_refused(-with_list(graph, MF_OP_PERMUTE, x, MF_SHAPE(1, 1)), MF_ERROR_SHAPE,
                   "graph_node", "(1, 1)");
    assert_refused(-mf_graph_input(graph, "y", MF_F32, MF_SHAPE(1 << 30, 1 << 30)), MF_ERROR_LIMIT,
                   "graph_input", "2^56");
    assert_refused(-mf_graph_input(NULL, "y", MF_F32, 0, NULL), MF_ERROR_VALUE, "graph_input",
                   "NULL");
    mf_tensor tensor = full(MF_F32, MF_SHAPE(2, 3), 1);
    assert_refused(mf_graph_run(NULL, graph, 0, NULL, 0, NULL, NULL), MF_ERROR_VALUE, "graph_run",
                   "1 inputs");
    tensor = mf_on_device(&tensor, MF_DEVICE_CUDA, 0);
    assert_refused(mf_graph_run(NULL, graph, 0, NULL, 1, &tensor, NULL), MF_ERROR_DEVICE,
                   "graph_run", "x", "CPU");
    assert_refused(-mf_graph_constant(graph, &tensor), MF_ERROR_DEVICE, "graph_constant", "CPU");
    mf_graph_free(graph);
}

static void test_an_optimised_graph_may_be_built_on(void **state) {
    (void)state;
    mf_graph *graph = optimized(NULL, new_encoder(NULL, 1));
    mf_value added = mf_graph_input(graph, "later", MF_F32, 0, NULL);
    mf_value_info newest, older;
    int packed = 0;
    assert_ok(mf_graph_get_value(graph, added, &newest));
    for (mf_value value = 1; value < added; value++) {
        assert_ok(mf_graph_get_value(graph, value, &older));
        assert_true(older.label != newest.label);
        packed += older.packed;
        if (older.packed)
            assert_refused(mf_graph_output(graph, value), MF_ERROR_VALUE, "graph_output", "packed");
    }
    assert_int_equal(packed, 4);
    mf_graph_free(graph);
}

static void test_no_columns_do_not_make_any_rows_alike(void **state) {
    (void)state;
    mf_graph *graph = new_graph(NULL);
    mf_size n = 0;
    assert_ok(mf_graph_size(graph, &n, "n"));
    mf_value a = mf_graph_input(graph, "a", MF_F32, MF_SHAPE(MF_ANY_SIZE, 4));
    mf_value b = mf_graph_input(graph, "b", MF_F32, MF_SHAPE(4, n));
    assert_ok(
        mf_graph_output(graph, with_list(graph, MF_OP_RESHAPE, add_op(graph, MF_OP_MATMUL, a, b),
                                         MF_SHAPE(2, 3, n))));
    graph = optimized(NULL, graph);
    mf_tensor inputs[] = {full(MF_F32, MF_SHAPE(1, 4), 1), full(MF_F32, MF_SHAPE(4, 0), 1)},
              y = {0};
    assert_ok(mf_graph_run(NULL, graph, 1, &y, 2, inputs, NULL));
    assert_shape(&y, MF_SHAPE(2, 3, 0));
    mf_free(&y);
    mf_graph_free(graph);
}

static void test_folded_constants_are_not_all_held(void **state) {
    (void)state;
    ledger record = {0};
    mf_context context = {.allocator = ledger_allocator(&record)};
    mf_graph *graph = new_graph(&context);
    mf_tensor ones = full(MF_F32, MF_SHAPE(1 << 16), 1), y = full(MF_F32, MF_SHAPE(1 << 16), 0);
    mf_value first = mf_graph_constant(graph, &ones), sum = first;
    for (int i = 0; i < 30; i++) sum = add_op(graph, MF_OP_ADD, sum, first);
    assert_ok(mf_graph_output(graph, sum));
    graph = optimized(&context, graph);
    assert_ok(mf_graph_run(NULL, graph, 1, &y, 0, NULL, NULL));
    assert_all(&y, 31);
    assert_true(record.peak_bytes < 5 * span_bytes(&ones));
    mf_graph_free(graph);
}

/* Summing or packing this one would not end. */
static void test_a_vast_broadcast_is_neither_folded_nor_packed(void **state) {
    (void)state;
    const int64_t vast = INT64_C(1) << 50;
    mf_graph *graph = new_graph(NULL);
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(1, vast));
    mf_value wide = with_list(graph, MF_OP_EXPAND, add_random(graph, 0, NULL), MF_SHAPE(vast, 2));
    assert_ok(mf_graph_output(graph, add_op(graph, MF_OP_SUM, wide, MF_NO_VALUE)));
    assert_ok(mf_graph_output(graph, add_op(graph, MF_OP_MATMUL, x, wide)));
    graph = optimized(NULL, graph);
    mf_graph_info info;
    mf_value_info sum;
    assert_ok(mf_graph_get_info(graph, &info));
    assert_ok(mf_graph_get_value(graph, info.outputs[0], &sum));
    assert_int_equal(sum.op, MF_OP_SUM);
    mf_graph_free(graph);
}

static void test_a_graph_stops_at_its_limit(void **state) {
    (void)state;
    if (INSTRUMENTED) skip(); /* it takes 300 MB even without a sanitizer */
    mf_graph *graph = new_graph(NULL);
    mf_value x = mf_graph_input(graph, "x", MF_F32, 0, NULL);
    while (x > 0 && x < MF_MAX_GRAPH_VALUES) x = add_op(graph, MF_OP_SIN, x, MF_NO_VALUE);
    assert_refused(-add_op(graph, MF_OP_SIN, x, MF_NO_VALUE), MF_ERROR_LIMIT, "graph_node",
                   "250000");
    assert_ok(mf_graph_output(graph, x));
    mf_graph_free(graph);
}

static void test_text_is_cut_as_snprintf_cuts_it(void **state) {
    (void)state;
    mf_graph *graph = new_encoder(NULL, 1);
    size_t whole = 0, length = 0;
    assert_ok(mf_graph_explain(graph, NULL, MF_FORMAT_TEXT, NULL, 0, &whole));
    for (size_t capacity = 1; capacity < 2 * whole; capacity += capacity) {
        char *text = guarded_allocate((int64_t)capacity, 1, AT_END, NUMBER_BYTE);
        assert_ok(mf_graph_explain(graph, NULL, MF_FORMAT_TEXT, text, capacity, &length));
        assert_int_equal(length, whole);
        assert_int_equal(strlen(text), capacity > whole ? whole : capacity - 1);
    }
    mf_graph_free(graph);
}

typedef struct caller {
    const mf_graph *graph;
    mf_tensor x, y;
    mf_status status;
} caller;

static void *run_often(void *argument) {
    caller *own = argument;
    for (int i = 0; i < 20 && !own->status; i++)
        own->status = mf_graph_run(NULL, own->graph, 1, &own->y, 1, &own->x, NULL);
    return NULL;
}

static void test_threads_may_run_one_graph(void **state) {
    (void)state;
    mf_graph *graph = optimized(NULL, new_encoder(NULL, 2));
    caller callers[4];
    pthread_t threads[MF_COUNT(callers)];
    for (int i = 0; i < MF_COUNT(callers); i++)
        callers[i] = (caller){graph, random_dense(MF_F32, MF_SHAPE(2, 3 + 9 * i, ENCODER_WIDTH)),
                              full(MF_F32, MF_SHAPE(2, 3 + 9 * i, ENCODER_WIDTH), NAN), MF_OK};
    for (int i = 0; i < MF_COUNT(callers); i++)
        threads[i] = start_on_small_stack(run_often, &callers[i]);
    for (int i = 0; i < MF_COUNT(callers); i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < MF_COUNT(callers); i++) {
        mf_tensor alone = run_once(NULL, graph, &callers[i].x);
        assert_int_equal(callers[i].status, MF_OK);
        assert_same_bits(&callers[i].y, &alone);
    }
    mf_graph_free(graph);
}

static void *optimize_and_run(void *argument) {
    caller *own = argument;
    mf_graph *fast = NULL;
    own->status = mf_graph_optimize(NULL, &fast, own->graph, NULL);
    if (!own->status) own->status = mf_graph_run(NULL, fast, 1, &own->y, 1, &own->x, NULL);
    mf_graph_free(fast);
    return NULL;
}

static void test_a_deep_graph_needs_no_deep_stack(void **state) {
    (void)state;
    enum { DEPTH = 20000 };
    mf_graph *graph = new_graph(NULL);
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(MF_ANY_SIZE)), sum = x, dead = x;
    for (int i = 0; i < DEPTH / 2; i++) {
        sum = add_op(graph, MF_OP_ADD, sum, x);
        dead = add_op(graph, MF_OP_MUL, dead, x);
    }
    assert_ok(mf_graph_output(graph, sum));
    caller own = {graph, full(MF_F32, MF_SHAPE(3), 1), full(MF_F32, MF_SHAPE(3), NAN), MF_OK};
    pthread_join(start_on_small_stack(optimize_and_run, &own), NULL);
    assert_int_equal(own.status, MF_OK);
    assert_all(&own.y, DEPTH * 0.5 + 1);
    mf_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_layer_is_four_products_an_attention_and_two_norms),
        TEST(test_a_steady_state_allocates_nothing),
        TEST(test_buffers_are_reused_by_lifetime),
        TEST(test_each_allocation_may_fail),
        TEST(test_a_node_whose_sizes_found_no_memory_fails),
        TEST(test_graphs_share_a_packed_weight),
        TEST(test_outputs_may_be_the_inputs_swapped),
        TEST(test_a_run_that_fails_midway_writes_nothing),
        TEST(test_a_failure_travels_to_the_output),
        TEST(test_an_optimised_graph_may_be_built_on),
        TEST(test_no_columns_do_not_make_any_rows_alike),
        TEST(test_folded_constants_are_not_all_held),
        TEST(test_a_vast_broadcast_is_neither_folded_nor_packed),
        TEST(test_a_graph_stops_at_its_limit),
        TEST(test_text_is_cut_as_snprintf_cuts_it),
        TEST(test_threads_may_run_one_graph),
        TEST(test_a_deep_graph_needs_no_deep_stack),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
