/* Random products of every type, shape, layout and epilogue, on every instruction set. */
#include "support/contexts.h"
#include "support/reference.h"
#include "support/testing.h"

#include <math.h>

static void check_on_every_set(product_case *c) {
    expectation expected = reference(c);
    set_list sets = sets_under_test();
    for (int i = 0; i < sets.count; i++) {
        c->context.isa = sets.isas[i];
        outcome result = run_case(c);
        assert_as_expected(&result, &expected);
    }
}

static void agrees(const void *family) {
    product_case c = random_case(family, 0);
    check_on_every_set(&c);
}

static void test_products_agree_with_the_reference(void **state) {
    (void)state;
    check_families(1, agrees);
}

static void agrees_in_spite_of_overlap(const void *family) {
    product_case c = random_case(family, 0);
    overlap_out(&c);
    check_on_every_set(&c);
}

static void test_out_may_overlap_any_input(void **state) {
    (void)state;
    check_families(3, agrees_in_spite_of_overlap);
}

/* A kernel that pads with zeros, or repeats an element to fill a vector, makes NaN of these. */
static void keeps_special_values_in_place(const void *family) {
    product_case c = random_case(family, CASE_NO_ACTIVATION | CASE_FLOATING);
    add_special_values(&c);
    check_on_every_set(&c);
}

static void test_nan_and_infinity_reach_only_their_own_results(void **state) {
    (void)state;
    check_families(6, keeps_special_values_in_place);
}

/* A bound that a lost term fits in would make the tests above say little. */
static void bound_shows_a_lost_term(const void *family) {
    product_case c = random_case(family, CASE_NO_ACTIVATION | CASE_FLOATING);
    if (!c.exact || c.packing.quantize) return;
    c.alpha = (mf_scalar){0};
    c.step_count = 0;
    for (int input = INPUT_FIRST_EXTRA; input < INPUT_COUNT; input++)
        c.inputs[input] = (mf_tensor){0};
    const complex_estimate *expected = reference(&c).estimates;
    for (int64_t i = element_count(&c.out) - 1; i >= 0; i--)
        if (fabs(expected[i].re.value) < 1000)
            assert_true(expected[i].re.error < EXACT_STEP * EXACT_STEP / 2);
}

static void test_the_reference_is_tight_for_exact_sums(void **state) {
    (void)state;
    check_families(10, bound_shows_a_lost_term);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_products_agree_with_the_reference),
        TEST(test_out_may_overlap_any_input),
        TEST(test_nan_and_infinity_reach_only_their_own_results),
        TEST(test_the_reference_is_tight_for_exact_sums),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
