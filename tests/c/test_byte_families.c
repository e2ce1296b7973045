/* Every family for bytes that this CPU can run. Other tests meet only the fastest of a set, so
 * these hide the CPU's features from the library, the newest first. */
#include "cpu/platform/sets.h"
#include "support/coded.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/reference.h"
#include "support/testing.h"

#include <string.h>

/* A set's families, the fastest first. A model needs no feature. */
static const struct ranked {
    mf_isa isa;
    uint32_t features;
    const char *plain, *blocks;
} ranks[] = {
    {MF_ISA_PORTABLE, 0, "i16-pairs", "block-pairs"},
    {MF_ISA_AVX2, MF_FEATURE_AVX_VNNI, "byte-quads", "block-quads"},
    {MF_ISA_AVX2, 0, "i16-pairs", "block-pairs"},
    {MF_ISA_AVX512, MF_FEATURE_VNNI, "byte-quads", "block-quads"},
    {MF_ISA_AVX512, 0, "i16-pairs", "block-pairs"},
    {MF_ISA_NEON, MF_FEATURE_DOT_PRODUCT | MF_FEATURE_I8MM, "byte-matrices", "block-matrices"},
    {MF_ISA_NEON, MF_FEATURE_DOT_PRODUCT, "byte-quads", "block-quads"},
    {MF_ISA_NEON, 0, "i16-pairs", "block-pairs"},
};

static const mf_machine *own;
static const struct ranked *under_test;

static bool can_run(const struct ranked *rank) {
    set_list sets = byte_sets_under_test();
    for (int i = 0; i < sets.count; i++)
        if (sets.isas[i] == rank->isa)
            return is_model_build() ? rank->features : !(rank->features & ~own->features);
    return false;
}

/* Runs a check on each rank in turn, on a CPU that has only that rank's features for bytes. */
static void on_each_rank(void (*check)(const mf_context *context)) {
    static mf_machine lesser;
    for (under_test = ranks; under_test < ranks + MF_COUNT(ranks); under_test++) {
        if (!can_run(under_test)) continue;
        lesser = *own;
        lesser.features &= ~BYTE_FEATURES | under_test->features;
        atomic_store(&mf_machine_known, &lesser);
        note("isa %d, %s\n", (int)under_test->isa, under_test->plain);
        check(&(mf_context){.isa = under_test->isa});
        finish_case();
    }
    atomic_store(&mf_machine_known, own);
}

static void takes_its_families(const mf_context *context) {
    const mf_kernel_set *set = mf_cpu_kernel_set(context, MF_ISA_BEST);
    assert_string_equal(mf_find_family(set, MF_I8, true)->name, under_test->plain);
    assert_string_equal(mf_find_block_family(set)->name, under_test->blocks);
    print_message("%s: %s and %s run%s.\n", set->name, under_test->plain, under_test->blocks,
                  is_model_build() ? " on a model" : "");
}

static void test_a_cpu_takes_the_fastest_families_that_it_has(void **state) {
    (void)state;
    on_each_rank(takes_its_families);
}

/* The plan cache does not expect a CPU to change, so each case makes a plan of its own. */
static void agrees(const void *family) {
    product_case c = random_case(family, CASE_BYTES);
    c.context.isa = under_test->isa;
    c.form = CALL_PLANNED;
    expectation expected = reference(&c);
    outcome result = run_case(&c);
    assert_as_expected(&result, &expected);
}

static void agrees_in_every_shape(const mf_context *context) {
    (void)context;
    check_families(8, agrees);
}

static void test_random_products_agree_with_the_reference(void **state) {
    (void)state;
    on_each_rank(agrees_in_every_shape);
}

static mf_tensor rounded_product(mf_isa isa, const mf_tensor *inputs, const coded_weight *codes) {
    const mf_context context = {.isa = isa, .reproducible = true};
    mf_tensor packed = {0};
    mf_tensor out = full(MF_F32, MF_SHAPE(inputs->sizes[0], codes->n), 0);
    assert_ok(pack_coded(&context, &packed, codes, MF_QUANTIZE_INT8));
    assert_ok(mf_linear(&context, &out, inputs, &packed, NULL));
    mf_free(&packed);
    return out;
}

/* The cases are small, so that even a slow build meets every kind of code. Their rows are enough
 * to be taken four at once, with any number left over. */
static void has_the_portable_bits(const void *argument) {
    (void)argument;
    int64_t n = random_between(1, 40);
    coded_weight codes = random_coded_weight(n, random_between(1, 100));
    int64_t m = random_between(4, 11);
    mf_tensor inputs = random_dense(MF_F32, MF_SHAPE(m, codes.k));
    mf_tensor out = rounded_product(under_test->isa, &inputs, &codes);
    mf_tensor expected = rounded_product(MF_ISA_PORTABLE, &inputs, &codes);
    assert_same_bits(&out, &expected);
}

static void agrees_in_every_format(const mf_context *context) {
    if (context->isa != MF_ISA_PORTABLE) check_property(100, has_the_portable_bits, NULL);
}

static void test_int8_inputs_give_the_bits_of_the_portable_kernels(void **state) {
    (void)state;
    on_each_rank(agrees_in_every_format);
}

/* Two tiles and a row, against a weight that is large enough to be streamed. It has a ragged
 * panel, and a last block whose steps end in the middle of a round and of a word. */
enum { ROWS = 13, OUTPUTS = 254, INPUTS = 2048 + 53 };

static int8_t x[ROWS][INPUTS], weight[OUTPUTS][INPUTS];
static int32_t sums[ROWS][OUTPUTS];
static mf_tensor stored;

static void draw_factors(void) {
    mf_tensor rows = mf_wrap(x, MF_I8, MF_SHAPE(ROWS, INPUTS));
    mf_tensor outputs = mf_wrap(weight, MF_I8, MF_SHAPE(OUTPUTS, INPUTS));
    fill_with_random_bits(&rows);
    fill_with_random_bits(&outputs);
    for (int i = 0; i < ROWS * OUTPUTS; i++)
        for (int p = 0; p < INPUTS; p++)
            sums[i / OUTPUTS][i % OUTPUTS] += x[i / OUTPUTS][p] * weight[i % OUTPUTS][p];
    mf_tensor packed = {0};
    assert_ok(mf_pack(NULL, &packed, &outputs, NULL));
    assert_ok(mf_save_packed(NULL, &stored, &packed));
    mf_free(&packed);
}

static void multiplies_the_stored_weight(const mf_context *context) {
    mf_tensor packed = {0};
    assert_ok(mf_load_packed(context, &packed, stored.data, stored.sizes[0]));
    mf_tensor b = mf_transpose(&packed, 0, 1);
    for (int64_t m = 1; m <= ROWS; m++) {
        mf_tensor a = mf_wrap(x, MF_I8, MF_SHAPE(m, INPUTS));
        mf_tensor out = full(MF_I32, MF_SHAPE(m, OUTPUTS), 0);
        mf_tensor expected = mf_wrap(sums, MF_I32, MF_SHAPE(m, OUTPUTS));
        mf_plan *plan = NULL;
        assert_ok(mf_plan_create(context, &plan, &out, &a, &b, NULL));
        assert_ok(mf_plan_run(plan, out.data, a.data, b.data, NULL));
        mf_plan_free(plan);
        assert_same_bits(&out, &expected);
    }
    mf_free(&packed);
}

static void test_a_weight_that_one_family_stored_is_streamed_by_all(void **state) {
    (void)state;
    draw_factors();
    on_each_rank(multiplies_the_stored_weight);
    mf_free(&stored);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_cpu_takes_the_fastest_families_that_it_has),
        TEST(test_random_products_agree_with_the_reference),
        TEST(test_int8_inputs_give_the_bits_of_the_portable_kernels),
        TEST(test_a_weight_that_one_family_stored_is_streamed_by_all),
    };
    prepare_tests();
    own = mf_machine_get();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
