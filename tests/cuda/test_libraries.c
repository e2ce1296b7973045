/* What can be asked of the real module and the real libraries with no GPU. */
#include "cuda/descriptors.h"
#include "support/testing.h"

#include <cuda_runtime_api.h>
#include <string.h>

#define assert_blas(call) assert_string_equal(cublasLtGetStatusName(call), "CUBLAS_STATUS_SUCCESS")

static void assert_operation(mf_lt_descriptors *lt, cublasLtMatmulDescAttributes_t name,
                             size_t bytes, uint64_t expected) {
    uint64_t value = 0;
    assert_blas(cublasLtMatmulDescGetAttribute(&lt->operation, name, &value, bytes, NULL));
    assert_int_equal(value, expected);
}

static void assert_preference(mf_lt_descriptors *lt, cublasLtMatmulPreferenceAttributes_t name,
                              size_t bytes, uint64_t expected) {
    uint64_t value = 0;
    assert_blas(cublasLtMatmulPreferenceGetAttribute(&lt->preference, name, &value, bytes, NULL));
    assert_int_equal(value, expected);
}

static void assert_layout(cublasLtMatrixLayout_t layout, const mf_gemm_matrix *matrix, int64_t rows,
                          int64_t columns, int64_t batch) {
    const struct {
        cublasLtMatrixLayoutAttribute_t name;
        size_t bytes;
        int64_t expected;
    } attributes[] = {
        {CUBLASLT_MATRIX_LAYOUT_TYPE, 4, matrix->type},
        {CUBLASLT_MATRIX_LAYOUT_ROWS, 8, rows},
        {CUBLASLT_MATRIX_LAYOUT_COLS, 8, columns},
        {CUBLASLT_MATRIX_LAYOUT_LD, 8, matrix->ld},
        {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4, batch},
        {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8, matrix->stride},
    };
    for (int i = 0; i < MF_COUNT(attributes); i++) {
        int64_t value = 0;
        assert_blas(cublasLtMatrixLayoutGetAttribute(layout, attributes[i].name, &value,
                                                     attributes[i].bytes, NULL));
        assert_int_equal(value, attributes[i].expected);
    }
}

/* No one product has every attribute, but the descriptors take any mixture. */
static mf_gemm gemm_with_everything(void) {
    static _Alignas(16) char places[5][16];
    return (mf_gemm){
        .form = {.m = 32,
                 .n = 48,
                 .k = 64,
                 .batch = 3,
                 .a = {80, 4096, CUDA_R_8F_E4M3, CUBLAS_OP_T, 16},
                 .b = {96, 8192, CUDA_R_8F_E5M2, CUBLAS_OP_C, 32},
                 .c = {112, 16384, CUDA_R_16BF, CUBLAS_OP_N, 64},
                 .d = {128, INT64_C(1) << 33, CUDA_R_8F_E4M3, CUBLAS_OP_N, 128},
                 .compute = CUBLAS_COMPUTE_32F,
                 .scale_type = CUDA_R_32F,
                 .epilogue = CUBLASLT_EPILOGUE_RELU_BIAS,
                 .bias_type = CUDA_R_16BF,
                 .features = ~(uint32_t)MF_GEMM_NARROW_SUMS},
        .bias = places[0],
        .scale_a = places[1],
        .scale_b = places[2],
        .scale_d = places[3],
        .amax = places[4],
    };
}

static void test_cublaslt_keeps_every_attribute(void **state) {
    (void)state;
    const mf_gemm gemm = gemm_with_everything();
    mf_lt_descriptors lt;
    assert_blas(mf_lt_describe(&gemm, &lt));
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_TRANSA, 4, CUBLAS_OP_T);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_TRANSB, 4, CUBLAS_OP_C);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_EPILOGUE, 4, CUBLASLT_EPILOGUE_RELU_BIAS);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8, (uintptr_t)gemm.bias);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, 4, CUDA_R_16BF);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 8, (uintptr_t)gemm.scale_a);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 8, (uintptr_t)gemm.scale_b);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, 8, (uintptr_t)gemm.scale_d);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, 8, (uintptr_t)gemm.amax);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1, 1);
#if MF_GEMM_HAS_SCALE_VECTORS
    const int outer = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, 4, outer);
    assert_operation(&lt, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, 4, outer);
#endif
    assert_layout(&lt.a, &gemm.form.a, 64, 32, 3);
    assert_layout(&lt.b, &gemm.form.b, 48, 64, 3);
    assert_layout(&lt.c, &gemm.form.c, 32, 48, 3);
    assert_layout(&lt.d, &gemm.form.d, 32, 48, 3);
    assert_preference(&lt, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4, 16);
    assert_preference(&lt, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 4, 32);
    assert_preference(&lt, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 4, 64);
    assert_preference(&lt, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 4, 128);
    assert_preference(&lt, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8, 32 << 20);
    assert_preference(&lt, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4,
                      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);

    /* Its acceptance means something, since it does check a width. */
    assert_int_equal(cublasLtMatmulDescSetAttribute(&lt.operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM,
                                                    &(int32_t){1}, sizeof(int32_t)),
                     CUBLAS_STATUS_INVALID_VALUE);
}

static void test_cublaslt_takes_every_arithmetic_and_epilogue(void **state) {
    (void)state;
    static const struct {
        cublasComputeType_t compute;
        cudaDataType scale_type;
    } kinds[] = {{CUBLAS_COMPUTE_32F, CUDA_R_32F},
                 {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F},
                 {CUBLAS_COMPUTE_64F, CUDA_R_64F},
                 {CUBLAS_COMPUTE_32I, CUDA_R_32I}};
    static const cublasLtEpilogue_t epilogues[] = {CUBLASLT_EPILOGUE_DEFAULT,
                                                   CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU,
                                                   CUBLASLT_EPILOGUE_RELU_BIAS};
    for (int kind = 0; kind < MF_COUNT(kinds); kind++)
        for (int i = 0; i < MF_COUNT(epilogues); i++) {
            mf_gemm gemm = gemm_with_everything();
            gemm.form.compute = kinds[kind].compute;
            gemm.form.scale_type = kinds[kind].scale_type;
            gemm.form.epilogue = epilogues[i];
            gemm.form.features = MF_GEMM_NARROW_SUMS;
            gemm.form.a.alignment = INT64_C(1) << i;
            mf_lt_descriptors lt;
            assert_blas(mf_lt_describe(&gemm, &lt));
            assert_operation(&lt, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, 4, kinds[kind].compute);
            assert_operation(&lt, CUBLASLT_MATMUL_DESC_SCALE_TYPE, 4, kinds[kind].scale_type);
            assert_operation(&lt, CUBLASLT_MATMUL_DESC_EPILOGUE, 4, epilogues[i]);
        }
}

static void test_the_module_loads_and_says_what_is_missing(void **state) {
    (void)state;
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    mf_tensor out = {0};
    mf_status status = mf_empty_on(NULL, &out, MF_DEVICE_CUDA, 0, MF_F32, MF_SHAPE(1));
    if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary)
        assert_refused(status, MF_ERROR_DEVICE, "empty", "driver is missing");
    else if (error != cudaSuccess)
        assert_refused(status, MF_ERROR_DEVICE, "empty", "cuda:0");
    else
        assert_ok(status);
    mf_free(&out);
}

/* nvcc's container: this header, and then entries that each have a header and a payload. */
typedef struct fat_binary {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t bytes;
} fat_binary;

typedef struct fat_entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t bytes;
    uint32_t others[3], architecture;
} fat_entry;

enum { PTX = 1, MACHINE_CODE = 2 };

static bool holds(const char *file, size_t bytes, int kind, uint32_t architecture) {
    fat_binary binary;
    fat_entry entry;
    for (size_t at = 0; at + sizeof binary <= bytes; at += 8) {
        memcpy(&binary, file + at, sizeof binary);
        if (binary.magic != 0xba55ed50 || binary.header_bytes != sizeof binary) continue;
        for (size_t next = at + sizeof binary;
             next < at + binary.bytes && next + sizeof entry <= bytes;
             next += entry.header_bytes + entry.bytes) {
            memcpy(&entry, file + next, sizeof entry);
            if (entry.kind == kind && entry.architecture == architecture) return true;
            assert_true(entry.header_bytes >= sizeof entry);
        }
    }
    return false;
}

static void test_the_module_holds_code_for_sm_80_and_sm_90(void **state) {
    (void)state;
    enum { MOST_BYTES = 64 << 20 };
    char *contents = temporary(MOST_BYTES, 1);
    FILE *file = fopen(MODULE_PATH, "rb");
    assert_true(file);
    size_t bytes = fread(contents, 1, MOST_BYTES, file);
    assert_int_equal(fclose(file), 0);
    assert_true(holds(contents, bytes, MACHINE_CODE, 80));
    assert_true(holds(contents, bytes, MACHINE_CODE, 90));
    assert_true(holds(contents, bytes, PTX, 90));
    assert_true(!holds(contents, bytes, MACHINE_CODE, 70));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_cublaslt_keeps_every_attribute),
        TEST(test_cublaslt_takes_every_arithmetic_and_epilogue),
        TEST(test_the_module_loads_and_says_what_is_missing),
        TEST(test_the_module_holds_code_for_sm_80_and_sm_90),
    };
    prepare_tests();
    /* The last is for the default architectures alone. */
    return run_tests(tests, MF_COUNT(tests) - CHOSEN_ARCHITECTURES);
}
