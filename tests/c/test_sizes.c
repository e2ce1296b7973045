/* Sizes past 32 bits, and the limits on working memory and on the stack. */
#include "support/cases.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_WORKING_BYTES = 16 << 20 }; /* for each thread */

/* Address space that costs nothing until it is touched. */
static char *reserve(int64_t bytes, int advice) {
    char *memory = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(memory != MAP_FAILED);
    (void)madvise(memory, (size_t)bytes, advice);
    return memory;
}

/* `dense` is a result, then the addend and factors that give it. This spreads one axis of one of
 * them over more than 2^32 elements. */
static void check_spread(const mf_context *context, const mf_tensor dense[4], int operand, int axis,
                         int64_t sign) {
    mf_tensor tensors[4] = {dense[0], dense[1], dense[2], dense[3]};
    tensors[0] = snapshot(&dense[0]);
    mf_tensor *spread = &tensors[operand];
    spread->strides[axis] = sign * ((INT64_C(1) << 32) / (spread->sizes[axis] - 1) + 1);
    char *memory = reserve(span_bytes(spread), MADV_NOHUGEPAGE);
    place_at(spread, memory);
    restore(spread, &dense[operand]);
    fill(&tensors[0], NAN);
    assert_ok(mf_baddbmm(context, &tensors[0], &tensors[1], &tensors[2], &tensors[3], NULL));
    assert_same_bits(&tensors[0], &dense[0]);
    munmap(memory, (size_t)span_bytes(spread));
}

static double small_integer(void) { return (double)random_between(1, 7); }

static void test_offsets_past_2_to_the_32(mf_dtype dtype, mf_context *context) {
    static const int64_t shapes[][3] = {{2, 2, 2}, {3, 40, 70}, {40, 35, 30}};
    if (EMULATED) { /* QEMU keeps a record of every page, and would run out of memory */
        clear_notes();
        skip();
    }
    for (int i = 0; i < MF_COUNT(shapes); i++) {
        int64_t m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        mf_tensor dense[4] = {full(dtype, MF_SHAPE(2, m, n), 0), full(dtype, MF_SHAPE(2, m, n), 0),
                              full(dtype, MF_SHAPE(2, m, k), 0), full(dtype, MF_SHAPE(2, k, n), 0)};
        for (int operand = 1; operand < 4; operand++) fill_with(&dense[operand], small_integer);
        assert_ok(mf_baddbmm(context, &dense[0], &dense[1], &dense[2], &dense[3], NULL));
        for (int operand = 0; operand < 4; operand++)
            for (int axis = 0; axis < 3; axis++)
                check_spread(context, dense, operand, axis, (axis + i) % 3 ? 1 : -1);
    }
}

static void test_a_sum_of_more_than_2_to_the_31_terms(void **state) {
    (void)state;
    if (INSTRUMENTED) skip(); /* a sanitizer would take minutes over it */
    const int64_t k = (INT64_C(1) << 31) + 5;
    mf_tensor x = dense_layout(MF_F32, MF_SHAPE(k));
    /* Where the system allows, all the zeros are then one huge page that stays in the cache. */
    x.data = reserve(span_bytes(&x), MADV_HUGEPAGE);
    const int64_t places[] = {0, k / 2, k - 6, k - 5, k - 1};
    for (int i = 0; i < MF_COUNT(places); i++) store(MF_F32, element_at(&x, places[i]), 1 << i);
    mf_tensor out = full(MF_F32, 0, NULL, NAN);
    assert_ok(mf_dot(NULL, &out, &x, &x));
    munmap(x.data, (size_t)span_bytes(&x));
    assert_all(&out, 1 + 4 + 16 + 64 + 256);
}

/* This one takes up to 8.6 GB, so it runs only with MATFUSE_TEST_HUGE=1. */
static void test_a_result_of_more_than_2_to_the_31_elements(mf_dtype dtype, mf_context *context) {
    const char *wanted = getenv("MATFUSE_TEST_HUGE");
    if (!wanted || strcmp(wanted, "1") != 0) {
        clear_notes();
        skip();
    }
    mf_tensor a = full(dtype, MF_SHAPE(46341, 64), 1);
    mf_tensor b = full(dtype, MF_SHAPE(64, 46341), 1);
    mf_tensor out = dense_layout(dtype, MF_SHAPE(46341, 46341));
    out.data = reserve(span_bytes(&out), MADV_HUGEPAGE);
    assert_ok(mf_mm(context, &out, &a, &b));
    assert_all(&out, 64);
    munmap(out.data, (size_t)span_bytes(&out));
}

static void test_an_empty_result_may_have_axes_past_2_to_the_32(void **state) {
    (void)state;
    const int64_t size = (INT64_C(1) << 32) + 3;
    mf_tensor one = full(MF_F32, 0, NULL, 1);
    mf_tensor a = broadcast(&one, MF_SHAPE(size, 2, 3));
    mf_tensor b = mf_wrap(NULL, MF_F32, MF_SHAPE(3, 0));
    mf_tensor out = {0};
    assert_ok(mf_matmul(NULL, &out, &a, &b));
    assert_shape(&out, MF_SHAPE(size, 2, 0));
    mf_free(&out);
}

/* Computes out += a @ b, for factors of ones. */
static void check_working_memory(mf_tensor *out, const mf_tensor *a, const mf_tensor *b,
                                 bool sum_batch) {
    const double terms = (double)(a->sizes[a->rank - 1] * (sum_batch ? a->sizes[0] : 1));
    place(out, AT_END, 0);
    for (int threads = 1; threads <= 2; threads++) {
        ledger record = {0};
        mf_context context = {.threads = threads, .allocator = ledger_allocator(&record)};
        assert_ok(mf_product(&context, out, a, b,
                             &(mf_product_options){.addend = out, .sum_batch = sum_batch}));
        assert_in_range(record.peak_bytes, 0, (int64_t)threads * MOST_WORKING_BYTES - 1);
        assert_int_equal(record.live_bytes, 0);
    }
    assert_all(out, rounded_to(out->dtype, terms + rounded_to(out->dtype, terms)));
    finish_case();
}

/* A copy of the broadcast factor would take 164 MB. */
static void test_a_broadcast_is_not_copied(void **state) {
    (void)state;
    mf_tensor a = full(MF_F32, MF_SHAPE(16, 256, 1, 100), 1);
    mf_tensor b = full(MF_F32, MF_SHAPE(256, 100, 100), 1);
    mf_tensor out = dense_layout(MF_F32, MF_SHAPE(16, 256, 1, 100));
    check_working_memory(&out, &a, &b, false);
}

/* Overlapping strides make a large factor, of neither layout, out of little memory. */
static mf_tensor large_ones(mf_dtype dtype, int64_t batch, int64_t rows, int64_t columns) {
    mf_tensor tensor = dense_layout(dtype, MF_SHAPE(batch, rows, columns));
    tensor.strides[0] = 1;
    tensor.strides[1] = 3;
    tensor.strides[2] = 2;
    tensor.data = full(dtype, MF_SHAPE(span_bytes(&tensor) / type_of(dtype)->size), 1).data;
    return tensor;
}

/* In each of these a factor, the result or the partial sums would be past the limit. */
static void check_large_shapes(mf_dtype dtype, int first, int step) {
    static const struct {
        int64_t batch, m, n, k;
        bool sum_batch;
    } shapes[] = {
        {1, 20, 9000, 520, false},   {1, 9000, 20, 520, false}, {1, 20, 20, 250000, false},
        {1, 1, 2200, 2200, false},   {1, 2, 2200000, 2, false}, {1, 2200, 2200, 3, false},
        {1, 3, 3, 1500000, false},   {300000, 4, 4, 4, false},  {12000, 20, 20, 20, true},
        {1, 1500, 1500, 513, false},
    };
    for (int i = first; i < MF_COUNT(shapes) - INSTRUMENTED; i += step) {
        int64_t batch = shapes[i].batch, m = shapes[i].m, n = shapes[i].n, k = shapes[i].k;
        note("%s, shape %d\n", mf_dtype_name(dtype), i);
        mf_tensor a = large_ones(dtype, batch, m, k);
        mf_tensor b = large_ones(dtype, batch, k, n);
        mf_tensor out = shapes[i].sum_batch ? dense_layout(dtype, MF_SHAPE(m, n))
                                            : dense_layout(dtype, MF_SHAPE(batch, m, n));
        check_working_memory(&out, &a, &b, shapes[i].sum_batch);
    }
}

/* The shapes are shared out among the other types, since they all have one driver. */
static void test_working_memory_does_not_grow_with_the_size(void **state) {
    (void)state;
    static const mf_dtype others[] = {MF_C128, MF_BF16, MF_I8};
    check_large_shapes(MF_F64, 0, 1);
    for (int i = 0; i < MF_COUNT(others) && !INSTRUMENTED; i++)
        check_large_shapes(others[i], i, MF_COUNT(others));
}

/* Widening this weight whole would take 32 MiB. */
static void test_a_quantised_weight_is_not_widened_whole(void **state) {
    (void)state;
    mf_tensor one = full(MF_BF16, 0, NULL, 1);
    mf_tensor weight = broadcast(&one, MF_SHAPE(2048, 4096));
    mf_tensor packed = {0};
    assert_ok(mf_pack(NULL, &packed, &weight, &(mf_pack_options){.quantize = MF_QUANTIZE_INT4}));
    mf_tensor a = broadcast(&one, MF_SHAPE(INSTRUMENTED ? 2 : 40, 4096));
    mf_tensor b = mf_transpose(&packed, 0, 1);
    mf_tensor out = dense_layout(MF_BF16, MF_SHAPE(a.sizes[0], 2048));
    check_working_memory(&out, &a, &b, false);
    mf_free(&packed);
}

typedef struct stack_job {
    product_case c;
    outcome result;
} stack_job;

static void *run_stack_job(void *argument) {
    stack_job *job = argument;
    job->result = run_case(&job->c);
    return NULL;
}

static void fits_a_small_stack(const void *family) {
    stack_job job = {.c = random_case(family, 0)};
    set_list sets = sets_under_test();
    job.c.context.isa = sets.isas[random_index(sets.count)];
    if (random_one_in(3)) overlap_out(&job.c);
    pthread_join(start_on_small_stack(run_stack_job, &job), NULL);
    outcome expected = run_case(&job.c);
    assert_same_outcome(&job.result, &expected);
}

static void test_every_call_works_on_a_stack_of_128_kib(void **state) {
    (void)state;
    check_families(6, fits_a_small_stack);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TYPED_TEST(test_offsets_past_2_to_the_32,
                   F32_AND_F64 | TYPE(MF_BF16) | TYPE(MF_I8) | TYPE(MF_C64)),
        TEST(test_a_sum_of_more_than_2_to_the_31_terms),
        TYPED_TEST(test_a_result_of_more_than_2_to_the_31_elements, TYPE(MF_F32) | TYPE(MF_BF16)),
        TEST(test_an_empty_result_may_have_axes_past_2_to_the_32),
        TEST(test_a_broadcast_is_not_copied),
        TEST(test_working_memory_does_not_grow_with_the_size),
        TEST(test_a_quantised_weight_is_not_widened_whole),
        TEST(test_every_call_works_on_a_stack_of_128_kib),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
