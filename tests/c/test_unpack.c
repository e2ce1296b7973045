/* Weights come back as they went in: unpacked, joined, or saved and loaded on another set. The
 * Python tests hold GGUF's formats against the gguf package. */
#include "ops/private.h"
#include "support/coded.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <math.h>
#include <string.h>

static int case_count(int count) { return INSTRUMENTED || is_model_build() ? count / 4 : count; }

static mf_context random_context(ledger *record) {
    set_list sets = available_sets();
    mf_context context = {.isa = sets.isas[random_index(sets.count)],
                          .allocator = ledger_allocator(record)};
    randomize_threads(&context);
    note("isa %d\n", (int)context.isa);
    return context;
}

static mf_tensor unpacked(const mf_context *context, const mf_tensor *packed, mf_dtype dtype) {
    mf_tensor out = random_layout(dtype, 2, packed->sizes, false);
    place(&out, (placement)random_index(PLACEMENT_COUNT), NAN_BYTE);
    assert_ok(mf_unpack(context, &out, packed, NULL));
    return out;
}

/* The bytes are loaded from the very end of a page, so at any alignment. */
static void assert_survives_storing(const mf_tensor *packed, const mf_tensor *values) {
    ledger record = {0};
    mf_context context = random_context(&record);
    mf_tensor saved = {0}, loaded = {0}, again = {0};
    assert_ok(mf_save_packed(&context, &saved, packed));
    int64_t size = saved.sizes[0];
    char *bytes = guarded_allocate(size + random_index(2), 1, AT_END, 0);
    memcpy(bytes, saved.data, (size_t)size);
    assert_refused(mf_load_packed(&context, &loaded, bytes, random_between(0, size - 1)),
                   MF_ERROR_VALUE, "load_packed", "cut off");
    assert_ok(mf_load_packed(&context, &loaded, bytes, size));
    mf_tensor seen = unpacked(&context, &loaded, values->dtype);
    assert_same_bits(&seen, values);
    assert_ok(mf_save_packed(&context, &again, &loaded));
    assert_same_bits(&again, &saved);
    mf_packed_info before, after;
    assert_ok(mf_get_packed_info(&before, packed));
    assert_ok(mf_get_packed_info(&after, &loaded));
    assert_string_equal(before.format, after.format);
    assert_int_equal(before.quantize_input, after.quantize_input);
    mf_tensor *made[] = {&saved, &loaded, &again};
    for (int i = 0; i < MF_COUNT(made); i++) mf_free(made[i]);
    assert_int_equal(record.live_bytes, 0);
}

static void plain_weight_comes_back(const void *argument) {
    (void)argument;
    ledger record = {0};
    mf_context context = random_context(&record);
    int64_t n = random_between(0, random_one_in(2) ? 80 : 6);
    int64_t k = random_between(0, n < 7 ? 1200 : 70);
    mf_tensor weight = random_dense(random_type(EVERY_TYPE), MF_SHAPE(n, k));
    if (random_one_in(4)) weight = mf_negate(&weight);
    if (random_one_in(4)) weight = mf_conjugate(&weight);
    note_tensor("weight", &weight);
    mf_tensor packed = {0};
    mf_tensor expected = full(weight.dtype, 2, weight.sizes, 0);
    assert_ok(mf_copy(NULL, &expected, &weight));
    assert_ok(mf_pack(&context, &packed, &weight, NULL));
    mf_tensor seen = unpacked(&context, &packed, weight.dtype);
    assert_same_bits(&seen, &expected);
    assert_survives_storing(&packed, &seen);
    mf_free(&packed);
}

static void test_a_plain_weight_of_any_type_comes_back(void **state) {
    (void)state;
    check_property(case_count(400), plain_weight_comes_back, NULL);
}

static void rounded_weight_is_stored(const void *argument) {
    (void)argument;
    int64_t n = random_between(0, 40);
    int64_t k = random_between(0, 200);
    mf_tensor weight = random_dense(random_type(QUANTIZABLE_TYPES), MF_SHAPE(n, k));
    if (random_one_in(4)) weight = mf_negate(&weight);
    mf_pack_options options = {.quantize = (mf_quantization)random_between(1, MF_QUANTIZE_INT4)};
    if (options.quantize == MF_QUANTIZE_INT4) options.group_size = 32 << random_index(5);
    mf_tensor packed = {0};
    assert_ok(mf_pack(NULL, &packed, &weight, &options));
    mf_tensor seen = unpacked(NULL, &packed, MF_F32);
    assert_survives_storing(&packed, &seen);
    mf_free(&packed);
}

static void test_our_own_formats_are_stored(void **state) {
    (void)state;
    check_property(case_count(100), rounded_weight_is_stored, NULL);
}

static void assert_rows_come_back(const mf_tensor *packed, const mf_tensor *whole) {
    int64_t k = whole->sizes[1];
    mf_tensor rows = full(random_one_in(2) ? MF_I32 : MF_I64, MF_SHAPE(2, 3), 0);
    double *expected = temporary(6 * k, sizeof *expected);
    const double *values = values_of(whole);
    for (int i = 0; i < 6; i++) {
        int64_t row = random_between(0, whole->sizes[0] - 1);
        store(rows.dtype, element_at(&rows, i), (double)row);
        memcpy(expected + i * k, values + row * k, (size_t)k * sizeof *values);
    }
    mf_tensor out = {0};
    assert_ok(mf_unpack(NULL, &out, packed, &rows));
    assert_shape(&out, MF_SHAPE(2, 3, k));
    assert_values(&out, (int)(6 * k), expected);
    mf_free(&out);
}

static void assert_joins(const mf_context *context, const mf_tensor *packed,
                         const mf_tensor *whole) {
    mf_tensor turned = mf_transpose(packed, 0, 1);
    mf_tensor joined = {0};
    assert_true(mf_can_join_packed(packed, &turned));
    assert_ok(mf_join_packed("join", context, &joined, (const mf_tensor *[]){packed, &turned}, 2));
    mf_tensor seen = unpacked(context, &joined, MF_F32);
    seen = snapshot(&seen);
    seen = mf_wrap(seen.data, MF_F32, MF_SHAPE(2, whole->sizes[0], whole->sizes[1]));
    mf_tensor twice = broadcast(whole, 3, seen.sizes);
    assert_same_bits(&seen, &twice);
    mf_free(&joined);
}

static void coded_weight_comes_back(const void *argument) {
    (void)argument;
    ledger record = {0};
    mf_context context = random_context(&record);
    int64_t n = random_one_in(3) ? 8 * random_between(1, 6) : random_between(1, 40);
    int64_t k = random_between(1, n < 10 ? 1200 : 150);
    coded_weight weight = random_one_in(3) ? random_blocks(n, k) : random_codes(n, k);
    mf_tensor packed = {0};
    assert_ok(pack_coded(&context, &packed, &weight, random_one_in(2) ? MF_QUANTIZE_INT8 : 0));
    mf_tensor seen = unpacked(&context, &packed, MF_F32);
    if (weight.values)
        assert_same_bits(&seen,
                         (mf_tensor[]){mf_wrap((void *)weight.values, MF_F32, 2, seen.sizes)});
    mf_tensor turned = mf_transpose(&packed, 0, 1);
    turned = unpacked(&context, &turned, MF_F32);
    assert_same_bits(&turned, (mf_tensor[]){mf_transpose(&seen, 0, 1)});
    assert_rows_come_back(&packed, &seen);
    assert_joins(&context, &packed, &seen);
    assert_survives_storing(&packed, &seen);
    mf_free(&packed);
}

static void test_imported_weights_come_back_exactly(void **state) {
    (void)state;
    check_property(case_count(300), coded_weight_comes_back, NULL);
}

static void is_hardly_larger(const void *argument) {
    (void)argument;
    ledger record = {0};
    mf_context context = random_context(&record);
    coded_weight weight = random_blocks(32, 512);
    mf_tensor packed = {0};
    mf_packed_info info;
    assert_ok(pack_coded(&context, &packed, &weight, MF_QUANTIZE_NONE));
    assert_ok(mf_get_packed_info(&info, &packed));
    assert_string_equal(info.format, mf_block_format_name(weight.format));
    assert_in_range(info.bytes, element_count(&weight.codes), element_count(&weight.codes) * 1.08);
    assert_in_range(record.live_bytes, info.bytes, info.bytes + 64);
    mf_free(&packed);
}

static void test_packed_blocks_are_hardly_larger(void **state) {
    (void)state;
    check_property(case_count(40), is_hardly_larger, NULL);
}

static void test_bad_blocks_are_refused(void **state) {
    (void)state;
    mf_tensor packed = {0};
    mf_tensor blocks = full(MF_U8, MF_SHAPE(2, 36), 0);
    assert_refused(mf_pack_blocks(NULL, &packed, &blocks, MF_Q8_0, NULL), MF_ERROR_SHAPE,
                   "pack_blocks", "(2, 36)", "q8_0", "34");
    for (int format = -1; format < 2; format++)
        assert_refused(mf_pack_blocks(NULL, &packed, &blocks, (mf_block_format)format, NULL),
                       MF_ERROR_VALUE, "pack_blocks", "unknown format");
    assert_refused(mf_pack_blocks(NULL, &packed, &blocks, MF_Q4_0,
                                  &(mf_pack_blocks_options){.quantize_input = MF_QUANTIZE_INT4}),
                   MF_ERROR_VALUE, "pack_blocks", "quantize_input");
    blocks.dtype = MF_I8;
    assert_refused(mf_pack_blocks(NULL, &packed, &blocks, MF_Q4_0, NULL), MF_ERROR_TYPE,
                   "pack_blocks", "i8", "u8");
    assert_null(packed.data);
}

static void test_bad_codes_are_refused(void **state) {
    (void)state;
    mf_tensor packed = {0};
    mf_tensor codes = full(MF_U8, MF_SHAPE(40, 96), 7);
    mf_tensor scales = full(MF_F32, MF_SHAPE(40, 3), 1);
    mf_tensor halves = full(MF_F32, MF_SHAPE(40, 2), 1);
    mf_tensor zeros = full(MF_F64, MF_SHAPE(40, 3), 1);
    assert_refused(mf_pack_codes(NULL, &packed, &codes, &scales, NULL, 9, NULL), MF_ERROR_VALUE,
                   "pack_codes", "bits", "9");
    assert_refused(mf_pack_codes(NULL, &packed, &codes, &halves, NULL, 3, NULL), MF_ERROR_SHAPE,
                   "pack_codes", "(40, 2)", "96", "group_size");
    assert_refused(mf_pack_codes(NULL, &packed, &codes, &scales, &halves, 3, NULL), MF_ERROR_SHAPE,
                   "pack_codes", "zero_points", "(40, 2)");
    assert_refused(
        mf_pack_codes(NULL, &packed, &codes, &scales, NULL, 3,
                      &(mf_pack_codes_options){.layout = MF_CODES_PACKED, .in_features = 257}),
        MF_ERROR_SHAPE, "pack_codes", "257", "256");
    store(MF_F64, element_at(&zeros, 35 * 3 + 1), 1e39);
    assert_refused(mf_pack_codes(NULL, &packed, &codes, &scales, &zeros, 3, NULL), MF_ERROR_VALUE,
                   "pack_codes", "zero_points[35, 1]", "finite");
    *element_at(&codes, 33 * 96 + 70) = *element_at(&codes, 39 * 96L) = 8;
    assert_refused(mf_pack_codes(NULL, &packed, &codes, &scales, NULL, 3, NULL), MF_ERROR_VALUE,
                   "pack_codes", "codes[33, 70]", "8", "7");
    assert_null(packed.data);
}

static void test_bad_rows_leave_out_alone(void **state) {
    (void)state;
    mf_tensor weight = full(MF_F32, MF_SHAPE(4, 2), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(2, 2), 5);
    mf_tensor packed = {0};
    assert_refused(mf_unpack(NULL, &out, &weight, NULL), MF_ERROR_VALUE, "unpack", "plain");
    assert_ok(mf_pack(NULL, &packed, &weight, NULL));
    assert_refused(mf_unpack(NULL, &out, &packed, NULL), MF_ERROR_SHAPE, "unpack", "(4, 2)");
    for (int row = -1; row <= 4; row += 5) {
        mf_tensor rows = literal(MF_I32, MF_SHAPE(2), VALUES(0, row));
        assert_refused(mf_unpack(NULL, &out, &packed, &rows), MF_ERROR_VALUE, "unpack", "range",
                       "4");
    }
    mf_free(&packed);
    assert_all(&out, 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_plain_weight_of_any_type_comes_back),
        TEST(test_our_own_formats_are_stored),
        TEST(test_imported_weights_come_back_exactly),
        TEST(test_packed_blocks_are_hardly_larger),
        TEST(test_bad_blocks_are_refused),
        TEST(test_bad_codes_are_refused),
        TEST(test_bad_rows_leave_out_alone),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
