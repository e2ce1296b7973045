/* The x86 vector headers against the portable one, which defines what they must compute. */
#include "core/compiler.h"
#include "operations.h"
#include "support/random.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum { MOST_LANES = 16, MOST_VALUES = MOST_LANES * MOST_LANES };

/* A header and the portable one at its width, for one type. */
typedef struct pair {
    const vector_operations *real, *model;
} pair;

typedef union values {
    float f32[MOST_VALUES];
    double f64[MOST_VALUES];
} values;

static double get(const pair *p, const values *from, int i) {
    return p->real->element_bytes == 4 ? from->f32[i] : from->f64[i];
}

static void set(const pair *p, values *to, int i, double value) {
    if (p->real->element_bytes == 4)
        to->f32[i] = (float)value;
    else
        to->f64[i] = value;
}

/* Special values are common enough here to meet each other in a lane. */
static values draw_any(const pair *p) {
    static const double special[] = {0,       1,       INFINITY,     NAN,         FLT_MAX,
                                     DBL_MAX, FLT_MIN, FLT_TRUE_MIN, DBL_TRUE_MIN};
    values drawn = {.f64 = {0}};
    for (int i = 0; i < MOST_VALUES; i++) {
        double value = random_real();
        if (random_one_in(3)) value = copysign(special[random_index(MF_COUNT(special))], value);
        set(p, &drawn, i, value);
    }
    return drawn;
}

/* Equal bits everywhere, NaN payloads aside. */
static void assert_same(const pair *p, const char *name, const values *real, const values *model) {
    for (int i = 0; i < MOST_VALUES; i++) {
        double a = get(p, real, i);
        double b = get(p, model, i);
        if ((isnan(a) && isnan(b)) || (a == b && !signbit(a) == !signbit(b))) continue;
        fail_msg("%s: element %d is %a, and %a in the portable header", name, i, a, b);
    }
}

static void lane_operations_agree(const void *argument) {
    static const char *const names[] = {
        [OPERATION_SPLAT] = "splat",
        [OPERATION_MULTIPLY_ADD] = "multiply_add",
        [OPERATION_MAX] = "max",
        [OPERATION_MIN] = "min",
        [OPERATION_SELECT_LESS] = "select_less",
        [OPERATION_SQRT] = "sqrt",
    };
    const pair *p = argument;
    values operands = draw_any(p);
    for (int operation = 0; operation < MF_COUNT(names); operation++) {
        values real = {.f64 = {0}};
        values model = {.f64 = {0}};
        p->real->by_lane((lane_operation)operation, &real, &operands);
        p->model->by_lane((lane_operation)operation, &model, &operands);
        assert_same(p, names[operation], &real, &model);
    }
}

static void transposes_agree(const void *argument) {
    const pair *p = argument;
    values rows = draw_any(p);
    values real = {.f64 = {0}};
    values model = {.f64 = {0}};
    p->real->transpose(&real, &rows);
    p->model->transpose(&model, &rows);
    assert_same(p, "transpose", &real, &model);
}

/* Each header adds in its own order, so the terms are integers, whose sums are exact. */
static void sums_agree(const void *argument) {
    const pair *p = argument;
    values terms = {.f64 = {0}};
    for (int i = 0; i < 4 * p->real->lanes; i++)
        set(p, &terms, i, (double)random_between(-100000, 100000));
    values real = {.f64 = {0}};
    values model = {.f64 = {0}};
    p->real->sum_four(&real, &terms);
    p->model->sum_four(&model, &terms);
    assert_same(p, "sum_four", &real, &model);
}

/* A value's sum must not depend on which of the four it is, even when the sum rounds. */
static void sums_share_one_order(const void *argument) {
    const pair *p = argument;
    int lanes = p->real->lanes;
    values terms = {.f64 = {0}};
    for (int lane = 0; lane < lanes; lane++) {
        double term = ldexp(random_real(), random_index(8));
        for (int i = 0; i < 4; i++) set(p, &terms, i * lanes + lane, term);
    }
    values sums = {.f64 = {0}};
    p->real->sum_four(&sums, &terms);
    for (int i = 1; i < 4; i++) assert_true(get(p, &sums, i) == get(p, &sums, 0));
}

/* For every count. The last access ends at `guard`, so one that passes its mask faults. */
static void check_partial_access(const pair *p, char *guard) {
    for (int count = 1; count <= p->real->lanes; count++) {
        values source = draw_any(p);
        values real = draw_any(p);
        values model = real;
        p->real->store_first(&real, &source, count);
        p->model->store_first(&model, &source, count);
        assert_same(p, "store_first", &real, &model);

        char *last = guard - (ptrdiff_t)count * p->real->element_bytes;
        p->real->store_first(last, &source, count);
        p->real->load_first(&real, last, count);
        p->model->load_first(&model, &source, count);
        assert_same(p, "load_first", &real, &model);
    }
}

static void partial_accesses_agree(const void *argument) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);
    check_partial_access(argument, pages + page);
    assert_int_equal(munmap(pages, 2 * page), 0);
}

static void compare(const char *name, bool supported, const pair types[2]) {
    if (!supported) {
        print_message("The %s header did not run: this CPU lacks the set.\n", name);
        return;
    }
    for (const pair *p = types; p < types + 2; p++) {
        assert_int_equal(p->real->lanes, p->model->lanes);
        for_each_case(500, lane_operations_agree, p);
        for_each_case(10, transposes_agree, p);
        for_each_case(50, sums_agree, p);
        for_each_case(50, sums_share_one_order, p);
        for_each_case(10, partial_accesses_agree, p);
    }
    print_message("The %s header ran on this CPU.\n", name);
}

static void test_avx2(void **state) {
    (void)state;
    compare("AVX2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"),
            (pair[]){{&avx2_f32, &portable_avx2_f32}, {&avx2_f64, &portable_avx2_f64}});
}

static void test_avx512(void **state) {
    (void)state;
    bool supported = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                     __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    compare("AVX-512", supported,
            (pair[]){{&avx512_f32, &portable_avx512_f32}, {&avx512_f64, &portable_avx512_f64}});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_avx2), cmocka_unit_test(test_avx512)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
