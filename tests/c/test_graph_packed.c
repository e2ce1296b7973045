/* The memory of weights that come to a graph packed. Their results are tested from Python. */
#include "support/encoder.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

enum { WIDTH = 512, PARTS = 3 };

static mf_tensor random_packed(int64_t outputs, int64_t width, mf_quantization quantize) {
    mf_tensor values = random_dense(MF_F32, MF_SHAPE(outputs, width)), packed;
    assert_ok(mf_pack(NULL, &packed, &values, &(mf_pack_options){.quantize = quantize}));
    return packed;
}

static mf_value add_linear(mf_graph *graph, mf_value x, mf_value weight) {
    return add_op(graph, MF_OP_MATMUL, x, with_list(graph, MF_OP_PERMUTE, weight, MF_SHAPE(1, 0)));
}

static mf_tensor linear(const mf_tensor *x, const mf_tensor *packed) {
    mf_tensor y = full(x->dtype, MF_SHAPE(x->sizes[0], packed->sizes[0]), 0);
    assert_ok(mf_linear(NULL, &y, x, packed, NULL));
    return y;
}

static void test_a_constant_is_a_copy(void **state) {
    (void)state;
    random_seed(1);
    for (mf_quantization form = MF_QUANTIZE_NONE; form <= MF_QUANTIZE_INT4; form++) {
        mf_tensor packed = random_packed(20, 64, form), turned = mf_transpose(&packed, 0, 1);
        mf_tensor x = random_dense(form ? MF_BF16 : MF_F32, MF_SHAPE(3, 64));
        mf_tensor expected = linear(&x, &packed), y[2] = {0};
        mf_graph *graph = NULL;
        assert_ok(mf_graph_create(NULL, &graph));
        mf_value input = mf_graph_input(graph, "x", x.dtype, x.rank, x.sizes);
        assert_ok(
            mf_graph_output(graph, add_linear(graph, input, mf_graph_constant(graph, &packed))));
        assert_ok(mf_graph_output(
            graph, add_op(graph, MF_OP_MATMUL, input, mf_graph_constant(graph, &turned))));
        mf_free(&packed);
        assert_ok(mf_graph_run(NULL, graph, 2, y, 1, &x, NULL));
        for (int i = 0; i < 2; i++) {
            assert_same_bits(&y[i], &expected);
            mf_free(&y[i]);
        }
        mf_graph_free(graph);
    }
}

static void test_graphs_share_a_joined_weight(void **state) {
    (void)state;
    random_seed(1);
    ledger record = {0};
    mf_context context = {.allocator = ledger_allocator(&record)};
    mf_tensor packed[PARTS], x = random_dense(MF_F32, MF_SHAPE(2, WIDTH));
    mf_weight *weights[PARTS];
    for (int i = 0; i < PARTS; i++) {
        packed[i] = random_packed(WIDTH, WIDTH, MF_QUANTIZE_INT8);
        assert_ok(mf_weight_create(&context, &weights[i], &packed[i]));
    }
    mf_graph *fast[3];
    for (int g = 0; g < MF_COUNT(fast); g++) {
        mf_graph *graph = NULL;
        assert_ok(mf_graph_create(&context, &graph));
        mf_value input = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(g ? MF_ANY_SIZE : 2, WIDTH));
        for (int i = 0; i < PARTS; i++)
            assert_ok(mf_graph_output(
                graph, add_linear(graph, input, mf_graph_weight(graph, weights[i]))));
        assert_ok(
            mf_graph_optimize(&context, &fast[g], graph, &(mf_optimize_options){.verify = true}));
        mf_graph_free(graph);
    }
    assert_in_range(record.live_bytes, PARTS * WIDTH * WIDTH, PARTS * WIDTH * WIDTH * 3 / 2);
    for (int g = 0; g < MF_COUNT(fast); g++) {
        mf_tensor y[PARTS] = {0};
        assert_ok(mf_graph_run(&context, fast[g], PARTS, y, 1, &x, NULL));
        for (int i = 0; i < PARTS; i++) {
            mf_tensor expected = linear(&x, &packed[i]);
            assert_same_bits(&y[i], &expected);
            mf_free(&y[i]);
        }
        mf_graph_free(fast[g]);
    }
    for (int i = 0; i < PARTS; i++) {
        mf_weight_free(weights[i]);
        mf_free(&packed[i]);
    }
    assert_int_equal(record.live_bytes, 0);
}

/* A lookup in a packed table, two products that merge, and an output layer to be packed. */
static mf_status build_optimize_and_run(const mf_context *context, const mf_tensor *packed,
                                        const mf_tensor *head, const mf_tensor *ids, mf_tensor *y) {
    mf_graph *graph = NULL, *fast = NULL;
    mf_status status = mf_graph_create(context, &graph);
    if (status) return status;
    mf_value table = mf_graph_constant(graph, packed), output = mf_graph_constant(graph, head);
    mf_value x =
        add_op(graph, MF_OP_GATHER, table, mf_graph_input(graph, "ids", MF_I64, MF_SHAPE(2)));
    x = add_op(graph, MF_OP_MUL, add_linear(graph, x, table),
               add_linear(graph, x, mf_graph_constant(graph, packed)));
    status = mf_graph_mark_embedding(graph, output);
    if (!status) status = mf_graph_output(graph, add_linear(graph, x, output));
    mf_optimize_options options = {.verify = true, .pack.quantize = MF_QUANTIZE_INT4};
    if (!status) status = mf_graph_optimize(context, &fast, graph, &options);
    if (!status) status = mf_graph_run(context, fast, 1, y, 1, ids, NULL);
    mf_graph_free(graph);
    mf_graph_free(fast);
    return status;
}

static void test_each_allocation_may_fail(void **state) {
    (void)state;
    random_seed(1);
    mf_tensor packed = random_packed(32, 32, MF_QUANTIZE_INT4);
    mf_tensor head = random_dense(MF_F32, MF_SHAPE(8, 32));
    mf_tensor ids = literal(MF_I64, MF_SHAPE(2), VALUES(31, 0));
    mf_status status = MF_ERROR_MEMORY;
    for (int64_t refused = 1; status != MF_OK; refused++) {
        ledger record = {.refused_request = refused};
        mf_context context = {.allocator = ledger_allocator(&record)};
        mf_tensor y = {0};
        status = build_optimize_and_run(&context, &packed, &head, &ids, &y);
        assert_int_equal(status, record.requests < refused ? MF_OK : MF_ERROR_MEMORY);
        mf_free(&y);
        assert_int_equal(record.live_bytes, 0);
    }
    mf_free(&packed);
}

static void test_what_only_c_can_get_wrong(void **state) {
    (void)state;
    mf_tensor forged = full(MF_F32, MF_SHAPE(32, 32), 1);
    forged.flags |= MF_PACKED;
    mf_graph *graph = NULL, *fast = NULL;
    mf_weight *weight = NULL;
    assert_ok(mf_graph_create(NULL, &graph));
    assert_refused(mf_weight_create(NULL, &weight, &forged), MF_ERROR_VALUE, "weight_create",
                   "packed");
    assert_refused(mf_graph_output(graph, mf_graph_constant(graph, &forged)), MF_ERROR_VALUE,
                   "graph_constant", "packed");
    assert_refused(mf_graph_mark_embedding(graph, mf_graph_input(graph, "x", MF_F32, 0, NULL)),
                   MF_ERROR_VALUE, "graph_mark_embedding", "must be a constant");
    mf_optimize_options options = {.quantize_embeddings = MF_QUANTIZE_INT4 + 1};
    assert_refused(mf_graph_optimize(NULL, &fast, graph, &options), MF_ERROR_VALUE,
                   "graph_optimize", "quantize_embeddings");
    mf_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_constant_is_a_copy),
        TEST(test_graphs_share_a_joined_weight),
        TEST(test_each_allocation_may_fail),
        TEST(test_what_only_c_can_get_wrong),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
