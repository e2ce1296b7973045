/* What is missing, memory that runs out, and calls that fail, on the double. */
#include "support/gpu.h"
#include "support/layers.h"
#include "support/pointwise_cases.h"
#include "support/random.h"
#include "support/reference.h"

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

    assert_cuda(cudaStreamBeginCapture(gpu_context.stream, cudaStreamCaptureModeGlobal));
    mf_status added = mf_add(&gpu_context, &x, &x, &x, NULL), squared = square_on(0, x);
    assert_cuda(cudaStreamEndCapture(gpu_context.stream, &(cudaGraph_t){NULL}));
    assert_ok(added);
    assert_refused(squared, MF_ERROR_DEVICE, "mm", "cuBLAS cannot start", "captured");
    double_set(DOUBLE_NO_START, 1);
    assert_refused(square_on(0, x), MF_ERROR_MEMORY, "mm", "CUBLAS_STATUS_ALLOC_FAILED");
    double_set(DOUBLE_NO_START, 0);

    assert_ok(square_on(0, x));
    assert_gpu_all(&x, 8);
}

static int64_t allocations, failures, recoveries;

static void count_allocations(void) { allocations = double_count(DOUBLE_ALLOCATE); }

/* try_case and try_call fail the test if a refused call changes or leaks anything. */
static void product_survives(const void *family) {
    product_case c = family ? random_case(family, GPU_NEEDS) : random_layer();
    if (random_one_in(3)) overlap_out(&c);
    outcome result;
    double_set(DOUBLE_NO_MEMORY, 0);
    assert_ok(try_case(&c, &result));
    const expectation expected = reference(&c);
    for (int64_t refused = allocations; refused >= 0; refused--) {
        double_set(DOUBLE_NO_MEMORY, refused ? refused : -1);
        mf_status status = try_case(&c, &result);
        assert_cuda(cudaGetLastError());
        if (status == MF_OK) {
            assert_as_expected(&result, &expected);
            recoveries += refused > 0;
            continue;
        }
        assert_int_equal(status, MF_ERROR_MEMORY);
        assert_true(strstr(mf_error_message(), "out of memory"));
        failures++;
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

static void test_a_product_without_memory_is_right_or_changes_nothing(mf_dtype dtype) {
    (void)dtype;
    begin_failures();
    check_families(40, product_survives);
    check_property(200, product_survives, NULL);
    assert_true(failures > 0 && recoveries > 0);
}

/* The sums are long enough for cuBLASLt to ask for a workspace. */
static void test_a_plain_product_needs_no_memory(mf_dtype dtype) {
    mf_tensor x = on_gpu(full(dtype, MF_SHAPE(8, 64), 1));
    mf_tensor out = on_gpu(full(dtype, MF_SHAPE(8, 8), 0));
    double_set(DOUBLE_NO_MEMORY, -1);
    assert_ok(mf_linear(&gpu_context, &out, &x, &x, NULL));
    assert_true(double_count(DOUBLE_ALLOCATE) > 0);
    assert_gpu_all(&out, 64);
}

/* The batch does not fold, so it takes two calls, of which the second fails. */
static void test_a_product_that_fails_midway_adds_nothing_twice(mf_dtype dtype) {
    mf_tensor a = on_gpu(full(dtype, MF_SHAPE(2, 1, 4, 4), 1));
    mf_tensor b = on_gpu(full(dtype, MF_SHAPE(3, 4, 4), 1));
    mf_tensor addend = on_gpu(full(dtype, MF_SHAPE(2, 3, 4, 4), 1));
    mf_tensor out = on_gpu(full(dtype, MF_SHAPE(2, 3, 4, 4), 0));
    const mf_product_options options = {.addend = &addend};
    double_set(DOUBLE_LT_STATUS, CUBLAS_STATUS_EXECUTION_FAILED);
    double_set(DOUBLE_LT_GRACE, 1);
    assert_ok(mf_product(&gpu_context, &out, &a, &b, &options));
    assert_int_equal(double_count(DOUBLE_LT_MATMUL), 1);
    assert_gpu_all(&out, 5);
    double_set(DOUBLE_LT_GRACE, 1);
    assert_refused(mf_product(&gpu_context, &addend, &a, &b, &options), MF_ERROR_DEVICE, "product",
                   "CUBLAS_STATUS_EXECUTION_FAILED");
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

static const mf_context per_thread = {.stream = cudaStreamPerThread};

static void *double_in_place(void *x) { return mf_add(&per_thread, x, x, x, NULL) ? NULL : x; }

static void test_what_a_capture_frees_waits_for_the_same_threads_stream(mf_dtype dtype) {
    mf_tensor older = {0}, x = on_gpu(full(dtype, MF_SHAPE(2), 1));
    pthread_t thread;
    double_expect_stream(NULL);
    assert_ok(mf_empty_on(&per_thread, &older, MF_DEVICE_CUDA, 0, dtype, MF_SHAPE(2)));
    assert_cuda(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    mf_free(&older);
    assert_cuda(cudaStreamEndCapture(cudaStreamPerThread, &(cudaGraph_t){NULL}));
    assert_int_equal(pthread_create(&thread, NULL, double_in_place, &x), 0);
    pthread_join(thread, NULL);
    assert_int_equal(double_count(DOUBLE_FREE), 0);
    double_in_place(&x);
    assert_int_equal(double_count(DOUBLE_FREE), 1);
    assert_gpu_all(&x, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(test_the_error_says_what_is_missing),
        GPU_TEST(test_a_product_without_memory_is_right_or_changes_nothing),
        GPU_TEST(test_a_plain_product_needs_no_memory),
        GPU_TEST(test_a_product_that_fails_midway_adds_nothing_twice),
        GPU_TEST(test_an_operator_without_memory_changes_nothing),
        GPU_TEST(test_a_transfer_without_memory_changes_nothing),
        GPU_TEST(test_a_transfer_between_gpus_takes_no_stream),
        GPU_TEST(test_a_new_thread_touches_only_its_own_gpu_and_spoils_no_capture),
        GPU_TEST(test_what_a_capture_frees_waits_for_the_same_threads_stream),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
