/* The memory of a graph's stacks of experts. Its results are tested from Python. */
#include "support/encoder.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

enum { GROUPS = 3, WIDTH = 256, ROWS = 6 };

/* relu(x @ factor), by the groups of the second input. */
static mf_status add_experts(mf_graph *graph, mf_value factor) {
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(MF_ANY_SIZE, WIDTH));
    mf_value offs = mf_graph_input(graph, "offs", MF_I32, MF_SHAPE(GROUPS));
    mf_value y = mf_graph_node(graph, MF_OP_GROUPED_MM, MF_VALUES(x, factor, offs), NULL);
    mf_attributes relu = {.activation = MF_RELU};
    return mf_graph_output(graph, mf_graph_node(graph, MF_OP_ACTIVATION, MF_VALUES(y), &relu));
}

static mf_value add_transpose(mf_graph *graph, mf_value stack) {
    return with_list(graph, MF_OP_PERMUTE, stack, MF_SHAPE(0, 2, 1));
}

static void assert_gives_product(const mf_graph *graph, const mf_tensor *packed) {
    mf_tensor inputs[] = {random_dense(MF_F32, MF_SHAPE(ROWS, WIDTH)),
                          literal(MF_I32, MF_SHAPE(GROUPS), VALUES(1, 1, ROWS - 1))};
    mf_tensor factor = mf_transpose(packed, 1, 2), y = {0};
    mf_tensor expected = full(MF_F32, MF_SHAPE(ROWS, packed->sizes[1]), 1);
    mf_grouped_mm_options options = {.offs = &inputs[1], .activation = MF_RELU};
    assert_ok(mf_grouped_mm(NULL, &expected, &inputs[0], &factor, &options));
    assert_ok(mf_graph_run(NULL, graph, 1, &y, 2, inputs, NULL));
    assert_same_bits(&y, &expected);
    mf_free(&y);
}

static void test_a_packed_stack_is_copied_whichever_way_it_lies(void **state) {
    (void)state;
    random_seed(1);
    mf_tensor values = random_dense(MF_F32, MF_SHAPE(GROUPS, 20, WIDTH));
    for (mf_quantization form = MF_QUANTIZE_NONE; form <= MF_QUANTIZE_INT4; form++) {
        for (int turned = 0; turned < 2; turned++) {
            mf_tensor packed;
            mf_pack_options options = {.quantize = form};
            assert_ok(mf_pack(NULL, &packed, &values, &options));
            mf_graph *graph = NULL;
            assert_ok(mf_graph_create(NULL, &graph));
            mf_tensor given = mf_transpose(&packed, 1, 1 + turned);
            mf_value stack = mf_graph_constant(graph, &given);
            assert_ok(add_experts(graph, turned ? stack : add_transpose(graph, stack)));
            mf_free(&packed);
            assert_ok(mf_pack(NULL, &packed, &values, &options));
            assert_gives_product(graph, &packed);
            mf_free(&packed);
            mf_graph_free(graph);
        }
    }
}

static const mf_optimize_options to_int8 = {.verify = true, .pack.quantize = MF_QUANTIZE_INT8};

static mf_status optimize(const mf_context *context, mf_weight *stack, mf_graph **fast) {
    mf_graph *graph = NULL;
    mf_status status = mf_graph_create(context, &graph);
    if (!status) status = add_experts(graph, add_transpose(graph, mf_graph_weight(graph, stack)));
    if (!status) status = mf_graph_optimize(context, fast, graph, &to_int8);
    mf_graph_free(graph);
    return status;
}

static void test_graphs_share_the_stack_that_they_pack(void **state) {
    (void)state;
    random_seed(1);
    ledger record = {0};
    mf_context context = {.allocator = ledger_allocator(&record)};
    mf_tensor values = random_dense(MF_F32, MF_SHAPE(GROUPS, 1024, WIDTH)), packed;
    assert_ok(mf_pack(NULL, &packed, &values, &to_int8.pack));
    mf_weight *stack = NULL;
    assert_ok(mf_weight_create(&context, &stack, &values));
    mf_graph *fast[3] = {0};
    for (int i = 0; i < MF_COUNT(fast); i++) assert_ok(optimize(&context, stack, &fast[i]));
    assert_in_range(record.live_bytes, element_count(&values), element_count(&values) * 3 / 2);
    for (int i = 0; i < MF_COUNT(fast); i++) {
        assert_gives_product(fast[i], &packed);
        mf_graph_free(fast[i]);
    }
    mf_weight_free(stack);
    mf_free(&packed);
    assert_int_equal(record.live_bytes, 0);
}

static void test_each_allocation_may_fail(void **state) {
    (void)state;
    random_seed(1);
    mf_tensor values = random_dense(MF_F32, MF_SHAPE(GROUPS, 8, WIDTH));
    mf_tensor inputs[] = {random_dense(MF_F32, MF_SHAPE(ROWS, WIDTH)),
                          literal(MF_I32, MF_SHAPE(GROUPS), VALUES(0, 2, ROWS))};
    mf_weight *stack = NULL;
    assert_ok(mf_weight_create(NULL, &stack, &values));
    mf_status status = MF_ERROR_MEMORY;
    for (int64_t refused = 1; status != MF_OK; refused++) {
        ledger record = {.refused_request = refused};
        mf_context context = {.allocator = ledger_allocator(&record)};
        mf_graph *fast = NULL;
        mf_tensor y = {0};
        status = optimize(&context, stack, &fast);
        if (!status) status = mf_graph_run(&context, fast, 1, &y, 2, inputs, NULL);
        assert_int_equal(status, record.requests < refused ? MF_OK : MF_ERROR_MEMORY);
        mf_graph_free(fast);
        mf_free(&y);
        assert_int_equal(record.live_bytes, 0);
    }
    mf_weight_free(stack);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_packed_stack_is_copied_whichever_way_it_lies),
        TEST(test_graphs_share_the_stack_that_they_pack),
        TEST(test_each_allocation_may_fail),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
