/* Attention whose keys are cut into segments, which threads may share. */
#include "cpu/attention/strips.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <math.h>
#include <string.h>

static const int64_t segment = MF_KEY_SEGMENT;

/* Of 3 axes, but for a mask. The keys are the values too, unless there are others. */
typedef struct inputs {
    mf_tensor query, key, value;
    mf_attention_options options;
} inputs;

typedef struct results {
    mf_tensor out, log_sum_exp;
} results;

/* A case has too many results for guarded memory. */
static mf_tensor spoiled(int rank, const int64_t *sizes) {
    mf_tensor tensor = dense_layout(MF_F32, rank, sizes);
    tensor.data = temporary(element_count(&tensor), sizeof(float));
    fill(&tensor, 7);
    return tensor;
}

static results attend(const mf_context *context, inputs given) {
    const int64_t *sizes = given.query.sizes;
    if (!given.value.dtype) given.value = given.key;
    results found = {spoiled(MF_SHAPE(sizes[0], sizes[1], given.value.sizes[2])),
                     spoiled(MF_SHAPE(sizes[0], sizes[1]))};
    given.options.log_sum_exp = &found.log_sum_exp;
    assert_ok(
        mf_attention(context, &found.out, &given.query, &given.key, &given.value, &given.options));
    return found;
}

static void assert_same_results(results actual, results expected) {
    assert_same_bits(&actual.out, &expected.out);
    assert_same_bits(&actual.log_sum_exp, &expected.log_sum_exp);
}

static results attend_on(int threads, mf_executor executor, mf_context context, inputs given) {
    context.threads = threads;
    context.executor = executor;
    return attend(&context, given);
}

/* Some rows of a tensor of one head. */
static mf_tensor rows_of(mf_tensor tensor, int64_t first, int64_t count) {
    tensor.data = element_at(&tensor, first * tensor.sizes[2]);
    tensor.sizes[1] = count;
    return tensor;
}

static void test_bits_are_the_same_on_every_count_of_threads(void **state) {
    (void)state;
    static const struct {
        int64_t heads, key_heads, queries;
        bool reproducible;
    } shapes[] = {{8, 2, 1, false}, {3, 1, 1, true}, {4, 1, 5, false}};
    for (int i = 0; i < MF_COUNT(shapes); i++) {
        int64_t keys = 5 * segment + 2;
        inputs given = {.query =
                            random_dense(MF_F32, MF_SHAPE(shapes[i].heads, shapes[i].queries, 8)),
                        .key = random_dense(MF_F32, MF_SHAPE(shapes[i].key_heads, keys, 8)),
                        .options.causal = MF_CAUSAL_LOWER_RIGHT};
        mf_context context = {.reproducible = shapes[i].reproducible};
        results alone = attend_on(1, serial_executor, context, given);
        int64_t uses = executor_uses();
        for (int threads = 2; threads <= MF_MAX_THREADS; threads++)
            assert_same_results(attend_on(threads, serial_executor, context, given), alone);
        assert_int_equal(executor_uses() - uses, MF_MAX_THREADS - 1);
        for (int threads = 2; threads <= 16; threads *= 2) {
            assert_same_results(attend_on(threads, threaded_executor, context, given), alone);
            assert_same_results(attend_on(threads, (mf_executor){0}, context, given), alone);
        }
        finish_case();
    }
}

static void count_threads(void *user, int count, void (*task)(void *, int), void *argument) {
    *(int *)user = count;
    serial_executor.run(NULL, count, task, argument);
}

/* A team is never larger than its job has tasks. */
static void test_a_few_queries_have_work_for_many_threads(void **state) {
    (void)state;
    mf_tensor key = full(MF_F32, MF_SHAPE(2, 8192, 64), 1);
    static const int64_t shapes[][2] = {{2, 1}, {8, 1}, {2, 4}};
    for (int i = 0; i < MF_COUNT(shapes); i++)
        for (int reproducible = 0; reproducible < 2; reproducible++) {
            int threads = 1;
            inputs given = {.query = full(MF_F32, MF_SHAPE(shapes[i][0], shapes[i][1], 64), 0),
                            .key = key};
            results found = attend_on(16, (mf_executor){.run = count_threads, .user = &threads},
                                      (mf_context){.reproducible = reproducible}, given);
            assert_int_equal(threads, 16);
            assert_all(&found.out, 1);
        }
}

static void test_keys_that_no_query_sees_take_no_threads(void **state) {
    (void)state;
    int threads = 1;
    inputs given = {.query = full(MF_F32, MF_SHAPE(1, 2, 8), 1),
                    .key = full(MF_F32, MF_SHAPE(1, 8192, 8), 1),
                    .options.causal = MF_CAUSAL_UPPER_LEFT};
    attend_on(16, (mf_executor){.run = count_threads, .user = &threads}, (mf_context){0}, given);
    assert_int_equal(threads, 1);
}

/* The queries lie on both sides of the end of a block, and of a first and a second segment. By the
 * mask, every third sees only the last 30 keys, so its strip meets segments that it does not. */
static void test_reproducible_decoding_matches_the_whole(mf_dtype dtype, mf_context *context) {
    enum { QUERIES = 40 };
    const int64_t lengths[] = {2 * (int64_t)MF_KEY_BLOCK + 18, segment + 18, 2 * segment + 18};
    context->reproducible = true;
    for (int i = 0; i < 2 * MF_COUNT(lengths); i++) {
        int64_t keys = lengths[i / 2];
        mf_tensor query = random_dense(dtype, MF_SHAPE(1, QUERIES, 32));
        mf_tensor cache = random_dense(dtype, MF_SHAPE(1, keys, 32));
        mf_tensor mask = full(MF_U8, MF_SHAPE(1, QUERIES, keys), 1);
        for (int64_t r = 0; r < QUERIES; r += 3)
            memset(element_at(&mask, r * keys), 0, (size_t)(keys - 30));
        mf_attention_options options = {.mask = i % 2 ? &mask : NULL};
        inputs all = {.query = query, .key = cache, .options = options};
        all.options.causal = MF_CAUSAL_LOWER_RIGHT;
        mf_tensor whole = attend_on(1, serial_executor, *context, all).out;
        for (int64_t r = 0; r < QUERIES; r++) {
            mf_tensor own_mask = rows_of(mask, r, 1);
            own_mask.sizes[2] = keys - QUERIES + r + 1;
            if (options.mask) options.mask = &own_mask;
            inputs one = {.query = rows_of(query, r, 1),
                          .key = rows_of(cache, 0, own_mask.sizes[2]),
                          .options = options};
            mf_tensor decoded = attend_on(1 + (int)r % 2, serial_executor, *context, one).out;
            mf_tensor expected = rows_of(whole, r, 1);
            assert_same_bits(&decoded, &expected);
        }
    }
}

/* On one thread, and with the keys shared out. */
static void assert_attends_to(double expected, const mf_context *context, inputs given) {
    for (int threads = 1; threads <= 4; threads *= 4) {
        int64_t uses = executor_uses();
        mf_tensor out = attend_on(threads, serial_executor, *context, given).out;
        assert_int_equal(executor_uses() - uses, threads > 1);
        for (int64_t i = 0; i < element_count(&out); i++) {
            double found = load(MF_F32, element_at(&out, i));
            assert_true(isnan(expected) ? isnan(found) : found == expected);
        }
    }
}

/* Decoding against four segments, whose scores are 0 and whose values are 1, 2, 4 and 8.
 */
static inputs four_segments(void) {
    inputs given = {.query = full(MF_F32, MF_SHAPE(8, 1, 1), 1),
                    .key = full(MF_F32, MF_SHAPE(1, 4 * segment, 1), 0),
                    .value = full(MF_F32, MF_SHAPE(1, 4 * segment, 1), 0)};
    for (int64_t j = 0; j < 4 * segment; j++)
        store(MF_F32, element_at(&given.value, j), 1 << j / segment);
    return given;
}

static void test_hidden_segments_count_for_nothing(mf_dtype dtype, mf_context *context) {
    static const struct {
        unsigned kept; /* a bit for each segment */
        double mean;
    } cases[] = {{0, 0}, {1, 1}, {8, 8}, {5, 2.5}, {6, 3}, {15, 3.75}};
    inputs given = four_segments();
    mf_tensor mask = full(dtype, MF_SHAPE(4 * segment), 0);
    given.options.mask = &mask;
    for (int i = 0; i < MF_COUNT(cases); i++) {
        for (int64_t j = 0; j < 4 * segment; j++) {
            bool kept = cases[i].kept >> j / segment & 1;
            double added = kept ? 0.0 : -INFINITY;
            store(dtype, element_at(&mask, j), dtype == MF_U8 ? (double)kept : added);
        }
        assert_attends_to(cases[i].mean, context, given);
    }
}

static void test_an_extreme_score_in_any_segment(mf_dtype dtype, mf_context *context) {
    for (int s = 0; s < 4; s++) {
        inputs given = four_segments();
        char *key = element_at(&given.key, s * segment + 5);
        store(dtype, key, 0x1p127);
        assert_attends_to(1 << s, context, given);
        store(dtype, key, INFINITY);
        assert_attends_to(NAN, context, given);
        store(dtype, key, NAN);
        assert_attends_to(NAN, context, given);
    }
}

/* With 2^117, each segment's sum is finite, and only the merged one overflows. */
static void test_huge_values_do_not_overflow(mf_dtype dtype, mf_context *context) {
    (void)dtype;
    inputs given = four_segments();
    for (int exponent = 117; exponent <= 127; exponent += 10) {
        fill(&given.value, ldexp(1, exponent));
        assert_attends_to(ldexp(1, exponent), context, given);
    }
}

/* The heads' keys overlap, so that there can be many. */
static void test_very_many_keys_go_in_rounds_of_bounded_memory(void **state) {
    (void)state;
    enum { HEADS = 7 };
    int64_t keys = 300 * segment + 1;
    inputs given = {.query = random_dense(MF_F32, MF_SHAPE(HEADS, 1, 1)),
                    .key = random_dense(MF_F32, MF_SHAPE(1, keys + HEADS, 1))};
    given.key.sizes[0] = HEADS;
    given.key.sizes[1] = keys;
    given.key.strides[0] = 1;
    results alone = attend_on(1, serial_executor, (mf_context){0}, given);
    ledger record = {0};
    mf_context context = {.allocator = ledger_allocator(&record)};
    int64_t uses = executor_uses();
    assert_same_results(attend_on(2, threaded_executor, context, given), alone);
    assert_int_equal(executor_uses() - uses, 3);
    assert_in_range(record.peak_bytes, 1, 600 << 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_bits_are_the_same_on_every_count_of_threads),
        TEST(test_a_few_queries_have_work_for_many_threads),
        TEST(test_keys_that_no_query_sees_take_no_threads),
        TYPED_TEST(test_reproducible_decoding_matches_the_whole, TYPE(MF_F32) | HALF_TYPES),
        TYPED_TEST(test_hidden_segments_count_for_nothing, TYPE(MF_U8) | TYPE(MF_F32)),
        TYPED_TEST(test_an_extreme_score_in_any_segment, TYPE(MF_F32)),
        TYPED_TEST(test_huge_values_do_not_overflow, TYPE(MF_F32)),
        TEST(test_very_many_keys_go_in_rounds_of_bounded_memory),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
