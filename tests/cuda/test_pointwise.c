/* The pointwise operators against scalar arithmetic, and casts against the CPU's. */
#include "support/cases.h"
#include "support/gpu.h"
#include "support/mirror.h"
#include "support/pointwise_cases.h"
#include "support/random.h"

#include <math.h>
#include <string.h>

static void test_operators_agree_with_the_reference(mf_dtype dtype) {
    (void)dtype;
    mirror_calls();
    check_cases(4000, pointwise_agrees, &(pointwise_plan){small_shape, false});
    check_cases(100, pointwise_agrees, &(pointwise_plan){large_shape, false});
}

static void test_out_may_overlap_any_input(mf_dtype dtype) {
    (void)dtype;
    mirror_calls();
    check_cases(2000, pointwise_agrees, &(pointwise_plan){small_shape, true});
    check_cases(50, pointwise_agrees, &(pointwise_plan){large_shape, true});
}

static mf_status copy(const watched_call *call, mf_tensor *out) {
    return mf_copy(&call->context, out, call->inputs);
}

/* Equal bits, but for what the CPU leaves open too: NaN payloads, and the sign of an imaginary zero
 * in an `out` with flags. */
static void assert_same_parts(const mf_tensor *actual, const mf_tensor *expected) {
    const element_type *part = type_of(type_of(actual->dtype)->part);
    int64_t bytes = element_count(actual) * type_of(actual->dtype)->size;
    for (int64_t i = 0; i < bytes; i += part->size) {
        const char *ours = (char *)actual->data + i, *theirs = (char *)expected->data + i;
        double value = load(part->dtype, ours), wanted = load(part->dtype, theirs);
        bool any_sign = actual->flags && i % type_of(actual->dtype)->size && wanted == 0;
        if (memcmp(ours, theirs, (size_t)part->size) != 0 && !(isnan(value) && isnan(wanted)) &&
            !(any_sign && value == 0))
            fail_msg("part %d is %a, not %a", (int)(i / part->size), value, wanted);
    }
}

static double random_magnitude(void) {
    double value = random_real();
    return ldexp(value, (int)random_between(-28, 28));
}

static void casts_as_the_cpu_does(const void *plan) {
    const pointwise_plan *p = plan;
    shape s = p->draw_shape();
    mf_dtype from = random_type(EVERY_TYPE);
    mf_dtype to = random_one_in(3) ? from : random_type(EVERY_TYPE);
    watched_call call = {.invoke = copy};
    *call.inputs = random_operand(from, s.rank, s.sizes, random_magnitude);
    if (from != MF_C128 && random_one_in(2)) fill_with_random_bits(call.inputs);
    draw_out(&call, to, from, s.rank, s.sizes);
    if (p->overlaps) overlap_input(&call, 0);
    note_tensor("input", call.inputs);
    active_mirror = NULL;
    mf_tensor expected = run_call(&call);
    mirror_calls();
    mf_tensor result = run_call(&call);
    assert_same_parts(&result, &expected);
}

static void test_casts_have_the_bits_of_the_cpus(mf_dtype dtype) {
    (void)dtype;
    check_cases(4000, casts_as_the_cpu_does, &(pointwise_plan){small_shape, false});
    check_cases(1000, casts_as_the_cpu_does, &(pointwise_plan){small_shape, true});
    check_cases(150, casts_as_the_cpu_does, &(pointwise_plan){large_shape, false});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(test_operators_agree_with_the_reference),
        GPU_TEST(test_out_may_overlap_any_input),
        GPU_TEST(test_casts_have_the_bits_of_the_cpus),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
