/* Products on made-up large machines have the bits of one thread, however they are cut and whatever
 * the threads share. */
#include "cpu/product/sharing.h"
#include "support/cases.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/testing.h"
#include "support/topologies.h"

static struct {
    int a, b, expanded_b, batches, by_columns;
    int threads; /* of the last product that shared */
} shared;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__typeof__(mf_pack_shared) __real_mf_pack_shared, __wrap_mf_pack_shared;

void __wrap_mf_pack_shared(const mf_context *context, const mf_problem *problem,
                           const mf_schedule *schedule, char *const data[], char *copies) {
    shared.a += schedule->partition.shares_a;
    shared.b += schedule->partition.shares_b;
    shared.expanded_b += schedule->partition.shares_b && problem->packed.isa;
    shared.batches += problem->matrices > 1;
    shared.by_columns += schedule->partition.by_columns;
    shared.threads = schedule->threads;
    __real_mf_pack_shared(context, problem, schedule, data, copies);
}
// NOLINTEND(bugprone-reserved-identifier)

/* Threads cost nothing there, so that small products are cut as large ones would be. */
static void move_to(int topology) {
    static mf_machine machine;
    made_up_machine(topology, &machine);
    machine.tuning.thread_cycles = machine.tuning.joining_cycles = 1;
    machine.tuning.waking_cycles = 1;
    machine.tuning.stationary_bytes = 1;
    machine.l2_bytes = 256 << 10;
    mf_machine_known = &machine;
}

static mf_isa any_set(void) {
    set_list sets = sets_under_test();
    return sets.isas[current_seed() % (uint64_t)sets.count];
}

static void ignores_the_machine(const void *family) {
    move_to(random_index(TOPOLOGY_COUNT));
    product_case c = random_case(family, CASE_INEXACT);
    c.context.isa = any_set();
    c.context.threads = 1;
    outcome expected = run_case(&c);
    bool is_real = random_one_in(4);
    c.context.threads = (int)random_between(3, is_real ? 12 : MF_MAX_THREADS);
    c.context.executor = is_real ? (mf_executor){0} : serial_executor;
    c.own_allocator = true;
    note("%d threads\n", c.context.threads);
    outcome result = run_case(&c);
    assert_same_outcome(&result, &expected);
}

static void test_any_product_has_the_bits_of_one_thread(void **state) {
    (void)state;
    check_families(12, ignores_the_machine);
}

static mf_tensor random_matrices(mf_dtype dtype, int64_t count, int64_t rows, int64_t columns,
                                 bool by_columns) {
    if (!by_columns) return random_dense(dtype, MF_SHAPE(count, rows, columns));
    mf_tensor stored = random_dense(dtype, MF_SHAPE(count, columns, rows));
    return mf_transpose(&stored, 1, 2);
}

static void assert_threads_do_not_matter(mf_context context, const mf_tensor *a, const mf_tensor *b,
                                         const mf_product_options *options) {
    mf_tensor results[2] = {{0}};
    assert_ok(mf_product(&context, &results[0], a, b, options));
    context.threads = 1;
    assert_ok(mf_product(&context, &results[1], a, b, options));
    assert_same_bits(&results[0], &results[1]);
    for (int i = 0; i < MF_COUNT(results); i++) mf_free(&results[i]);
}

/* Each type, way and layout in turn, with edges in all three dimensions. */
static void test_shared_copies_change_no_bits(void **state) {
    (void)state;
    static const mf_dtype types[] = {MF_F32, MF_F64, MF_BF16, MF_F16, MF_I8, MF_U8, MF_C64};
    enum { ALONE, BATCH, SUMMED_BATCH, PACKED, QUANTIZED, WAYS };
    shared = (__typeof__(shared)){0};
    for (int i = 0; i < MF_COUNT(types) * WAYS; i++) {
        random_seed(first_seed() + (uint64_t)i);
        mf_dtype dtype = types[i / WAYS];
        int way = i % WAYS;
        if (way == QUANTIZED && dtype != MF_F32 && dtype != MF_BF16) continue;
        move_to(i % (TOPOLOGY_COUNT - 1));
        int64_t count = way == BATCH || way == SUMMED_BATCH ? 2 : 1;
        int64_t m = random_between(50, 60);
        int64_t n = random_between(130, 140);
        int64_t k = random_between(513, 530) * (mf_dtype_size(dtype) == 1 ? 2 : 1);
        note("type %d, way %d, %d x %d x %d\n", dtype, way, (int)m, (int)n, (int)k);
        mf_context context = {.threads = 64, .isa = any_set(), .executor = serial_executor};
        mf_tensor a = random_matrices(dtype, count, m, k, i / 2 % 2);
        mf_tensor b = random_matrices(dtype, count, k, n, i % 2);
        mf_tensor packed = {0};
        if (way >= PACKED) {
            mf_tensor weight = mf_wrap(b.data, dtype, MF_SHAPE(n, k));
            mf_pack_options packing = {.quantize = way == QUANTIZED ? MF_QUANTIZE_INT4 : 0};
            assert_ok(mf_pack(&context, &packed, &weight, &packing));
            b = mf_transpose(&packed, 0, 1);
        }
        assert_threads_do_not_matter(context, &a, &b,
                                     &(mf_product_options){.sum_batch = way == SUMMED_BATCH});
        mf_free(&packed);
        finish_case();
    }
    assert_true(shared.a && shared.b && shared.expanded_b && shared.batches && shared.by_columns);
}

static void run_after_lowering_the_default(void *user, int count, void (*task)(void *, int),
                                           void *argument) {
    assert_ok(mf_set_num_threads(1));
    serial_executor.run(user, count, task, argument);
}

/* Two of the groups are large, and run by themselves in phases. Each is planned again when its turn
 * comes, and must keep its plan if the process's count of threads has changed by then. */
static void assert_groups_run_in_phases(const mf_tensor *a, const mf_tensor *b, int32_t length) {
    int32_t ends[] = {1, length / 2, length / 2, length};
    mf_tensor offs = mf_wrap(ends, MF_I32, MF_SHAPE(4));
    mf_grouped_mm_options options = {.offs = &offs};
    mf_tensor results[2] = {{0}};
    int64_t uses = executor_uses();
    assert_ok(mf_set_num_threads(32));
    mf_context context = {.executor = {run_after_lowering_the_default, NULL}};
    for (int i = 0; i < MF_COUNT(results); i++)
        assert_ok(mf_grouped_mm(&context, &results[i], a, b, &options));
    assert_ok(mf_set_num_threads(0));
    assert_true(executor_uses() >= uses + 2);
    assert_same_bits(&results[0], &results[1]);
    for (int i = 0; i < MF_COUNT(results); i++) mf_free(&results[i]);
}

static void test_groups_may_share_copies_or_split_k(void **state) {
    (void)state;
    random_seed(first_seed());
    move_to(TOPOLOGY_EPYC);
    mf_tensor a = random_dense(MF_F32, MF_SHAPE(12, 20000));
    mf_tensor b = random_dense(MF_F32, MF_SHAPE(20000, 16));
    assert_groups_run_in_phases(&a, &b, 20000);

    a = random_dense(MF_F16, MF_SHAPE(300, 140));
    mf_tensor weights = random_dense(MF_F16, MF_SHAPE(4, 128, 140));
    mf_tensor stack = {0};
    assert_ok(mf_pack(NULL, &stack, &weights, NULL));
    b = mf_transpose(&stack, 1, 2);
    shared.b = 0;
    assert_groups_run_in_phases(&a, &b, 300);
    assert_int_equal(shared.b, 2);
    assert_in_range(shared.threads, 24, 32);
    mf_free(&stack);
}

static void test_every_count_of_threads_has_the_same_bits(void **state) {
    (void)state;
    random_seed(first_seed());
    mf_tensor a = random_matrices(MF_F32, 1, 67, 40, true);
    mf_tensor b = random_matrices(MF_F32, 1, 40, 300, true);
    for (int threads = 2; threads <= MF_MAX_THREADS; threads++) {
        move_to(threads % TOPOLOGY_COUNT);
        bool is_real = threads % 64 == 0;
        mf_context context = {threads, .executor = is_real ? (mf_executor){0} : serial_executor};
        assert_threads_do_not_matter(context, &a, &b, NULL);
    }
}

int main(void) {
    prepare_tests();
    const struct CMUnitTest tests[] = {
        TEST(test_any_product_has_the_bits_of_one_thread),
        TEST(test_shared_copies_change_no_bits),
        TEST(test_groups_may_share_copies_or_split_k),
        TEST(test_every_count_of_threads_has_the_same_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
