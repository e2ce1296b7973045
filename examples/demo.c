/* Runs the first feed-forward layer of BERT-base, y = gelu(x @ w.T + b), as one fused product with
 * a packed weight. Checks every value against double precision, and prints the speed. */
#include <matfuse.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TOKENS = 128, INPUTS = 768, OUTPUTS = 3072 };
static const double tolerance = 1e-5;
static const double timing_seconds = 0.5;

static float xs[TOKENS][INPUTS], ws[OUTPUTS][INPUTS], bs[OUTPUTS], ys[TOKENS][OUTPUTS];

static void require(mf_status status) {
    if (status == MF_OK) return;
    fprintf(stderr, "%s\n", mf_error_message());
    exit(EXIT_FAILURE);
}

/* Fills with values from -scale to scale, the same on every run. */
static void randomize(float *values, int count, float scale) {
    static uint32_t state = 1;
    for (int i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = ((float)state * 0x1p-31F - 1) * scale;
    }
}

static double largest_error(void) {
    double largest = 0;
    for (int token = 0; token < TOKENS; token++)
        for (int output = 0; output < OUTPUTS; output++) {
            double sum = bs[output];
            for (int i = 0; i < INPUTS; i++) sum += (double)xs[token][i] * ws[output][i];
            double error = fabs(ys[token][output] - sum * erfc(-sum / sqrt(2)) / 2);
            if (isnan(error) || error > largest) largest = error;
        }
    return largest;
}

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(void) {
    for (int i = 0; i < TOKENS; i++) randomize(xs[i], INPUTS, 1);
    for (int i = 0; i < OUTPUTS; i++) randomize(ws[i], INPUTS, 0.1F);
    randomize(bs, OUTPUTS, 1);

    mf_info info;
    require(mf_get_info(NULL, &info));
    printf("matfuse %s on %s: %s kernels, %d thread(s)\n", mf_version(), info.cpu, info.kernels,
           info.threads);
    printf("y = gelu(x @ w.T + b) in f32, with x (%d, %d) and w (%d, %d)\n", TOKENS, INPUTS,
           OUTPUTS, INPUTS);

    mf_tensor x = mf_wrap(xs, MF_F32, MF_SHAPE(TOKENS, INPUTS));
    mf_tensor w = mf_wrap(ws, MF_F32, MF_SHAPE(OUTPUTS, INPUTS));
    mf_tensor b = mf_wrap(bs, MF_F32, MF_SHAPE(OUTPUTS));
    mf_tensor y = mf_wrap(ys, MF_F32, MF_SHAPE(TOKENS, OUTPUTS));
    mf_linear_options epilogue = {.bias = &b, .activation = MF_GELU};
    mf_tensor packed;
    require(mf_pack(NULL, &packed, &w, NULL));

    int calls = 0;
    double start = now();
    do {
        require(mf_linear(NULL, &y, &x, &packed, &epilogue));
        calls++;
    } while (now() - start < timing_seconds);
    double seconds = (now() - start) / calls;
    mf_free(&packed);

    double error = largest_error();
    bool correct = error <= tolerance;
    printf("check: %s, largest error %.1e against double precision (limit %.0e)\n",
           correct ? "correct" : "WRONG", error, tolerance);
    printf("speed: %.2f ms a call, %.1f GFLOP/s (mean of %d calls)\n", seconds * 1e3,
           2.0 * TOKENS * INPUTS * OUTPUTS / seconds / 1e9, calls);
    return correct ? EXIT_SUCCESS : EXIT_FAILURE;
}
