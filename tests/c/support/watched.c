#include "watched.h"

#include "cases.h"
#include "contexts.h"
#include "mirror.h"
#include "random.h"
#include "testing.h"

#include <string.h>

void draw_out(watched_call *call, mf_dtype dtype, mf_dtype result, int rank, const int64_t *sizes) {
    randomize_threads(&call->context);
    call->on_small_stack = random_one_in(16);
    call->allocates = random_one_in(4);
    call->asked = dtype == result ? MF_DTYPE_NONE : dtype;
    call->out = random_one_in(3) ? dense_layout(dtype, rank, sizes)
                                 : random_layout(dtype, rank, sizes, false);
    call->out.flags = random_value_flags(dtype);
    place_out(&call->out);
}

mf_tensor random_operand(mf_dtype dtype, int rank, const int64_t *sizes, double (*draw)(void)) {
    mf_tensor tensor = random_one_in(3) ? dense_layout(dtype, rank, sizes)
                                        : random_layout(dtype, rank, sizes, true);
    place(&tensor, random_placement(), NAN_BYTE);
    fill_with(&tensor, draw);
    if (element_count(&tensor) == 0 && rank && random_one_in(2)) tensor.data = NULL;
    tensor.flags = random_value_flags(dtype);
    return tensor;
}

shape boxed_shape(void) {
    shape s = {(int)random_between(3, 6), {0}};
    int64_t count = 1;
    int long_axis = random_index(s.rank);
    for (int axis = 0; axis < s.rank; axis++) {
        if (axis == long_axis) continue;
        s.sizes[axis] = random_between(2, count < 100 && random_one_in(3) ? 20 : 4);
        count *= s.sizes[axis];
    }
    s.sizes[long_axis] = random_between(1, 1 + 12000 / count);
    return s;
}

int shrink_shape(int rank, int64_t *sizes) {
    int missing = random_one_in(2) ? random_index(rank + 1) : 0;
    for (int axis = missing; axis < rank; axis++)
        sizes[axis - missing] = random_one_in(3) ? 1 : sizes[axis];
    return rank - missing;
}

void overlap_input(watched_call *call, int input) {
    mf_tensor *tensor = &call->inputs[input];
    mf_tensor *out = &call->out;
    mf_tensor values = snapshot(tensor);
    call->allocates = false;
    if (tensor->dtype == out->dtype && tensor->rank == out->rank && !random_one_in(3) &&
        memcmp(tensor->sizes, out->sizes, sizeof out->sizes) == 0) {
        memcpy(tensor->strides, out->strides, sizeof out->strides);
        tensor->data = out->data;
    }
    bool in_place = tensor->data == out->data && random_one_in(2);
    if (!in_place) {
        int64_t bytes = span_bytes(span_bytes(out) > span_bytes(tensor) ? out : tensor) + 32;
        char *memory = guarded_allocate(bytes, 8, random_placement(), NUMBER_BYTE);
        place_within(out, memory, bytes);
        place_within(tensor, memory, bytes);
    }
    restore(tensor, &values);
}

typedef struct invocation {
    const watched_call *call;
    mf_tensor out;
    mf_status status;
} invocation;

static void *invoke(void *argument) {
    invocation *own = argument;
    own->status = own->call->invoke(own->call, &own->out);
    return NULL;
}

/* The call is changed where it lies, and put back, since the rest of its case follows it. */
static void invoke_on_mirror(watched_call *call, invocation *made) {
    const watched_call original = *call;
    active_mirror->send(&call->context);
    for (int i = 0; i < MF_COUNT(call->inputs); i++)
        if (is_given(&call->inputs[i])) active_mirror->redirect(&call->inputs[i], true);
    if (!call->allocates) active_mirror->redirect(&made->out, false);
    invoke(made);
    *call = original;
    if (!call->allocates) made->out = call->out;
    active_mirror->fetch(&made->out);
}

mf_status try_call(watched_call *call, mf_tensor *result) {
    note("isa %d, %d threads of %s%s\n", (int)call->context.isa, call->context.threads,
         executor_name(&call->context), call->allocates ? ", allocating out" : "");
    note_tensor("out", &call->out);
    mf_tensor before = snapshot(&call->out);
    uint64_t digest = guarded_digest();
    invocation made = {call, call->allocates ? (mf_tensor){.dtype = call->asked} : call->out,
                       MF_OK};
    if (active_mirror)
        invoke_on_mirror(call, &made);
    else if (call->on_small_stack)
        pthread_join(start_on_small_stack(invoke, &made), NULL);
    else
        invoke(&made);
    if (made.status == MF_OK) {
        assert_int_equal(made.out.dtype, call->out.dtype);
        assert_shape(&made.out, call->out.rank, call->out.sizes);
        *result = snapshot(&made.out);
        mf_free(&made.out);
        restore(&call->out, &before);
    } else {
        assert_ptr_equal(made.out.data, call->allocates ? NULL : call->out.data);
    }
    if (guarded_digest() != digest) fail_msg("%s", "the call changed memory that it must not");
    return made.status;
}

mf_tensor run_call(watched_call *call) {
    mf_tensor result = {0};
    assert_ok(try_call(call, &result));
    return result;
}

void check_call_on_every_set(watched_call *call, const expectation *expected) {
    set_list sets = sets_under_test();
    for (int i = 0; i < sets.count; i++) {
        call->context.isa = sets.isas[i];
        mf_tensor result = run_call(call);
        assert_elements(&result, expected);
    }
}

int64_t check_failed_allocations(watched_call *call, const char *function) {
    call->on_small_stack = false;
    mf_tensor expected = run_call(call);
    for (int64_t refused = 1;; refused++) {
        ledger record = {.refused_request = refused};
        call->context.allocator = ledger_allocator(&record);
        mf_tensor result = {0};
        mf_status status = try_call(call, &result);
        call->context.allocator = (mf_allocator){0};
        assert_int_equal(record.live_bytes, 0);
        if (record.requests < refused) {
            assert_ok(status);
            assert_same_bits(&result, &expected);
            return record.requests;
        }
        assert_refused(status, MF_ERROR_MEMORY, function);
    }
}

void check_same_bits_elsewhere(watched_call *call) {
    set_list sets = sets_under_test();
    call->context.isa = sets.isas[random_index(sets.count)];
    mf_tensor expected = run_call(call);
    randomize_threads(&call->context);
    for (mf_tensor *input = call->inputs; input < call->inputs + MF_COUNT(call->inputs); input++) {
        if (!is_given(input)) continue;
        mf_tensor values = snapshot(input);
        place(input, random_placement(), NAN_BYTE);
        restore(input, &values);
    }
    place_out(&call->out);
    mf_tensor result = run_call(call);
    assert_same_bits(&result, &expected);
}

void check_cases(int count, void (*property)(const void *argument), const void *argument) {
    int divisor = (INSTRUMENTED ? 8 : 1) * (is_model_build() ? 3 : 1);
    check_property((count + divisor - 1) / divisor, property, argument);
}
