/* Times matfuse on the first GPU: products beside a bare cublasGemmEx, and addcmul beside a copy.
 * The two take turns on one stream. A time includes the host's work, if the GPU waits for that. */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "clock.h"
#include "require.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <matfuse.h>
#include <stdio.h>

enum { ROUNDS = 9, MOST_CALLS = 2000, SEEDS = 1 << 16 };

static const double turn_seconds = 0.02;

static mf_context context;
static cublasHandle_t handle;
static cudaEvent_t started, ended;

static void check_cuda(cudaError_t error) {
    require(error == cudaSuccess, cudaGetErrorString(error));
}
static void check_cublas(cublasStatus_t status) {
    require(status == CUBLAS_STATUS_SUCCESS, cublasGetStatusString(status));
}

/* A product is out = x @ w.T, and an addcmul is out = extra + x * w. */
typedef struct operands {
    mf_tensor out, x, w, w_transposed, extra;
} operands;

typedef void contender(operands *work);

static mf_tensor empty(mf_dtype dtype, int64_t rows, int64_t columns) {
    mf_tensor tensor = {0};
    check(mf_empty_on(&context, &tensor, MF_DEVICE_CUDA, 0, dtype, MF_SHAPE(rows, columns)));
    return tensor;
}

/* A GPU draws less power on zeros, and so runs faster, which would flatter every figure. */
static mf_tensor filled(mf_dtype dtype, int64_t rows, int64_t columns) {
    static float values[SEEDS];
    static uint32_t state = 1;
    for (int i = 0; i < SEEDS; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (float)(int32_t)state * (dtype == MF_I8 ? 0x1p-24F : 0x1p-31F);
    }
    mf_tensor on_host = mf_wrap(values, MF_F32, MF_SHAPE(SEEDS));
    mf_tensor seeds = {.device = MF_DEVICE_CUDA};
    check(mf_transfer(&context, &seeds, &on_host));
    require(rows + columns <= SEEDS, "there are too few values for a matrix");
    mf_tensor shifted =
        mf_wrap_strided(seeds.data, MF_F32, MF_SHAPE(rows, columns), (int64_t[]){1, 1});
    shifted = mf_on_device(&shifted, MF_DEVICE_CUDA, 0);
    mf_tensor tensor = empty(dtype, rows, columns);
    check(mf_copy(&context, &tensor, &shifted));
    mf_free(&seeds);
    return tensor;
}

static void release(operands *work) {
    mf_free(&work->out);
    mf_free(&work->x);
    mf_free(&work->w);
    mf_free(&work->extra);
}

static double seconds_a_call(contender *run, operands *work, int calls) {
    float milliseconds = 0;
    check_cuda(cudaEventRecord(started, context.stream));
    for (int i = 0; i < calls; i++) run(work);
    check_cuda(cudaEventRecord(ended, context.stream));
    check_cuda(cudaEventSynchronize(ended));
    check_cuda(cudaEventElapsedTime(&milliseconds, started, ended));
    return 1e-3 * milliseconds / calls;
}

/* Gives each one's median time. They swap places in each round, since clocks drift with heat. */
static void race(contender *const pair[2], operands work[2], double seconds[2]) {
    int calls[2];
    double times[2][ROUNDS];
    for (int side = 0; side < 2; side++) {
        seconds_a_call(pair[side], &work[side], 1);
        double fitting = turn_seconds / seconds_a_call(pair[side], &work[side], 3);
        calls[side] = fitting < MOST_CALLS ? (int)fitting + 1 : MOST_CALLS;
    }
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        int side = (turn + turn / 2) % 2;
        times[side][turn / 2] = seconds_a_call(pair[side], &work[side], calls[side]);
    }
    for (int side = 0; side < 2; side++) seconds[side] = median(times[side], ROUNDS);
}

static cudaDataType cuda_type(mf_dtype dtype) {
    switch (dtype) {
    case MF_BF16: return CUDA_R_16BF;
    case MF_F16: return CUDA_R_16F;
    case MF_I8: return CUDA_R_8I;
    case MF_I32: return CUDA_R_32I;
    default: return CUDA_R_32F;
    }
}

static void bare_product(operands *work) {
    static const float reals[] = {0, 1};
    static const int32_t integers[] = {0, 1};
    bool whole = work->x.dtype == MF_I8;
    const void *zero = whole ? (const void *)integers : reals;
    const void *one = whole ? (const void *)(integers + 1) : reals + 1;
    int m = (int)work->x.sizes[0];
    int n = (int)work->w.sizes[0];
    int k = (int)work->x.sizes[1];
    cudaDataType type = cuda_type(work->x.dtype);
    check_cublas(
        cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, one, work->w.data, type, k,
                     work->x.data, type, k, zero, work->out.data, cuda_type(work->out.dtype), n,
                     whole ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

static void mm(operands *work) {
    check(mf_mm(&context, &work->out, &work->x, &work->w_transposed));
}
static void int_mm(operands *work) {
    check(mf_int_mm(&context, &work->out, &work->x, &work->w_transposed));
}

static void scaled_mm(operands *work) {
    mf_scaled_mm_options options = {.scale_a = &work->extra, .scale_b = &work->extra};
    check(mf_scaled_mm(&context, &work->out, &work->x, &work->w_transposed, &options));
}

static void linear(operands *work, mf_activation activation) {
    mf_linear_options options = {.bias = &work->extra, .activation = activation};
    check(mf_linear(&context, &work->out, &work->x, &work->w, &options));
}

/* cuBLASLt has an epilogue for the first, and none for the second. */
static void linear_relu(operands *work) { linear(work, MF_RELU); }
static void linear_silu(operands *work) { linear(work, MF_SILU); }

typedef struct product {
    const char *name;
    contender *run;
    mf_dtype factors, result, bare_factors;
} product;

static operands product_operands(const product *kind, mf_dtype factors, const int64_t mnk[3]) {
    operands work = {.out = empty(kind->result, mnk[0], mnk[1]),
                     .x = filled(factors, mnk[0], mnk[2]),
                     .w = filled(factors, mnk[1], mnk[2]),
                     .extra = kind->run == scaled_mm ? filled(MF_F32, 1, 1)
                                                     : filled(kind->result, 1, mnk[1])};
    work.w_transposed = mf_transpose(&work.w, 0, 1);
    return work;
}

static void time_product(const product *kind, const int64_t mnk[3]) {
    operands work[2] = {product_operands(kind, kind->factors, mnk),
                        product_operands(kind, kind->bare_factors, mnk)};
    double seconds[2];
    race((contender *[]){kind->run, bare_product}, work, seconds);
    double operations = 2 * (double)mnk[0] * (double)mnk[1] * (double)mnk[2];
    printf("%-12s %-10s %5d %5d %5d %10.1f %10.1f %7.1f %6.2f\n", kind->name,
           mf_dtype_name(kind->factors), (int)mnk[0], (int)mnk[1], (int)mnk[2], 1e6 * seconds[0],
           1e6 * seconds[1], 1e-12 * operations / seconds[0], seconds[1] / seconds[0]);
    release(&work[0]);
    release(&work[1]);
}

static void time_products(void) {
    static const product kinds[] = {
        {"mm", mm, MF_F32, MF_F32, MF_F32},
        {"mm", mm, MF_BF16, MF_BF16, MF_BF16},
        {"mm", mm, MF_F16, MF_F16, MF_F16},
        {"linear relu", linear_relu, MF_F32, MF_F32, MF_F32},
        {"linear relu", linear_relu, MF_BF16, MF_BF16, MF_BF16},
        {"linear relu", linear_relu, MF_F16, MF_F16, MF_F16},
        {"linear silu", linear_silu, MF_BF16, MF_BF16, MF_BF16},
        {"int_mm", int_mm, MF_I8, MF_I32, MF_I8},
        {"scaled_mm", scaled_mm, MF_F8_E4M3FN, MF_BF16, MF_BF16},
    };
    static const int64_t shapes[][3] = {{8192, 8192, 8192}, {4096, 4096, 4096}, {4096, 3072, 768},
                                        {32, 4096, 4096},   {256, 256, 256},    {32, 32, 32}};
    puts("cublasGemmEx has no epilogue, and for FP8 it multiplies bf16. Speed is its time over "
         "ours.");
    printf("%-12s %-10s %5s %5s %5s %10s %10s %7s %6s\n", "operator", "type", "m", "n", "k",
           "ours, us", "bare, us", "Top/s", "speed");
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        for (size_t j = 0; j < sizeof shapes / sizeof *shapes; j++)
            time_product(&kinds[i], shapes[j]);
}

static size_t bytes_of(const mf_tensor *matrix) {
    return (size_t)(matrix->sizes[0] * matrix->sizes[1]) * mf_dtype_size(matrix->dtype);
}

static void addcmul(operands *work) {
    check(mf_addcmul(&context, &work->out, &work->extra, &work->x, &work->w, NULL));
}

static void bare_copy(operands *work) {
    check_cuda(cudaMemcpyAsync(work->out.data, work->x.data, bytes_of(&work->x),
                               cudaMemcpyDeviceToDevice, context.stream));
}

/* In bytes a second. Memory moves data on both edges of its clock. */
static double peak_bandwidth(void) {
    int kilohertz = 0;
    int bits = 0;
    check_cuda(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, 0));
    check_cuda(cudaDeviceGetAttribute(&bits, cudaDevAttrGlobalMemoryBusWidth, 0));
    return 2e3 * kilohertz * bits / 8;
}

static void time_addcmul(void) {
    enum { ROWS = 8192, COLUMNS = 16384 }; /* each tensor is several times an H100's cache */
    static const mf_dtype types[] = {MF_F32, MF_BF16, MF_F16};
    double peak = peak_bandwidth();
    printf("\nBytes read and written. The card's peak is %.0f GB/s.\n", 1e-9 * peak);
    printf("%-12s %-10s %10s %10s %8s %8s\n", "operator", "type", "ours, GB/s", "copy, GB/s",
           "of copy", "of peak");
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        operands work = {.out = empty(types[i], ROWS, COLUMNS),
                         .x = filled(types[i], ROWS, COLUMNS),
                         .w = filled(types[i], ROWS, COLUMNS),
                         .extra = filled(types[i], ROWS, COLUMNS)};
        double seconds[2];
        race((contender *[]){addcmul, bare_copy}, (operands[]){work, work}, seconds);
        double ours = 4 * (double)bytes_of(&work.x) / seconds[0];
        double copy = 2 * (double)bytes_of(&work.x) / seconds[1];
        printf("%-12s %-10s %10.0f %10.0f %7.0f%% %7.0f%%\n", "addcmul", mf_dtype_name(types[i]),
               1e-9 * ours, 1e-9 * copy, 100 * ours / copy, 100 * ours / peak);
        release(&work);
    }
}

int main(void) {
    struct cudaDeviceProp properties;
    cudaStream_t stream = NULL;
    check_cuda(cudaGetDeviceProperties(&properties, 0));
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check_cuda(cudaEventCreate(&started));
    check_cuda(cudaEventCreate(&ended));
    check_cublas(cublasCreate(&handle));
    check_cublas(cublasSetStream(handle, stream));
    /* matfuse too keeps every part of a sum in f32, by default. */
    check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    context.stream = stream;
    printf("matfuse %s on %s\n\n", mf_version(), properties.name);
    time_products();
    time_addcmul();
    check_cublas(cublasDestroy(handle));
    return 0;
}
