/* What a fused epilogue adds to a linear layer of 128 x 3072 x 768 in f32. The forms take turns,
 * and each cost is the median, over the turns, of its time over the bare product's.
 * Usage: epilogues [TURNS] */
#include "clock.h"
#include "record.h"
#include "require.h"

#include <matfuse.h>
#include <stdio.h>

enum { M = 128, N = 3072, K = 768, TURNS = 101, FORMS = 5 };

static mf_tensor matrix(int64_t rows, int64_t columns) {
    mf_tensor made;
    check(mf_empty(NULL, &made, MF_F32, MF_SHAPE(rows, columns)));
    for (int64_t i = 0; i < rows * columns; i++)
        ((float *)made.data)[i] = (float)(i % 61 - 30) / 64;
    return made;
}

static void compare(int turns, int threads, const char *kind, const mf_tensor *weight) {
    mf_context context = {.threads = threads};
    mf_tensor x = matrix(M, K);
    mf_tensor y = matrix(M, N);
    mf_tensor bias = matrix(1, N);
    mf_tensor residual = matrix(M, N);
    static const char *const names[FORMS] = {"", "bias", "ReLU", "residual", "all three"};
    const mf_linear_options forms[FORMS] = {
        {0},
        {.bias = &bias},
        {.activation = MF_RELU},
        {.residual = &residual},
        {.bias = &bias, .activation = MF_RELU, .residual = &residual},
    };
    double ratios[FORMS][TURNS];
    for (int turn = 0; turn < turns; turn++) {
        double seconds[FORMS];
        for (int i = 0; i < FORMS; i++) {
            int form = (turn + i) % FORMS;
            double start = now();
            check(mf_linear(&context, &y, &x, weight, &forms[form]));
            seconds[form] = now() - start;
        }
        for (int form = 1; form < FORMS; form++) ratios[form][turn] = seconds[form] / seconds[0];
    }
    printf("%d thread(s), %-8s", threads, kind);
    for (int form = 1; form < FORMS; form++) {
        double added = median(ratios[form], turns) - 1;
        printf("  %s %+.1f%%", names[form], 100 * added);
        record(names[form], added, "%s, %d thread(s)", kind, threads);
    }
    printf("\n");
    mf_free(&x);
    mf_free(&y);
    mf_free(&bias);
    mf_free(&residual);
}

int main(int count, char **arguments) {
    require(count <= 2, "usage: epilogues [TURNS]");
    int turns = count == 2 ? require_count("TURNS", arguments[1], TURNS) : TURNS;
    mf_tensor weight = matrix(N, K);
    mf_tensor packed;
    check(mf_pack(NULL, &packed, &weight, NULL));
    for (int threads = 1; threads <= 2; threads++) {
        compare(turns, threads, "packed", &packed);
        compare(turns, threads, "unpacked", &weight);
    }
    mf_free(&weight);
    mf_free(&packed);
    return EXIT_SUCCESS;
}
