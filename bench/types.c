/* The types that the scoreboard lacks. Usage: types THREADS LIBOPENBLAS [ROUNDS]
 *
 *   1. FP8 scaled_mm against our bf16.
 *   2. Complex products against OpenBLAS.
 *   3. One row against cold weights, and many rows, quantised against f32.
 *
 * Each way is checked against sums in double precision. Then the ways of a comparison take short
 * turns, and a ratio is the median over the rounds of the first way's time over this one's. */
#include "clock.h"
#include "record.h"
#include "require.h"

#include <complex.h>
#include <dlfcn.h>
#include <matfuse.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { ROUNDS = 9, CHECKED_ELEMENTS = 200, MAX_WAYS = 8, MAX_COPIES = 24 };
enum { COLD_BYTES = 192 << 20 }; /* of each way's weights, which is past any L3 */
static const double TURN_SECONDS = 0.02;
static int rounds = ROUNDS;

extern char **environ;

/* From 0 up to `limit`. */
static int64_t random_below(int64_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(state >> 33) % limit;
}

static mf_tensor empty_matrix(mf_dtype dtype, int64_t rows, int64_t columns) {
    mf_tensor matrix = {0};
    check(mf_empty(NULL, &matrix, dtype, MF_SHAPE(rows, columns)));
    return matrix;
}

static mf_tensor cast(const mf_tensor *tensor, mf_dtype dtype) {
    mf_tensor copy = {.dtype = dtype};
    check(mf_copy(NULL, &copy, tensor));
    return copy;
}

/* Real and imaginary parts from -1 to 1. */
static mf_tensor random_matrix(mf_dtype dtype, int64_t rows, int64_t columns) {
    mf_tensor wide = empty_matrix(MF_C128, rows, columns);
    double *parts = wide.data;
    for (int64_t i = 0; i < 2 * rows * columns; i++)
        parts[i] = (double)random_below(1 << 30) * 0x1p-29 - 1;
    mf_tensor matrix = cast(&wide, dtype);
    mf_free(&wide);
    return matrix;
}

/* A factor that is stored as BLAS's letter says: n as it is, t transposed, c conjugated too. Unlike
 * a view, it owns its memory. */
static mf_tensor random_factor(mf_dtype dtype, int64_t m, int64_t n, char form) {
    if (form == 'n') return random_matrix(dtype, m, n);
    mf_tensor stored = random_matrix(dtype, n, m);
    mf_tensor factor = mf_transpose(&stored, 0, 1);
    if (form == 'c') factor = mf_conjugate(&factor);
    factor.owner = stored.owner;
    return factor;
}

/* One way to compute out = scale_a * scale_b * (a @ b). It owns its tensors. */
typedef struct way {
    const char *name;
    void (*run)(struct way *self);
    double tolerance; /* of the error's norm, relative to the result's */
    mf_tensor a, b, out;
    mf_tensor scale_a, scale_b; /* optional */
    mf_tensor packed[MAX_COPIES];
    int copies; /* of b, packed, all of which one run multiplies by */
} way;

static void free_way(way *w) {
    mf_tensor *tensors[] = {&w->a, &w->b, &w->out, &w->scale_a, &w->scale_b};
    for (size_t i = 0; i < sizeof tensors / sizeof(mf_tensor *); i++) mf_free(tensors[i]);
    for (int i = 0; i < w->copies; i++) mf_free(&w->packed[i]);
}

static mf_tensor widened_line(const mf_tensor *matrix, int axis, int64_t index) {
    mf_tensor line = mf_slice(matrix, axis, index, index + 1, 1);
    return cast(&line, MF_C128);
}

/* An axis of size 1 broadcasts, and a scale that is not given is 1. */
static double complex element(const mf_tensor *matrix, int64_t row, int64_t column) {
    if (!matrix->data) return 1;
    mf_tensor line = widened_line(matrix, 0, row % matrix->sizes[0]);
    double complex value = ((double complex *)line.data)[column % matrix->sizes[1]];
    mf_free(&line);
    return value;
}

static double complex expected(const way *w, int64_t row, int64_t column) {
    mf_tensor left = widened_line(&w->a, 0, row);
    mf_tensor right = widened_line(&w->b, 1, column);
    double complex sum = 0;
    for (int64_t i = 0; i < w->a.sizes[1]; i++)
        sum += ((double complex *)left.data)[i] * ((double complex *)right.data)[i];
    mf_free(&left);
    mf_free(&right);
    return sum * element(&w->scale_a, row, column) * element(&w->scale_b, row, column);
}

/* Makes `out`, full of NaN, runs the way, and compares a sample of the result. */
static void check_way(way *w, mf_dtype result) {
    int64_t m = w->a.sizes[0];
    int64_t n = w->b.sizes[1];
    w->out = empty_matrix(result, m, n);
    memset(w->out.data, 0xff, (size_t)(m * n) * mf_dtype_size(result));
    w->run(w);
    double error = 0;
    double norm = 0;
    for (int sample = 0; sample < CHECKED_ELEMENTS; sample++) {
        int64_t index = sample ? random_below(m * n) : m * n - 1;
        double complex want = expected(w, index / n, index % n);
        error = hypot(error, cabs(element(&w->out, index / n, index % n) - want));
        norm = hypot(norm, cabs(want));
    }
    if (error <= w->tolerance * norm) return;
    fprintf(stderr, "%s gave a wrong result, with a relative error of %g\n", w->name, error / norm);
    exit(EXIT_FAILURE);
}

static double seconds_a_product(way *w) {
    double start = now();
    double spent = 0;
    int runs = 0;
    for (; spent < TURN_SECONDS; runs++) {
        w->run(w);
        spent = now() - start;
    }
    return spent / runs / (w->copies ? w->copies : 1);
}

/* Checks, times, prints and frees the ways. `pause` is the microseconds before each turn. */
static void compare(const char *label, way *ways, int count, mf_dtype result, unsigned pause) {
    double seconds[MAX_WAYS][ROUNDS];
    double ratios[MAX_WAYS][ROUNDS];
    for (int i = 0; i < count; i++) check_way(&ways[i], result);
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < count; i++) {
            if (pause) usleep(pause);
            seconds[i][round] = seconds_a_product(&ways[i]);
            ratios[i][round] = seconds[0][round] / seconds[i][round];
        }
    const int64_t *sizes = ways->out.sizes;
    double operations = (result == MF_C64 || result == MF_C128 ? 8 : 2) *
                        (double)(sizes[0] * sizes[1] * ways->a.sizes[1]);
    for (int i = 0; i < count; i++) {
        double time = median(seconds[i], rounds);
        printf("%-22s %-32s %10.1f %8.1f", i ? "" : label, ways[i].name, time * 1e6,
               operations / time * 1e-9);
        if (i) printf(" %7.2f", median(ratios[i], rounds));
        putchar('\n');
        record(ways[i].name, time, "%s", label);
        free_way(&ways[i]);
    }
    fflush(stdout);
}

static void print_heading(const char *title) {
    printf("\n%-55s %10s %8s %7s\n", title, "us", "GFLOP/s", "ratio");
}

static void run_mm(way *w) { check(mf_mm(NULL, &w->out, &w->a, &w->b)); }

static void run_scaled_mm(way *w) {
    mf_scaled_mm_options options = {.scale_a = &w->scale_a, .scale_b = &w->scale_b};
    check(mf_scaled_mm(NULL, &w->out, &w->a, &w->b, &options));
}

static void compare_fp8(const char *label, char b_form) {
    enum { SIDE = 1024 };
    static const struct {
        const char *name;
        mf_dtype dtype;
        int scales; /* for each factor */
    } kinds[] = {{"bf16", MF_BF16, 0},
                 {"e4m3fn", MF_F8_E4M3FN, 1},
                 {"e5m2", MF_F8_E5M2, 1},
                 {"e4m3fn, scales by row", MF_F8_E4M3FN, SIDE}};
    way ways[COUNT(kinds)];
    for (int i = 0; i < COUNT(kinds); i++) {
        ways[i] = (way){.name = kinds[i].name,
                        .run = kinds[i].scales ? run_scaled_mm : run_mm,
                        .tolerance = 0x1p-8, /* the rounding of the result */
                        .a = random_matrix(kinds[i].dtype, SIDE, SIDE),
                        .b = random_factor(kinds[i].dtype, SIDE, SIDE, b_form)};
        if (!kinds[i].scales) continue;
        ways[i].scale_a = random_matrix(MF_F32, kinds[i].scales, 1);
        ways[i].scale_b = random_matrix(MF_F32, 1, kinds[i].scales);
    }
    compare(label, ways, COUNT(ways), MF_BF16, 0);
}

typedef void complex_gemm(int order, int a_form, int b_form, int m, int n, int k, const void *alpha,
                          const void *a, int a_stride, const void *b, int b_stride,
                          const void *beta, void *c, int c_stride);

static complex_gemm *cgemm, *zgemm;

/* OPENBLAS_CORETYPE, which some machines set, would hold OpenBLAS to older kernels. */
static void unset_openblas_variables(void) {
    for (char **entry = environ; *entry;) {
        if (strncmp(*entry, "OPENBLAS_", strlen("OPENBLAS_")) != 0) {
            entry++;
            continue;
        }
        char *name = strndup(*entry, strcspn(*entry, "="));
        require(name && unsetenv(name) == 0, "cannot unset a variable of OpenBLAS");
        free(name);
        entry = environ;
    }
}

/* Returns the name of the kernels that it chose. */
static const char *open_openblas(const char *path, int threads) {
    unset_openblas_variables();
    void *library = dlopen(path, RTLD_NOW);
    require(library, dlerror());
    void (*set_threads)(int) = dlsym(library, "openblas_set_num_threads");
    const char *(*core_name)(void) = dlsym(library, "openblas_get_corename");
    cgemm = dlsym(library, "cblas_cgemm");
    zgemm = dlsym(library, "cblas_zgemm");
    require(set_threads && core_name && cgemm && zgemm, "that library is not OpenBLAS");
    set_threads(threads);
    return core_name();
}

static int blas_form(const mf_tensor *factor) {
    enum { AS_IT_IS = 111, TRANSPOSE = 112, CONJUGATE_TRANSPOSE = 113 };
    if (factor->flags & MF_CONJUGATE) return CONJUGATE_TRANSPOSE;
    return factor->strides[1] == 1 ? AS_IT_IS : TRANSPOSE;
}

static int blas_stride(const mf_tensor *matrix) {
    return (int)matrix->strides[matrix->strides[1] == 1 ? 0 : 1];
}

static void run_openblas(way *w) {
    enum { ROW_MAJOR = 101 };
    static const float complex narrow_one = 1;
    static const double complex one = 1, zero = 0;
    bool narrow = w->a.dtype == MF_C64;
    complex_gemm *gemm = narrow ? cgemm : zgemm;
    gemm(ROW_MAJOR, blas_form(&w->a), blas_form(&w->b), (int)w->a.sizes[0], (int)w->b.sizes[1],
         (int)w->a.sizes[1], narrow ? (const void *)&narrow_one : &one, w->a.data,
         blas_stride(&w->a), w->b.data, blas_stride(&w->b), &zero, w->out.data,
         blas_stride(&w->out));
}

static void compare_complex(mf_dtype dtype, double tolerance) {
    static const struct {
        int m, n, k;
        const char *forms;
    } shapes[] = {{64, 64, 64, "nn"},
                  {256, 256, 256, "nn"},
                  {256, 256, 256, "nc"},
                  {333, 555, 777, "cn"},
                  {640, 640, 640, "nt"}};
    /* Long enough for the last turn's threads to stop spinning: OpenBLAS's take 2^26 cycles. */
    unsigned pause = mf_get_num_threads() > 1 ? 35000 : 0;
    for (int s = 0; s < COUNT(shapes); s++) {
        way ways[] = {{.name = "OpenBLAS", .run = run_openblas},
                      {.name = "matfuse", .run = run_mm}};
        for (int i = 0; i < COUNT(ways); i++) {
            ways[i].tolerance = tolerance;
            ways[i].a = random_factor(dtype, shapes[s].m, shapes[s].k, shapes[s].forms[0]);
            ways[i].b = random_factor(dtype, shapes[s].k, shapes[s].n, shapes[s].forms[1]);
        }
        char label[64];
        snprintf(label, sizeof label, "%s %dx%dx%d %s", mf_dtype_name(dtype), shapes[s].m,
                 shapes[s].n, shapes[s].k, shapes[s].forms);
        compare(label, ways, COUNT(ways), dtype, pause);
    }
}

static void run_packed(way *w) {
    for (int i = 0; i < w->copies; i++) check(mf_linear(NULL, &w->out, &w->a, &w->packed[i], NULL));
}

/* A square b of whole numbers, with `lowest` in every group. Quantising to that range loses
 * nothing, so the check can be as tight as that of f32. */
static mf_tensor random_codes(int64_t side, int lowest, int highest) {
    mf_tensor b = empty_matrix(MF_F32, side, side);
    float *values = b.data;
    for (int64_t i = 0; i < side * side; i++)
        values[i] = (float)(i / side % 32 ? lowest + random_below(highest - lowest + 1) : lowest);
    return b;
}

/* Likewise, whole numbers with 127 in every block, which int8 holds. */
static mf_tensor random_inputs(int64_t rows, int64_t side) {
    mf_tensor a = empty_matrix(MF_F32, rows, side);
    for (int64_t i = 0; i < rows * side; i++)
        ((float *)a.data)[i] = (float)(i % 32 ? random_below(255) - 127 : 127);
    return a;
}

#define INT8_INPUTS .quantize_input = MF_QUANTIZE_INT8

static void compare_quantized(const char *label, int rows) {
    enum { SIDE = 4096 };
    static const struct {
        const char *name;
        mf_pack_options options;
        int bits, lowest, highest;
    } forms[] = {
        {"f32", {0}, 32, -127, 127},
        {"bf16", {.quantize = MF_QUANTIZE_BF16}, 16, -127, 127},
        {"int8", {.quantize = MF_QUANTIZE_INT8}, 8, -127, 127},
        {"int4", {.quantize = MF_QUANTIZE_INT4}, 4, -8, 7},
        {"int4, groups of 128", {.quantize = MF_QUANTIZE_INT4, .group_size = 128}, 4, -8, 7},
        {"int8, int8 inputs", {.quantize = MF_QUANTIZE_INT8, INT8_INPUTS}, 8, -127, 127},
        {"int4, int8 inputs", {.quantize = MF_QUANTIZE_INT4, INT8_INPUTS}, 4, -8, 7},
        {"int4, groups of 128, int8 inputs",
         {.quantize = MF_QUANTIZE_INT4, .group_size = 128, INT8_INPUTS},
         4,
         -8,
         7},
    };
    way ways[COUNT(forms)];
    for (int i = 0; i < COUNT(forms); i++) {
        ways[i] = (way){.name = forms[i].name,
                        .run = run_packed,
                        .tolerance = 1e-5,
                        .a = random_inputs(rows, SIDE),
                        .b = random_codes(SIDE, forms[i].lowest, forms[i].highest),
                        .copies = rows > 1 ? 1 : COLD_BYTES / (SIDE * SIDE / 8 * forms[i].bits)};
        mf_tensor weight = mf_transpose(&ways[i].b, 0, 1);
        for (int copy = 0; copy < ways[i].copies; copy++)
            check(mf_pack(NULL, &ways[i].packed[copy], &weight, &forms[i].options));
    }
    compare(label, ways, COUNT(ways), MF_F32, 0);
}

int main(int count, char **arguments) {
    require(count == 3 || count == 4, "usage: types THREADS LIBOPENBLAS [ROUNDS]");
    int threads = require_count("THREADS", arguments[1], MF_MAX_THREADS);
    if (count == 4) rounds = require_count("ROUNDS", arguments[3], ROUNDS);
    check(mf_set_num_threads(threads));
    const char *core = open_openblas(arguments[2], threads);
    mf_info info;
    check(mf_get_info(NULL, &info));
    printf("%s, %d thread(s); kernels: matfuse %s, OpenBLAS %s\n", info.cpu, threads, info.kernels,
           core);

    print_heading("FP8 scaled_mm against bf16 mm, into bf16");
    compare_fp8("1024x1024x1024 nn", 'n');
    compare_fp8("1024x1024x1024 nt", 't');
    print_heading("Complex against OpenBLAS");
    compare_complex(MF_C64, 1e-5);
    compare_complex(MF_C128, 1e-13);
    print_heading("One f32 row against cold, packed weights");
    compare_quantized("1x4096x4096", 1);
    compare_quantized("128x4096x4096", 128);
    return EXIT_SUCCESS;
}
