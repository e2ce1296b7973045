/* The cost of one call: a 4x4x4 f32 product through mf_mm, and through a plan. */
#include "clock.h"
#include "require.h"

#include <matfuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 4, ELEMENTS = SIZE * SIZE, CALLS = 20000, ROUNDS = 201 };

typedef struct {
    _Alignas(64) float left[ELEMENTS];
    float right[ELEMENTS];
    float result[ELEMENTS];
    mf_tensor a, b, out;
    mf_plan *plan;
} product;

static void call_operator(product *p) {
    for (int i = 0; i < CALLS; i++) check(mf_mm(NULL, &p->out, &p->a, &p->b));
}

static void call_plan(product *p) {
    for (int i = 0; i < CALLS; i++) check(mf_plan_run(p->plan, p->result, p->left, p->right, NULL));
}

static const struct {
    const char *name;
    void (*call)(product *p);
} ways[] = {{"mf_mm", call_operator}, {"mf_plan_run", call_plan}};
enum { WAYS = sizeof ways / sizeof *ways };

/* The operands are small integers, so the sums are exact. */
static bool result_is_right(const product *p) {
    for (int row = 0; row < SIZE; row++)
        for (int column = 0; column < SIZE; column++) {
            float sum = 0;
            for (int i = 0; i < SIZE; i++)
                sum += p->left[row * SIZE + i] * p->right[i * SIZE + column];
            if (p->result[row * SIZE + column] != sum) return false;
        }
    return true;
}

int main(void) {
    static product p;
    for (int i = 0; i < ELEMENTS; i++) {
        p.left[i] = (float)(i + 1);
        p.right[i] = (float)(i * i % 11 - 5);
    }
    p.a = mf_wrap(p.left, MF_F32, MF_SHAPE(SIZE, SIZE));
    p.b = mf_wrap(p.right, MF_F32, MF_SHAPE(SIZE, SIZE));
    p.out = mf_wrap(p.result, MF_F32, MF_SHAPE(SIZE, SIZE));
    check(mf_plan_create(NULL, &p.plan, &p.out, &p.a, &p.b, NULL));

    static double nanoseconds[WAYS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int way = 0; way < WAYS; way++) {
            memset(p.result, 0xff, sizeof p.result);
            double start = now();
            ways[way].call(&p);
            nanoseconds[way][round] = (now() - start) * 1e9 / CALLS;
            if (!result_is_right(&p)) {
                fprintf(stderr, "%s gave a wrong result\n", ways[way].name);
                return EXIT_FAILURE;
            }
        }
    mf_plan_free(p.plan);

    printf("%-36s %8s %8s\n", "ns a call, 4x4x4 f32, from C", "median", "best");
    for (int way = 0; way < WAYS; way++) {
        double middle = median(nanoseconds[way], ROUNDS);
        printf("%-36s %8.1f %8.1f\n", ways[way].name, middle, nanoseconds[way][0]);
    }
    return EXIT_SUCCESS;
}
