/* Attention, against float64, on every instruction set. */
#include "support/cases.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/testing.h"
#include "support/watched.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { QUERY, KEY, VALUE, MASK, ATTENTION_TYPES = TYPE(MF_F32) | HALF_TYPES };

typedef struct attention_case {
    watched_call call;
    mf_causal causal;
    mf_scalar scale;
    const mf_tensor *log_sum_exp;
} attention_case;

static mf_status invoke(const watched_call *call, mf_tensor *out) {
    const attention_case *c = (const attention_case *)call;
    const mf_tensor *inputs = call->inputs;
    mf_attention_options options = {.mask = is_given(&inputs[MASK]) ? &inputs[MASK] : NULL,
                                    .causal = c->causal,
                                    .scale = c->scale,
                                    .log_sum_exp = c->log_sum_exp};
    return mf_attention(&call->context, out, &inputs[QUERY], &inputs[KEY], &inputs[VALUE],
                        &options);
}

static int64_t size_from_end(const mf_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->sizes[tensor->rank - back] : 1;
}

static double draw_query(void) { return 3 * random_real(); }
static double draw_byte(void) { return random_one_in(3) ? 0 : (double)random_between(1, 255); }
static double draw_addend(void) { return random_one_in(5) ? -INFINITY : 4 * random_real(); }

/* Hides both ends of each row, as padding and sliding windows do, and now and then all of it. */
static void hide_ends(const mf_tensor *mask) {
    int64_t columns = size_from_end(mask, 1);
    int64_t begin = random_one_in(2) ? 0 : random_between(0, columns);
    int64_t end = random_one_in(3) ? columns : random_between(begin, columns);
    int64_t slope = random_between(-1, 2);
    for (int64_t i = 0; i < element_count(mask); i++) {
        int64_t place = i % columns - slope * (i / columns % size_from_end(mask, 2));
        if (place < begin || place >= end)
            store(mask->dtype, element_at(mask, i), mask->dtype == MF_U8 ? 0 : -INFINITY);
    }
}

static mf_tensor random_mask(mf_dtype dtype, int rank, int64_t *sizes) {
    if (random_one_in(2)) rank = shrink_shape(rank, sizes);
    dtype = random_one_in(2) ? MF_U8 : random_one_in(2) ? MF_F32 : dtype;
    mf_tensor mask = random_operand(dtype, rank, sizes, dtype == MF_U8 ? draw_byte : draw_addend);
    if (random_one_in(3)) fill(&mask, 1);
    if (!random_one_in(3)) hide_ends(&mask);
    if (dtype == MF_U8 || !(mask.flags & MF_NEGATE)) return mask;
    for (int64_t i = 0; i < element_count(&mask); i++) /* so that none is +inf once negated */
        store(dtype, element_at(&mask, i), fabs(load(dtype, element_at(&mask, i))));
    return mask;
}

/* A key or a value, with fewer heads than the query or fewer axes. */
static mf_tensor random_shared(mf_dtype dtype, int rank, const int64_t *result, int64_t keys,
                               int64_t length) {
    int64_t sizes[MF_MAX_RANK];
    memcpy(sizes, result, sizeof sizes);
    int leading = random_one_in(4) ? shrink_shape(rank - 2, sizes) : rank - 2;
    int64_t group = random_between(1, 4);
    if (leading && sizes[leading - 1] % group == 0) sizes[leading - 1] /= group;
    sizes[leading] = keys;
    sizes[leading + 1] = length;
    return random_operand(dtype, leading + 2, sizes, random_real);
}

/* The sizes of the result, and how many keys there are and how long. */
static int random_sizes(int64_t sizes[MF_MAX_RANK], int64_t *keys, int64_t *depth) {
    static const struct {
        int64_t heads, queries, keys, length;
    } limits[] = {{6, 6, 20, 20},  {12, 1, 700, 40}, {4, 40, 80, 70}, {2, 14, 1100, 9},
                  {1, 600, 40, 6}, {2, 3, 9, 200},   {3, 3, 4200, 5}};
    int family = random_index(MF_COUNT(limits));
    int rank = (int)random_between(2, 5);
    for (int axis = 0; axis < rank; axis++) sizes[axis] = random_between(1, 2);
    if (rank > 2) sizes[rank - 3] = random_between(1, limits[family].heads);
    sizes[rank - 2] = random_between(1, limits[family].queries);
    sizes[rank - 1] = random_between(1, limits[family].length);
    *keys = random_between(1, limits[family].keys);
    *depth = random_between(1, limits[family].length);
    if (random_one_in(3)) sizes[rank - 1] = *depth = (*depth + 15) / 16 * 16;
    if (random_one_in(30)) *keys = 0;
    if (random_one_in(30)) *depth = 0;
    if (random_one_in(30)) sizes[random_index(rank)] = 0;
    return rank;
}

/* Lets the query broadcast along one axis on which the key has the result's size. */
static void shrink_query(int64_t *sizes, int rank, const mf_tensor *key, const mf_tensor *value) {
    int back = (int)random_between(3, rank);
    int64_t size = sizes[rank - back];
    int64_t of_value = size_from_end(value, back);
    if (size_from_end(key, back) == size && (of_value == size || of_value == 1))
        sizes[rank - back] = 1;
}

static attention_case random_attention(void) {
    attention_case c = {.call.invoke = invoke, .causal = (mf_causal)random_index(3)};
    mf_tensor *inputs = c.call.inputs;
    mf_dtype dtype = random_one_in(2) ? MF_F32 : random_type(HALF_TYPES);
    int64_t sizes[MF_MAX_RANK] = {0};
    int64_t keys = 0;
    int64_t depth = 0;
    int rank = random_sizes(sizes, &keys, &depth);
    draw_out(&c.call, random_one_in(4) ? MF_F32 : dtype, dtype, rank, sizes);
    c.call.context.reproducible = random_one_in(12);
    mf_dtype cache = dtype == MF_F32 && random_one_in(3) ? random_type(HALF_TYPES) : dtype;
    inputs[KEY] = random_shared(cache, rank, sizes, keys, depth);
    inputs[VALUE] = random_shared(cache, rank, sizes, keys, sizes[rank - 1]);
    int64_t scores[MF_MAX_RANK];
    memcpy(scores, sizes, sizeof scores);
    scores[rank - 1] = keys;
    if (!random_one_in(3)) inputs[MASK] = random_mask(dtype, rank, scores);
    if (rank > 2 && random_one_in(4)) shrink_query(sizes, rank, &inputs[KEY], &inputs[VALUE]);
    sizes[rank - 1] = depth;
    inputs[QUERY] = random_operand(dtype, rank, sizes, draw_query);
    if (random_one_in(3)) c.scale = mf_real((double)random_between(-12, 16) / 8);
    int overlapped = random_one_in(6) ? random_index(MASK + 1) : -1;
    if (overlapped >= 0 && is_given(&inputs[overlapped])) overlap_input(&c.call, overlapped);
    static const char *const names[] = {"query", "key", "value", "mask"};
    for (int i = QUERY; i <= MASK; i++)
        if (is_given(&inputs[i])) note_tensor(names[i], &inputs[i]);
    note("causal %d, scale %g\n", (int)c.causal, scalar_value(c.scale, NAN));
    return c;
}

/* Where the matrix that serves one of the result's starts among a tensor's values. */
static int64_t matrix_start(const mf_tensor *tensor, const mf_tensor *out, int64_t matrix) {
    int64_t start = 0;
    int64_t step = size_from_end(tensor, 1) * size_from_end(tensor, 2);
    for (int back = 3; back <= out->rank; back++) {
        int64_t size = size_from_end(out, back);
        start += matrix % size * size_from_end(tensor, back) / size * step;
        step *= size_from_end(tensor, back);
        matrix /= size;
    }
    return start;
}

/* Finds one query's scores, and returns a bound on the error of those that it sees. */
static double expect_scores(const attention_case *c, const double *const matrices[], int64_t row,
                            double *scores) {
    const mf_tensor *mask = &c->call.inputs[MASK];
    int64_t keys = size_from_end(&c->call.inputs[KEY], 2);
    int64_t depth = size_from_end(&c->call.inputs[KEY], 1);
    int64_t last = c->causal == MF_CAUSAL_NONE ? keys
                   : c->causal == MF_CAUSAL_UPPER_LEFT
                       ? row
                       : row + keys - size_from_end(&c->call.out, 2);
    double scale = scalar_value(c->scale, depth ? 1 / sqrt((double)depth) : 1);
    double worst = 0;
    for (int64_t j = 0; j < keys; j++) {
        double score = 0;
        double size = 0;
        for (int64_t k = 0; k < depth; k++) {
            double term = scale * matrices[QUERY][row * depth + k] * matrices[KEY][j * depth + k];
            score += term;
            size += fabs(term);
        }
        if (is_given(mask)) {
            int64_t columns = size_from_end(mask, 1);
            double given = matrices[MASK][row % size_from_end(mask, 2) * columns + j % columns];
            score += mask->dtype != MF_U8 ? given : given != 0 ? 0 : -INFINITY;
        }
        scores[j] = j <= last ? score : -INFINITY;
        if (isfinite(scores[j])) worst = fmax(worst, (double)(depth + 2) * size + 2 * fabs(score));
    }
    return worst * roundoff_of(MF_F32);
}

/* An error in the scores changes each weight by twice as much of itself. The rest is from the
 * exponential, and from two sums whose chains are at most 512 long. Returns the log-sum-exp. */
static estimate expect_row(const double *values, double *scores, double score_error, int64_t keys,
                           int64_t width, complex_estimate *row) {
    double largest = -DBL_MAX;
    double total = 0;
    for (int64_t j = 0; j < keys; j++) largest = fmax(largest, scores[j]);
    for (int64_t j = 0; j < keys; j++) total += scores[j] = exp(scores[j] - largest);
    double error = 2 * score_error + (16 + 2 * fmin((double)keys, 512)) * roundoff_of(MF_F32);
    for (int64_t j = 0; j < keys && total > 0; j++) {
        for (int64_t k = 0; k < width; k++) {
            double term = scores[j] / total * values[j * width + k];
            row[k].re.value += term;
            row[k].re.error += error * fabs(term);
        }
    }
    double sum = largest + log(total);
    return (estimate){.value = sum, .error = error + 2 * roundoff_of(MF_F32) * fabs(sum)};
}

/* With `sums`, it also gives each query's log-sum-exp there. */
static expectation expect(const attention_case *c, estimate *sums) {
    const mf_tensor *inputs = c->call.inputs;
    const mf_tensor *out = &c->call.out;
    expectation expected = {.estimates = temporary(element_count(out), sizeof(complex_estimate))};
    int count = is_given(&inputs[MASK]) ? MASK + 1 : MASK;
    const double *values[MASK + 1] = {0};
    for (int i = 0; i < count; i++) values[i] = values_of(&inputs[i]);
    int64_t keys = size_from_end(&inputs[KEY], 2);
    int64_t queries = size_from_end(out, 2);
    int64_t width = size_from_end(out, 1);
    double *scores = temporary(keys, sizeof(double));
    for (int64_t row = 0; row * width < element_count(out); row++) {
        const double *matrices[MASK + 1] = {0};
        for (int i = 0; i < count; i++)
            matrices[i] = values[i] + matrix_start(&inputs[i], out, row / queries);
        double error = expect_scores(c, matrices, row % queries, scores);
        estimate sum = expect_row(matrices[VALUE], scores, error, keys, width,
                                  expected.estimates + row * width);
        if (sums) sums[row] = sum;
    }
    return expected;
}

static void agrees_with_the_reference(const void *argument) {
    (void)argument;
    attention_case c = random_attention();
    expectation expected = expect(&c, NULL);
    check_call_on_every_set(&c.call, &expected);
}

static void test_attention_agrees_with_the_reference(void **state) {
    (void)state;
    check_cases(900, agrees_with_the_reference, NULL);
}

static void gives_the_log_sum_exp(const void *argument) {
    (void)argument;
    attention_case c = random_attention();
    const mf_tensor *out = &c.call.out;
    if (!size_from_end(out, 1)) return;
    mf_tensor whole = full(MF_F32, out->rank, out->sizes, NAN);
    mf_tensor sums = whole; /* its first column, so that the elements have gaps between them */
    sums.rank--;
    estimate *exact = temporary(element_count(&sums), sizeof(estimate));
    expect(&c, exact);
    c.log_sum_exp = &sums;
    c.call.context.threads = (int32_t)random_between(1, 3);
    mf_tensor result = {0};
    assert_ok(invoke(&c.call, &result));
    mf_free(&result);
    for (int64_t i = 0; i < element_count(&sums); i++) {
        double found = load(MF_F32, element_at(&sums, i));
        assert_true(isinf(exact[i].value) ? found == -INFINITY
                                          : fabs(found - exact[i].value) <= exact[i].error);
    }
}

static void test_the_log_sum_exp_agrees_with_the_reference(void **state) {
    (void)state;
    check_cases(200, gives_the_log_sum_exp, NULL);
}

static void has_the_same_bits_elsewhere(const void *argument) {
    (void)argument;
    attention_case c = random_attention();
    check_same_bits_elsewhere(&c.call);
}

static void test_bits_depend_on_neither_threads_nor_alignment(void **state) {
    (void)state;
    check_cases(300, has_the_same_bits_elsewhere, NULL);
}

static void survives_failed_allocations(const void *argument) {
    (void)argument;
    attention_case c = random_attention();
    int64_t requests = check_failed_allocations(&c.call, "attention");
    assert_in_range(requests, element_count(&c.call.out) > 0, 2);
}

static void test_a_failed_allocation_changes_nothing(void **state) {
    (void)state;
    check_cases(60, survives_failed_allocations, NULL);
}

static mf_tensor attend(const mf_context *context, const mf_tensor *query, const mf_tensor *key,
                        const mf_tensor *value, mf_attention_options options) {
    mf_tensor out = {0};
    assert_ok(mf_attention(context, &out, query, key, value, &options));
    mf_tensor result = snapshot(&out);
    mf_free(&out);
    return result;
}

static mf_tensor rows_of(mf_tensor matrix, int64_t first, int64_t count) {
    matrix.data = element_at(&matrix, first * matrix.sizes[1]);
    matrix.sizes[0] = count;
    return matrix;
}

static void test_known_values(mf_dtype dtype, mf_context *context) {
    mf_tensor query = full(dtype, MF_SHAPE(2, 1), 0);
    mf_tensor key = full(dtype, MF_SHAPE(4, 1), 1);
    mf_tensor value = literal(dtype, MF_SHAPE(4, 1), VALUES(1, 3, 8, 20));
    mf_tensor mask = literal(MF_U8, MF_SHAPE(2, 4), VALUES(0, 0, 0, 1, 1, 0, 0, 1));
    const struct {
        mf_attention_options options;
        double results[2];
    } cases[] = {
        {{0}, {8, 8}},
        {{.causal = MF_CAUSAL_UPPER_LEFT}, {1, 2}},
        {{.causal = MF_CAUSAL_LOWER_RIGHT}, {4, 8}},
        {{.mask = &mask}, {20, 10.5}},
        {{.mask = &mask, .causal = MF_CAUSAL_LOWER_RIGHT}, {0, 10.5}},
    };
    for (int i = 0; i < MF_COUNT(cases); i++) {
        mf_tensor result = attend(context, &query, &key, &value, cases[i].options);
        assert_values(&result, 2, cases[i].results);
    }
}

/* With dots and with tiles. */
static const int64_t query_counts[] = {2, 30};

static void test_a_hidden_key_may_be_nan(mf_dtype dtype, mf_context *context) {
    for (int i = 0; i < MF_COUNT(query_counts); i++) {
        int64_t queries = query_counts[i];
        mf_tensor query = random_dense(dtype, MF_SHAPE(queries, 8));
        mf_tensor key = random_dense(dtype, MF_SHAPE(600, 8));
        mf_tensor value = random_dense(dtype, MF_SHAPE(600, 5));
        mf_tensor mask = full(MF_U8, MF_SHAPE(600), 1);
        store(MF_U8, element_at(&mask, 300), 0);
        mf_attention_options options = {.mask = &mask, .causal = MF_CAUSAL_LOWER_RIGHT};
        mf_tensor clean = attend(context, &query, &key, &value, options);
        store(dtype, element_at(&key, INT64_C(300) * 8), NAN);
        store(dtype, element_at(&key, INT64_C(599) * 8), NAN);
        mf_tensor spoiled = attend(context, &query, &key, &value, options);
        mf_tensor last = rows_of(spoiled, queries - 1, 1);
        for (int k = 0; k < 5; k++) assert_true(isnan(load(dtype, element_at(&last, k))));
        clean = rows_of(clean, 0, queries - 1);
        spoiled = rows_of(spoiled, 0, queries - 1);
        assert_same_bits(&spoiled, &clean);
    }
}

static void test_the_unused_end_of_a_cache_is_not_read(mf_dtype dtype, mf_context *context) {
    for (int i = 0; i < MF_COUNT(query_counts); i++) {
        mf_tensor query = random_dense(dtype, MF_SHAPE(query_counts[i], 8));
        mf_tensor cache = full(dtype, MF_SHAPE(700, 8), NAN);
        mf_tensor used = rows_of(cache, 0, 43);
        fill_with(&used, random_real);
        mf_tensor mask = full(MF_U8, MF_SHAPE(700), 0);
        memset(mask.data, 1, 43);
        mf_tensor expected = attend(context, &query, &used, &used, (mf_attention_options){0});
        mf_tensor result =
            attend(context, &query, &cache, &cache, (mf_attention_options){.mask = &mask});
        assert_same_bits(&result, &expected);
    }
}

static void test_a_query_that_sees_no_key_gives_zeros(mf_dtype dtype, mf_context *context) {
    mf_tensor query = random_dense(dtype, MF_SHAPE(2, 4));
    mf_tensor key = random_dense(dtype, MF_SHAPE(2, 4));
    mf_tensor value = full(dtype, MF_SHAPE(2, 3), NAN);
    const mf_tensor masks[] = {literal(MF_U8, MF_SHAPE(2, 1), VALUES(0, 1)),
                               literal(dtype, MF_SHAPE(2, 1), VALUES(-INFINITY, 0))};
    for (int i = 0; i < MF_COUNT(masks); i++) {
        mf_tensor result = rows_of(
            attend(context, &query, &key, &value, (mf_attention_options){.mask = &masks[i]}), 0, 1);
        assert_all(&result, 0);
    }
}

/* The largest score rises by far more than exp can hold, in the last block. A mask of the least
 * finite number hides nothing by itself, as in PyTorch. */
static void test_extreme_scores(mf_dtype dtype, mf_context *context) {
    mf_tensor query = full(dtype, MF_SHAPE(1, 1), 1024);
    mf_tensor key = full(dtype, MF_SHAPE(1024, 1), -1024);
    mf_tensor value = full(dtype, MF_SHAPE(1024, 1), 0);
    store(dtype, element_at(&key, 1000), 1024);
    store(dtype, element_at(&value, 1000), 1024);
    mf_tensor result = attend(context, &query, &key, &value, (mf_attention_options){0});
    assert_all(&result, 1024);
    mf_tensor mask = full(MF_F32, 0, NULL, -FLT_MAX);
    result = attend(context, &query, &key, &value, (mf_attention_options){.mask = &mask});
    assert_all(&result, 1);
}

/* The scores are 0 and 256, though 4 times the query is past the range of f32. */
static void test_a_large_scale_does_not_overflow_the_query(mf_dtype dtype, mf_context *context) {
    mf_tensor key = literal(dtype, MF_SHAPE(2, 1), VALUES(0, 0x1p-121));
    mf_tensor value = literal(dtype, MF_SHAPE(2, 1), VALUES(3, 5));
    for (int64_t rows = 1; rows <= 30; rows *= 30) {
        mf_tensor query = full(dtype, MF_SHAPE(rows, 1), 0x1p127);
        mf_tensor out = full(dtype, MF_SHAPE(rows, 1), NAN);
        assert_ok(mf_attention(context, &out, &query, &key, &value,
                               &(mf_attention_options){.scale = mf_real(4)}));
        assert_all(&out, 5);
    }
}

static int64_t working_bytes(int64_t length) {
    ledger record = {0};
    mf_context context = {.threads = 1, .allocator = ledger_allocator(&record)};
    mf_tensor x = random_dense(MF_F32, MF_SHAPE(length, 2));
    mf_tensor out = full(MF_F32, MF_SHAPE(length, 2), 0);
    mf_tensor mask = full(MF_U8, MF_SHAPE(length, 1), 1);
    assert_ok(mf_attention(&context, &out, &x, &x, &x, &(mf_attention_options){.mask = &mask}));
    return record.peak_bytes;
}

static void test_working_memory_does_not_grow_with_the_length(void **state) {
    (void)state;
    assert_in_range(working_bytes(1000), 1, 1 << 19);
    assert_in_range(working_bytes(INSTRUMENTED || is_model_build() ? 2000 : 8000), 1, 1 << 19);
}

static void test_refusals(void **state) {
    (void)state;
    const mf_tensor x = full(MF_F32, MF_SHAPE(2, 4, 3, 5), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(2, 4, 3, 5), 7);
    mf_tensor on_gpu = x;
    on_gpu.device = MF_DEVICE_CUDA;
    mf_tensor one = full(MF_F32, 0, NULL, 1);
    const struct {
        int place;
        mf_status status;
        mf_tensor tensor;
        const char *phrases[2];
    } faults[] = {
        {QUERY, MF_ERROR_TYPE, full(MF_F64, MF_SHAPE(3, 5), 1), {"query", "f64"}},
        {QUERY, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(5), 1), {"query", "2 axes"}},
        {QUERY, MF_ERROR_LIMIT, broadcast(&one, MF_SHAPE(1, INT64_C(1) << 40)), {"query"}},
        {QUERY, MF_ERROR_TYPE, full(MF_F16, MF_SHAPE(3, 5), 1), {"query is f16", "key is f32"}},
        {KEY, MF_ERROR_TYPE, full(MF_F64, MF_SHAPE(3, 5), 1), {"key", "f64"}},
        {KEY, MF_ERROR_TYPE, full(MF_F16, MF_SHAPE(3, 5), 1), {"key is f16", "value is f32"}},
        {KEY, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(3, 6), 1), {"(3, 6)", "last axes"}},
        {KEY, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(3, 3, 5), 1), {"(3, 3, 5)", "divide"}},
        {KEY, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(0, 3, 5), 1), {"(0, 3, 5)", "divide"}},
        {KEY, MF_ERROR_DEVICE, on_gpu, {"key", "CPU"}},
        {VALUE, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(4, 5), 1), {"(4, 5)", "rows"}},
        {VALUE, MF_ERROR_SHAPE, full(MF_F32, MF_SHAPE(3, 4, 3, 5), 1), {"broadcast"}},
        {MASK, MF_ERROR_TYPE, full(MF_I32, MF_SHAPE(3, 3), 1), {"mask", "i32"}},
        {MASK, MF_ERROR_SHAPE, full(MF_U8, MF_SHAPE(2, 3, 3), 1), {"mask", "(2, 4, 3, 3)"}},
    };
    for (int i = 0; i < MF_COUNT(faults); i++) {
        attention_case c = {.call.inputs = {x, x, x}};
        c.call.inputs[faults[i].place] = faults[i].tensor;
        assert_refused(invoke(&c.call, &out), faults[i].status, "attention", faults[i].phrases[0],
                       faults[i].phrases[1]);
    }
    const struct {
        mf_attention_options options;
        mf_status status;
        const char *phrase;
    } bad_options[] = {
        {{.causal = (mf_causal)3}, MF_ERROR_VALUE, "causal"},
        {{.scale = mf_complex(1, 1)}, MF_ERROR_TYPE, "scale"},
        {{.reserved[4] = 1}, MF_ERROR_VALUE, "reserved"},
    };
    for (int i = 0; i < MF_COUNT(bad_options); i++)
        assert_refused(mf_attention(NULL, &out, &x, &x, &x, &bad_options[i].options),
                       bad_options[i].status, "attention", bad_options[i].phrase);
    assert_refused(mf_attention(NULL, &out, &x, NULL, &x, NULL), MF_ERROR_VALUE, "attention",
                   "key");
    assert_refused(mf_attention(NULL, NULL, &x, &x, &x, NULL), MF_ERROR_VALUE, "attention", "out");
    assert_refused(mf_attention(NULL, &(mf_tensor){.dtype = MF_F16}, &x, &x, &x, NULL),
                   MF_ERROR_TYPE, "attention", "out", "f16");
    assert_refused(mf_attention(NULL, &one, &x, &x, &x, NULL), MF_ERROR_SHAPE, "attention", "out");
    mf_tensor repeated = broadcast(&one, x.rank, x.sizes);
    assert_refused(mf_attention(NULL, &repeated, &x, &x, &x, NULL), MF_ERROR_OVERLAP, "attention");
    assert_all(&out, 7);
}

static void test_refusals_of_a_log_sum_exp(void **state) {
    (void)state;
    const mf_tensor x = full(MF_F32, MF_SHAPE(4, 3, 5), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(4, 3, 5), 7);
    mf_tensor sums = full(MF_F32, MF_SHAPE(4, 3), 7);
    mf_tensor one = full(MF_F32, 0, NULL, 7);
    const struct {
        mf_tensor tensor;
        mf_status status;
        const char *phrase;
    } faults[] = {
        {full(MF_BF16, MF_SHAPE(4, 3), 7), MF_ERROR_TYPE, "f32"},
        {full(MF_F32, MF_SHAPE(4, 3, 1), 7), MF_ERROR_SHAPE, "(4, 3)"},
        {full(MF_F32, MF_SHAPE(3, 4), 7), MF_ERROR_SHAPE, "(4, 3)"},
        {mf_on_device(&sums, MF_DEVICE_CUDA, 0), MF_ERROR_DEVICE, "CPU"},
        {mf_wrap_const(sums.data, MF_F32, MF_SHAPE(4, 3)), MF_ERROR_VALUE, NULL},
        {broadcast(&one, MF_SHAPE(4, 3)), MF_ERROR_OVERLAP, NULL},
        {mf_wrap(x.data, MF_F32, MF_SHAPE(4, 3)), MF_ERROR_OVERLAP, "query"},
        {mf_wrap(out.data, MF_F32, MF_SHAPE(4, 3)), MF_ERROR_OVERLAP, "overlaps out"},
    };
    for (int i = 0; i < MF_COUNT(faults); i++) {
        mf_attention_options options = {.log_sum_exp = &faults[i].tensor};
        assert_refused(mf_attention(NULL, &out, &x, &x, &x, &options), faults[i].status,
                       "attention", "log_sum_exp", faults[i].phrase);
    }
    mf_tensor no_values = full(MF_F32, MF_SHAPE(4, 3, 0), 1);
    assert_refused(mf_attention(NULL, &(mf_tensor){0}, &x, &x, &no_values,
                                &(mf_attention_options){.log_sum_exp = &sums}),
                   MF_ERROR_SHAPE, "attention", "log_sum_exp", "elements");
    assert_all(&out, 7);
    assert_all(&sums, 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_attention_agrees_with_the_reference),
        TEST(test_the_log_sum_exp_agrees_with_the_reference),
        TEST(test_bits_depend_on_neither_threads_nor_alignment),
        TEST(test_a_failed_allocation_changes_nothing),
        TYPED_TEST(test_known_values, ATTENTION_TYPES),
        TYPED_TEST(test_a_hidden_key_may_be_nan, ATTENTION_TYPES),
        TYPED_TEST(test_the_unused_end_of_a_cache_is_not_read, ATTENTION_TYPES),
        TYPED_TEST(test_a_query_that_sees_no_key_gives_zeros, ATTENTION_TYPES),
        TYPED_TEST(test_extreme_scores, ATTENTION_TYPES),
        TYPED_TEST(test_a_large_scale_does_not_overflow_the_query, TYPE(MF_F32) | TYPE(MF_BF16)),
        TEST(test_working_memory_does_not_grow_with_the_length),
        TEST(test_refusals),
        TEST(test_refusals_of_a_log_sum_exp),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
