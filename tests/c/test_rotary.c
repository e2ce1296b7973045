/* The rotary embedding, on every instruction set. Its roundings are fixed, so it is checked
 * exactly.
 */
#include "support/cases.h"
#include "support/contexts.h"
#include "support/operators.h"
#include "support/random.h"
#include "support/testing.h"
#include "support/watched.h"

#include <math.h>

enum { INPUT, COS, SIN, ROTARY_TYPES = F32_AND_F64 | HALF_TYPES };

typedef struct rotary_case {
    watched_call call;
    bool interleaved;
} rotary_case;

static mf_status invoke(const watched_call *call, mf_tensor *out) {
    const mf_tensor *in = call->inputs;
    mf_rotary_options options = {.interleaved = ((const rotary_case *)call)->interleaved};
    return mf_rotary_embedding(&call->context, out, &in[INPUT], &in[COS], &in[SIN], &options);
}

static mf_tensor random_table(mf_dtype dtype, shape s, int64_t length) {
    int leading = random_one_in(3) ? s.rank - 1 : shrink_shape(s.rank - 1, s.sizes);
    s.sizes[leading] = length;
    return random_operand(dtype, leading + 1, s.sizes, random_real);
}

static shape random_shape(bool large) {
    static const int64_t most[][3] = {{2, 1500, 5}, {40, 12, 70}, {1, 4, 5000}};
    const int64_t *limits = most[random_index(MF_COUNT(most))];
    shape s = {large ? 3 : random_one_in(30) ? MF_MAX_RANK : (int)random_between(1, 4), {0}};
    for (int axis = 0; axis < s.rank; axis++)
        s.sizes[axis] = random_between(1, large ? limits[axis] : s.rank > 4 ? 2 : 4);
    if (large && random_one_in(3)) s = boxed_shape();
    if (!large) s.sizes[s.rank - 1] = random_between(1, 40);
    if (!large && random_one_in(20)) s.sizes[random_index(s.rank)] = 0;
    s.sizes[s.rank - 1] *= 2;
    return s;
}

static rotary_case random_rotary(bool large) {
    static const char *const names[] = {"input", "cos", "sin"};
    rotary_case c = {.call.invoke = invoke, .interleaved = random_one_in(2)};
    mf_dtype dtype = random_type(ROTARY_TYPES);
    unsigned others = random_one_in(2) ? TYPE(dtype) : ROTARY_TYPES;
    shape s = random_shape(large);
    int64_t length = s.sizes[s.rank - 1] / random_between(1, 2);
    c.call.inputs[INPUT] = random_operand(dtype, s.rank, s.sizes, random_real);
    for (int i = COS; i <= SIN; i++)
        c.call.inputs[i] = random_table(random_type(others), s, length);
    draw_out(&c.call, random_type(others), dtype, s.rank, s.sizes);
    if (random_one_in(3)) overlap_input(&c.call, random_one_in(2) ? INPUT : random_index(SIN + 1));
    note("interleaved %d\n", c.interleaved);
    for (int i = INPUT; i <= SIN; i++) note_tensor(names[i], &c.call.inputs[i]);
    return c;
}

static const double *table_values(const mf_tensor *table, mf_tensor input) {
    input.sizes[input.rank - 1] = table->sizes[table->rank - 1];
    mf_tensor whole = broadcast(table, input.rank, input.sizes);
    return values_of(&whole);
}

static expectation expect(const rotary_case *c) {
    const mf_tensor *in = c->call.inputs;
    mf_dtype math = type_of(in[INPUT].dtype)->accumulator;
    int64_t length = in[INPUT].sizes[in[INPUT].rank - 1];
    int64_t half = length / 2;
    bool by_pair = in[COS].sizes[in[COS].rank - 1] == half;
    const double *x = values_of(&in[INPUT]);
    const double *cosines = table_values(&in[COS], in[INPUT]);
    const double *sines = table_values(&in[SIN], in[INPUT]);
    complex_estimate *y = temporary(element_count(&in[INPUT]), sizeof *y);
    for (int64_t i = 0; i < element_count(&in[INPUT]); i++) {
        int64_t apart = c->interleaved ? 1 : half;
        double partner = i / apart % 2 ? x[i - apart] : -x[i + apart];
        int64_t angle = !by_pair ? i : c->interleaved ? i / 2 : i / length * half + i % half;
        double own = rounded_to(math, x[i] * rounded_to(math, cosines[angle]));
        double other = rounded_to(math, partner * rounded_to(math, sines[angle]));
        y[i].re.value = rounded_to(math, own + other);
    }
    return (expectation){.estimates = y};
}

static void agrees(const void *large) {
    rotary_case c = random_rotary(*(const bool *)large);
    expectation expected = expect(&c);
    check_call_on_every_set(&c.call, &expected);
}

static void test_rotary_agrees_with_the_reference(void **state) {
    (void)state;
    check_cases(3000, agrees, &(bool){false});
    check_cases(150, agrees, &(bool){true});
}

static void survives_failed_allocations(const void *argument) {
    (void)argument;
    rotary_case c = random_rotary(false);
    int64_t requests = check_failed_allocations(&c.call, "rotary_embedding");
    assert_true(requests >= (c.call.allocates && element_count(&c.call.out)));
}

static void test_a_failed_allocation_changes_nothing(void **state) {
    (void)state;
    check_cases(200, survives_failed_allocations, NULL);
}

/* The first pair makes a quarter of a turn, and the second a half. */
static void test_known_values(mf_dtype dtype, mf_context *context) {
    mf_tensor cosines = literal(dtype, MF_SHAPE(2), VALUES(0, -1));
    mf_tensor sines = literal(dtype, MF_SHAPE(2), VALUES(1, 0));
    mf_tensor x = literal(dtype, MF_SHAPE(4), VALUES(1, 2, 3, 4));
    mf_tensor out = full(dtype, MF_SHAPE(4), 0);
    assert_ok(mf_rotary_embedding(context, &out, &x, &cosines, &sines, NULL));
    assert_values(&out, VALUES(-3, -2, 1, -4));
    assert_ok(mf_rotary_embedding(context, &x, &x, &cosines, &sines,
                                  &(mf_rotary_options){.interleaved = true}));
    assert_values(&x, VALUES(-2, 1, -3, -4));
}

static void test_refusals(void **state) {
    (void)state;
    const mf_tensor x = full(MF_F32, MF_SHAPE(2, 3, 8), 1);
    const mf_tensor table = full(MF_F32, MF_SHAPE(3, 4), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(2, 3, 8), 7);
    mf_tensor on_gpu = x;
    on_gpu.device = MF_DEVICE_CUDA;
    const struct {
        int place;
        mf_status status;
        mf_tensor tensor;
        const char *phrases[2];
    } faults[] = {
        {INPUT, MF_ERROR_TYPE, full(MF_I32, MF_SHAPE(2, 3, 8), 1), {"input", "i32"}},
        {INPUT, MF_ERROR_SHAPE, full(MF_F32, 0, NULL, 1), {"input", "1 axis"}},
        {INPUT, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(2, 3, 9), 1), {"(2, 3, 9)", "even"}},
        {INPUT, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(3, 8), 1), {"out", "(3, 8)"}},
        {INPUT, MF_ERROR_DEVICE, on_gpu, {"input", "CPU"}},
        {COS, MF_ERROR_TYPE, full(MF_C64, MF_SHAPE(4), 1), {"cos", "c64"}},
        {COS, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(3, 1), 1), {"(3, 1)", "each pair"}},
        {COS, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(2, 4), 1), {"(2, 4)", "broadcast"}},
        {SIN, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(1, 1, 1, 4), 1), {"sin", "broadcast"}},
        {SIN, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(3, 8), 1), {"(3, 8)", "same size"}},
    };
    for (int i = 0; i < MF_COUNT(faults); i++) {
        rotary_case c = {.call.inputs = {x, table, table}};
        c.call.inputs[faults[i].place] = faults[i].tensor;
        assert_refused(invoke(&c.call, &out), faults[i].status, "rotary_embedding",
                       faults[i].phrases[0], faults[i].phrases[1]);
    }
    assert_refused(mf_rotary_embedding(NULL, &out, &x, &table, NULL, NULL), MF_ERROR_VALUE,
                   "rotary_embedding", "sin", "NULL");
    assert_refused(
        mf_rotary_embedding(NULL, &(mf_tensor){.dtype = MF_I8}, &x, &table, &table, NULL),
        MF_ERROR_TYPE, "rotary_embedding", "out", "i8");
    assert_refused(
        mf_rotary_embedding(NULL, &out, &x, &table, &table, &(mf_rotary_options){.reserved[3] = 1}),
        MF_ERROR_VALUE, "rotary_embedding", "reserved");
    assert_all(&out, 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_rotary_agrees_with_the_reference),
        TEST(test_a_failed_allocation_changes_nothing),
        TYPED_TEST(test_known_values, ROTARY_TYPES),
        TEST(test_refusals),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
