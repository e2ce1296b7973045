/* mf_copy between every pair of types, against plain scalar code. */
#include "support/contexts.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"
#include "support/watched.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* A long double holds any element exactly. */
static long double exact_value(mf_dtype dtype, const void *element) {
    if (!is_in(dtype, INTEGER_TYPES)) return load(dtype, element);
    uint64_t bits = load_integer(dtype, element);
    return type_of(dtype)->kind == KIND_SIGNED ? (long double)(int64_t)bits : (long double)bits;
}

/* Towards zero, and held to the range of 64 bits. */
static uint64_t whole_part(long double value, mf_dtype target) {
    if (isnan(value)) return 0;
    if (value >= 0x1p63)
        return target != MF_U64 ? INT64_MAX : value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
    return (uint64_t)(value < -0x1p63 ? INT64_MIN : (int64_t)value);
}

/* `to` and `from` are real types. A 64-bit integer would round twice on its way through a double,
 * so it is first rounded to the target's digits. */
static void cast_part(mf_dtype to, void *target, mf_dtype from, const void *source, bool negated) {
    bool from_integer = is_in(from, INTEGER_TYPES);
    if (is_in(to, INTEGER_TYPES)) {
        uint64_t bits =
            from_integer ? load_integer(from, source) : whole_part(load(from, source), to);
        store_bits(to, target, negated ? -bits : bits);
        return;
    }
    long double value = exact_value(from, source);
    if (from_integer && type_of(from)->size == 8 && value != 0) {
        long double unit = ldexpl(1, ilogbl(value) + 1 - type_of(to)->digits);
        value = rintl(value / unit) * unit;
    }
    store(to, target, (double)(negated ? -value : value));
}

/* What a cast must leave in the memory of `out`, as a dense tensor. */
static mf_tensor expected_cast(const mf_tensor *out, const mf_tensor *input) {
    mf_tensor whole = broadcast(input, out->rank, out->sizes);
    mf_tensor from = snapshot(&whole);
    mf_tensor to = dense_layout(out->dtype, out->rank, out->sizes);
    const element_type *source = type_of(from.dtype), *target = type_of(to.dtype);
    int64_t count = element_count(&to);
    to.data = temporary(count, (size_t)target->size);
    bool wraps = is_in(input->dtype, INTEGER_TYPES) && input->flags & MF_NEGATE;
    uint32_t flips = out->flags ^ input->flags ^ (wraps ? MF_NEGATE : 0);
    bool negated = flips & MF_NEGATE;
    for (int64_t i = 0; i < count; i++) {
        char *element = (char *)to.data + i * target->size;
        const char *given = (char *)from.data + i * source->size;
        uint64_t room = 0;
        if (wraps) given = wrapped_negative(input->dtype, given, &room);
        cast_part(target->part, element, source->part, given, negated);
        if (source->kind == KIND_COMPLEX && target->kind == KIND_COMPLEX)
            cast_part(target->part, element + target->size / 2, source->part,
                      given + source->size / 2, negated != !!(flips & MF_CONJUGATE));
    }
    return to;
}

/* Equal bits, but for NaN payloads and the sign of an imaginary zero in an `out` with flags. */
static void assert_cast(const mf_tensor *out, const mf_tensor *expected) {
    mf_tensor actual = snapshot(out);
    mf_dtype part = type_of(out->dtype)->part;
    int64_t size = type_of(part)->size;
    int64_t bytes = span_bytes(&actual);
    if (memcmp(actual.data, expected->data, (size_t)bytes) == 0) return;
    for (int64_t offset = 0; offset < bytes; offset += size) {
        const char *got = (char *)actual.data + offset, *wanted = (char *)expected->data + offset;
        bool any_zero = out->flags && offset % type_of(out->dtype)->size;
        if (any_zero && load(part, got) == 0 && load(part, wanted) == 0) continue;
        if (memcmp(got, wanted, (size_t)size) != 0 &&
            !(isnan(load(part, got)) && isnan(load(part, wanted))))
            fail_msg("part %" PRId64 " is %La, not %La", offset / size, exact_value(part, got),
                     exact_value(part, wanted));
    }
}

static void check_casts(const mf_tensor *input, unsigned targets) {
    set_list sets = sets_under_test();
    for (const element_type *type = element_types; type < element_types + TYPE_COUNT; type++) {
        if (!is_in(type->dtype, targets)) continue;
        mf_tensor out = dense_layout(type->dtype, input->rank, input->sizes);
        mf_tensor expected = expected_cast(&out, input);
        for (int i = 0; i < sets.count; i++) {
            clear_notes();
            note("%s to %s, isa %d\n", mf_dtype_name(input->dtype), mf_dtype_name(type->dtype),
                 (int)sets.isas[i]);
            place(&out, AT_END, NUMBER_BYTE);
            assert_ok(mf_copy(&(mf_context){.isa = sets.isas[i]}, &out, input));
            assert_cast(&out, &expected);
        }
    }
    finish_case();
}

/* The scalar code is the oracle of every test, so it is held to the formats' own figures. */
static void test_the_scalar_code_knows_the_formats(void **state) {
    (void)state;
    static const struct {
        mf_dtype dtype;
        uint16_t code;
        double value;
    } known[] = {
        {MF_F16, 0x3c00, 1},          {MF_F16, 0xc001, -0x1.004p1}, {MF_F16, 0x0001, 0x1p-24},
        {MF_F16, 0x7bff, 65504},      {MF_F16, 0xfc00, -INFINITY},  {MF_BF16, 0x3f81, 0x1.02p0},
        {MF_BF16, 0x0001, 0x1p-133},  {MF_BF16, 0x7f80, INFINITY},  {MF_F8_E4M3FN, 0x38, 1},
        {MF_F8_E4M3FN, 0x01, 0x1p-9}, {MF_F8_E4M3FN, 0x78, 256},    {MF_F8_E4M3FN, 0xfe, -448},
        {MF_F8_E5M2, 0x3d, 1.25},     {MF_F8_E5M2, 0x01, 0x1p-16},  {MF_F8_E5M2, 0x7b, 57344},
        {MF_F8_E5M2, 0x7c, INFINITY},
    };
    for (int i = 0; i < MF_COUNT(known); i++) {
        mf_tensor x = full(known[i].dtype, 0, NULL, known[i].value);
        assert_int_equal(load_integer(x.dtype, x.data), known[i].code);
        assert_all(&x, known[i].value);
    }
    assert_true(rounded_to(MF_BF16, 257) == 256 && rounded_to(MF_BF16, 259) == 260);
    assert_true(rounded_to(MF_F16, 65519) == 65504 && isinf(rounded_to(MF_F16, 65520)));
    assert_true(rounded_to(MF_F8_E4M3FN, 464) == 448 && isnan(rounded_to(MF_F8_E4M3FN, 465)));
}

static void test_every_code_of_8_and_16_bits(void **state) {
    (void)state;
    for (const element_type *type = element_types; type < element_types + TYPE_COUNT; type++) {
        if (type->size > 2) continue;
        mf_tensor codes = full(type->dtype, MF_SHAPE(INT64_C(1) << (8 * type->size)), 0);
        for (int64_t i = 0; i < codes.sizes[0]; i++)
            store_bits(type->dtype, element_at(&codes, i), (uint64_t)i);
        check_casts(&codes, INSTRUMENTED && type->size == 2 ? TYPE(MF_F32) : EVERY_TYPE);
    }
}

/* Sets three elements to a value and its neighbours, whose bits are one less and one more. */
static void store_around(const mf_tensor *tensor, int64_t first, double value) {
    mf_dtype dtype = tensor->dtype;
    store(dtype, element_at(tensor, first), value);
    uint64_t bits = load_integer(dtype, element_at(tensor, first));
    store_bits(dtype, element_at(tensor, first + 1), bits - 1);
    store_bits(dtype, element_at(tensor, first + 2), bits + 1);
}

/* Halfway between every two neighbours, the largest and the overflow included. */
static void check_ties(const element_type *narrow, mf_dtype wide) {
    int64_t count = INT64_C(1) << (8 * narrow->size);
    mf_tensor ties = full(wide, MF_SHAPE(3 * count), 0);
    mf_tensor code = full(narrow->dtype, 0, NULL, 0);
    for (int64_t i = 0; i < count; i += INSTRUMENTED ? 7 : 1) {
        store_bits(code.dtype, code.data, (uint64_t)i);
        double value = load(code.dtype, code.data);
        if (!isfinite(value)) continue;
        double half_step =
            ldexp(1, ilogb(fmax(fabs(value), narrow->smallest_normal)) - narrow->digits);
        store_around(&ties, 3 * i, value + copysign(half_step, value));
    }
    check_casts(&ties, TYPE(narrow->dtype));
}

static void test_every_tie_of_a_narrow_float(void **state) {
    (void)state;
    for (const element_type *type = element_types; type < element_types + TYPE_COUNT; type++) {
        if (!is_in(type->dtype, HALF_TYPES | FP8_TYPES)) continue;
        check_ties(type, MF_F32);
        check_ties(type, MF_F64);
    }
}

/* Round each power of two: the power, which is a limit of some type, and ties at every width. */
static void test_the_limits_and_ties_of_wide_types(void **state) {
    (void)state;
    enum { LOWEST = -152, HIGHEST = 130 };
    static const double significands[] = {
        1,           1.5,        1 + 0x1p-3,  1 + 0x3p-4, 1 + 0x1p-8, 1 + 0x3p-11, 1 + 0x1p-24,
        1 + 0x3p-24, 2 - 0x1p-8, 2 - 0x1p-24, 0,          INFINITY,   NAN};
    for (const element_type *type = element_types; type < element_types + TYPE_COUNT; type++) {
        if (type->size < 4 || type->kind == KIND_COMPLEX) continue;
        mf_tensor x = full(type->dtype, MF_SHAPE(HIGHEST - LOWEST, MF_COUNT(significands), 6), 0);
        for (int64_t i = 0; i < element_count(&x) / 3; i++) {
            int exponent = LOWEST + (int)(i / 2 / MF_COUNT(significands));
            double value = ldexp(significands[i / 2 % MF_COUNT(significands)], exponent);
            /* Past 2^63, this gives an integer the bits of the value. */
            if (type->kind != KIND_FLOAT && value >= 0x1p63)
                value = fmod(value + 0x1p63, 0x1p64) - 0x1p63;
            store_around(&x, 3 * i, i % 2 && value != -0x1p63 ? -value : value);
        }
        check_casts(&x, EVERY_TYPE);
    }
}

/* One value that the processor cannot convert sends its whole row another way, so these have none.
 */
static void test_floats_that_32_bits_hold_become_integers(void **state) {
    (void)state;
    for (int wide = 0; wide < 2; wide++) {
        mf_tensor x = full(wide ? MF_F64 : MF_F32, MF_SHAPE(31, 6), 0);
        for (int64_t i = 0; i < element_count(&x) / 3; i++)
            store_around(&x, 3 * i, ldexp(i % 2 ? -1 : 1.5, (int)(i / 2)));
        check_casts(&x, INTEGER_TYPES);
    }
}

/* In a double these would be ties. No oracle is asked, so this holds whatever a long double is. */
static void test_the_last_bit_of_a_64_bit_integer_breaks_a_tie(void **state) {
    (void)state;
    const uint64_t down = UINT64_C(0x101) << 54, up = UINT64_C(0x103) << 54;
    const uint64_t signed_bits[] = {down,   down + 1, -down - 1,        up,
                                    up - 1, 1 - up,   UINT64_C(1) << 63};
    const uint64_t unsigned_bits[] = {2 * down + 1, 2 * up - 1, UINT64_MAX};
    mf_tensor x = mf_wrap_const(signed_bits, MF_I64, MF_SHAPE(MF_COUNT(signed_bits)));
    mf_tensor y = full(MF_BF16, x.rank, x.sizes, 0);
    assert_ok(mf_copy(NULL, &y, &x));
    assert_values(&y,
                  VALUES(0x1p62, 0x1.02p62, -0x1.02p62, 0x1.04p62, 0x1.02p62, -0x1.02p62, -0x1p63));
    x = mf_wrap_const(unsigned_bits, MF_U64, MF_SHAPE(MF_COUNT(unsigned_bits)));
    y = full(MF_BF16, x.rank, x.sizes, 0);
    assert_ok(mf_copy(NULL, &y, &x));
    assert_values(&y, VALUES(0x1.02p63, 0x1.02p63, 0x1p64));
}

static double random_wide_real(void) { return ldexp(random_real(), (int)random_between(-12, 20)); }

static uint32_t random_flags(void) {
    return random_one_in(2) ? 0 : (uint32_t)random_bits() & (MF_CONJUGATE | MF_NEGATE);
}

static mf_tensor random_target(void) {
    if (random_one_in(20)) {
        shape boxed = boxed_shape();
        return random_layout(random_type(EVERY_TYPE), boxed.rank, boxed.sizes, false);
    }
    int rank = random_index(random_one_in(8) ? 6 : 4);
    int64_t sizes[MF_MAX_RANK];
    int64_t room = random_one_in(200) ? 400000 : 3000;
    for (int axis = 0; axis < rank; axis++) {
        int64_t most = random_one_in(3) ? room : (int64_t)sqrt((double)room);
        sizes[axis] =
            random_one_in(60) ? 0 : random_between(1, random_one_in(4) && most > 3 ? 3 : most);
        if (sizes[axis]) room /= sizes[axis];
    }
    return random_layout(random_type(EVERY_TYPE), rank, sizes, false);
}

static mf_tensor random_source(const mf_tensor *out) {
    bool broadcasts = random_one_in(4);
    int rank = broadcasts ? random_index(out->rank + 1) : out->rank;
    int64_t sizes[MF_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = broadcasts && random_one_in(3) ? 1 : out->sizes[out->rank - rank + axis];
    return random_layout(random_one_in(6) ? out->dtype : random_type(EVERY_TYPE), rank, sizes,
                         true);
}

static void casts_any_layout(const void *argument) {
    (void)argument;
    mf_tensor out = random_target();
    mf_tensor input = random_source(&out);
    if (random_one_in(6)) {
        int64_t bytes = span_bytes(&out) + span_bytes(&input) + 16;
        char *shared = guarded_allocate(bytes, 8, AT_START, NUMBER_BYTE);
        place_at(&out, shared + 8 * random_between(0, 2));
        place_at(&input, shared + 8 * random_between(0, 2));
    } else {
        place(&out, (placement)random_index(PLACEMENT_COUNT), NUMBER_BYTE);
        place(&input, (placement)random_index(PLACEMENT_COUNT), NAN_BYTE);
    }
    if (is_in(input.dtype, INTEGER_TYPES))
        fill_with_random_bits(&input);
    else
        fill_with(&input, random_wide_real);
    out.flags = random_flags();
    input.flags = random_flags();
    set_list sets = sets_under_test();
    mf_context context = {.isa = sets.isas[random_index(sets.count)]};
    randomize_threads(&context);
    note("isa %d, %d threads of %s\n", (int)context.isa, context.threads, executor_name(&context));
    note_tensor("out", &out);
    note_tensor("input", &input);

    mf_tensor expected = expected_cast(&out, &input);
    mf_tensor before = snapshot(&out);
    uint64_t digest = guarded_digest();
    assert_ok(mf_copy(&context, &out, &input));
    assert_cast(&out, &expected);
    restore(&out, &before);
    assert_int_equal(guarded_digest(), digest);

    mf_tensor made = {.dtype = out.dtype == input.dtype ? MF_DTYPE_NONE : out.dtype};
    assert_ok(mf_copy(&context, &made, &input));
    assert_true(made.dtype == out.dtype && made.flags == 0);
    assert_shape(&made, input.rank, input.sizes);
    expected = expected_cast(&made, &input);
    assert_cast(&made, &expected);
    mf_free(&made);
}

static void test_any_layout_flags_overlap_and_threads(void **state) {
    (void)state;
    check_property(INSTRUMENTED || is_model_build() ? 600 : 4000, casts_any_layout, NULL);
}

static void test_refusals(void **state) {
    (void)state;
    mf_tensor x = full(MF_F32, MF_SHAPE(2, 3), 1);
    mf_tensor out = full(MF_BF16, MF_SHAPE(3), -1);
    mf_tensor repeating = broadcast(&out, MF_SHAPE(2, 3));
    mf_tensor read_only = mf_wrap_const(x.data, MF_I8, MF_SHAPE(2, 3));
    assert_refused(mf_copy(NULL, NULL, &x), MF_ERROR_VALUE, "copy", "out", "NULL");
    assert_refused(mf_copy(NULL, &out, NULL), MF_ERROR_VALUE, "copy", "input", "NULL");
    assert_refused(mf_copy(NULL, &out, &x), MF_ERROR_SHAPE, "copy", "input", "(2, 3)", "(3)");
    assert_refused(mf_copy(NULL, &repeating, &x), MF_ERROR_OVERLAP, "copy", "out");
    assert_refused(mf_copy(NULL, &read_only, &x), MF_ERROR_VALUE, "copy", "out", "read-only");
    assert_refused(mf_copy(NULL, &(mf_tensor){.dtype = (mf_dtype)77}, &x), MF_ERROR_TYPE, "copy",
                   "out", "77");
    assert_all(&out, -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_the_scalar_code_knows_the_formats),
        TEST(test_every_code_of_8_and_16_bits),
        TEST(test_every_tie_of_a_narrow_float),
        TEST(test_the_limits_and_ties_of_wide_types),
        TEST(test_floats_that_32_bits_hold_become_integers),
        TEST(test_the_last_bit_of_a_64_bit_integer_breaks_a_tie),
        TEST(test_any_layout_flags_overlap_and_threads),
        TEST(test_refusals),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
