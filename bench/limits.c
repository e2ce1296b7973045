/* This machine's ceilings, which are the multiply-add rate of each type and the rate of reads from
 * memory, and the share of them that products reach. A ceiling and its products take turns, and
 * each keeps its best. For x86-64 with AVX2 or AVX-512. Build it with -O2 -march=native -fopenmp.
 */
#include "clock.h"
#include "record.h"
#include "require.h"

#include <immintrin.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __AVX512F__
#define VECTOR_BYTES 64
#define REGISTER "%%zmm"
#else
#define VECTOR_BYTES 32
#define REGISTER "%%ymm"
#endif
typedef int vector __attribute__((vector_size(VECTOR_BYTES)));

enum {
    ACCUMULATORS = 12,
    REPEATS = 20000000,
    TRIALS = 15,
    SQUARE = 2048,
    WEIGHT = 4096, /* rows and columns */
    WEIGHTS = 8,   /* together far larger than the caches */
    WEIGHT_BYTES = WEIGHT * WEIGHT * 4,
    MOST_STREAMS = 16,
    HUGE_PAGE = 2 << 20,
};

/* Twelve independent accumulators cover the latency of every instruction timed here. */
#define REPEAT(instruction)                                                                       \
    for (int i = 0; i < REPEATS; i++)                                                             \
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction " " REGISTER "14," REGISTER \
                     "15," REGISTER "\\n\n.endr" ::                                               \
                         : "memory")

static void repeat_f64(void) { REPEAT("vfmadd231pd"); }
static void repeat_f32(void) { REPEAT("vfmadd231ps"); }
/* Without its addition: an upper bound for exact int8 where there is no VNNI. */
static void repeat_i16(void) { REPEAT("vpmaddwd"); }
#ifdef __AVX512BF16__
static void repeat_bf16(void) { REPEAT("vdpbf16ps"); }
#endif
#ifdef __AVX512VNNI__
static void repeat_i8(void) { REPEAT("vpdpbusd"); }
#endif

typedef struct {
    const char *name;
    void (*repeat)(void);
    int element_bytes;
    mf_dtype dtype; /* of a product to compare, or none */
} instruction;

static const instruction instructions[] = {
    {"f64", repeat_f64, 8, MF_F64},          {"f32", repeat_f32, 4, MF_F32},
    {"i16", repeat_i16, 2, MF_DTYPE_NONE},
#ifdef __AVX512BF16__
    {"bf16", repeat_bf16, 2, MF_DTYPE_NONE},
#endif
#ifdef __AVX512VNNI__
    {"i8", repeat_i8, 1, MF_DTYPE_NONE},
#endif
};

static double time_instruction(const instruction *timed, int threads) {
    double start = now();
#pragma omp parallel num_threads(threads)
    {
        _mm256_zeroall();
        timed->repeat();
    }
    return now() - start;
}

/* The two pools spin for a while after their work. */
static void let_threads_sleep(void) { usleep(30000); }

/* On huge pages, as NumPy's large arrays are. */
static mf_tensor matrix(mf_dtype dtype, int64_t rows, int64_t columns) {
    size_t bytes = (size_t)(rows * columns) * (dtype == MF_F64 ? 8 : 4);
    char *data = aligned_alloc(HUGE_PAGE, (bytes / HUGE_PAGE + 1) * HUGE_PAGE);
    require(data, "out of memory");
    madvise(data, bytes, MADV_HUGEPAGE);
    for (int64_t i = 0; i < rows * columns; i++) {
        double value = (double)(i * 7919 % 1021 - 510) / 511;
        if (dtype == MF_F64)
            ((double *)data)[i] = value;
        else
            ((float *)data)[i] = (float)value;
    }
    return mf_wrap(data, dtype, MF_SHAPE(rows, columns));
}

static void report_arithmetic(const instruction *timed, int threads) {
    mf_context context = {.threads = threads};
    mf_tensor square[3] = {0};
    for (int i = 0; i < 3 && timed->dtype; i++) square[i] = matrix(timed->dtype, SQUARE, SQUARE);
    double bare = INFINITY;
    double product = INFINITY;
    for (int trial = 0; trial < (timed->dtype ? TRIALS : TRIALS / 3); trial++) {
        let_threads_sleep();
        bare = fmin(bare, time_instruction(timed, threads));
        if (!timed->dtype) continue;
        let_threads_sleep();
        double start = now();
        check(mf_mm(&context, &square[0], &square[1], &square[2]));
        product = fmin(product, now() - start);
    }
    double ceiling =
        2e-9 * threads * REPEATS * ACCUMULATORS * VECTOR_BYTES / timed->element_bytes / bare;
    double reached = 2e-9 * SQUARE * SQUARE * SQUARE / product;
    printf("%-5s %d thread(s) %7.1f Gop/s", timed->name, threads, ceiling);
    if (timed->dtype) {
        printf("   %d cubed %6.1f, %.0f%%", SQUARE, reached, 100 * reached / ceiling);
        record("Gop/s", ceiling, "%s, %d thread(s)", timed->name, threads);
        record("matfuse", reached, "%s, %d thread(s)", timed->name, threads);
    }
    printf("\n");
    for (int i = 0; i < 3; i++) free(square[i].data);
}

static double time_reading(const mf_tensor weights[WEIGHTS], size_t streams, int threads) {
    size_t span = WEIGHT_BYTES / sizeof(vector) / streams / (size_t)threads;
    double start = now();
#pragma omp parallel num_threads(threads)
    for (int w = 0; w < WEIGHTS; w++) {
        const vector *share =
            (const vector *)weights[w].data + (size_t)omp_get_thread_num() * span * streams;
        vector sum = {0};
        for (size_t i = 0; i < span; i++) {
            for (size_t stream = 0; stream < streams; stream++) {
                __builtin_prefetch(&share[stream * span + i + 8]);
                sum ^= share[stream * span + i];
            }
        }
        __asm__ volatile("" ::"v"(sum));
    }
    return now() - start;
}

static double time_rows(const mf_tensor weights[], int count, const mf_tensor *x, mf_tensor *y,
                        int threads) {
    mf_context context = {.threads = threads};
    let_threads_sleep();
    double start = now();
    for (int w = 0; w < count; w++) check(mf_linear(&context, y, x, &weights[w], NULL));
    return now() - start;
}

/* Q4_0 for int8 inputs, in as many copies as have about the bytes of the f32 weights. */
enum { Q4_ROW_BYTES = WEIGHT / 32 * 18, Q4_WEIGHTS = 7 * WEIGHTS };

static void pack_q4(mf_tensor packed[Q4_WEIGHTS]) {
    mf_tensor blocks;
    check(mf_empty(NULL, &blocks, MF_U8, MF_SHAPE(WEIGHT, Q4_ROW_BYTES)));
    /* Any two of these bytes make an ordinary f16. */
    for (int64_t i = 0; i < (int64_t)WEIGHT * Q4_ROW_BYTES; i++)
        ((uint8_t *)blocks.data)[i] = (uint8_t)(32 + i * 7919 % 31);
    mf_pack_blocks_options options = {.quantize_input = MF_QUANTIZE_INT8};
    for (int w = 0; w < Q4_WEIGHTS; w++)
        check(mf_pack_blocks(NULL, &packed[w], &blocks, MF_Q4_0, &options));
    mf_free(&blocks);
}

/* The ceiling is that of the best number of streams. */
static void report_memory(mf_tensor weights[2][WEIGHTS], const mf_tensor q4[Q4_WEIGHTS],
                          int threads) {
    mf_tensor x = matrix(MF_F32, 1, WEIGHT);
    mf_tensor y = matrix(MF_F32, 1, WEIGHT);
    double bare = INFINITY;
    double rows[3] = {INFINITY, INFINITY, INFINITY};
    for (int trial = 0; trial < TRIALS; trial++) {
        let_threads_sleep();
        for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 4)
            bare = fmin(bare, time_reading(weights[0], streams, threads));
        for (int i = 1; i >= 0; i--)
            rows[i] = fmin(rows[i], time_rows(weights[i], WEIGHTS, &x, &y, threads));
        rows[2] = fmin(rows[2], time_rows(q4, Q4_WEIGHTS, &x, &y, threads));
    }
    double giga = 1e-9 * WEIGHTS * WEIGHT_BYTES;
    double q4_rate = 1e-9 * Q4_WEIGHTS * WEIGHT * Q4_ROW_BYTES / rows[2];
    printf("read  %d thread(s) %7.1f GB/s    one row %.1f, %.0f%%; packed %.1f, %.0f%%; Q4_0 %.1f, "
           "%.0f%%\n",
           threads, giga / bare, giga / rows[0], 100 * bare / rows[0], giga / rows[1],
           100 * bare / rows[1], q4_rate, 100 * q4_rate * bare / giga);
    record("GB/s", giga / bare, "read, %d thread(s)", threads);
    record("f32", giga / rows[0], "read, %d thread(s)", threads);
    record("packed", giga / rows[1], "read, %d thread(s)", threads);
    record("Q4_0", q4_rate, "read, %d thread(s)", threads);
    free(x.data);
    free(y.data);
}

int main(void) {
    for (size_t i = 0; i < sizeof instructions / sizeof *instructions; i++)
        for (int threads = 1; threads <= omp_get_num_procs(); threads *= 2)
            report_arithmetic(&instructions[i], threads);

    mf_tensor weights[2][WEIGHTS]; /* as they are, and packed */
    for (int w = 0; w < WEIGHTS; w++) {
        weights[0][w] = matrix(MF_F32, WEIGHT, WEIGHT);
        check(mf_pack(NULL, &weights[1][w], &weights[0][w], NULL));
    }
    mf_tensor q4[Q4_WEIGHTS];
    pack_q4(q4);
    for (int threads = 1; threads <= omp_get_num_procs(); threads *= 2)
        report_memory(weights, q4, threads);
    for (int w = 0; w < WEIGHTS; w++) {
        free(weights[0][w].data);
        mf_free(&weights[1][w]);
    }
    for (int w = 0; w < Q4_WEIGHTS; w++) mf_free(&q4[w]);
    return EXIT_SUCCESS;
}
