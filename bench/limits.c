/* This machine's ceilings: the multiply-add rate of each type, and the rate of reads from memory.
 * For x86-64 with AVX2 or AVX-512. Build it with -O2 -march=native -fopenmp. */
#include "clock.h"

#include <immintrin.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__
#define VECTOR_BYTES 64
#define REGISTER "%%zmm"
#else
#define VECTOR_BYTES 32
#define REGISTER "%%ymm"
#endif
typedef int vector __attribute__((vector_size(VECTOR_BYTES)));

enum { ACCUMULATORS = 12, REPEATS = 20000000, TRIALS = 5, STREAMS = 4, MEMORY_BYTES = 1 << 30 };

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
} instruction;

static const instruction instructions[] = {
    {"f64", repeat_f64, 8},   {"f32", repeat_f32, 4}, {"i16", repeat_i16, 2},
#ifdef __AVX512BF16__
    {"bf16", repeat_bf16, 2},
#endif
#ifdef __AVX512VNNI__
    {"i8", repeat_i8, 1},
#endif
};

static double operations_a_second(const instruction *timed, int threads) {
    double best = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = now();
#pragma omp parallel num_threads(threads)
        {
            _mm256_zeroall();
            timed->repeat();
        }
        best = fmin(best, now() - start);
    }
    return 2.0 * threads * REPEATS * ACCUMULATORS * VECTOR_BYTES / timed->element_bytes / best;
}

static double bytes_a_second(const vector *data, int threads) {
    size_t span = MEMORY_BYTES / sizeof(vector) / STREAMS / (size_t)threads;
    double best = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = now();
#pragma omp parallel num_threads(threads)
        {
            const vector *share = data + (size_t)omp_get_thread_num() * span * STREAMS;
            vector sum = {0};
            for (size_t i = 0; i < span; i++)
                for (size_t stream = 0; stream < STREAMS; stream++) sum ^= share[stream * span + i];
            __asm__ volatile("" ::"v"(sum));
        }
        best = fmin(best, now() - start);
    }
    return MEMORY_BYTES / best;
}

int main(void) {
    for (size_t i = 0; i < sizeof instructions / sizeof *instructions; i++)
        for (int threads = 1; threads <= omp_get_num_procs(); threads *= 2)
            printf("%-5s %d thread(s) %7.1f Gop/s\n", instructions[i].name, threads,
                   operations_a_second(&instructions[i], threads) / 1e9);

    vector *data = aligned_alloc(1 << 21, MEMORY_BYTES);
    if (!data) return EXIT_FAILURE;
    memset(data, 1, MEMORY_BYTES);
    for (int threads = 1; threads <= omp_get_num_procs(); threads *= 2)
        printf("read  %d thread(s) %7.1f GB/s\n", threads, bytes_a_second(data, threads) / 1e9);
    free(data);
    return EXIT_SUCCESS;
}
