/* matfuse's C API, called as its documentation advises: a constant weight is packed, the epilogue
 * is fused, and a small product is planned. Every other call checks its arguments on the clock. */
#include "contender.h"

#include <matfuse.h>
#include <stdlib.h>

static const mf_dtype dtypes[DTYPE_COUNT] = {
    [F64] = MF_F64, [F32] = MF_F32, [BF16] = MF_BF16, [F16] = MF_F16, [I8] = MF_I8};

static const mf_activation activations[EPILOGUE_COUNT] = {
    [BIAS_RELU] = MF_RELU, [BIAS_GELU] = MF_GELU};

typedef struct {
    mf_context context;
    mf_tensor a, b, c, bias, residual, packed;
    mf_step step;
    mf_product_options options;
    mf_plan *plan;
} state;

static void require(mf_status status) {
    if (status != MF_OK) fail(mf_error_message());
}

static mf_tensor matrices(const problem *p, void *data, int64_t rows, int64_t columns) {
    if (p->batch > 1) return mf_wrap(data, dtypes[p->type], MF_SHAPE(p->batch, rows, columns));
    return mf_wrap(data, dtypes[p->type], MF_SHAPE(rows, columns));
}

static mf_tensor transposed(mf_tensor tensor) { return mf_transpose(&tensor, -1, -2); }

static void describe_epilogue(state *s, const problem *p) {
    if (p->after == NONE) return;
    s->bias = mf_wrap(p->bias, dtypes[p->type], MF_SHAPE(p->n));
    s->options.bias = &s->bias;
    if (p->after == BIAS) return;
    s->residual = matrices(p, p->residual, p->m, p->n);
    s->step = p->after == BIAS_RESIDUAL
                  ? (mf_step){.kind = MF_STEP_ADD, .tensor = &s->residual}
                  : (mf_step){.kind = MF_STEP_ACTIVATION, .activation = activations[p->after]};
    s->options.steps = &s->step;
    s->options.step_count = 1;
}

void *prepare(const problem *p) {
    state *s = allocate(sizeof *s);
    *s = (state){
        .context = {.reproducible = getenv("BENCH_REPRODUCIBLE") != NULL},
        .a = matrices(p, p->a, p->m, p->k),
        .b = p->b_transposed ? transposed(matrices(p, p->b, p->n, p->k))
                             : matrices(p, p->b, p->k, p->n),
        .c = matrices(p, p->c, p->m, p->n),
    };
    if (p->type == I8) s->c.dtype = MF_I32;
    describe_epilogue(s, p);
    if (p->b_constant && p->batch == 1) {
        mf_tensor weight = transposed(s->b);
        require(mf_pack(&s->context, &s->packed, &weight, NULL));
        s->b = transposed(s->packed);
    }
    if (p->small) require(mf_plan_create(&s->context, &s->plan, &s->c, &s->a, &s->b, &s->options));
    return s;
}

void run(void *opaque) {
    state *s = opaque;
    require(s->plan ? mf_plan_run(s->plan, s->c.data, s->a.data, s->b.data, NULL)
                    : mf_product(&s->context, &s->c, &s->a, &s->b, &s->options));
}

void release(void *opaque) {
    state *s = opaque;
    mf_plan_free(s->plan);
    mf_free(&s->packed);
    free(s);
}
