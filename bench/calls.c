/* The cost of one call: a 4x4x4 f32 product through an operator and through a plan. More shapes in
 * turn than the plan cache holds show what a miss costs. */
#include "clock.h"
#include "record.h"
#include "require.h"

#include <matfuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 4, ELEMENTS = SIZE * SIZE, CALLS = 20000, ROUNDS = 201, FEW = 8, MANY = 64 };

typedef struct {
    _Alignas(64) float left[ELEMENTS];
    float right[ELEMENTS];
    float result[ELEMENTS];
    float zeros[SIZE];
    mf_tensor a, b, out, bias;
    mf_tensor shapes[MANY][3]; /* out, a and b, from 4x4x4 down to 1x1x1 */
    mf_product_options options;
    mf_plan *plan, *fused_plan;
} product;

static void call_operator(product *p) {
    for (int i = 0; i < CALLS; i++) check(mf_mm(NULL, &p->out, &p->a, &p->b));
}

static void call_plan(product *p) {
    for (int i = 0; i < CALLS; i++) check(mf_plan_run(p->plan, p->result, p->left, p->right, NULL));
}

static void call_fused(product *p) {
    for (int i = 0; i < CALLS; i++) check(mf_product(NULL, &p->out, &p->a, &p->b, &p->options));
}

static void call_fused_plan(product *p) {
    for (int i = 0; i < CALLS; i++)
        check(mf_plan_run(p->fused_plan, p->result, p->left, p->right, NULL));
}

/* The last call is the whole product. */
static void call_in_turn(product *p, int count) {
    for (int i = CALLS - 1; i >= 0; i--) {
        mf_tensor *shape = p->shapes[i & (count - 1)];
        check(mf_mm(NULL, &shape[0], &shape[1], &shape[2]));
    }
}

static void call_few(product *p) { call_in_turn(p, FEW); }
static void call_many(product *p) { call_in_turn(p, MANY); }

static mf_tensor corner(float *data, int rows, int columns) {
    return mf_wrap_strided(data, MF_F32, MF_SHAPE(rows, columns), (int64_t[]){SIZE, 1});
}

static const struct {
    const char *name;
    void (*call)(product *p);
} ways[] = {
    {"mf_mm", call_operator},
    {"mf_plan_run", call_plan},
    {"mf_product, with a bias", call_fused},
    {"mf_plan_run, with a bias", call_fused_plan},
    {"mf_mm, 8 shapes in turn", call_few},
    {"mf_mm, 64 shapes in turn", call_many},
};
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
    p.bias = mf_wrap(p.zeros, MF_F32, MF_SHAPE(SIZE));
    p.options.bias = &p.bias;
    check(mf_plan_create(NULL, &p.fused_plan, &p.out, &p.a, &p.b, &p.options));
    for (int i = 0; i < MANY; i++) {
        int m = SIZE - i % SIZE;
        int n = SIZE - i / SIZE % SIZE;
        int k = SIZE - i / ELEMENTS;
        p.shapes[i][0] = corner(p.result, m, n);
        p.shapes[i][1] = corner(p.left, m, k);
        p.shapes[i][2] = corner(p.right, k, n);
    }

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
    mf_plan_free(p.fused_plan);

    printf("%-36s %8s %8s\n", "ns a call, 4x4x4 f32, from C", "median", "best");
    for (int way = 0; way < WAYS; way++) {
        double middle = median(nanoseconds[way], ROUNDS);
        printf("%-36s %8.1f %8.1f\n", ways[way].name, middle, nanoseconds[way][0]);
        record("seconds", middle * 1e-9, "%s", ways[way].name);
    }
    return EXIT_SUCCESS;
}
