/* Tensors and their views, and the test of whether one overlaps itself. */
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <stdio.h>

static mf_tensor six(void) { return literal(MF_F32, MF_SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6)); }

static void test_names_and_sizes(void **state) {
    (void)state;
    char version[32];
    (void)snprintf(version, sizeof version, "%d.%d.%d", MF_VERSION_MAJOR, MF_VERSION_MINOR,
                   MF_VERSION_PATCH);
    assert_string_equal(mf_version(), version);
    assert_string_equal(mf_dtype_name(MF_F32), "f32");
    assert_string_equal(mf_dtype_name(MF_F64), "f64");
    assert_string_equal(mf_dtype_name((mf_dtype)77), "invalid");
    assert_int_equal(mf_dtype_size(MF_DTYPE_NONE), 0);
    assert_int_equal(mf_dtype_size(MF_DTYPE_INVALID), 0);
    /* A type that the tests' table lacks would go untested. */
    int count = 0;
    for (int dtype = 1; dtype < 100; dtype++) {
        if (mf_dtype_size((mf_dtype)dtype) == 0) continue;
        assert_int_equal(mf_dtype_size((mf_dtype)dtype), type_of((mf_dtype)dtype)->size);
        count++;
    }
    assert_int_equal(count, TYPE_COUNT);
}

static void test_scalars_are_exact(void **state) {
    (void)state;
    mf_scalar integer = mf_integer(INT64_MAX);
    mf_scalar real = mf_real(0.1);
    mf_scalar both = mf_complex(0.1, -0.3);
    assert_true(integer.kind == MF_SCALAR_INTEGER && integer.integer == INT64_MAX);
    assert_true(real.kind == MF_SCALAR_REAL && real.real == 0.1);
    assert_true(both.kind == MF_SCALAR_COMPLEX && both.real == 0.1 && both.imaginary == -0.3);
}

static void test_wrapping(void **state) {
    (void)state;
    void *data = six().data;
    mf_tensor dense = mf_wrap(data, MF_F32, MF_SHAPE(3, 1, 2));
    assert_shape(&dense, MF_SHAPE(3, 1, 2));
    assert_values(&dense, VALUES(1, 2, 3, 4, 5, 6));
    assert_int_equal(dense.flags, 0);
    assert_null(dense.owner);
    mf_tensor number = mf_wrap_const(data, MF_F32, 0, NULL);
    assert_values(&number, VALUES(1));
    assert_int_equal(number.flags, MF_READ_ONLY);
    mf_tensor strided =
        mf_wrap_strided(element_at(&dense, 3), MF_F32, MF_SHAPE(2, 2), (int64_t[]){-3, 2});
    assert_values(&strided, VALUES(4, 6, 1, 3));
    assert_int_equal(mf_wrap(NULL, MF_F64, MF_SHAPE(3, 0)).dtype, MF_F64);
}

static void test_views(void **state) {
    (void)state;
    mf_tensor x = six();
    mf_tensor transposed = mf_transpose(&x, -1, 0);
    assert_shape(&transposed, MF_SHAPE(3, 2));
    assert_values(&transposed, VALUES(1, 4, 2, 5, 3, 6));
    mf_tensor column = mf_slice(&x, -1, 1, 2, 1);
    mf_tensor expanded = mf_expand(&column, MF_SHAPE(2, 2, 2));
    assert_values(&expanded, VALUES(2, 2, 5, 5, 2, 2, 5, 5));
    mf_tensor emptied = mf_expand(&column, MF_SHAPE(2, 0));
    assert_shape(&emptied, MF_SHAPE(2, 0));
    mf_tensor conjugate = mf_conjugate(&x);
    assert_int_equal(conjugate.flags, MF_CONJUGATE);
    assert_int_equal(mf_conjugate(&conjugate).flags, 0);
}

static void check_slice(const mf_tensor *x, int64_t start, int64_t stop, int64_t step) {
    int64_t size = x->sizes[0];
    if (step > 0 ? start < 0 || start > stop || stop > size
                 : step == 0 || start >= size || start < stop || stop < -1) {
        assert_invalid(mf_slice(x, 0, start, stop, step), "slice", "start", "stop", "step");
        return;
    }
    mf_tensor view = mf_slice(x, 0, start, stop, step);
    int64_t count = 0;
    for (int64_t i = 0; i < size; i++)
        count +=
            (i - start) % step == 0 && (step > 0 ? start <= i && i < stop : start >= i && i > stop);
    assert_shape(&view, MF_SHAPE(count));
    for (int64_t i = 0; i < count; i++)
        assert_ptr_equal(element_at(&view, i), element_at(x, start + i * step));
}

static void test_a_slice_of_an_empty_tensor_keeps_its_address(void **state) {
    (void)state;
    float nothing = 0;
    mf_tensor x =
        mf_wrap_strided(&nothing, MF_F32, MF_SHAPE(2, 0), (int64_t[]){-(INT64_C(1) << 55), 1});
    assert_ptr_equal(mf_slice(&x, 0, 1, 2, 1).data, &nothing);
}

static void test_every_slice_of_a_short_axis(void **state) {
    (void)state;
    static const int64_t steps[] = {INT64_MIN, -5, -2, -1, 0, 1, 2, 3, 5, INT64_MAX};
    for (int64_t size = 0; size <= 5; size++) {
        mf_tensor x = dense_layout(MF_F64, MF_SHAPE(size));
        x.strides[0] = size == 1 ? INT64_MAX : -3;
        place(&x, AT_END, 0);
        for (int64_t start = -2; start <= size + 1; start++)
            for (int64_t stop = -2; stop <= size + 1; stop++)
                for (int i = 0; i < MF_COUNT(steps); i++) check_slice(&x, start, stop, steps[i]);
    }
}

static void test_bad_views_are_invalid_and_stay_so(void **state) {
    (void)state;
    mf_tensor x = six();
    const int64_t huge = INT64_C(1) << 32;
    assert_invalid(mf_wrap(NULL, MF_F32, MF_SHAPE(2)), "wrap", "NULL");
    assert_invalid(mf_wrap(x.data, MF_DTYPE_NONE, MF_SHAPE(2)), "wrap", "MF_DTYPE_NONE");
    assert_invalid(mf_wrap(x.data, MF_F32, 2, NULL), "wrap", "sizes", "NULL");
    assert_invalid(mf_wrap(x.data, MF_F32, 13, x.sizes), "wrap", "rank 13");
    assert_invalid(mf_wrap(x.data, MF_F32, MF_SHAPE(2, -3)), "wrap", "(2, -3)");
    assert_invalid(mf_wrap(x.data, MF_F32, MF_SHAPE(huge, huge)), "wrap",
                   "(4294967296, 4294967296)");
    assert_invalid(mf_wrap_const((char *)x.data + 4, MF_F64, MF_SHAPE(2)), "wrap_const", "aligned",
                   "8");
    assert_invalid(mf_wrap_strided(x.data, MF_F32, MF_SHAPE(2), NULL), "wrap_strided", "strides",
                   "NULL");
    assert_invalid(mf_wrap_strided(x.data, MF_F32, MF_SHAPE(huge), &huge), "wrap_strided",
                   "strides");
    assert_invalid(mf_transpose(NULL, 0, 1), "transpose", "NULL");
    assert_invalid(mf_transpose(&x, 0, 2), "transpose", "(2, 3)", "axis 2");
    assert_invalid(mf_slice(&x, -3, 0, 1, 1), "slice", "(2, 3)", "axis -3");
    assert_invalid(mf_expand(&x, MF_SHAPE(2, 6)), "expand", "(2, 3)", "(2, 6)");
    assert_invalid(mf_expand(&x, MF_SHAPE(3)), "expand", "(2, 3)", "(3)");
    assert_invalid(mf_expand(&x, MF_SHAPE(huge, huge, 2, 3)), "expand", "limit");

    mf_tensor bad = mf_transpose(&x, 0, 2);
    assert_invalid(mf_transpose(&bad, 0, 1), "transpose", "invalid");
    assert_invalid(mf_slice(&bad, 0, 0, 0, 1), "slice", "invalid");
    assert_invalid(mf_expand(&bad, MF_SHAPE(2)), "expand", "invalid");
    assert_invalid(mf_conjugate(&bad), "conjugate", "invalid");
}

static void test_a_tensor_owns_its_memory_and_its_views_do_not(void **state) {
    (void)state;
    ledger record = {0};
    mf_context context = {.allocator = ledger_allocator(&record)};
    mf_tensor x = {0};
    assert_ok(mf_empty(&context, &x, MF_F64, MF_SHAPE(5, 8)));
    assert_shape(&x, MF_SHAPE(5, 8));
    assert_true(x.strides[0] == 8 && x.strides[1] == 1);
    fill(&x, 1);
    x.flags = MF_READ_ONLY;
    mf_tensor views[] = {mf_transpose(&x, 0, 1), mf_slice(&x, 0, 0, 2, 1),
                         mf_expand(&x, MF_SHAPE(2, 5, 8)), mf_conjugate(&x)};
    for (int i = 0; i < MF_COUNT(views); i++) {
        assert_ptr_equal(views[i].data, x.data);
        assert_true(views[i].flags & MF_READ_ONLY);
        mf_free(&views[i]);
    }
    assert_int_equal(record.requests, 1);
    assert_true(record.live_bytes >= span_bytes(&x));

    mf_tensor other = {0};
    record.refused_request = 2;
    assert_refused(mf_empty(&context, &other, MF_F32, MF_SHAPE(25)), MF_ERROR_MEMORY, "empty",
                   "100 bytes");
    assert_refused(mf_empty(&context, &other, MF_F32, MF_SHAPE(-1)), MF_ERROR_SHAPE, "empty",
                   "(-1)");
    assert_refused(mf_empty(&context, NULL, MF_F32, MF_SHAPE(1)), MF_ERROR_VALUE, "empty", "out",
                   "NULL");
    assert_int_equal(other.dtype, MF_DTYPE_NONE);

    context = (mf_context){0}; /* the tensor remembers its allocator */
    mf_free(&x);
    assert_int_equal(record.live_bytes, 0);
    assert_true(x.dtype == MF_DTYPE_NONE && !x.data && !x.owner && x.rank == 0);
    mf_free(&x);
    mf_free(NULL);
}

static bool has_distinct_elements(const mf_tensor *tensor) {
    const element_type *type = type_of(tensor->dtype);
    int64_t count = element_count(tensor);
    for (int64_t i = 0; i < count; i++) store(type->dtype, element_at(tensor, i), (double)i);
    for (int64_t i = 0; i < count; i++)
        if (load(type->dtype, element_at(tensor, i)) != (double)i) return false;
    return true;
}

/* Strides this close together interleave the axes, which a test of sorted strides gets wrong. */
static void is_refused_just_if_it_overlaps(const void *argument) {
    (void)argument;
    mf_tensor out = {.dtype = MF_F32, .rank = (int)random_between(2, 5)};
    int64_t reach = random_between(3, 60);
    for (int axis = 0; axis < out.rank; axis++) {
        out.sizes[axis] = random_between(random_one_in(20) ? 0 : 1, 4);
        out.strides[axis] = random_between(-reach, reach);
    }
    place(&out, AT_END, NUMBER_BYTE);
    note_tensor("out", &out);
    mf_tensor a = full(MF_F32, out.rank, out.sizes, 2);
    int64_t n = out.sizes[out.rank - 1];
    mf_tensor b = full(MF_F32, MF_SHAPE(n, n), 3);
    if (has_distinct_elements(&out)) {
        assert_ok(mf_matmul(NULL, &out, &a, &b));
        assert_all(&out, 6 * (double)n);
    } else {
        assert_refused(mf_matmul(NULL, &out, &a, &b), MF_ERROR_OVERLAP, "matmul", "out");
    }
}

static void test_self_overlap_against_brute_force(void **state) {
    (void)state;
    check_property(10000, is_refused_just_if_it_overlaps, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_names_and_sizes),
        TEST(test_scalars_are_exact),
        TEST(test_wrapping),
        TEST(test_views),
        TEST(test_a_slice_of_an_empty_tensor_keeps_its_address),
        TEST(test_every_slice_of_a_short_axis),
        TEST(test_bad_views_are_invalid_and_stay_so),
        TEST(test_a_tensor_owns_its_memory_and_its_views_do_not),
        TEST(test_self_overlap_against_brute_force),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
