/* Memory, transfers, refusals, graphs and threads. */
#include "support/cases.h"
#include "support/gpu.h"
#include "support/operators.h"
#include "support/pointwise_cases.h"
#include "support/random.h"

#include <math.h>
#include <string.h>

static const mf_context *const context = &gpu_context;

static mf_tensor to_be_made_on_gpu(void) {
    return (mf_tensor){.device = MF_DEVICE_CUDA, .device_index = gpu_index};
}

/* One step of each kind that a model takes, with its result. All is exact in every type. */
typedef struct model {
    mf_tensor x, weight, bias, hidden, vector, column, total;
} model;

static model make_model(mf_dtype dtype, double input) {
    return (model){.x = on_gpu(full(dtype, MF_SHAPE(16, 64), input)),
                   .weight = on_gpu(full(dtype, MF_SHAPE(32, 64), 0x1p-6)),
                   .bias = on_gpu(full(dtype, MF_SHAPE(32), 1)),
                   .hidden = on_gpu(full(dtype, MF_SHAPE(16, 32), NAN)),
                   .vector = on_gpu(full(dtype, MF_SHAPE(32), 0x1p-5)),
                   .column = on_gpu(full(dtype, MF_SHAPE(16), NAN)),
                   .total = on_gpu(full(dtype, 0, NULL, NAN))};
}

static double total_for(double input) { return 16 * pow(2 * (input + 1), 2); }

static mf_status run_model(const mf_context *own, model *m) {
    float factor = 2;
    const mf_tensor two = mf_wrap(&factor, MF_F32, 0, NULL);
    mf_tensor doubled = {0};
    mf_status status = mf_linear(own, &m->hidden, &m->x, &m->weight,
                                 &(mf_linear_options){.bias = &m->bias, .activation = MF_RELU6});
    if (!status) status = mf_mul(own, &doubled, &m->hidden, &two);
    if (!status) status = mf_mv(own, &m->column, &doubled, &m->vector);
    if (!status) status = mf_dot(own, &m->total, &m->column, &m->column);
    mf_free(&doubled);
    return status;
}

/* This test is the first, so that only a transfer has started cuBLAS, which cannot start during a
 * capture. The double does captured work at once, and has no graph to launch. */
static void test_work_can_be_captured_in_a_graph(mf_dtype dtype) {
    model m = make_model(dtype, 1);
    mf_tensor host = full(dtype, 0, NULL, 0);
    cudaGraph_t graph = NULL;
    assert_ok(mf_transfer(context, &host, &m.total));
    assert_cuda(cudaStreamBeginCapture(context->stream, cudaStreamCaptureModeGlobal));
    mf_status status = run_model(context, &m);
    mf_status waited = status ? MF_OK : mf_transfer(context, &host, &m.total);
    cudaError_t ended = cudaStreamEndCapture(context->stream, &graph);
    assert_ok(status);
    assert_cuda(ended);
    assert_refused(waited, MF_ERROR_DEVICE, "transfer", "captured");
#if ON_DOUBLE
    assert_gpu_all(&m.total, total_for(1));
#else
    assert_gpu_all(&m.total, NAN);
    cudaGraphExec_t runnable = NULL;
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    for (int input = 1; input <= 3; input++) {
        mf_tensor x = full(dtype, m.x.rank, m.x.sizes, input);
        assert_ok(mf_transfer(context, &m.x, &x));
        assert_cuda(cudaGraphLaunch(runnable, context->stream));
        assert_gpu_all(&m.total, total_for(input));
    }
    assert_cuda(cudaGraphExecDestroy(runnable));
    assert_cuda(cudaGraphDestroy(graph));
#endif
}

static void free_during_a_capture(mf_dtype dtype, cudaStream_t captured, const mf_context *own) {
    mf_tensor older = {0}, x = on_gpu(full(dtype, MF_SHAPE(4), 1));
    cudaGraph_t graph = NULL;
    assert_ok(mf_empty_on(own, &older, MF_DEVICE_CUDA, gpu_index, dtype, MF_SHAPE(4)));
#if ON_DOUBLE
    double_forget_calls();
#endif
    assert_cuda(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    mf_free(&older);
    mf_status status = mf_add(&(mf_context){.stream = captured}, &x, &x, &x, NULL);
    assert_cuda(cudaStreamEndCapture(captured, &graph));
    assert_ok(status);
#if ON_DOUBLE
    /* Work from before the capture may still be using the memory, and other streams do not wait. */
    assert_ok(mf_add(context, &x, &x, &x, NULL));
    assert_int_equal(double_count(DOUBLE_FREE), 0);
#else
    assert_cuda(cudaGraphDestroy(graph));
#endif
    assert_ok(mf_add(own, &x, &x, &x, NULL));
    assert_cuda(cudaStreamSynchronize(own->stream));
#if ON_DOUBLE
    assert_int_equal(double_count(DOUBLE_FREE), 1);
#endif
}

/* Work on the legacy stream would spoil the capture of a blocking one. */
static void test_memory_that_is_freed_during_a_capture_is_released_after_it(mf_dtype dtype) {
    cudaStream_t stream = NULL;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamDefault));
#if ON_DOUBLE
    double_expect_stream(NULL);
#endif
    free_during_a_capture(dtype, stream, &(mf_context){.stream = stream});
    free_during_a_capture(dtype, stream, &(mf_context){0});
    assert_cuda(cudaStreamDestroy(stream));
}

typedef struct worker {
    pthread_t thread;
    mf_context context;
    model model;
    bool failed;
} worker;

static void *work(void *argument) {
    worker *own = argument;
#if ON_DOUBLE
    double_expect_stream(own->context.stream);
#endif
    for (int run = 0; run < 50; run++) own->failed |= run_model(&own->context, &own->model);
#if ON_DOUBLE
    /* Threads that capture at once must find handles that are made already. */
    own->failed |= cudaStreamBeginCapture(own->context.stream, cudaStreamCaptureModeRelaxed) ||
                   run_model(&own->context, &own->model) ||
                   cudaStreamEndCapture(own->context.stream, &(cudaGraph_t){NULL});
#endif
    own->failed |= cudaSetDevice(gpu_index) || cudaStreamSynchronize(own->context.stream);
    return NULL;
}

static void test_threads_may_work_on_their_own_streams(mf_dtype dtype) {
    worker workers[4] = {0};
    for (int i = 0; i < MF_COUNT(workers); i++) {
        cudaStream_t stream = NULL;
        assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        workers[i].context.stream = stream;
        workers[i].model = make_model(dtype, i);
    }
    for (int i = 0; i < MF_COUNT(workers); i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    for (int i = 0; i < MF_COUNT(workers); i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < MF_COUNT(workers); i++) {
        assert_true(!workers[i].failed);
        assert_gpu_all(&workers[i].model.total, total_for(i));
        assert_cuda(cudaStreamDestroy(workers[i].context.stream));
    }
}

static void test_no_context_means_the_legacy_stream(mf_dtype dtype) {
    model m = make_model(dtype, 1);
    mf_tensor total = {0};
#if ON_DOUBLE
    double_expect_stream(NULL);
#endif
    assert_ok(run_model(NULL, &m));
    assert_ok(mf_transfer(NULL, &total, &m.total));
    assert_all(&total, total_for(1));
    mf_free(&total);
#if ON_DOUBLE
    assert_ptr_equal(double_latest(DOUBLE_KERNEL).stream, NULL);
#endif
}

static void test_memory_can_be_allocated_and_freed(mf_dtype dtype) {
    mf_tensor made = {0};
    assert_ok(mf_empty_on(context, &made, MF_DEVICE_CUDA, gpu_index, dtype, MF_SHAPE(3, 5)));
    assert_shape(&made, MF_SHAPE(3, 5));
    assert_int_equal((uintptr_t)made.data % 256, 0);
    mf_tensor seven = full(dtype, 0, NULL, 7);
    assert_ok(mf_copy(context, &made, &seven));
    assert_gpu_all(&made, 7);
    mf_free(&made);
    assert_true(!made.data && !made.owner && !made.dtype && !made.device);

    assert_ok(mf_empty_on(context, &made, MF_DEVICE_CUDA, gpu_index, dtype, MF_SHAPE(0, 5)));
    assert_int_equal(made.device, MF_DEVICE_CUDA);
    mf_free(&made);
    assert_refused(
        mf_empty_on(context, &made, MF_DEVICE_CUDA, gpu_index, dtype, MF_SHAPE(INT64_C(1) << 44)),
        MF_ERROR_MEMORY, "empty", "out of memory");
    assert_true(!made.data && !made.dtype);
}

static void assert_same_values(const mf_tensor *actual, const mf_tensor *expected) {
    assert_shape(actual, expected->rank, expected->sizes);
    for (int imaginary = 0; imaginary <= is_in(actual->dtype, COMPLEX_TYPES); imaginary++) {
        mf_tensor ours = imaginary ? part_of(actual, true) : *actual;
        mf_tensor theirs = imaginary ? part_of(expected, true) : *expected;
        assert_true(memcmp(values_of(&ours), values_of(&theirs),
                           (size_t)element_count(actual) * sizeof(double)) == 0);
    }
}

static double random_count(void) { return (double)random_between(1, 100); }

static mf_tensor random_out(const mf_tensor *like) {
    mf_tensor out = random_layout(like->dtype, like->rank, like->sizes, false);
    out.flags = random_value_flags(out.dtype);
    place_out(&out);
    return out;
}

static void crosses_whole(const void *argument) {
    (void)argument;
    shape s = small_shape();
    mf_tensor input = random_operand(random_type(EVERY_TYPE), s.rank, s.sizes, random_count);
    mf_tensor there = random_one_in(2) ? to_be_made_on_gpu() : on_gpu(random_out(&input));
    mf_tensor beside = random_one_in(2) ? to_be_made_on_gpu() : on_gpu(random_out(&input));
    mf_tensor back = random_one_in(2) ? (mf_tensor){0} : random_out(&input);
    note_tensor("input", &input);
    assert_ok(mf_transfer(context, &there, &input));
    mf_tensor seen = on_host(&there);
    assert_same_values(&seen, &input);
    assert_ok(mf_transfer(context, &beside, &there));
    assert_ok(mf_transfer(context, &back, &beside));
    assert_int_equal(back.device, MF_DEVICE_CPU);
    assert_same_values(&back, &input);
    mf_free(&there);
    mf_free(&beside);
    mf_free(&back);
}

static void test_transfers_keep_the_values_of_any_layout(mf_dtype dtype) {
    (void)dtype;
    check_property(500, crosses_whole, NULL);
}

static void test_a_transfer_changes_neither_type_nor_shape(mf_dtype dtype) {
    mf_tensor out = on_gpu(full(dtype, MF_SHAPE(2, 3), 5));
    mf_tensor wide = full(MF_F64, MF_SHAPE(2, 3), 1), row = full(dtype, MF_SHAPE(3), 1);
    assert_refused(mf_transfer(context, &out, &wide), MF_ERROR_TYPE, "transfer", "f64", "f32");
    assert_refused(mf_transfer(context, &out, &row), MF_ERROR_SHAPE, "transfer", "out");
    assert_gpu_all(&out, 5);
}

static void test_a_cpu_input_of_rank_0_is_read_during_the_call(mf_dtype dtype) {
    mf_tensor ones = on_gpu(full(dtype, MF_SHAPE(16, 16), 1));
    mf_tensor out = on_gpu(full(dtype, MF_SHAPE(16, 16), NAN));
    mf_tensor scalar = full(dtype, 0, NULL, 2);
    assert_ok(mf_product(context, &out, &ones, &ones,
                         &(mf_product_options){.scale_a = &scalar, .bias = &scalar}));
    fill(&scalar, 3);
    assert_ok(mf_sub(context, &out, &scalar, &out, NULL));
    fill(&scalar, NAN);
    assert_gpu_all(&out, -31);
}

static void test_every_operator_refuses_two_devices(mf_dtype dtype) {
    for (const operator_entry *entry = operators; entry < operators + OPERATOR_COUNT; entry++)
        for (int odd = 0; odd < ARGUMENT_COUNT; odd++) {
            mf_tensor host[ARGUMENT_COUNT], arguments[ARGUMENT_COUNT];
            if (!argument_name(entry, odd)) continue;
            draw_arguments(entry, dtype, host);
            for (int i = 0; i < ARGUMENT_COUNT; i++) arguments[i] = on_gpu(host[i]);
            const mf_tensor out = arguments[ARGUMENT_OUT];
            arguments[odd].device_index++;
            assert_refused(call_operator(entry, context, arguments), MF_ERROR_DEVICE, entry->name,
                           argument_name(entry, odd), "one device");
            arguments[odd] = host[odd];
            assert_refused(call_operator(entry, context, arguments), MF_ERROR_DEVICE, entry->name,
                           argument_name(entry, odd), "one device");
            mf_tensor after = on_host(&out);
            assert_same_bits(&after, &host[ARGUMENT_OUT]);
        }
    mf_tensor here = full(dtype, MF_SHAPE(2), 1), there = on_gpu(here);
    assert_refused(mf_mul(context, &there, &there, &here), MF_ERROR_DEVICE, "mul", "other");
    assert_refused(mf_copy(context, &here, &there), MF_ERROR_DEVICE, "copy", "out");
}

static void test_the_only_integer_product_is_of_i8(mf_dtype dtype) {
    mf_tensor a = on_gpu(full(dtype, MF_SHAPE(4, 4), 1));
    mf_tensor out = {0};
    assert_refused(mf_mm(context, &out, &a, &a), MF_ERROR_TYPE, "mm", mf_dtype_name(dtype), "CUDA");
    if (dtype != MF_U8) return;
    mf_tensor b = on_gpu(full(MF_I8, MF_SHAPE(4, 4), 1));
    assert_refused(mf_int_mm(context, &out, &a, &b), MF_ERROR_TYPE, "int_mm", "u8", "CUDA");
}

static void test_rows_and_packed_weights_are_for_the_cpu(mf_dtype dtype) {
    mf_tensor here = full(dtype, MF_SHAPE(4, 4), 1), x = on_gpu(here);
    mf_tensor out = {0}, packed = {0};
    assert_refused(mf_softmax(context, &out, &x, 0), MF_ERROR_DEVICE, "softmax", "CPU");
    assert_refused(mf_layer_norm(context, &out, &x, NULL), MF_ERROR_DEVICE, "layer_norm", "CPU");
    assert_refused(mf_rms_norm(context, &out, &x, NULL), MF_ERROR_DEVICE, "rms_norm", "CPU");
    assert_refused(mf_rotary_embedding(context, &out, &x, &x, &x, NULL), MF_ERROR_DEVICE,
                   "rotary_embedding", "CPU");
    assert_refused(mf_softmax(context, &x, &here, 0), MF_ERROR_DEVICE, "softmax", "out");
    assert_refused(mf_pack(context, &packed, &x, NULL), MF_ERROR_DEVICE, "pack", "CPU");
    assert_ok(mf_pack(context, &packed, &here, NULL));
    assert_refused(mf_linear(context, &out, &x, &packed, NULL), MF_ERROR_DEVICE, "linear",
                   "packed");
    mf_free(&packed);
}

int main(void) {
    enum { MODEL_TYPES = F32_AND_F64 | HALF_TYPES };
    const struct CMUnitTest tests[] = {
        TYPED_GPU_TEST(test_work_can_be_captured_in_a_graph, MODEL_TYPES),
        GPU_TEST(test_memory_that_is_freed_during_a_capture_is_released_after_it),
        TYPED_GPU_TEST(test_threads_may_work_on_their_own_streams, TYPE(MF_F32) | TYPE(MF_BF16)),
        GPU_TEST(test_no_context_means_the_legacy_stream),
        TYPED_GPU_TEST(test_memory_can_be_allocated_and_freed, EVERY_TYPE),
        GPU_TEST(test_transfers_keep_the_values_of_any_layout),
        GPU_TEST(test_a_transfer_changes_neither_type_nor_shape),
        TYPED_GPU_TEST(test_a_cpu_input_of_rank_0_is_read_during_the_call, F32_AND_F64),
        GPU_TEST(test_every_operator_refuses_two_devices),
        TYPED_GPU_TEST(test_the_only_integer_product_is_of_i8, INTEGER_TYPES & ~TYPE(MF_I8)),
        GPU_TEST(test_rows_and_packed_weights_are_for_the_cpu),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
