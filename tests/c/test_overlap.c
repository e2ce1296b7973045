/* Products of blocks of one array, as factorisations make them. */
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

enum { SIDE = 12 };

static mf_tensor block(const mf_tensor *whole, int64_t row, int64_t column, int64_t rows,
                       int64_t columns) {
    mf_tensor band = mf_slice(whole, -2, row, row + rows, 1);
    return mf_slice(&band, -1, column, column + columns, 1);
}

/* Anywhere, and at times transposed, reversed, or of one matrix for the whole batch. */
static mf_tensor random_block(const mf_tensor *whole, int64_t rows, int64_t columns, bool input) {
    mf_tensor view = random_one_in(3) ? mf_transpose(whole, -2, -1) : *whole;
    int axis = random_index(3);
    if (random_one_in(3)) view = mf_slice(&view, axis, view.sizes[axis] - 1, -1, -1);
    if (input && random_one_in(4)) view = mf_slice(&view, 0, 0, 1, 1);
    return block(&view, random_between(0, SIDE - rows), random_between(0, SIDE - columns), rows,
                 columns);
}

static void is_as_if_inputs_were_read_first(const void *argument) {
    (void)argument;
    mf_tensor whole = random_dense(MF_F32, MF_SHAPE(random_between(1, 2), SIDE, SIDE));
    int64_t m = random_between(1, SIDE);
    int64_t n = random_between(1, SIDE);
    int64_t k = random_between(1, SIDE);
    mf_tensor out = random_block(&whole, m, n, false);
    mf_tensor inputs[] = {random_block(&whole, m, k, true), random_block(&whole, k, n, true),
                          random_one_in(2) ? out : random_block(&whole, m, n, true)};
    inputs[0] = broadcast(&inputs[0], MF_SHAPE(whole.sizes[0], m, k));
    const mf_context context = {.reproducible = true};
    mf_tensor expected = snapshot(&out);
    mf_product_options options = {.addend = &inputs[2]};
    assert_ok(mf_product(&context, &expected, &inputs[0], &inputs[1], &options));
    assert_ok(mf_product(&context, &out, &inputs[0], &inputs[1], &options));
    assert_same_bits(&out, &expected);
}

static void test_any_blocks_give_the_right_result(void **state) {
    (void)state;
    check_property(INSTRUMENTED ? 1000 : 10000, is_as_if_inputs_were_read_first, NULL);
}

/* Updates the trailing block from the two beside it. `shift` moves the left one into it. */
static int64_t allocations_in_update(const mf_tensor *whole, int64_t shift) {
    mf_tensor out = block(whole, 4, 4, 8, 8);
    mf_tensor left = block(whole, 4, shift, 8, 4);
    mf_tensor above = block(whole, 0, 4, 4, 8);
    ledger record = {0};
    assert_ok(mf_addmm(&(mf_context){.allocator = ledger_allocator(&record)}, &out, &out, &left,
                       &above, NULL));
    return record.requests;
}

static void test_only_blocks_that_meet_take_a_temporary(void **state) {
    (void)state;
    mf_tensor whole = random_dense(MF_F64, MF_SHAPE(SIDE, SIDE));
    for (int turn = 0; turn < 2; turn++, whole = mf_transpose(&whole, 0, 1)) {
        assert_int_equal(allocations_in_update(&whole, 0), 0);
        assert_int_equal(allocations_in_update(&whole, 1), 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_any_blocks_give_the_right_result),
        TEST(test_only_blocks_that_meet_take_a_temporary),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
