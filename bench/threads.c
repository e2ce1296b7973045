/* The thread pool in the situations that slow other libraries down. Build it with -fopenmp.
 *
 *   1. A product and an OpenMP loop in turn, where two pools want the same cores.
 *   2. Many callers, each with a small product of its own, where a lock would stop them scaling.
 *   3. Subnormal weights, with and without flush_denormal.
 *
 * The ways in each comparison take short turns, and each keeps its median. */
#include "clock.h"
#include "record.h"
#include "require.h"

#include <float.h>
#include <matfuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { TURNS = 7, SMALL_SIDE = 12, SMALL_CALLS = 300000 };
static const double TURN_SECONDS = 0.04;

/* Long enough for every thread that spins to fall asleep, so that no turn disturbs the next. */
static void settle(void) { usleep(15000); }

/* Values from 1 to 2 times `scale`. */
static mf_tensor square_matrix(int side, float scale) {
    mf_tensor matrix = {0};
    check(mf_empty(NULL, &matrix, MF_F32, MF_SHAPE(side, side)));
    float *values = matrix.data;
    for (int i = 0; i < side * side; i++) values[i] = scale * (1 + (float)(i * 37 % 101) / 101);
    return matrix;
}

typedef struct {
    mf_context context;
    mf_tensor a, b, out;
    int loop_threads; /* of the OpenMP loop that follows the product, or 0 if there is none */
    int loop_steps;   /* that loop's work on each element */
} workload;

static workload make_workload(int side, float weight_scale) {
    return (workload){.a = square_matrix(side, 1),
                      .b = square_matrix(side, weight_scale),
                      .out = square_matrix(side, 0)};
}

static void free_workload(workload *w) {
    mf_free(&w->a);
    mf_free(&w->b);
    mf_free(&w->out);
}

/* The host's own work on the product's result. */
static void run_loop(const workload *w) {
    float *values = w->out.data;
    int64_t count = w->out.sizes[0] * w->out.sizes[1];
    int steps = w->loop_steps;
#pragma omp parallel for num_threads(w->loop_threads)
    for (int64_t i = 0; i < count; i++)
        for (int step = 0; step < steps; step++) values[i] = values[i] / (1 + values[i]);
}

/* An executor that lends OpenMP's threads to the library. */
static void run_on_openmp(void *user, int count, void (*task)(void *, int), void *argument) {
    (void)user;
#pragma omp parallel for num_threads(count)
    for (int i = 0; i < count; i++) task(argument, i);
}

static double microseconds_a_round(workload *w) {
    settle();
    double start = now();
    int rounds = 0;
    for (; now() - start < TURN_SECONDS; rounds++) {
        check(mf_mm(&w->context, &w->out, &w->a, &w->b));
        if (w->loop_threads) run_loop(w);
    }
    return (now() - start) * 1e6 / rounds;
}

enum { MOST_WAYS = 4 };

static void time_in_turns(workload *ways, int count, double *microseconds) {
    double times[MOST_WAYS][TURNS];
    for (int turn = 0; turn < TURNS; turn++)
        for (int i = 0; i < count; i++) times[i][turn] = microseconds_a_round(&ways[i]);
    for (int i = 0; i < count; i++) microseconds[i] = median(times[i], TURNS);
}

static void beside_openmp(int threads) {
    enum { ALONE, SERIAL, POOL, EXECUTOR, WAYS };
    /* For each side, a loop that is light beside the product, and one that takes about as long. */
    static const struct {
        int side, steps;
    } cases[] = {{128, 1}, {128, 3}, {256, 1}, {256, 4}, {512, 1}, {512, 6}, {1024, 1}, {1024, 8}};
    printf("\nA product, then a loop over its result, on %d threads\n", threads);
    printf("%8s %14s %14s   %s\n", "", "", "us with a", "over that, with an OpenMP loop");
    printf("%8s %14s %14s %14s %14s\n", "side", "us alone", "serial loop", "pool", "executor");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        workload w = make_workload(cases[i].side, 1);
        w.loop_steps = cases[i].steps;
        workload ways[WAYS] = {w, w, w, w};
        ways[SERIAL].loop_threads = 1;
        ways[POOL].loop_threads = ways[EXECUTOR].loop_threads = threads;
        ways[EXECUTOR].context.executor.run = run_on_openmp;
        double times[WAYS];
        time_in_turns(ways, WAYS, times);
        printf("%8d %14.1f %14.1f %14.2f %14.2f\n", cases[i].side, times[ALONE], times[SERIAL],
               times[POOL] / times[SERIAL], times[EXECUTOR] / times[SERIAL]);
        static const char *const names[WAYS] = {"alone", "serial", "pool", "executor"};
        for (int way = 0; way < WAYS; way++)
            record(names[way], times[way] * 1e-6, "%d, %s", cases[i].side,
                   cases[i].steps > 1 ? "heavy" : "light");
        free_workload(&w);
    }
}

static double small_products_a_microsecond(int callers) {
    double start = now();
#pragma omp parallel num_threads(callers)
    {
        workload w = make_workload(SMALL_SIDE, 1);
        for (int i = 0; i < SMALL_CALLS; i++) check(mf_mm(NULL, &w.out, &w.a, &w.b));
        free_workload(&w);
    }
    return (double)callers * SMALL_CALLS / ((now() - start) * 1e6);
}

static void many_callers(int threads) {
    printf("\nCallers, each with its own %dx%d product\n", SMALL_SIDE, SMALL_SIDE);
    printf("%8s %14s %14s\n", "callers", "products/us", "over 1 caller");
    settle();
    for (int callers = 2; callers <= 2 * threads; callers *= 2) {
        double alone[TURNS];
        double together[TURNS];
        for (int turn = 0; turn < TURNS; turn++) {
            alone[turn] = small_products_a_microsecond(1);
            together[turn] = small_products_a_microsecond(callers);
        }
        double rate = median(together, TURNS);
        printf("%8d %14.2f %14.2f\n", callers, rate, rate / median(alone, TURNS));
        record("throughput", rate / median(alone, TURNS), "%d callers", callers);
    }
}

static void subnormal_weights(int threads) {
    enum { SIDE = 256 };
    workload ways[] = {make_workload(SIDE, 1), make_workload(SIDE, FLT_MIN / 4),
                       make_workload(SIDE, FLT_MIN / 4)};
    ways[2].context.flush_denormal = true;
    for (int i = 0; i < 3; i++) ways[i].context.threads = threads;
    double times[3];
    time_in_turns(ways, 3, times);
    printf("%8d %14.1f %14.1f %14.1f %14.2f\n", threads, times[0], times[1], times[2],
           times[2] / times[0]);

    const float *kept = ways[1].out.data;
    const float *flushed = ways[2].out.data;
    for (int i = 0; i < SIDE * SIDE; i++)
        require(kept[i] > 0 && flushed[i] == 0, "a thread did not follow flush_denormal");
    for (int i = 0; i < 3; i++) free_workload(&ways[i]);
}

int main(void) {
    mf_info info;
    check(mf_get_info(NULL, &info));
    printf("%s, %s kernels, f32\n", info.cpu, info.kernels);
    beside_openmp(info.threads);
    many_callers(info.threads);
    printf("\nSubnormal weights in a 256x256 product: us\n");
    printf("%8s %14s %14s %14s %14s\n", "threads", "normal", "subnormal", "flushed",
           "flushed/normal");
    subnormal_weights(1);
    if (info.threads > 1) subnormal_weights(info.threads);
    return EXIT_SUCCESS;
}
