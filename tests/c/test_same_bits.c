/* The promises about bits: what a result does not depend on. */
#include "core/arithmetic.h"
#include "core/stage.h"
#include "cpu/platform/machine.h"
#include "support/cases.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/testing.h"

#include <string.h>

enum { WEIGHT_TYPES = F32_AND_F64 | TYPE(MF_BF16) | TYPE(MF_I8) };

static void assert_gives(const product_case *c, const outcome *expected) {
    outcome result = run_case(c);
    assert_same_outcome(&result, expected);
}

/* A case on one thread and one of the sets, with sums whose order shows. */
static product_case draw(const void *family, int needs) {
    product_case c = random_case(family, needs | CASE_INEXACT);
    set_list sets = sets_under_test();
    c.context.isa = sets.isas[current_seed() % (uint64_t)sets.count];
    c.context.threads = 1;
    /* The library lays an allocated result out itself, and a layout may change the sums. */
    if (c.form == CALL_ALLOCATING) c.form = CALL_FILLING;
    return c;
}

static void ignores_threads_and_alignment(const void *family) {
    product_case c = draw(family, 0);
    outcome expected = run_case(&c);
    for (int run = 0; run < 3; run++) {
        product_case moved = moved_case(&c, false);
        do randomize_threads(&moved.context);
        while (moved.context.threads == 1);
        if (run == 0) moved.context.executor = serial_executor;
        moved.own_allocator = random_one_in(2);
        assert_gives(&moved, &expected);
    }
}

static void test_threads_alignment_and_the_run_do_not_matter(void **state) {
    (void)state;
    check_families(6, ignores_threads_and_alignment);
}

/* The test above says nothing of threads unless its larger shapes are in fact split. */
static void test_the_large_families_use_threads(void **state) {
    (void)state;
    static const char *const names[] = {"skinny", "long sums", "large", "wide", "large batches"};
    for (int i = 0; i < MF_COUNT(names); i++) {
        const shape_family *family = shape_families;
        while (strcmp(family->name, names[i]) != 0) family++;
        int64_t uses = executor_uses();
        for (int seed = 1; seed <= family->cases / 6 && executor_uses() == uses; seed++) {
            random_seed((uint64_t)seed);
            product_case c = draw(family, 0);
            c.context.threads = 4;
            c.context.executor = serial_executor;
            run_case(&c);
            finish_case();
        }
        if (executor_uses() == uses) fail_msg("no case of \"%s\" was split", names[i]);
    }
}

/* The features stay. Returns the machine to put back. */
static const mf_machine *tune_for_other_maker(int64_t l2_bytes) {
    static mf_machine other;
    const mf_machine *own = mf_machine_get();
    other = *own;
    other.tuning = mf_find_tuning("AuthenticAMD", own->tuning.rowwise_rows ? 0 : 0x1a);
    other.tuning.fetch = own->tuning.fetch ^ (MF_FETCH_MANY | MF_FETCH_FEW);
    other.l2_bytes = l2_bytes;
    atomic_store(&mf_machine_known, &other);
    return own;
}

/* So small an L2 also takes small cases down the paths for those that come from memory. */
static void ignores_the_machine(const void *family) {
    product_case c = draw(family, 0);
    outcome expected = run_case(&c);
    const mf_machine *own = tune_for_other_maker(1024 << random_index(8));
    outcome result = run_case(&c);
    atomic_store(&mf_machine_known, own);
    assert_same_outcome(&result, &expected);
}

static void test_the_caches_and_the_maker_do_not_matter(void **state) {
    (void)state;
    check_families(6, ignores_the_machine);
}

/* Its tiles prefetch, which those of a batch in the caches do not. */
static void test_a_batch_from_memory_has_the_same_bits(mf_dtype dtype, mf_context *context) {
    for (int64_t m = 9; m <= 16; m++) {
        for (int64_t n = 3 + m % 4; n <= 70; n += 7) {
            mf_tensor a = random_dense(dtype, MF_SHAPE(8, m, 20));
            mf_tensor b = random_dense(dtype, MF_SHAPE(8, 20, n));
            mf_tensor bias = random_dense(dtype, MF_SHAPE(n));
            mf_product_options options = {.bias = n % 2 ? &bias : NULL};
            mf_tensor expected = full(dtype, MF_SHAPE(8, m, n), 0);
            mf_tensor result = full(dtype, MF_SHAPE(8, m, n), 0);
            assert_ok(mf_product(context, &expected, &a, &b, &options));
            const mf_machine *own = tune_for_other_maker(1024);
            mf_status status = mf_product(context, &result, &a, &b, &options);
            atomic_store(&mf_machine_known, own);
            assert_ok(status);
            assert_same_bits(&result, &expected);
        }
    }
}

/* Narrows the axis that is `back` from the end, unless the tensor is broadcast along it. */
static void narrow(mf_tensor *tensor, int back, int64_t first, int64_t count) {
    int axis = tensor->rank - back;
    if (!is_given(tensor) || axis < 0 || tensor->sizes[axis] == 1) return;
    uint32_t flags = tensor->flags;
    *tensor = mf_slice(tensor, axis, first, first + count, 1);
    assert_true(tensor->dtype != MF_DTYPE_INVALID && tensor->flags == flags);
}

/* Computes some rows, or some matrices of the batch, without the others. */
static void check_parts(product_case *c) {
    c->inputs[INPUT_AMAX] = (mf_tensor){0};
    mf_tensor whole = run_case(c).out;
    if (element_count(&whole) == 0) return;
    bool by_vector = c->inputs[INPUT_B].rank == 1;
    int row_back = by_vector ? 1 : 2;
    for (int run = 0; run < 3; run++) {
        int back = random_one_in(4) ? (int)random_between(row_back, whole.rank) : row_back;
        int64_t size = whole.sizes[whole.rank - back];
        int64_t most = run == 0 ? 1 : run == 1 && size > 17 ? 17 : size;
        int64_t count = random_between(1, most);
        int64_t first = random_between(0, size - count);

        product_case part = *c;
        outcome expected = {.out = whole};
        narrow(&expected.out, back, first, count);
        narrow(&part.out, back, first, count);
        narrow(&part.inputs[INPUT_A], back + by_vector, first, count);
        if (back > row_back) narrow(&part.inputs[INPUT_B], back, first, count);
        for (int input = INPUT_FIRST_EXTRA; input < INPUT_COUNT; input++)
            narrow(&part.inputs[input], back, first, count);
        randomize_threads(&part.context);
        assert_gives(&part, &expected);
    }
}

static void packed_rows_stand_alone(const void *family) {
    product_case c = draw(family, CASE_PACKED | CASE_WITH_ROWS);
    c.context.reproducible = false;
    check_parts(&c);
}

static void test_with_packed_weights_a_row_does_not_depend_on_the_others(void **state) {
    (void)state;
    check_families(8, packed_rows_stand_alone);
}

static mf_tensor linear_of(const mf_context *context, const mf_tensor *x, const mf_tensor *weight,
                           bool packs) {
    mf_tensor packed = {0};
    if (packs) assert_ok(mf_pack(context, &packed, weight, NULL));
    mf_tensor y = full(x->dtype, MF_SHAPE(x->sizes[0], weight->sizes[0]), 0);
    assert_ok(mf_linear(context, &y, x, packs ? &packed : weight, NULL));
    mf_free(&packed);
    return y;
}

/* Such a weight is kept for dots, whichever way the rows lie and however many there are. */
static void test_a_packed_weight_of_few_columns_treats_all_rows_alike(mf_dtype dtype,
                                                                      mf_context *context) {
    static const int64_t shapes[][2] = {{1, 70}, {2, 333}, {5, 4200}};
    for (int i = 0; i < MF_COUNT(shapes); i++) {
        mf_tensor weight = random_dense(dtype, 2, shapes[i]);
        mf_tensor stored = random_dense(dtype, MF_SHAPE(shapes[i][1], 70));
        mf_tensor by_columns = mf_transpose(&stored, 0, 1);
        mf_tensor by_rows = snapshot(&by_columns);
        mf_tensor all = linear_of(context, &by_rows, &weight, true);
        mf_tensor turned = linear_of(context, &by_columns, &weight, true);
        assert_same_bits(&turned, &all);
        for (int64_t count = 1; count <= 7; count++) {
            mf_tensor some = mf_slice(&by_rows, 0, 9, 9 + count, 1);
            mf_tensor expected = mf_slice(&all, 0, 9, 9 + count, 1);
            mf_tensor part = linear_of(context, &some, &weight, true);
            assert_same_bits(&part, &expected);
        }
    }
}

/* A weight past L2 is read by other kernels than one that fits, and in each maker's own way. */
static void test_the_size_of_a_weight_does_not_matter(mf_dtype dtype, mf_context *context) {
    enum { K = 1100, PARTS = 3 };
    int64_t half_l2 = mf_machine_get()->l2_bytes / 2 / (int64_t)mf_dtype_size(dtype);
    int64_t part_columns = mf_max(half_l2 / K, 33) | 1; /* too many for a weight of few columns */
    mf_tensor weight = random_dense(dtype, MF_SHAPE(PARTS * part_columns, K));
    static const int64_t row_counts[] = {1, 2, 3, 4, 9};
    for (int i = 0; i < MF_COUNT(row_counts); i++) {
        mf_tensor x = random_dense(dtype, MF_SHAPE(row_counts[i], K));
        for (int packs = 0; packs < 2; packs++) {
            mf_tensor whole = linear_of(context, &x, &weight, packs);
            const mf_machine *own = tune_for_other_maker(mf_machine_get()->l2_bytes);
            mf_tensor other = linear_of(context, &x, &weight, packs);
            atomic_store(&mf_machine_known, own);
            assert_same_bits(&other, &whole);
            for (int64_t first = 0; first < weight.sizes[0]; first += part_columns) {
                mf_tensor some = mf_slice(&weight, 0, first, first + part_columns, 1);
                mf_tensor expected = linear_of(context, &x, &some, packs);
                mf_tensor part = mf_slice(&whole, 1, first, first + part_columns, 1);
                assert_same_bits(&part, &expected);
            }
        }
    }
}

/* A few rows widen such a weight in registers, and many copy it. The sizes leave every edge. */
static void test_a_narrow_weight_by_input_treats_all_rows_alike(mf_dtype dtype,
                                                                mf_context *context) {
    static const int64_t shapes[][2] = {{64, 64}, {1031, 203}, {390, 401}, {21, 3100}};
    static const int64_t row_counts[] = {1, 3, 12, 16};
    for (int i = 0; i < MF_COUNT(shapes); i++) {
        mf_tensor b = random_dense(dtype, 2, shapes[i]);
        mf_tensor a = random_dense(dtype, MF_SHAPE(25, shapes[i][0]));
        mf_tensor all = full(MF_F32, MF_SHAPE(25, shapes[i][1]), 0);
        assert_ok(mf_mm(context, &all, &a, &b));
        for (int j = 0; j < MF_COUNT(row_counts); j++) {
            int64_t count = row_counts[j];
            mf_tensor some = mf_slice(&a, 0, 0, count, 1);
            mf_tensor expected = mf_slice(&all, 0, 0, count, 1);
            mf_tensor part = full(MF_F32, 2, expected.sizes, 1);
            assert_ok(mf_mm(context, &part, &some, &b));
            assert_same_bits(&part, &expected);
        }
    }
}

static void reproducible_rows_stand_alone(const void *family) {
    product_case c = draw(family, CASE_UNPACKED | CASE_WITH_ROWS);
    c.context.reproducible = true;
    check_parts(&c);
}

static void test_in_reproducible_mode_a_row_does_not_depend_on_the_others(void **state) {
    (void)state;
    check_families(16, reproducible_rows_stand_alone);
}

/* Methods for small matrices sum k in one go, so must leave those with several blocks of it. */
static void test_thin_and_deep_rows_are_summed_in_blocks(mf_dtype dtype, mf_context *context) {
    static const int64_t depths[] = {512, 513, 700, 1025, 2000};
    context->reproducible = true;
    for (int i = 0; i < MF_COUNT(depths); i++) {
        for (int64_t n = 1; n <= 5; n += 2) {
            mf_tensor a = random_dense(dtype, MF_SHAPE(40, depths[i]));
            mf_tensor b = random_dense(dtype, MF_SHAPE(depths[i], n));
            mf_tensor all = full(MF_F32, MF_SHAPE(40, n), 0);
            assert_ok(mf_mm(context, &all, &a, &b));
            for (int64_t count = 1; count <= 5; count++) {
                mf_tensor some = mf_slice(&a, 0, 0, count, 1);
                mf_tensor expected = mf_slice(&all, 0, 0, count, 1);
                mf_tensor part = full(MF_F32, 2, expected.sizes, 1);
                assert_ok(mf_mm(context, &part, &some, &b));
                assert_same_bits(&part, &expected);
            }
        }
    }
}

static void ignores_layout_and_set(const void *family) {
    product_case c = draw(family, CASE_F32_OR_F64);
    c.context.reproducible = true;
    outcome expected = run_case(&c);
    set_list sets = available_sets();
    for (int i = 0; i < sets.count; i++) {
        product_case other = moved_case(&c, true);
        other.context.isa = sets.isas[i];
        other.form = (call_form)random_index(CALL_FORM_COUNT);
        if (other.form == CALL_ALLOCATING && c.out.flags) other.form = CALL_FILLING;
        other.packed = other.inputs[INPUT_B].rank == 2 && random_one_in(3);
        randomize_threads(&other.context);
        assert_gives(&other, &expected);
    }
}

static void test_in_reproducible_mode_layout_and_instruction_set_do_not_matter(void **state) {
    (void)state;
    check_families(12, ignores_layout_and_set);
}

static void plan_matches_product(const void *family) {
    product_case c = draw(family, 0);
    randomize_threads(&c.context);
    if (random_one_in(3)) overlap_out(&c);
    c.form = CALL_FILLING;
    outcome expected = run_case(&c);
    for (c.form = CALL_PLANNED; c.form <= CALL_PLANNED_KEPT; c.form++) assert_gives(&c, &expected);
}

static void test_a_plan_gives_the_bits_of_mf_product(void **state) {
    (void)state;
    check_families(16, plan_matches_product);
}

/* The mode decides the layout of a weight of few columns. */
static void test_a_plan_refuses_a_weight_of_the_other_layout(void **state) {
    (void)state;
    mf_tensor weight = random_dense(MF_F32, MF_SHAPE(2, 512));
    mf_tensor x = random_dense(MF_F32, MF_SHAPE(3, 512));
    mf_tensor y = full(MF_F32, MF_SHAPE(3, 2), 7);
    mf_tensor packed[2];
    for (int i = 0; i < 2; i++) {
        mf_context context = {.isa = MF_ISA_PORTABLE, .reproducible = i};
        assert_ok(mf_pack(&context, &packed[i], &weight, NULL));
    }
    for (int i = 0; i < 2; i++) {
        mf_plan *plan = NULL;
        mf_tensor b = mf_transpose(&packed[i], 0, 1);
        assert_ok(mf_plan_create(NULL, &plan, &y, &x, &b, NULL));
        assert_refused(mf_plan_run(plan, y.data, x.data, packed[!i].data, NULL), MF_ERROR_VALUE,
                       "plan_run", "packed");
        assert_all(&y, 7);
        mf_plan_free(plan);
    }
    for (int i = 0; i < 2; i++) mf_free(&packed[i]);
}

/* Stated as its transpose, this product would suit dots. */
static void test_overlap_does_not_change_the_sums(mf_dtype dtype, mf_context *context) {
    mf_tensor a = random_dense(dtype, MF_SHAPE(256, 512));
    mf_tensor b = random_dense(dtype, MF_SHAPE(512, 24));
    mf_tensor stored = full(dtype, MF_SHAPE(24, 256), 0);
    mf_tensor apart = mf_transpose(&stored, 0, 1);
    mf_tensor on_a = apart;
    on_a.data = a.data;
    assert_ok(mf_mm(context, &apart, &a, &b));
    assert_ok(mf_mm(context, &on_a, &a, &b));
    assert_same_bits(&on_a, &apart);
}

static void test_a_shared_weight_is_packed_for_each_mode(void **state) {
    (void)state;
    mf_tensor w = random_dense(MF_F32, MF_SHAPE(512, 2));
    mf_tensor x = random_dense(MF_F32, MF_SHAPE(16, 512));
    mf_weight *weight = NULL;
    mf_graph *graphs[3] = {NULL};
    assert_ok(mf_weight_create(NULL, &weight, &w));
    assert_ok(mf_graph_create(NULL, &graphs[0]));
    mf_value inputs[] = {mf_graph_input(graphs[0], "x", MF_F32, 2, (mf_size[]){16, 512}),
                         mf_graph_weight(graphs[0], weight)};
    assert_ok(mf_graph_output(graphs[0], mf_graph_node(graphs[0], MF_OP_MATMUL, 2, inputs, NULL)));
    assert_ok(mf_graph_optimize(&(mf_context){.reproducible = true}, &graphs[1], graphs[0], NULL));
    assert_ok(mf_graph_optimize(NULL, &graphs[2], graphs[0], NULL));
    mf_tensor y = full(MF_F32, MF_SHAPE(16, 2), 0);
    assert_ok(mf_graph_run(NULL, graphs[2], 1, &y, 1, &x, NULL));
    mf_tensor by_output = mf_transpose(&w, 0, 1);
    mf_tensor expected = linear_of(NULL, &x, &by_output, true);
    assert_same_bits(&y, &expected);
    for (int i = 0; i < MF_COUNT(graphs); i++) mf_graph_free(graphs[i]);
    mf_weight_free(weight);
}

typedef struct runner {
    const mf_plan *plan;
    mf_tensor out, a, b, expected;
    int faults;
} runner;

static void *run_repeatedly(void *argument) {
    runner *own = argument;
    size_t bytes = (size_t)span_bytes(&own->out);
    for (int run = 0; run < 20; run++) {
        memset(own->out.data, NAN_BYTE, bytes);
        own->faults += mf_plan_run(own->plan, own->out.data, own->a.data, own->b.data, NULL) ||
                       memcmp(own->out.data, own->expected.data, bytes) != 0;
    }
    return NULL;
}

static void test_threads_may_share_a_plan(void **state) {
    (void)state;
    static const int64_t sizes[] = {4, 30, 90};
    for (int i = 0; i < MF_COUNT(sizes); i++) {
        runner runners[4];
        pthread_t threads[MF_COUNT(runners)];
        mf_plan *plan = NULL;
        for (runner *r = runners; r < runners + MF_COUNT(runners); r++) {
            mf_tensor weight = random_dense(MF_F32, MF_SHAPE(sizes[i], sizes[i]));
            *r = (runner){.out = full(MF_F32, 2, weight.sizes, 0),
                          .a = random_dense(MF_F32, 2, weight.sizes),
                          .b = mf_transpose(&weight, 0, 1)};
            assert_ok(mf_product(NULL, &r->out, &r->a, &r->b, NULL));
            r->expected = snapshot(&r->out);
            if (!plan) assert_ok(mf_plan_create(NULL, &plan, &r->out, &r->a, &r->b, NULL));
            r->plan = plan;
        }
        for (int t = 0; t < MF_COUNT(runners); t++)
            threads[t] = start_on_small_stack(run_repeatedly, &runners[t]);
        for (int t = 0; t < MF_COUNT(runners); t++) pthread_join(threads[t], NULL);
        mf_plan_free(plan);
        for (int t = 0; t < MF_COUNT(runners); t++) assert_int_equal(runners[t].faults, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_threads_alignment_and_the_run_do_not_matter),
        TEST(test_the_large_families_use_threads),
        TEST(test_the_caches_and_the_maker_do_not_matter),
        TYPED_TEST(test_a_batch_from_memory_has_the_same_bits, F32_AND_F64),
        TEST(test_with_packed_weights_a_row_does_not_depend_on_the_others),
        TYPED_TEST(test_a_packed_weight_of_few_columns_treats_all_rows_alike, WEIGHT_TYPES),
        TYPED_TEST(test_the_size_of_a_weight_does_not_matter, WEIGHT_TYPES),
        TYPED_TEST(test_a_narrow_weight_by_input_treats_all_rows_alike, HALF_TYPES),
        TEST(test_in_reproducible_mode_a_row_does_not_depend_on_the_others),
        TYPED_TEST(test_thin_and_deep_rows_are_summed_in_blocks, F32_OR_NARROWER),
        TEST(test_in_reproducible_mode_layout_and_instruction_set_do_not_matter),
        TEST(test_a_plan_gives_the_bits_of_mf_product),
        TEST(test_a_plan_refuses_a_weight_of_the_other_layout),
        TYPED_TEST(test_overlap_does_not_change_the_sums, F32_AND_F64),
        TEST(test_a_shared_weight_is_packed_for_each_mode),
        TEST(test_threads_may_share_a_plan),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
