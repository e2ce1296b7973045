/* Random products of every type, shape, layout and epilogue. On the double, with
 * MATFUSE_TEST_NO_ALGORITHM=1, the libraries turn down all that they may. */
#include "support/gpu.h"
#include "support/layers.h"
#include "support/random.h"
#include "support/reference.h"

#include <stdlib.h>

#if ON_DOUBLE
static bool has_no_algorithm(void) { return getenv("MATFUSE_TEST_NO_ALGORITHM") != NULL; }
#endif

static void check(product_case *c) {
#if ON_DOUBLE
    if (has_no_algorithm()) {
        double_set(DOUBLE_NO_ALGORITHM, random_between(DOUBLE_BY_STATUS, DOUBLE_BY_MATMUL));
        double_set(DOUBLE_NO_INT8, random_index(2));
    }
#else
    /* Tensor cores truncate where they add, and Hopper's keep only 14 bits of a sum of FP8
     * products. */
    mf_dtype dtype = c->inputs[INPUT_A].dtype;
    c->sum_roundoff = is_in(dtype, FP8_TYPES) ? 0x1p-13 : is_in(dtype, HALF_TYPES) ? 0x1p-23 : 0;
#endif
    expectation expected = reference(c);
    outcome result = run_case(c);
    assert_as_expected(&result, &expected);
}

static void agrees(const void *family) {
    product_case c = random_case(family, GPU_NEEDS);
    check(&c);
}

static void test_products_agree_with_the_reference(mf_dtype dtype) {
    (void)dtype;
    mirror_calls();
    check_families(ON_DOUBLE ? 4 : 2, agrees);
}

static void agrees_in_spite_of_overlap(const void *family) {
    product_case c = random_case(family, GPU_NEEDS);
    overlap_out(&c);
    check(&c);
}

static void layer_agrees_in_spite_of_overlap(const void *argument) {
    (void)argument;
    product_case c = random_layer();
    overlap_out(&c);
    check(&c);
}

static void test_out_may_overlap_any_input(mf_dtype dtype) {
    (void)dtype;
    mirror_calls();
    check_families(8, agrees_in_spite_of_overlap);
    check_property(INSTRUMENTED ? 150 : 600, layer_agrees_in_spite_of_overlap, NULL);
}

/* cuBLAS multiplies by a complex alpha of 1, which makes NaN of an infinity's other part. */
static void keeps_special_values_in_place(const void *family) {
    product_case c = random_case(family, GPU_NEEDS | CASE_NO_ACTIVATION | CASE_FLOATING);
    if (is_in(c.out.dtype, COMPLEX_TYPES)) return;
    add_special_values(&c);
    check(&c);
}

static void test_nan_and_infinity_reach_only_their_own_results(mf_dtype dtype) {
    (void)dtype;
    mirror_calls();
    check_families(16, keeps_special_values_in_place);
}

static void layer_agrees(const void *argument) {
    (void)argument;
    product_case c = random_layer();
    check(&c);
}

#if ON_DOUBLE
/* What a path needs beside cuBLAS. */
enum { NEEDS_LT = 1, NEEDS_HOPPER = 2, NEEDS_NO_LT = 4 };

typedef struct path {
    const char *name;
    unsigned needs;
    bool taken;
} path;

static bool is_fp8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

static path paths[32];

static void note_paths(void) {
    const double_call gemm = double_latest(DOUBLE_GEMM);
    double_call lt = double_latest(DOUBLE_LT_MATMUL);
    bool plain = lt.m && double_count(DOUBLE_KERNEL);
    if (plain) lt = (double_call){0};
    const unsigned fp8 = NEEDS_LT | NEEDS_HOPPER;
    const bool biased = lt.epilogue & CUBLASLT_EPILOGUE_BIAS;
    const path now[] = {
        {"cuBLASLt and a kernel", NEEDS_LT, plain},
        {"a bias in f16", NEEDS_LT, biased && lt.a_type == CUDA_R_16F},
        {"a bias in bf16", NEEDS_LT, biased && lt.a_type == CUDA_R_16BF},
        {"a bias in f32", NEEDS_LT, biased && lt.a_type == CUDA_R_32F},
        {"a bias in f64", NEEDS_LT, biased && lt.a_type == CUDA_R_64F},
        {"ReLU", NEEDS_LT, lt.epilogue == CUBLASLT_EPILOGUE_RELU},
        {"a bias and ReLU", NEEDS_LT, lt.epilogue == CUBLASLT_EPILOGUE_RELU_BIAS},
        {"a separate C", NEEDS_LT, lt.c && lt.c != lt.d},
        {"C in place", NEEDS_LT, lt.c && lt.c == lt.d},
        {"a batch with a bias", NEEDS_LT, biased && lt.batch > 1},
        {"int8 in cuBLASLt", NEEDS_LT, lt.a_type == CUDA_R_8I},
        {"FP8 with scalar scales", fp8, lt.scalar_scales},
        {"FP8 with vectors of scales", fp8, lt.vector_scales},
        {"FP8 with a bias", fp8, biased && is_fp8(lt.a_type)},
        {"FP8 with scale_result", fp8, lt.d_scale},
        {"FP8 with amax", fp8, lt.amax},
        {"FP8 with fast sums", fp8, lt.fast_sums},
        {"int8 in cuBLAS", NEEDS_NO_LT, gemm.a_type == CUDA_R_8I},
        {"f32 sums of f16", 0, gemm.a_type == CUDA_R_16F && gemm.d_type == CUDA_R_32F},
        {"a strided batch", 0, gemm.batch > 1},
        {"a conjugate transpose", 0, gemm.a_operation == CUBLAS_OP_C},
        {"gemm in place", 0, gemm.c && !double_count(DOUBLE_KERNEL)},
        {"gemv", 0, double_count(DOUBLE_GEMV) > 0},
        {"dot", 0, double_count(DOUBLE_DOT) > 0},
        {"dotc", 0, double_count(DOUBLE_DOTC) > 0},
    };
    for (int i = 0; i < MF_COUNT(now); i++)
        paths[i] = (path){now[i].name, now[i].needs, now[i].taken || paths[i].taken};
}

static void check_paths(void) {
    bool has_lt = !getenv("MATFUSE_DISABLE_CUBLASLT") && !has_no_algorithm();
    unsigned met = (has_lt ? NEEDS_LT : NEEDS_NO_LT) | (gpu_index == 0 ? NEEDS_HOPPER : 0);
    assert_true(paths->name);
    for (const path *p = paths; p->name; p++) {
        bool due = !(p->needs & ~met);
        if (p->taken != due && (due || p->needs != NEEDS_NO_LT))
            fail_msg("%s case took the path \"%s\"", due ? "no" : "a", p->name);
    }
}
#endif

static void test_layers_agree_with_the_reference_on_every_path(mf_dtype dtype) {
    (void)dtype;
    mirror_calls();
#if ON_DOUBLE
    inspect_call = note_paths;
#endif
    check_property(3000, layer_agrees, NULL);
#if ON_DOUBLE
    if (!getenv("MATFUSE_TEST_SCALE")) check_paths();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(test_layers_agree_with_the_reference_on_every_path),
        GPU_TEST(test_products_agree_with_the_reference),
        GPU_TEST(test_out_may_overlap_any_input),
        GPU_TEST(test_nan_and_infinity_reach_only_their_own_results),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
