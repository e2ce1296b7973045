/* The running of cases. */
#include "cases.h"

#include "contexts.h"
#include "mirror.h"
#include "testing.h"

#include <math.h>

/* mf_product's options, with the memory that they point to. */
typedef struct options_holder {
    mf_product_options options;
    mf_step steps[MF_MAX_STEPS];
} options_holder;

static const mf_tensor *if_given(const mf_tensor *tensor) {
    return is_given(tensor) ? tensor : NULL;
}

static const mf_product_options *options_of(const product_case *c, options_holder *holder) {
    for (int i = 0; i < c->step_count; i++) {
        holder->steps[i] = c->steps[i];
        holder->steps[i].tensor = if_given(&c->inputs[INPUT_FIRST_STEP + i]);
    }
    holder->options = (mf_product_options){
        .alpha = c->alpha,
        .beta = c->beta,
        .addend = if_given(&c->inputs[INPUT_ADDEND]),
        .bias = if_given(&c->inputs[INPUT_BIAS]),
        .steps = c->step_count ? holder->steps : NULL,
        .step_count = c->step_count,
        .sum_batch = c->sum_batch,
        .use_fast_accum = c->fast_sums,
        .scale_a = if_given(&c->inputs[INPUT_SCALE_A]),
        .scale_b = if_given(&c->inputs[INPUT_SCALE_B]),
        .amax = if_given(&c->inputs[INPUT_AMAX]),
        .scale_result = if_given(&c->inputs[INPUT_SCALE_RESULT]),
    };
    return &holder->options;
}

void note_step(const mf_step *step, const mf_tensor *tensor) {
    static const char *const names[] = {[MF_STEP_ADD] = "add",
                                        [MF_STEP_MUL] = "multiply",
                                        [MF_STEP_SUB] = "subtract",
                                        [MF_STEP_DIV] = "divide"};
    if (step->kind == MF_STEP_ACTIVATION)
        note("  %s: %g, %g\n", mf_activation_name(step->activation),
             scalar_value(step->activation_parameters[0], NAN),
             scalar_value(step->activation_parameters[1], NAN));
    else if (step->kind == MF_STEP_SCALE)
        note("  scale: %g\n", scalar_value(step->scale, 1));
    else
        note_tensor(names[step->kind], tensor);
}

static void note_case(const product_case *c) {
    static const char *const forms[CALL_FORM_COUNT] = {"filling out", "allocating out",
                                                       "through a plan",
                                                       "through a plan that keeps its epilogue"};
    static const char *const names[INPUT_FIRST_STEP] = {"a",       "b",      "scale_a",
                                                        "scale_b", "addend", "bias"};
    const mf_context *context = &c->context;
    clear_notes();
    note("%s, %s, isa %d, %d threads of %s%s%s%s%s\n", c->family->name, forms[c->form],
         (int)context->isa, context->threads, executor_name(context),
         context->reproducible ? ", reproducible" : "", context->flush_denormal ? ", flushing" : "",
         c->packed ? ", packed" : "", context->allocator.allocate ? ", own allocator" : "");
    if (c->packing.quantize)
        note("  quantize %d, group_size %d, quantize_input %d\n", (int)c->packing.quantize,
             c->packing.group_size, (int)c->packing.quantize_input);
    note("  alpha %g%+gi, beta %g%+gi%s\n", scalar_value(c->alpha, 1), c->alpha.imaginary,
         scalar_value(c->beta, 1), c->beta.imaginary, c->sum_batch ? ", sum_batch" : "");
    note_tensor("out", &c->out);
    for (int input = 0; input < INPUT_FIRST_STEP; input++)
        if (is_given(&c->inputs[input])) note_tensor(names[input], &c->inputs[input]);
    for (int i = 0; i < c->step_count; i++)
        note_step(&c->steps[i], &c->inputs[INPUT_FIRST_STEP + i]);
    if (is_given(&c->inputs[INPUT_AMAX])) note_tensor("amax", &c->inputs[INPUT_AMAX]);
    if (is_given(&c->inputs[INPUT_SCALE_RESULT]))
        note_tensor("scale_result", &c->inputs[INPUT_SCALE_RESULT]);
}

/* Makes a packed copy of b the case's second factor. */
static mf_status pack_b(product_case *c, mf_tensor *packed) {
    mf_tensor weight = mf_transpose(&c->inputs[INPUT_B], 0, 1);
    mf_status status = mf_pack(&c->context, packed, &weight, &c->packing);
    if (status == MF_OK) c->inputs[INPUT_B] = mf_transpose(packed, 0, 1);
    return status;
}

/* Plans on an address that nothing may touch. In some cases `out` is there too, so that a plan must
 * keep neither the presence nor the absence of an overlap. */
static mf_status plan_elsewhere(const product_case *c, mf_plan **plan) {
    product_case decoy = *c;
    char *nowhere = guarded_allocate(0, sizeof(double), AT_END, NAN_BYTE);
    if (c->step_count % 2 == 0) decoy.out.data = nowhere;
    int replaced = c->form == CALL_PLANNED ? INPUT_COUNT : INPUT_FIRST_EXTRA;
    for (int input = 0; input < replaced; input++)
        if (!(decoy.inputs[input].flags & MF_PACKED)) decoy.inputs[input].data = nowhere;
    options_holder holder;
    return mf_plan_create(&decoy.context, plan, &decoy.out, &decoy.inputs[INPUT_A],
                          &decoy.inputs[INPUT_B], options_of(&decoy, &holder));
}

static mf_status run_plan(const product_case *c, const mf_plan *plan) {
    const void *epilogue[INPUT_COUNT];
    int count = 0;
    for (int input = INPUT_FIRST_EXTRA; input < INPUT_COUNT; input++)
        if (is_given(&c->inputs[input])) epilogue[count++] = c->inputs[input].data;
    return mf_plan_run(plan, c->out.data, c->inputs[INPUT_A].data, c->inputs[INPUT_B].data,
                       c->form == CALL_PLANNED ? epilogue : NULL);
}

/* An `out` to be allocated names its type only where that is not a's. */
static mf_tensor unallocated_out(const product_case *c) {
    bool named = c->out.dtype != c->inputs[INPUT_A].dtype;
    return (mf_tensor){.dtype = named ? c->out.dtype : MF_DTYPE_NONE};
}

/* `ready` is the case as the library is to see it. */
static mf_status call(const product_case *c, const product_case *ready, const mf_plan *plan,
                      outcome *result) {
    const mf_tensor *amax = if_given(&c->inputs[INPUT_AMAX]);
    outcome before = {snapshot(&c->out), amax ? snapshot(amax) : (mf_tensor){0}};
    uint64_t digest = guarded_digest();
    mf_tensor out = c->form == CALL_ALLOCATING ? unallocated_out(c) : ready->out;
    options_holder holder;
    mf_status status = plan ? run_plan(ready, plan)
                            : mf_product(&ready->context, &out, &ready->inputs[INPUT_A],
                                         &ready->inputs[INPUT_B], options_of(ready, &holder));
    if (active_mirror) {
        if (c->form != CALL_ALLOCATING) out = c->out;
        active_mirror->fetch(&out);
    }
    if (status == MF_OK) {
        assert_int_equal(out.dtype, c->out.dtype);
        assert_shape(&out, c->out.rank, c->out.sizes);
        *result = (outcome){snapshot(&out), amax ? snapshot(amax) : (mf_tensor){0}};
        mf_free(&out);
        restore(&c->out, &before.out);
        if (amax) restore(amax, &before.amax);
    } else {
        assert_ptr_equal(out.data, c->form == CALL_ALLOCATING ? NULL : c->out.data);
    }
    if (guarded_digest() != digest) fail_msg("%s", "the call changed memory that it must not");
    return status;
}

static void send_to_mirror(product_case *c) {
    active_mirror->send(&c->context);
    active_mirror->redirect(&c->out, false);
    for (int input = 0; input < INPUT_COUNT; input++)
        if (is_given(&c->inputs[input]))
            active_mirror->redirect(&c->inputs[input], input != INPUT_AMAX);
}

mf_status try_case(const product_case *c, outcome *result) {
    note_case(c);
    product_case ready = *c;
    if (active_mirror) send_to_mirror(&ready);
    mf_tensor packed = {0};
    mf_plan *plan = NULL;
    mf_status status = c->packed ? pack_b(&ready, &packed) : MF_OK;
    if (status == MF_OK && (c->form == CALL_PLANNED || c->form == CALL_PLANNED_KEPT))
        status = plan_elsewhere(&ready, &plan);
    if (status == MF_OK) status = call(c, &ready, plan, result);
    mf_plan_free(plan);
    mf_free(&packed);
    return status;
}

outcome run_case(const product_case *c) {
    product_case watched = *c;
    ledger record = {0};
    if (c->own_allocator) watched.context.allocator = ledger_allocator(&record);
    outcome result = {0};
    assert_ok(try_case(&watched, &result));
    assert_int_equal(record.live_bytes, 0);
    return result;
}

void assert_same_outcome(const outcome *actual, const outcome *expected) {
    assert_same_bits(&actual->out, &expected->out);
    if (is_given(&expected->amax)) assert_same_bits(&actual->amax, &expected->amax);
}
