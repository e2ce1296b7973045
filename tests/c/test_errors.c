/* Each refusal: its status, a message that names the cause, and `out` as it was. */
#include "support/cases.h"
#include "support/contexts.h"
#include "support/operators.h"
#include "support/random.h"
#include "support/testing.h"

#include <math.h>
#include <string.h>

/* A refusal that the next call should give. */
typedef struct refusal {
    mf_status status;
    const char *phrases[4];
} refusal;

static mf_tensor ones(int rank, const int64_t *sizes) { return full(MF_F32, rank, sizes, 1); }

static void check_operator_refuses(const operator_entry *entry, const mf_context *context,
                                   mf_tensor arguments[ARGUMENT_COUNT],
                                   const mf_addmm_options *options, refusal expected) {
    mf_tensor before;
    memcpy(&before, &arguments[ARGUMENT_OUT], sizeof before);
    uint64_t digest = guarded_digest();
    const char *const *phrases = expected.phrases;
    assert_refused(call_without(entry, context, arguments, options, ARGUMENT_COUNT),
                   expected.status, entry->name, phrases[0], phrases[1], phrases[2], phrases[3]);
    assert_memory_equal(&before, &arguments[ARGUMENT_OUT], sizeof before);
    assert_int_equal(guarded_digest(), digest);
}

/* Spoils a good tensor in the given way. Past the last way, the status is MF_OK. */
static refusal spoil(mf_tensor *tensor, int way) {
    if (tensor->rank == 0) *tensor = broadcast(tensor, MF_SHAPE(2));
    switch (way) {
    case 0: *tensor = mf_transpose(tensor, 0, 99); return (refusal){MF_ERROR_VALUE, {"invalid"}};
    case 1: tensor->dtype = (mf_dtype)77; return (refusal){MF_ERROR_TYPE, {"77"}};
    case 2: tensor->rank = 13; return (refusal){MF_ERROR_LIMIT, {"13", "12"}};
    case 3: tensor->rank = -1; return (refusal){MF_ERROR_SHAPE, {"-1"}};
    case 4: tensor->sizes[0] = -7; return (refusal){MF_ERROR_SHAPE, {"-7"}};
    case 5: tensor->sizes[0] = INT64_MAX; return (refusal){MF_ERROR_LIMIT, {"9223372036854775807"}};
    case 6:
        tensor->strides[0] = INT64_MIN;
        return (refusal){MF_ERROR_LIMIT, {"-9223372036854775808"}};
    case 7:
        tensor->strides[0] = INT64_C(1) << 60;
        return (refusal){MF_ERROR_LIMIT, {"1152921504606846976"}};
    case 8: tensor->data = NULL; return (refusal){MF_ERROR_VALUE, {"NULL"}};
    case 9:
        tensor->data = (char *)tensor->data - 2;
        return (refusal){MF_ERROR_VALUE, {"aligned", "f32"}};
    case 10: tensor->flags = 0x100; return (refusal){MF_ERROR_VALUE, {"0x100"}};
    case 11: tensor->flags = MF_PACKED; return (refusal){MF_ERROR_VALUE, {NULL}};
    case 12: tensor->device = (mf_device)9; return (refusal){MF_ERROR_VALUE, {"device 9"}};
    case 13: tensor->device_index = 3; return (refusal){MF_ERROR_VALUE, {"index 3"}};
    case 14: tensor->reserved[2] = 1; return (refusal){MF_ERROR_VALUE, {"reserved"}};
    default: return (refusal){MF_OK, {NULL}};
    }
}

static refusal naming(const char *name, refusal r) {
    return (refusal){r.status, {name, r.phrases[0], r.phrases[1], r.phrases[2]}};
}

static void check_bad_argument(const operator_entry *entry, int argument, const char *name) {
    mf_tensor arguments[ARGUMENT_COUNT];
    draw_arguments(entry, MF_F32, arguments);
    assert_refused(call_without(entry, NULL, arguments, NULL, argument), MF_ERROR_VALUE,
                   entry->name, name, "NULL");
    const mf_tensor good = arguments[argument];
    arguments[argument] = full(MF_F64, good.rank, good.sizes, 1);
    check_operator_refuses(entry, NULL, arguments, NULL,
                           (refusal){MF_ERROR_TYPE, {name, "f32", "f64"}});
    if (argument != ARGUMENT_OUT) {
        arguments[argument] = (mf_tensor){0};
        check_operator_refuses(entry, NULL, arguments, NULL, (refusal){MF_ERROR_TYPE, {name}});
    }
    for (int way = 0;; way++) {
        arguments[argument] = good;
        refusal expected = spoil(&arguments[argument], way);
        if (expected.status == MF_OK) break;
        check_operator_refuses(entry, NULL, arguments, NULL, naming(name, expected));
    }
}

static void test_every_operator_checks_every_tensor(void **state) {
    (void)state;
    for (const operator_entry *entry = operators; entry < operators + OPERATOR_COUNT; entry++)
        for (int argument = 0; argument < ARGUMENT_COUNT; argument++) {
            const char *name = argument_name(entry, argument);
            if (name) check_bad_argument(entry, argument, name);
            finish_case();
        }
}

static void test_shapes_that_do_not_go_together(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int argument;
        shape wrong;
        const char *phrases[3];
    } cases[] = {
        {"mm", ARGUMENT_A, {3, {2, 3, 4}}, {"(2, 3, 4)", "2 axes"}},
        {"mm", ARGUMENT_B, {1, {4}}, {"(4)", "2 axes"}},
        {"mm", ARGUMENT_B, {2, {7, 5}}, {"input", "(3, 4)", "(7, 5)"}},
        {"mm", ARGUMENT_B, {2, {1, 5}}, {"input", "(3, 4)", "(1, 5)"}},
        {"mm", ARGUMENT_OUT, {2, {5, 3}}, {"(5, 3)", "(3, 5)"}},
        {"mm", ARGUMENT_OUT, {3, {1, 3, 5}}, {"(1, 3, 5)", "(3, 5)"}},
        {"mm", ARGUMENT_OUT, {1, {0}}, {"(0)", "(3, 5)"}},
        {"bmm", ARGUMENT_A, {2, {3, 4}}, {"(3, 4)", "3 axes"}},
        {"bmm", ARGUMENT_B, {3, {1, 4, 5}}, {"input", "(2, 3, 4)", "(1, 4, 5)"}},
        {"matmul", ARGUMENT_A, {0, {0}}, {"()"}},
        {"matmul", ARGUMENT_B, {0, {0}}, {"()"}},
        {"matmul", ARGUMENT_A, {3, {7, 3, 4}}, {"other", "(7, 3, 4)", "(2, 4, 5)"}},
        {"matmul", ARGUMENT_A, {3, {0, 3, 4}}, {"other", "(0, 3, 4)", "(2, 4, 5)"}},
        {"product", ARGUMENT_B, {1, {5}}, {"a", "(2, 3, 4)", "(5)"}},
        {"mv", ARGUMENT_B, {2, {4, 1}}, {"(4, 1)", "1 axis"}},
        {"mv", ARGUMENT_B, {1, {3}}, {"input", "(3, 4)", "(3)"}},
        {"dot", ARGUMENT_A, {2, {1, 4}}, {"(1, 4)", "1 axis"}},
        {"dot", ARGUMENT_OUT, {1, {1}}, {"(1)", "()"}},
        {"vdot", ARGUMENT_B, {1, {0}}, {"input", "(4)", "(0)"}},
        {"linear", ARGUMENT_B, {2, {4, 5}}, {"input", "(2, 3, 4)", "(4, 5)"}},
        {"linear", ARGUMENT_B, {3, {2, 5, 4}}, {"(2, 5, 4)"}},
        {"addmm", ARGUMENT_ADDEND, {1, {3}}, {"(3)", "(3, 5)"}},
        {"addmm", ARGUMENT_ADDEND, {3, {1, 3, 5}}, {"(1, 3, 5)", "(3, 5)"}},
        {"addmm", ARGUMENT_OUT, {1, {5}}, {"(5)", "(3, 5)"}},
        {"baddbmm", ARGUMENT_A, {3, {1, 3, 4}}, {"batch2", "(1, 3, 4)", "(2, 4, 5)"}},
        {"addbmm", ARGUMENT_B, {3, {1, 4, 5}}, {"batch1", "(2, 3, 4)", "(1, 4, 5)"}},
        {"addbmm", ARGUMENT_ADDEND, {3, {2, 3, 5}}, {"(2, 3, 5)", "(3, 5)"}},
        {"addmv", ARGUMENT_A, {1, {4}}, {"(4)", "2 axes"}},
        {"addmv", ARGUMENT_ADDEND, {2, {3, 1}}, {"(3, 1)", "(3)"}},
    };
    for (int i = 0; i < MF_COUNT(cases); i++) {
        const operator_entry *entry = operator_named(cases[i].name);
        const char *const *phrases = cases[i].phrases;
        refusal expected = naming(argument_name(entry, cases[i].argument),
                                  (refusal){MF_ERROR_SHAPE, {phrases[0], phrases[1], phrases[2]}});
        mf_tensor arguments[ARGUMENT_COUNT];
        draw_arguments(entry, MF_F32, arguments);
        arguments[cases[i].argument] = ones(cases[i].wrong.rank, cases[i].wrong.sizes);
        check_operator_refuses(entry, NULL, arguments, NULL, expected);
        /* What is not read is checked all the same. */
        const mf_addmm_options unread = {.alpha = mf_real(0), .beta = mf_real(0)};
        if (cases[i].argument != ARGUMENT_OUT) arguments[ARGUMENT_OUT] = (mf_tensor){0};
        check_operator_refuses(entry, NULL, arguments, &unread, expected);
    }
}

static void test_an_out_that_cannot_be_written(void **state) {
    (void)state;
    for (const operator_entry *entry = operators; entry < operators + OPERATOR_COUNT; entry++) {
        mf_tensor arguments[ARGUMENT_COUNT];
        mf_tensor *out = &arguments[ARGUMENT_OUT];
        draw_arguments(entry, MF_F32, arguments);
        *out = mf_wrap_const(out->data, MF_F32, out->rank, out->sizes);
        check_operator_refuses(entry, NULL, arguments, NULL,
                               (refusal){MF_ERROR_VALUE, {"out", "read-only"}});
        out->flags = 0;
        out->strides[0] = 0;
        if (out->rank)
            check_operator_refuses(entry, NULL, arguments, NULL,
                                   (refusal){MF_ERROR_OVERLAP, {"out", "strides", "0"}});
        *out = (mf_tensor){.dtype = MF_F64};
        check_operator_refuses(entry, NULL, arguments, NULL,
                               (refusal){MF_ERROR_TYPE, {"out", "f32", "f64"}});
    }
}

static void test_a_result_that_is_too_large(void **state) {
    (void)state;
    mf_tensor one = ones(0, NULL);
    mf_tensor arguments[ARGUMENT_COUNT] = {broadcast(&one, MF_SHAPE(INT64_C(1) << 40, 1)),
                                           broadcast(&one, MF_SHAPE(1, INT64_C(1) << 40))};
    check_operator_refuses(operator_named("mm"), NULL, arguments, NULL,
                           (refusal){MF_ERROR_LIMIT, {"out", "(1099511627776, 1099511627776)"}});
}

static void test_a_bad_context(void **state) {
    (void)state;
    const struct {
        mf_context context;
        refusal expected;
    } cases[] = {
        {{.threads = -3}, {MF_ERROR_VALUE, {"threads", "-3"}}},
        {{.threads = MF_MAX_THREADS + 1}, {MF_ERROR_LIMIT, {"threads", "257", "256"}}},
        {{.isa = (mf_isa)99}, {MF_ERROR_VALUE, {"isa", "99"}}},
        {{.allocator.release = ledger_allocator(&(ledger){0}).release},
         {MF_ERROR_VALUE, {"allocator", "allocate"}}},
        {{.reserved[7] = 1}, {MF_ERROR_VALUE, {"context", "reserved"}}},
    };
    for (int i = 0; i < MF_COUNT(cases); i++) {
        const mf_context *context = &cases[i].context;
        refusal r = cases[i].expected;
        for (int j = 0; j < OPERATOR_COUNT; j++) {
            mf_tensor arguments[ARGUMENT_COUNT];
            draw_arguments(&operators[j], MF_F32, arguments);
            check_operator_refuses(&operators[j], context, arguments, NULL, r);
        }
        mf_tensor x = ones(MF_SHAPE(2, 2));
        mf_tensor out = {0};
        mf_plan *plan = NULL;
        const char *phrase = r.phrases[1];
        assert_refused(mf_empty(context, &out, MF_F32, 0, NULL), r.status, "empty", phrase);
        assert_refused(mf_pack(context, &out, &x, NULL), r.status, "pack", phrase);
        assert_refused(mf_plan_create(context, &plan, &x, &x, &x, NULL), r.status, "plan_create",
                       phrase);
        assert_refused(mf_get_info(context, &(mf_info){0}), r.status, "get_info", phrase);
        finish_case();
    }
    assert_refused(mf_get_info(NULL, NULL), MF_ERROR_VALUE, "get_info", "info", "NULL");
    int threads = mf_get_num_threads();
    assert_refused(mf_set_num_threads(-3), MF_ERROR_VALUE, "set_num_threads", "threads", "-3");
    assert_refused(mf_set_num_threads(257), MF_ERROR_LIMIT, "set_num_threads", "257", "256");
    assert_int_equal(mf_get_num_threads(), threads);
}

static void test_bad_options_of_the_operators_with_an_addend(void **state) {
    (void)state;
    const struct {
        mf_addmm_options options;
        refusal expected;
    } cases[] = {
        {{.alpha = mf_complex(1, 2)}, {MF_ERROR_TYPE, {"alpha", "1+2i"}}},
        {{.beta = mf_complex(0, -1)}, {MF_ERROR_TYPE, {"beta", "0-1i"}}},
        {{.beta.kind = (mf_scalar_kind)9}, {MF_ERROR_VALUE, {"beta", "9"}}},
        {{.activation = (mf_activation)99}, {MF_ERROR_VALUE, {"activation", "99"}}},
        {{.activation = (mf_activation)-1}, {MF_ERROR_VALUE, {"activation", "-1"}}},
        {{.activation_parameters = {mf_real(1)}}, {MF_ERROR_VALUE, {"activation_parameters[0]"}}},
        {{.activation = MF_SWISH, .activation_parameters = {mf_real(1), mf_real(2)}},
         {MF_ERROR_VALUE, {"swish", "activation_parameters[1]"}}},
        {{.activation = MF_CLIP, .activation_parameters = {mf_real(NAN)}},
         {MF_ERROR_VALUE, {"clip", "activation_parameters[0]", "NaN"}}},
        {{.reserved[3] = 1}, {MF_ERROR_VALUE, {"options", "reserved"}}},
    };
    for (const operator_entry *entry = operators; entry < operators + OPERATOR_COUNT; entry++) {
        mf_tensor arguments[ARGUMENT_COUNT];
        draw_arguments(entry, MF_F32, arguments);
        for (int i = 0; entry->adding && i < MF_COUNT(cases); i++)
            check_operator_refuses(entry, NULL, arguments, &cases[i].options, cases[i].expected);
    }
}

static void test_bad_options_of_linear(void **state) {
    (void)state;
    mf_tensor x = ones(MF_SHAPE(3, 3));
    mf_tensor out = full(MF_F32, MF_SHAPE(3, 3), -1);
    mf_tensor short_row = ones(MF_SHAPE(2));
    mf_tensor wide_row = full(MF_F64, MF_SHAPE(3), 1);
    const struct {
        mf_linear_options options;
        refusal expected;
    } cases[] = {
        {{.bias = &short_row}, {MF_ERROR_SHAPE, {"bias", "(2)", "(3, 3)"}}},
        {{.gate = &short_row}, {MF_ERROR_SHAPE, {"gate", "(2)", "(3, 3)"}}},
        {{.residual = &short_row}, {MF_ERROR_SHAPE, {"residual", "(2)", "(3, 3)"}}},
        {{.bias = &wide_row}, {MF_ERROR_TYPE, {"bias", "f32", "f64"}}},
        {{.gate = &x, .residual = &wide_row}, {MF_ERROR_TYPE, {"residual", "f32", "f64"}}},
        {{.activation = (mf_activation)17}, {MF_ERROR_VALUE, {"activation", "17"}}},
        {{.reserved[0] = 1}, {MF_ERROR_VALUE, {"options", "reserved"}}},
    };
    for (int i = 0; i < MF_COUNT(cases); i++) {
        refusal r = cases[i].expected;
        assert_refused(mf_linear(NULL, &out, &x, &x, &cases[i].options), r.status, "linear",
                       r.phrases[0], r.phrases[1], r.phrases[2]);
    }
    assert_all(&out, -1);
}

static void test_bad_options_of_products_and_plans(void **state) {
    (void)state;
    mf_tensor x = ones(MF_SHAPE(3, 3));
    mf_tensor out = full(MF_F32, MF_SHAPE(3, 3), -1);
    mf_tensor pair = ones(MF_SHAPE(2));
    mf_tensor nothing = ones(MF_SHAPE(0));
    mf_tensor wide = full(MF_F64, 0, NULL, 1);
    const mf_step steps[MF_MAX_STEPS + 1] = {
        {.kind = MF_STEP_ADD, .tensor = &x},
        {.kind = MF_STEP_MUL, .tensor = &pair},
        {.kind = MF_STEP_ADD},
        {.kind = MF_STEP_SCALE, .scale = mf_complex(3, 4)},
        {.kind = MF_STEP_SCALE, .reserved[1] = 1},
    };
    const struct {
        mf_product_options options;
        refusal expected;
    } cases[] = {
        {{.addend = &pair}, {MF_ERROR_SHAPE, {"addend", "(2)", "(3, 3)"}}},
        {{.bias = &nothing}, {MF_ERROR_SHAPE, {"bias", "(0)", "(3, 3)"}}},
        {{.scale_result = &x}, {MF_ERROR_SHAPE, {"scale_result", "(3, 3)"}}},
        {{.scale_result = &nothing}, {MF_ERROR_SHAPE, {"scale_result", "(0)"}}},
        {{.scale_result = &wide}, {MF_ERROR_TYPE, {"scale_result", "f32", "f64"}}},
        {{.sum_batch = true}, {MF_ERROR_SHAPE, {"sum_batch", "(3, 3)"}}},
        {{.step_count = 2}, {MF_ERROR_VALUE, {"steps", "NULL"}}},
        {{.steps = steps, .step_count = -1}, {MF_ERROR_VALUE, {"step_count", "-1"}}},
        {{.steps = steps, .step_count = 9}, {MF_ERROR_LIMIT, {"step_count", "9", "8"}}},
        {{.steps = steps, .step_count = 2}, {MF_ERROR_SHAPE, {"steps[1].tensor", "(2)"}}},
        {{.steps = steps + 2, .step_count = 1}, {MF_ERROR_VALUE, {"steps[0].tensor", "NULL"}}},
        {{.steps = steps + 3, .step_count = 1}, {MF_ERROR_TYPE, {"scale", "3+4i"}}},
        {{.steps = steps + 4, .step_count = 1}, {MF_ERROR_VALUE, {"reserved"}}},
        {{.steps = steps + 5, .step_count = 1}, {MF_ERROR_VALUE, {"steps[0]", "kind 0"}}},
        {{.reserved[7] = 1}, {MF_ERROR_VALUE, {"options", "reserved"}}},
    };
    mf_plan *plan = NULL;
    for (int i = 0; i < MF_COUNT(cases); i++) {
        const mf_product_options *options = &cases[i].options;
        refusal r = cases[i].expected;
        assert_refused(mf_product(NULL, &out, &x, &x, options), r.status, "product", r.phrases[0],
                       r.phrases[1], r.phrases[2]);
        assert_refused(mf_plan_create(NULL, &plan, &out, &x, &x, options), r.status, "plan_create",
                       r.phrases[0], r.phrases[1], r.phrases[2]);
    }
    assert_refused(mf_plan_create(NULL, NULL, &out, &x, &x, NULL), MF_ERROR_VALUE, "plan_create",
                   "plan", "NULL");
    assert_refused(mf_plan_create(NULL, &plan, NULL, &x, &x, NULL), MF_ERROR_VALUE, "plan_create",
                   "out", "NULL");
    assert_refused(mf_plan_create(NULL, &plan, &(mf_tensor){0}, &x, &x, NULL), MF_ERROR_VALUE,
                   "plan_create", "out");
    assert_null(plan);
    assert_all(&out, -1);
}

static void test_a_plan_checks_its_addresses(void **state) {
    (void)state;
    static const char *const names[] = {"out", "a", "b", "epilogue[1]"};
    mf_tensor x = ones(MF_SHAPE(4, 4));
    mf_tensor out = full(MF_F32, MF_SHAPE(4, 4), -1);
    /* The addend has its place among the addresses, though it is not read. */
    const mf_product_options options = {.beta = mf_real(0), .addend = &x, .bias = &x};
    assert_refused(mf_plan_run(NULL, out.data, x.data, x.data, NULL), MF_ERROR_VALUE, "plan_run",
                   "plan", "NULL");
    for (int count = 3; count <= 4; count++) {
        mf_plan *plan = NULL;
        assert_ok(mf_plan_create(NULL, &plan, &out, &x, &x, count == 4 ? &options : NULL));
        for (int i = 0; i < 2 * count; i++) {
            char *data[] = {out.data, x.data, x.data, x.data};
            data[i / 2] = i % 2 ? data[i / 2] - 1 : NULL;
            assert_refused(
                mf_plan_run(plan, data[0], data[1], data[2], (const void *[]){x.data, data[3]}),
                MF_ERROR_VALUE, "plan_run", names[i / 2], i % 2 ? "aligned" : "NULL");
        }
        mf_plan_free(plan);
    }
    assert_all(&out, -1);
}

static void test_misuse_of_packed_weights(void **state) {
    (void)state;
    mf_tensor x = ones(MF_SHAPE(4, 4));
    mf_tensor row = ones(MF_SHAPE(4));
    mf_tensor out = full(MF_F32, MF_SHAPE(4, 4), -1);
    mf_tensor packed = {0};
    assert_refused(mf_pack(NULL, NULL, &x, NULL), MF_ERROR_VALUE, "pack", "packed", "NULL");
    assert_refused(mf_pack(NULL, &packed, NULL, NULL), MF_ERROR_VALUE, "pack", "weight", "NULL");
    assert_refused(mf_pack(NULL, &packed, &row, NULL), MF_ERROR_SHAPE, "pack", "weight", "(4)");
    assert_refused(mf_pack(NULL, &packed, &x, &(mf_pack_options){.reserved[0] = 1}), MF_ERROR_VALUE,
                   "pack", "reserved");
    assert_int_equal(packed.dtype, MF_DTYPE_NONE);

    assert_ok(mf_pack(NULL, &packed, &x, NULL));
    assert_refused(mf_pack(NULL, &out, &packed, NULL), MF_ERROR_VALUE, "pack", "weight", "packed");
    assert_refused(mf_mm(NULL, &out, &packed, &x), MF_ERROR_VALUE, "mm", "input", "packed");
    assert_refused(mf_mm(NULL, &out, &x, &packed), MF_ERROR_VALUE, "mm", "mat2", "transpose");
    assert_refused(mf_mm(NULL, &packed, &x, &x), MF_ERROR_VALUE, "mm", "out", "packed");
    assert_invalid(mf_slice(&packed, 0, 0, 2, 1), "slice", "packed");
    assert_invalid(mf_expand(&packed, MF_SHAPE(2, 4, 4)), "expand", "packed");
    assert_invalid(mf_conjugate(&packed), "conjugate", "packed");
    mf_tensor b = mf_transpose(&packed, 0, 1);
    assert_refused(mf_linear(NULL, &out, &x, &b, NULL), MF_ERROR_VALUE, "linear", "weight",
                   "transpose");
    mf_tensor resized = packed;
    resized.sizes[0] = 400;
    assert_refused(mf_linear(NULL, &(mf_tensor){0}, &x, &resized, NULL), MF_ERROR_SHAPE, "linear",
                   "weight", "(400, 4)", "(4, 4)");

    mf_plan *plan = NULL;
    assert_ok(mf_plan_create(NULL, &plan, &out, &x, &b, NULL));
    mf_tensor others[] = {ones(MF_SHAPE(4, 3)), ones(MF_SHAPE(3, 4)),
                          full(MF_F64, MF_SHAPE(4, 4), 1)};
    for (int i = 0; i < MF_COUNT(others); i++) {
        assert_ok(mf_pack(NULL, &others[i], &others[i], NULL));
        assert_refused(mf_plan_run(plan, out.data, x.data, others[i].data, NULL), MF_ERROR_VALUE,
                       "plan_run", "b", "packed");
        mf_free(&others[i]);
    }
    assert_refused(mf_plan_run(plan, out.data, x.data, x.data, NULL), MF_ERROR_VALUE, "plan_run",
                   "b", "packed");
    mf_plan_free(plan);
    mf_free(&packed);
    assert_all(&out, -1);
}

static bool refuse_to_make(void *user, mf_tensor *result) {
    (void)result;
    return *(bool *)user;
}

static void test_a_result_maker_that_fails(void **state) {
    (void)state;
    bool claims_success = false;
    const mf_context context = {.result_maker = {refuse_to_make, &claims_success}};
    mf_tensor arguments[ARGUMENT_COUNT] = {ones(MF_SHAPE(2, 3)), ones(MF_SHAPE(3, 4))};
    check_operator_refuses(operator_named("mm"), &context, arguments, NULL,
                           (refusal){MF_ERROR_MEMORY, {"out", "(2, 4)"}});
    claims_success = true;
    check_operator_refuses(operator_named("mm"), &context, arguments, NULL,
                           (refusal){MF_ERROR_VALUE, {"out", "NULL"}});
}

static int64_t refused_allocations;

static void survives_each_failed_allocation(const void *family) {
    product_case c = random_case(family, 0);
    if (random_one_in(3)) overlap_out(&c);
    outcome expected = run_case(&c);
    for (int64_t request = 1;; request++) {
        ledger record = {.refused_request = request};
        c.context.allocator = ledger_allocator(&record);
        outcome result = {0};
        mf_status status = try_case(&c, &result);
        assert_int_equal(record.live_bytes, 0);
        if (record.requests < request) {
            assert_ok(status);
            assert_same_outcome(&result, &expected);
            return;
        }
        assert_int_equal(status, MF_ERROR_MEMORY);
        assert_non_null(strstr(mf_error_message(), "bytes"));
        refused_allocations++;
    }
}

static void test_a_failed_allocation_changes_nothing_and_leaks_nothing(void **state) {
    (void)state;
    check_families(8, survives_each_failed_allocation);
    assert_true(refused_allocations > 0);
}

static void *fail_on_another_thread(void *argument) {
    bool *started_empty = argument;
    *started_empty = mf_error_message()[0] == 0;
    (void)mf_dot(NULL, NULL, NULL, NULL);
    return NULL;
}

static void test_a_message_is_its_threads_own_until_its_next_failure(void **state) {
    (void)state;
    mf_tensor x = ones(MF_SHAPE(2, 2));
    mf_status status = mf_mm(NULL, &x, &x, NULL);
    bool started_empty = false;
    pthread_join(start_on_small_stack(fail_on_another_thread, &started_empty), NULL);
    assert_true(started_empty);
    assert_ok(mf_mm(NULL, &x, &x, &x));
    assert_refused(status, MF_ERROR_VALUE, "mm", "mat2", "NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_every_operator_checks_every_tensor),
        TEST(test_shapes_that_do_not_go_together),
        TEST(test_an_out_that_cannot_be_written),
        TEST(test_a_result_that_is_too_large),
        TEST(test_a_bad_context),
        TEST(test_bad_options_of_the_operators_with_an_addend),
        TEST(test_bad_options_of_linear),
        TEST(test_bad_options_of_products_and_plans),
        TEST(test_a_plan_checks_its_addresses),
        TEST(test_misuse_of_packed_weights),
        TEST(test_a_result_maker_that_fails),
        TEST(test_a_failed_allocation_changes_nothing_and_leaks_nothing),
        TEST(test_a_message_is_its_threads_own_until_its_next_failure),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
