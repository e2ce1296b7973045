/* What is missing, and memory that runs out, on the double. */
#include "support/gpu.h"
#include "support/layers.h"
#include "support/pointwise_cases.h"
#include "support/random.h"

#include <stdlib.h>
#include <string.h>

static mf_status square_on(int index, mf_tensor x) {
    x.device_index = index;
    return mf_mm(&gpu_context, &x, &x, &x);
}

/* The library remembers a module or a GPU once it has found it, so this test is the first. */
static void test_the_error_says_what_is_missing(mf_dtype dtype) {
    mf_tensor x = on_gpu(full(dtype, MF_SHAPE(2, 2), 1));
    const char *named = getenv("MATFUSE_CUDA_MODULE");
    assert_true(named);
    char *module = memcpy(temporary((int64_t)strlen(named) + 1, 1), named, strlen(named));
    setenv("MATFUSE_CUDA_MODULE", "/no/such/module.so", 1);
    assert_refused(square_on(0, x), MF_ERROR_DEVICE, "mm", "module is missing",
                   "/no/such/module.so");
    setenv("MATFUSE_CUDA_MODULE", "libm.so.6", 1);
    assert_refused(square_on(0, x), MF_ERROR_DEVICE, "mm", "not the CUDA module");
    setenv("MATFUSE_CUDA_MODULE", module, 1);

    double_set(DOUBLE_NO_DRIVER, 1);
    assert_refused(square_on(0, x), MF_ERROR_DEVICE, "mm", "driver is missing");
    double_set(DOUBLE_NO_DRIVER, 0);
    double_set(DOUBLE_DEVICES, 0);
    assert_refused(square_on(0, x), MF_ERROR_DEVICE, "mm", "GPU cuda:0 is missing");
    double_set(DOUBLE_DEVICES, 3);
    assert_refused(square_on(3, x), MF_ERROR_DEVICE, "mm", "GPU cuda:3 is missing");
    assert_refused(square_on(2, x), MF_ERROR_DEVICE, "mm", "cuda:2", "pool");
    assert_cuda(cudaGetLastError());
    assert_gpu_all(&x, 1);

    assert_ok(square_on(0, x));
    assert_gpu_all(&x, 2);
}

static int64_t allocations, failures;

static void count_allocations(void) { allocations = double_count(DOUBLE_ALLOCATE); }

/* try_case and try_call fail the test if a refused call changes or leaks anything. */
static void product_survives(const void *family) {
    product_case c = family ? random_case(family, GPU_NEEDS) : random_layer();
    if (random_one_in(3)) overlap_out(&c);
    outcome result;
    double_set(DOUBLE_NO_MEMORY, 0);
    assert_ok(try_case(&c, &result));
    for (int64_t refused = allocations; refused > 0; refused--, failures++) {
        double_set(DOUBLE_NO_MEMORY, refused);
        assert_int_equal(try_case(&c, &result), MF_ERROR_MEMORY);
        assert_true(strstr(mf_error_message(), "out of memory"));
        assert_cuda(cudaGetLastError());
    }
}

static void operator_survives(const void *plan) {
    pointwise_case c = random_pointwise_case(plan);
    if (c.result == MF_DTYPE_INVALID) return;
    double_set(DOUBLE_NO_MEMORY, 0);
    mf_tensor result = run_call(&c.call);
    for (int64_t refused = allocations; refused > 0; refused--, failures++) {
        double_set(DOUBLE_NO_MEMORY, refused);
        assert_refused(try_call(&c.call, &result), MF_ERROR_MEMORY, function_of(&c),
                       "out of memory");
    }
}

static void begin_failures(void) {
    mirror_calls();
    inspect_call = count_allocations;
    failures = 0;
}

static void test_a_product_without_memory_changes_nothing(mf_dtype dtype) {
    (void)dtype;
    begin_failures();
    check_families(40, product_survives);
    check_property(200, product_survives, NULL);
    assert_true(failures > 0);
}

static void test_an_operator_without_memory_changes_nothing(mf_dtype dtype) {
    (void)dtype;
    begin_failures();
    check_cases(300, operator_survives, &(pointwise_plan){small_shape, false});
    check_cases(300, operator_survives, &(pointwise_plan){small_shape, true});
    assert_true(failures > 0);
}

static void test_a_transfer_without_memory_changes_nothing(mf_dtype dtype) {
    mf_tensor host = full(dtype, MF_SHAPE(3, 3), 1),
              memory = on_gpu(full(dtype, MF_SHAPE(3, 3), 2));
    mf_tensor turned = mf_transpose(&memory, 0, 1), made = {.device = MF_DEVICE_CUDA};
    mf_tensor *const ends[][2] = {{&turned, &host}, {&host, &turned}, {&made, &host}};
    for (int i = 0; i < MF_COUNT(ends); i++) {
        double_set(DOUBLE_NO_MEMORY, 1);
        assert_refused(mf_transfer(&gpu_context, ends[i][0], ends[i][1]), MF_ERROR_MEMORY,
                       "transfer");
    }
    assert_all(&host, 1);
    assert_gpu_all(&memory, 2);
    assert_true(!made.data && !made.dtype);
}

static void test_a_transfer_between_gpus_takes_no_stream(mf_dtype dtype) {
    mf_tensor memory = on_gpu(literal(dtype, MF_SHAPE(2, 2), VALUES(1, 2, 3, 4)));
    mf_tensor first = mf_transpose(&memory, 0, 1);
    mf_tensor second = {.device = MF_DEVICE_CUDA, .device_index = 1}, back = {0};
    assert_refused(mf_transfer(&gpu_context, &second, &first), MF_ERROR_DEVICE, "transfer",
                   "stream");
    double_expect_stream(NULL);
    assert_ok(mf_transfer(NULL, &second, &first));
    assert_ok(mf_mm(NULL, &second, &second, &second));
    assert_int_equal(double_latest(DOUBLE_LT_MATMUL).device, 1);
    assert_ok(mf_transfer(NULL, &back, &second));
    assert_values(&back, VALUES(7, 15, 10, 22));
    mf_free(&second);
    mf_free(&back);
}

static void *work_on_the_second_gpu(void *used_first) {
    mf_tensor x = {0};
    bool done = !mf_empty_on(NULL, &x, MF_DEVICE_CUDA, 1, MF_F32, MF_SHAPE(2, 2)) &&
                !mf_mm(NULL, &x, &x, &x);
    mf_free(&x);
    *(bool *)used_first = double_has_used(0);
    return done && double_has_used(1) ? used_first : NULL;
}

static void test_a_new_thread_touches_only_its_own_gpu_and_spoils_no_capture(mf_dtype dtype) {
    (void)dtype;
    bool used_first = true;
    void *finished = NULL;
    pthread_t thread;
    assert_int_equal(cudaStreamBeginCapture(gpu_context.stream, cudaStreamCaptureModeGlobal), 0);
    assert_int_equal(pthread_create(&thread, NULL, work_on_the_second_gpu, &used_first), 0);
    pthread_join(thread, &finished);
    assert_int_equal(cudaStreamEndCapture(gpu_context.stream, &(cudaGraph_t){NULL}), 0);
    assert_true(finished && !used_first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(test_the_error_says_what_is_missing),
        GPU_TEST(test_a_product_without_memory_changes_nothing),
        GPU_TEST(test_an_operator_without_memory_changes_nothing),
        GPU_TEST(test_a_transfer_without_memory_changes_nothing),
        GPU_TEST(test_a_transfer_between_gpus_takes_no_stream),
        GPU_TEST(test_a_new_thread_touches_only_its_own_gpu_and_spoils_no_capture),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
