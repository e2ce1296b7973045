/* A call that finds an entry in the plan cache does just what it would have done without one. The
 * linker's --wrap counts the calls that are described afresh. */
#include "core/tensor.h"
#include "cpu/platform/float_mode.h"
#include "ops/cache.h"
#include "support/cases.h"
#include "support/contexts.h"
#include "support/operators.h"
#include "support/random.h"
#include "support/testing.h"

#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static _Thread_local int descriptions;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(mf_describe_product) __real_mf_describe_product, __wrap_mf_describe_product;

mf_status __wrap_mf_describe_product(const mf_operator *op, const mf_tensor *out,
                                     const mf_tensor *a, const mf_tensor *b,
                                     const mf_product_options *options, mf_call *call) {
    descriptions++;
    return __real_mf_describe_product(op, out, a, b, options, call);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* After so many calls of a kind, the next finds an entry. */
enum { WARMING_CALLS = 2 };

/* Every tensor starts in the middle half of this, so a changed one may reach a quarter of it. */
enum { ARENA_BYTES = 16 << 10, REACH = ARENA_BYTES / 4, WEIGHT_BYTES = 64 << 10 };
static _Alignas(MF_CACHE_LINE) char arena[ARENA_BYTES];
static char first_arena[ARENA_BYTES];

enum { OUT = INPUT_COUNT, TENSOR_COUNT };

typedef struct call {
    int entry; /* in `operators`, or -1 for mf_product with its options */
    mf_context context;
    bool has_options, has_steps;
    bool is_given[TENSOR_COUNT];
    mf_tensor tensors[TENSOR_COUNT];
    mf_product_options options; /* but for their addresses */
    mf_step steps[MF_MAX_STEPS];
} call;

/* All that a caller can see of a call. */
typedef struct trace {
    mf_status status;
    char message[1024];
    mf_tensor out;
    char arena[ARENA_BYTES], made[ARENA_BYTES];
} trace;

static mf_status invoke(call *c) {
    mf_tensor *given[TENSOR_COUNT];
    for (int i = 0; i < TENSOR_COUNT; i++) given[i] = c->is_given[i] ? &c->tensors[i] : NULL;
    const mf_tensor *a = given[INPUT_A];
    const mf_tensor *b = given[INPUT_B];
    mf_product_options *options = &c->options;
    if (c->entry >= 0) {
        const operator_entry *entry = &operators[c->entry];
        mf_addmm_options scalars = {.alpha = options->alpha, .beta = options->beta};
        return entry->plain
                   ? entry->plain(&c->context, given[OUT], a, b)
                   : entry->adding(&c->context, given[OUT], given[INPUT_ADDEND], a, b, &scalars);
    }
    for (int i = 0; i < MF_MAX_STEPS; i++) c->steps[i].tensor = given[INPUT_FIRST_STEP + i];
    options->scale_a = given[INPUT_SCALE_A];
    options->scale_b = given[INPUT_SCALE_B];
    options->addend = given[INPUT_ADDEND];
    options->bias = given[INPUT_BIAS];
    options->steps = c->has_steps ? c->steps : NULL;
    options->amax = given[INPUT_AMAX];
    options->scale_result = given[INPUT_SCALE_RESULT];
    return mf_product(&c->context, given[OUT], a, b, c->has_options ? options : NULL);
}

static void record(const call *original, trace *seen) {
    call c = *original;
    memcpy(arena, first_arena, ARENA_BYTES);
    memset(seen, 0, sizeof *seen);
    seen->status = invoke(&c);
    if (seen->status) (void)snprintf(seen->message, sizeof seen->message, "%s", mf_error_message());
    memcpy(seen->arena, arena, ARENA_BYTES);
    mf_tensor *out = &c.tensors[OUT];
    seen->out = *out;
    if (!out->owner) return;
    memcpy(seen->made, out->data, (size_t)mf_min(mf_dense_bytes(out), ARENA_BYTES));
    seen->out.data = seen->out.owner = NULL;
    mf_free(out);
}

typedef struct inner_call {
    const call *c;
    trace *seen;
    float result;
} inner_call;

static bool record_and_make(void *user, mf_tensor *result) {
    inner_call *inner = user;
    int before = descriptions;
    record(inner->c, inner->seen);
    assert_true(inner->seen->status != MF_OK || descriptions == before + 1);
    result->data = &inner->result;
    return true;
}

/* A call from within another does without the cache, and must leave the other's entry alone. */
static void record_without_cache(const call *c, trace *seen) {
    inner_call inner = {c, seen, 0};
    mf_context context = {.result_maker = {record_and_make, &inner}};
    float three = 3;
    mf_tensor x = mf_wrap(&three, MF_F32, MF_SHAPE(1));
    for (int i = 0; i < WARMING_CALLS; i++) {
        mf_tensor out = {0};
        assert_ok(mf_dot(NULL, &out, &x, &x));
        mf_free(&out);
    }
    assert_ok(mf_dot(&context, &(mf_tensor){0}, &x, &x));
    assert_true(inner.result == 9);
}

static void assert_same_trace(const trace *actual, const trace *expected) {
    assert_string_equal(actual->message, expected->message);
    assert_int_equal(actual->status, expected->status);
    assert_int_equal(actual->out.dtype, expected->out.dtype);
    assert_int_equal(actual->out.rank, expected->out.rank);
    assert_memory_equal(actual->out.sizes, expected->out.sizes, sizeof actual->out.sizes);
    assert_true(!memcmp(actual->arena, expected->arena, ARENA_BYTES));
    assert_true(!memcmp(actual->made, expected->made, ARENA_BYTES));
}

static char *random_address(void) {
    return arena + REACH + 16 * random_between(0, 2 * REACH / 16 - 1);
}

/* Whether the call is refused, or stays within the arena. */
static bool is_safe(const call *c) {
    for (int i = 0; i < TENSOR_COUNT; i++) {
        const mf_tensor *tensor = &c->tensors[i];
        mf_span span;
        if (mf_is_type(tensor->dtype) && (uint32_t)tensor->rank <= MF_MAX_RANK &&
            mf_measure(tensor, &span) && mf_max(-span.low, span.high) > REACH - 16)
            return false;
    }
    return true;
}

/* Every weight is moved to one address, as if it were made where the last was freed. */
static mf_status pack(mf_context context, const mf_tensor *b, mf_pack_options options,
                      mf_tensor *packed) {
    static _Alignas(MF_CACHE_LINE) char room[WEIGHT_BYTES];
    mf_tensor weight = mf_transpose(b, 0, 1);
    mf_tensor made;
    MF_TRY(mf_pack(&context, &made, &weight, &options));
    assert_true(mf_packed_bytes(made.data) <= WEIGHT_BYTES);
    *packed = mf_transpose(&made, 0, 1);
    packed->data = memcpy(room, made.data, (size_t)mf_packed_bytes(made.data));
    mf_free(&made);
    return MF_OK;
}

static product_shape small_shape(void) {
    product_shape made = {random_between(!random_one_in(20), 5), random_between(1, 5),
                          random_one_in(3) ? 32 : random_between(0, 5), .batch_rank = 0};
    for (; made.batch_rank < 3 && random_one_in(3); made.batch_rank++)
        made.batch[made.batch_rank] = random_between(1, 2);
    return made;
}

static call call_of(const product_case *drawn) {
    call c = {.entry = -1, .context = drawn->context, .has_options = true, .has_steps = true};
    c.options = (mf_product_options){.alpha = drawn->alpha,
                                     .beta = drawn->beta,
                                     .step_count = drawn->step_count,
                                     .sum_batch = drawn->sum_batch};
    memcpy(c.steps, drawn->steps, sizeof c.steps);
    for (int i = 0; i < TENSOR_COUNT; i++) {
        c.tensors[i] = i == OUT ? drawn->out : drawn->inputs[i];
        c.is_given[i] = is_given(&c.tensors[i]);
        c.tensors[i].data = random_address();
    }
    if (drawn->form == CALL_ALLOCATING) c.tensors[OUT] = (mf_tensor){.dtype = drawn->out.dtype};
    if (random_one_in(4)) c.entry = random_index(OPERATOR_COUNT);
    return c;
}

static int random_step(void) { return random_one_in(2) ? 1 : -1; }

static void change_tensor(call *c, int index, int way) {
    mf_tensor *tensor = &c->tensors[index];
    int axis = random_index((int)mf_max(tensor->rank, 1));
    switch (way) {
    case 0: c->is_given[index] ^= true; break;
    case 1: tensor->data = NULL; break;
    case 2:
        tensor->data = tensor->data ? (char *)tensor->data + (1 << random_index(4)) : NULL;
        break;
    case 3: tensor->data = random_address(); break;
    case 4: tensor->data = c->tensors[random_one_in(2) ? OUT : INPUT_A].data; break;
    case 5: tensor->dtype = (mf_dtype)random_between(-1, MF_TYPE_COUNT); break;
    case 6: tensor->rank += random_one_in(8) ? MF_MAX_RANK : random_step(); break;
    case 7: tensor->flags ^= 1U << random_index(6); break;
    case 8: tensor->device = MF_DEVICE_CUDA; break;
    case 9: tensor->device_index = 1; break;
    case 10: tensor->sizes[axis] += random_step(); break;
    case 11: tensor->strides[axis] ^= 1 + random_index(3); break;
    default: tensor->reserved[random_index(MF_COUNT(tensor->reserved))] = 1;
    }
}

static void change_scalar(mf_scalar *scalar) {
    switch (random_index(3)) {
    case 0: scalar->kind = (mf_scalar_kind)random_between(0, MF_SCALAR_COMPLEX + 1); break;
    case 1: scalar->imaginary += 1; break;
    default:
        if (scalar->kind == MF_SCALAR_INTEGER)
            scalar->integer = random_index(3);
        else
            scalar->real = random_index(3) / 2.0;
    }
}

static void change_setting(call *c, int way) {
    mf_product_options *options = &c->options;
    mf_step *step = &c->steps[random_index((int)mf_max(options->step_count, 1))];
    switch (way) {
    case 0: c->entry = (int)random_between(-1, OPERATOR_COUNT - 1); break;
    case 1: c->has_options = false; break;
    case 2: c->has_steps = false; break;
    case 3: change_scalar(&options->alpha); break;
    case 4: change_scalar(&options->beta); break;
    case 5: options->step_count += random_step(); break;
    case 6: options->sum_batch ^= true; break;
    case 7: options->reserved[random_index(MF_COUNT(options->reserved))] = 1; break;
    case 8: step->kind = (mf_step_kind)random_between(0, MF_STEP_DIV + 1); break;
    case 9: step->activation = (mf_activation)random_between(0, MF_RELU_FMAX + 1); break;
    case 10: change_scalar(&step->activation_parameters[random_index(2)]); break;
    case 11: change_scalar(&step->scale); break;
    case 12: step->reserved[random_index(MF_COUNT(step->reserved))] = 1; break;
    case 13: c->context.threads = (int)random_between(-1, 3); break;
    case 14: c->context.isa = (mf_isa)random_between(0, MF_ISA_NEON + 1); break;
    case 15: c->context.reproducible ^= true; break;
    case 16: c->context.flush_denormal ^= true; break;
    case 17: c->context.reserved[random_index(MF_COUNT(c->context.reserved))] = 1; break;
    default: /* the same tensor in another part */
        c->is_given[INPUT_BIAS] = c->is_given[INPUT_ADDEND];
        c->tensors[INPUT_BIAS] = c->tensors[INPUT_ADDEND];
        c->is_given[INPUT_ADDEND] = false;
    }
}

enum { TENSOR_WAYS = 13, SETTING_WAYS = 19 };

static trace expected, actual;

static void warm(const call *c) {
    for (int i = 0; i < WARMING_CALLS; i++) record(c, &actual);
}

/* The changed call meets the original's entry, and then makes and meets its own. */
static void check_change(const call *original, const call *changed) {
    if (!is_safe(changed)) return;
    record_without_cache(changed, &expected);
    warm(original);
    for (int i = 0; i <= WARMING_CALLS; i++) {
        record(changed, &actual);
        assert_same_trace(&actual, &expected);
    }
}

/* Another weight takes the place of one that has an entry. */
static void check_new_weight(const call *c, const product_case *drawn) {
    warm(c);
    mf_context context = {.isa = (mf_isa)random_index(MF_ISA_NEON + 1),
                          .reproducible = random_one_in(2)};
    mf_pack_options options = {.quantize = (mf_quantization)random_index(MF_QUANTIZE_INT4 + 1)};
    mf_tensor b = drawn->inputs[INPUT_B];
    if (random_one_in(4)) b.sizes[1]--;
    mf_tensor packed;
    if (pack(context, &b, options, &packed) != MF_OK) return;
    record(c, &actual);
    record_without_cache(c, &expected);
    assert_same_trace(&actual, &expected);
}

static void one_change_is_seen(const void *argument) {
    (void)argument;
    static const shape_family family = {"small", small_shape, 0};
    product_case drawn = random_case(&family, 0);
    call c = call_of(&drawn);
    if (!is_safe(&c)) return;
    /* These bytes make modest numbers of either sign in every type. */
    for (int i = 0; i < ARENA_BYTES; i++) first_arena[i] = (char)(0x3c | (random_bits() & 0x83));
    if (drawn.packed)
        assert_ok(pack(c.context, &drawn.inputs[INPUT_B], drawn.packing, &c.tensors[INPUT_B]));
    for (int index = 0; index < TENSOR_COUNT; index++) {
        for (int way = 0; way < (c.is_given[index] ? TENSOR_WAYS : 1); way++) {
            call changed = c;
            change_tensor(&changed, index, way);
            clear_notes();
            note("change %d of tensor %d\n", way, index);
            check_change(&c, &changed);
        }
    }
    for (int way = 0; way < SETTING_WAYS; way++) {
        call changed = c;
        change_setting(&changed, way);
        clear_notes();
        note("change %d of the settings\n", way);
        check_change(&c, &changed);
    }
    if (drawn.packed) check_new_weight(&c, &drawn);
}

static void test_a_call_that_differs_in_one_thing_is_told_apart(void **state) {
    (void)state;
    check_property(INSTRUMENTED ? 20 : 400, one_change_is_seen, NULL);
}

/* The dots of the first 1 to `kinds` numbers with ones. Returns how many were described, or -1 if
 * one is wrong. */
static int make_dots(int kinds) {
    static const float ones[] = {1};
    float numbers[2 * MF_CACHED_PLANS];
    int before = descriptions;
    for (int count = 1; count <= kinds; count++) {
        float sum = 0;
        numbers[count - 1] = (float)(2 * count - 1);
        mf_tensor x = mf_wrap(numbers, MF_F32, MF_SHAPE(count));
        mf_tensor y = mf_wrap_strided((void *)ones, MF_F32, MF_SHAPE(count), (int64_t[]){0});
        mf_tensor out = mf_wrap(&sum, MF_F32, 0, NULL);
        if (mf_dot(NULL, &out, &x, &y) != MF_OK || sum != (float)(count * count)) return -1;
    }
    return descriptions - before;
}

/* Returns how many are still described once all are warm. */
static int repeat_dots(int kinds) {
    for (int i = 0; i < WARMING_CALLS; i++)
        if (make_dots(kinds) < 0) return -1;
    return make_dots(kinds);
}

static void test_every_operator_finds_its_entry(void **state) {
    (void)state;
    for (int i = 0; i < OPERATOR_COUNT; i++) {
        for (int round = 0; round <= WARMING_CALLS; round++) {
            mf_tensor arguments[ARGUMENT_COUNT];
            draw_arguments(&operators[i], MF_F64, arguments);
            int before = descriptions;
            assert_ok(call_operator(&operators[i], NULL, arguments));
            if (round == WARMING_CALLS) assert_int_equal(descriptions, before);
        }
    }
    assert_int_equal(repeat_dots(MF_CACHED_PLANS), 0);
    assert_true(repeat_dots(2 * MF_CACHED_PLANS) >= MF_CACHED_PLANS);
}

static void test_weights_of_one_form_share_an_entry(void **state) {
    (void)state;
    mf_tensor x = full(MF_F32, MF_SHAPE(2, 3), 1);
    for (int round = 0; round <= WARMING_CALLS; round++) {
        mf_tensor weight = full(MF_F32, MF_SHAPE(4, 3), round);
        mf_tensor bias = full(MF_F32, MF_SHAPE(4), -round);
        mf_tensor packed;
        mf_tensor out = {0};
        assert_ok(mf_pack(NULL, &packed, &weight, NULL));
        int before = descriptions;
        assert_ok(mf_linear(NULL, &out, &x, &packed,
                            &(mf_linear_options){.bias = &bias, .activation = MF_RELU}));
        if (round == WARMING_CALLS) assert_int_equal(descriptions, before);
        assert_all(&out, 2 * round);
        mf_free(&out);
        mf_free(&packed);
    }
}

/* If its int is set, it makes enough calls to replace every entry. It leaves the count there. */
static void run_after_dots(void *user, int count, void (*task)(void *, int), void *argument) {
    if (*(int *)user) assert_int_equal(repeat_dots(MF_CACHED_PLANS), MF_CACHED_PLANS);
    *(int *)user = count;
    for (int i = 0; i < count; i++) task(argument, i);
}

static void test_a_new_thread_count_is_followed_by_an_executor_that_multiplies(void **state) {
    (void)state;
    int members = 0;
    mf_context context = {.executor = {run_after_dots, &members}};
    mf_tensor a = full(MF_F32, MF_SHAPE(200, 200), 1);
    mf_tensor b = full(MF_F32, MF_SHAPE(200, 200), 2);
    for (int threads = 2; threads <= 3; threads++) {
        assert_ok(mf_set_num_threads(threads));
        for (int i = 0; i <= WARMING_CALLS; i++) {
            mf_tensor out = full(MF_F32, MF_SHAPE(200, 200), NAN);
            members = i == WARMING_CALLS;
            assert_ok(mf_mm(&context, &out, &a, &b));
            assert_int_equal(members, threads);
            assert_all(&out, 400);
        }
    }
    assert_ok(mf_set_num_threads(0));
}

static double times_one(mf_scalar alpha) {
    double one = 1;
    double result = NAN;
    mf_tensor x = mf_wrap(&one, MF_F64, MF_SHAPE(1));
    mf_tensor out = mf_wrap(&result, MF_F64, 0, NULL);
    assert_ok(mf_product(NULL, &out, &x, &x, &(mf_product_options){.alpha = alpha}));
    return result;
}

static void test_a_scalar_is_read_in_the_mode_of_each_call(void **state) {
    (void)state;
    mf_float_mode mode = mf_float_mode_get();
    mf_scalar tiny = mf_real(0x1p-1060);
    mf_scalar odd = mf_integer((INT64_C(1) << 53) + 1);
    mf_float_mode_set(mode | MF_FLOAT_FLUSHING);
    assert_int_equal(fesetround(FE_UPWARD), 0);
    for (int i = 0; i < WARMING_CALLS; i++) {
        times_one(tiny);
        times_one(odd);
    }
    assert_int_equal(fesetround(FE_TONEAREST), 0);
    mf_float_mode_set(mode);
    assert_true(times_one(tiny) == 0x1p-1060);
    assert_true(times_one(odd) == 0x1p53);
}

typedef struct caller {
    pthread_barrier_t *barrier; /* which it waits at twice, before it exits */
    int described;
} caller;

static void *call_and_wait(void *argument) {
    caller *self = argument;
    self->described = repeat_dots(3);
    for (int i = 0; self->barrier && i < 2; i++) pthread_barrier_wait(self->barrier);
    return NULL;
}

static void test_threads_that_exit_leave_their_caches_to_others(void **state) {
    (void)state;
    for (int i = 0; i < 2 * MF_PLAN_CACHES; i++) {
        caller self = {NULL, -1};
        assert_int_equal(pthread_join(start_on_small_stack(call_and_wait, &self), NULL), 0);
        assert_int_equal(self.described, 0);
    }
}

static void test_threads_past_the_last_cache_and_a_child_of_fork_are_right(void **state) {
    (void)state;
    enum { CALLERS = MF_PLAN_CACHES + 2 };
    pthread_t threads[CALLERS];
    caller callers[CALLERS];
    pthread_barrier_t barrier;
    assert_int_equal(repeat_dots(3), 0);
    assert_int_equal(pthread_barrier_init(&barrier, NULL, CALLERS + 1), 0);
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (caller){&barrier, -1};
        threads[i] = start_on_small_stack(call_and_wait, &callers[i]);
    }
    pthread_barrier_wait(&barrier);
    pid_t child = fork();
    if (child == 0) _exit(make_dots(3) != 0 || repeat_dots(MF_CACHED_PLANS / 2) != 0);
    pthread_barrier_wait(&barrier);
    int without = 0;
    for (int i = 0; i < CALLERS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_true(callers[i].described == 0 || callers[i].described == 3);
        without += callers[i].described == 3;
    }
    pthread_barrier_destroy(&barrier);
    assert_int_equal(without, CALLERS + 1 - MF_PLAN_CACHES);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_every_operator_finds_its_entry),
        TEST(test_weights_of_one_form_share_an_entry),
        TEST(test_a_call_that_differs_in_one_thing_is_told_apart),
        TEST(test_a_new_thread_count_is_followed_by_an_executor_that_multiplies),
        TEST(test_a_scalar_is_read_in_the_mode_of_each_call),
        TEST(test_threads_that_exit_leave_their_caches_to_others),
        TEST(test_threads_past_the_last_cache_and_a_child_of_fork_are_right),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
