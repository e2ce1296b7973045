/* The vector headers against the portable one, which defines what they must compute. */
#include "core/compiler.h"
#include "cpu/platform/machine.h"
#include "kernels/features.h"
#include "operations.h"
#include "support/guarded.h"
#include "support/random.h"
#include "support/types.h"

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
        [OPERATION_ACCUMULATE] = "accumulate",
        [OPERATION_MAX] = "max",
        [OPERATION_MIN] = "min",
        [OPERATION_SELECT_LESS] = "select_less",
        [OPERATION_SQRT] = "sqrt",
        [OPERATION_STORE_AROUND] = "store_around",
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

static void shuffles_agree(const void *argument) {
    const pair *p = argument;
    values rows = draw_any(p);
    values real = {.f64 = {0}};
    values model = {.f64 = {0}};
    p->real->swaps(&real, &rows);
    p->model->swaps(&model, &rows);
    assert_same(p, "swap", &real, &model);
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

        p->real->pad_quietly(&real, &source, count);
        p->model->pad_quietly(&model, &source, count);
        assert_memory_equal(&real, &model, (size_t)p->real->lanes * p->real->element_bytes);
    }
    for (int count = 1; count <= p->real->lanes * p->real->element_bytes; count++) {
        values loaded = {.f64 = {0}};
        values expected = {.f64 = {0}};
        for (int i = 0; i < count; i++) guard[i - count] = (char)(random_bits() | 1);
        memcpy(&expected, guard - count, (size_t)count);
        p->real->load_bytes(&loaded, guard - count, count);
        assert_memory_equal(&loaded, &expected, sizeof loaded);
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

static const struct {
    const char *name;
    int quarters;    /* of a vector, that it reads */
    mf_dtype result; /* a floating-point type in which two NaNs count as equal, or none */
} narrow_operations[] = {
    [OPERATION_WIDEN_I8] = {"widen_8, signed", 1, MF_DTYPE_NONE},
    [OPERATION_WIDEN_U8] = {"widen_8", 1, MF_DTYPE_NONE},
    [OPERATION_WIDEN_I16] = {"widen_16, signed", 2, MF_DTYPE_NONE},
    [OPERATION_WIDEN_U16] = {"widen_16", 2, MF_DTYPE_NONE},
    [OPERATION_I8_TO_PAIRS] = {"widen_8_to_pairs, signed", 2, MF_DTYPE_NONE},
    [OPERATION_U8_TO_PAIRS] = {"widen_8_to_pairs", 2, MF_DTYPE_NONE},
    [OPERATION_I8_TO_HALVES] = {"widen_8_to_halves", 1, MF_DTYPE_NONE},
    [OPERATION_FROM_F16] = {"from_f16", 2, MF_F32},
    [OPERATION_TO_F16] = {"to_f16", 4, MF_F16},
    [OPERATION_TO_BF16] = {"to_bf16", 8, MF_DTYPE_NONE},
    [OPERATION_HAS_NAN] = {"has_nan", 8, MF_DTYPE_NONE},
    [OPERATION_LOOK_UP] = {"look_up", 8, MF_DTYPE_NONE},
    [OPERATION_NARROW_8] = {"narrow_8", 4, MF_DTYPE_NONE},
    [OPERATION_DOT_BYTE_PAIRS] = {"dot_byte_pairs", 8, MF_DTYPE_NONE},
    [OPERATION_DOT_PAIRS] = {"dot_pairs", 12, MF_DTYPE_NONE},
    [OPERATION_DOT_QUADS] = {"dot_quads", 12, MF_DTYPE_NONE},
    [OPERATION_DOT_MATRICES] = {"dot_matrices", 12, MF_DTYPE_NONE},
    [OPERATION_ZIP] = {"zip", 8, MF_DTYPE_NONE},
    [OPERATION_DOT_BF16] = {"dot_bf16", 12, MF_F32},
    [OPERATION_MIN_HALVES] = {"min_halves", 8, MF_DTYPE_NONE},
    [OPERATION_SUMS_TO_BF16] = {"sums_to_bf16", 8, MF_BF16},
    [OPERATION_STORE_HALVES] = {"store_halves", 8, MF_DTYPE_NONE},
    [OPERATION_INTERLEAVE_16] = {"interleave_16", 16, MF_DTYPE_NONE},
    [OPERATION_INTERLEAVE_8] = {"interleave_8", 16, MF_DTYPE_NONE},
    [OPERATION_STORE_BYTES] = {"store_bytes", 8, MF_DTYPE_NONE},
};

typedef struct narrow_case {
    const pair *headers;
    narrow_operation operation;
} narrow_case;

/* Limits of integers, ties of f16, and bf16 values whose products are subnormal, or round. */
static uint16_t random_half(int style) {
    static const uint16_t special[] = {0,      1,      0x7f,   0x80,   0x1000, 0x2000,
                                       0x3000, 0x477f, 0x7c00, 0x7f7f, 0x7f80, 0x7fff,
                                       0x8000, 0x8080, 0xf000, 0xffff};
    uint16_t bits = (uint16_t)random_bits();
    if (style == 0) return bits;
    if (style == 1) return special[bits % MF_COUNT(special)];
    if (style == 2) return random_one_in(2) ? (bits & 0x81ff) | 0x1f00 : bits & 0x81ff;
    return style == 3         ? (bits & 0x87ff) | 0x3c00
           : random_one_in(2) ? bits & 0xf000
                              : (bits & 0x8fff) + 0x3200;
}

/* The operands end at an inaccessible page. */
static void narrow_operations_agree(const void *argument) {
    const narrow_case *c = argument;
    int lanes = c->headers->real->lanes;
    int64_t count = narrow_operations[c->operation].quarters * lanes / 2;
    uint16_t *operands = (uint16_t *)guarded_allocate(2 * count, 2, AT_END, 0);
    int style = random_index(5);
    for (int64_t i = 0; i < count; i++) operands[i] = random_half(style);
    values real = {.f64 = {0}};
    values model = {.f64 = {0}};
    c->headers->real->narrow(c->operation, &real, operands);
    c->headers->model->narrow(c->operation, &model, operands);
    guarded_release_all();

    mf_dtype dtype = narrow_operations[c->operation].result;
    int size = dtype == MF_F16 || dtype == MF_BF16 ? 2 : 4;
    for (int offset = 0; offset < 4 * lanes; offset += size) {
        const char *a = (char *)&real + offset, *b = (char *)&model + offset;
        if (memcmp(a, b, (size_t)size) != 0 &&
            !(dtype && isnan(load(dtype, a)) && isnan(load(dtype, b))))
            fail_msg("%s: element %d differs from the portable header's",
                     narrow_operations[c->operation].name, offset / size);
    }
}

static void compare_narrow(const pair *headers, narrow_operation operation) {
    for_each_case(2000, narrow_operations_agree, &(narrow_case){headers, operation});
}

static void compare(const char *name, bool supported, const pair types[2]) {
    if (!supported) {
        print_message("The %s header did not run: this CPU lacks the set.\n", name);
        return;
    }
    for (const pair *p = types; p < types + 2; p++) {
        assert_int_equal(p->real->lanes, p->model->lanes);
        for_each_case(500, lane_operations_agree, p);
        for_each_case(10, shuffles_agree, p);
        for_each_case(50, sums_agree, p);
        for_each_case(50, sums_share_one_order, p);
        for_each_case(10, partial_accesses_agree, p);
    }
    for (narrow_operation operation = 0; operation <= OPERATION_DOT_PAIRS; operation++)
        compare_narrow(&types[0], operation);
    print_message("The %s header ran on this CPU.\n", name);
}

static void compare_dot(const pair *headers, narrow_operation operation, bool supported) {
    if (supported) compare_narrow(headers, operation);
    print_message("vector_%s %s.\n", narrow_operations[operation].name,
                  supported ? "ran on this CPU" : "did not run: this CPU lacks it");
}

#if defined(__x86_64__)

static void test_avx2(void **state) {
    (void)state;
    const pair types[] = {{&avx2_f32, &portable_avx2_f32}, {&avx2_f64, &portable_avx2_f64}};
    compare("AVX2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), types);
    compare_dot(types, OPERATION_DOT_QUADS, mf_machine_get()->features & MF_FEATURE_AVX_VNNI);
}

static void test_avx512(void **state) {
    (void)state;
    const pair types[] = {{&avx512_f32, &portable_avx512_f32}, {&avx512_f64, &portable_avx512_f64}};
    bool supported = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                     __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    compare("AVX-512", supported, types);
    for (narrow_operation each = OPERATION_SUMS_TO_BF16; each <= OPERATION_STORE_BYTES; each++)
        compare_dot(types, each, supported);
    compare_dot(types, OPERATION_DOT_QUADS, supported && __builtin_cpu_supports("avx512vnni"));
    for (narrow_operation each = OPERATION_DOT_BF16; each <= OPERATION_MIN_HALVES; each++)
        compare_dot(types, each, supported && __builtin_cpu_supports("avx512bf16"));
}

static const struct CMUnitTest tests[] = {cmocka_unit_test(test_avx2),
                                          cmocka_unit_test(test_avx512)};

#else

static void test_neon(void **state) {
    (void)state;
    const pair types[] = {{&neon_f32, &portable_neon_f32}, {&neon_f64, &portable_neon_f64}};
    compare("NEON", true, types);
    compare_dot(types, OPERATION_DOT_QUADS, mf_machine_get()->features & MF_FEATURE_DOT_PRODUCT);
    for (narrow_operation each = OPERATION_DOT_MATRICES; each <= OPERATION_ZIP; each++)
        compare_dot(types, each, mf_machine_get()->features & MF_FEATURE_I8MM);
}

static const struct CMUnitTest tests[] = {cmocka_unit_test(test_neon)};

#endif

int main(void) { return cmocka_run_group_tests(tests, NULL, NULL); }
