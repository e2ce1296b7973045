/* oneDNN's matmul at its best: primitive made ahead, post-ops fused, constant weights reordered. */
#include "contender.h"

#include <dnnl.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 1 << 21, MAX_ARGUMENTS = 5 };

static const dnnl_data_type_t dtypes[DTYPE_COUNT] = {
    [F32] = dnnl_f32, [BF16] = dnnl_bf16, [F16] = dnnl_f16, [I8] = dnnl_s8};

typedef enum { ROW_MAJOR, TRANSPOSED, ITS_CHOICE } layout;

typedef struct {
    dnnl_memory_desc_t a, b, any_b, bias, c;
} descriptions;

typedef struct {
    dnnl_primitive_t matmul;
    dnnl_exec_arg_t arguments[MAX_ARGUMENTS];
    int argument_count;
    void *packed;
} state;

static dnnl_engine_t engine;
static dnnl_stream_t stream;

static dnnl_memory_desc_t describe(const problem *p, int64_t batch, int64_t rows, int64_t columns,
                                   dnnl_data_type_t type, layout order) {
    static const dnnl_format_tag_t single[] = {dnnl_ab, dnnl_ba, dnnl_format_tag_any};
    static const dnnl_format_tag_t batched[] = {dnnl_abc, dnnl_acb, dnnl_format_tag_any};
    dnnl_memory_desc_t description;
    if (p->batch > 1)
        dnnl_memory_desc_create_with_tag(&description, 3, (dnnl_dims_t){batch, rows, columns}, type,
                                         batched[order]);
    else
        dnnl_memory_desc_create_with_tag(&description, 2, (dnnl_dims_t){rows, columns}, type,
                                         single[order]);
    return description;
}

static dnnl_memory_t wrap(const_dnnl_memory_desc_t description, void *data) {
    dnnl_memory_t memory;
    dnnl_memory_create(&memory, description, engine, data);
    return memory;
}

/* Gives the weight in the layout `to`, on huge pages, and destroys `plain`. */
static dnnl_memory_t reorder(state *s, dnnl_memory_t plain, const_dnnl_memory_desc_t from,
                             const_dnnl_memory_desc_t to) {
    size_t bytes = (dnnl_memory_desc_get_size(to) + HUGE_PAGE) / HUGE_PAGE * HUGE_PAGE;
    s->packed = aligned_alloc(HUGE_PAGE, bytes);
    if (!s->packed) fail("out of memory");
    madvise(s->packed, bytes, MADV_HUGEPAGE);
    dnnl_memory_t packed = wrap(to, s->packed);
    dnnl_primitive_desc_t choice;
    dnnl_primitive_t primitive;
    dnnl_reorder_primitive_desc_create(&choice, from, engine, to, engine, NULL);
    dnnl_primitive_create(&primitive, choice);
    dnnl_primitive_execute(primitive, stream, 2,
                           (dnnl_exec_arg_t[]){{DNNL_ARG_FROM, plain}, {DNNL_ARG_TO, packed}});
    dnnl_stream_wait(stream);
    dnnl_primitive_destroy(primitive);
    dnnl_primitive_desc_destroy(choice);
    dnnl_memory_destroy(plain);
    return packed;
}

/* oneDNN's choice of implementation, or NULL if it has none. */
static dnnl_primitive_desc_t choose(const problem *p, const descriptions *d) {
    dnnl_post_ops_t steps;
    dnnl_post_ops_create(&steps);
    if (p->after == BIAS_RELU) dnnl_post_ops_append_eltwise(steps, dnnl_eltwise_relu, 0, 0);
    if (p->after == BIAS_GELU) dnnl_post_ops_append_eltwise(steps, dnnl_eltwise_gelu_erf, 0, 0);
    if (p->after == BIAS_RESIDUAL) dnnl_post_ops_append_binary(steps, dnnl_binary_add, d->c);
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_attr_create(&attributes);
    dnnl_primitive_attr_set_post_ops(attributes, steps);
    dnnl_primitive_desc_t choice;
    dnnl_status_t status =
        dnnl_matmul_primitive_desc_create(&choice, engine, d->a, p->b_constant ? d->any_b : d->b,
                                          p->after != NONE ? d->bias : NULL, d->c, attributes);
    dnnl_primitive_attr_destroy(attributes);
    dnnl_post_ops_destroy(steps);
    return status == dnnl_success ? choice : NULL;
}

static void bind(state *s, int role, dnnl_memory_t memory) {
    s->arguments[s->argument_count++] = (dnnl_exec_arg_t){role, memory};
}

static state *create(const problem *p, const descriptions *d, dnnl_primitive_desc_t choice) {
    state *s = allocate(sizeof *s);
    *s = (state){0};
    dnnl_primitive_create(&s->matmul, choice);
    dnnl_memory_t weight = wrap(d->b, p->b);
    if (p->b_constant)
        weight = reorder(s, weight, d->b,
                         dnnl_primitive_desc_query_md(choice, dnnl_query_weights_md, 0));
    bind(s, DNNL_ARG_SRC, wrap(d->a, p->a));
    bind(s, DNNL_ARG_WEIGHTS, weight);
    bind(s, DNNL_ARG_DST, wrap(d->c, p->c));
    if (p->after != NONE) bind(s, DNNL_ARG_BIAS, wrap(d->bias, p->bias));
    if (p->after == BIAS_RESIDUAL)
        bind(s, DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, wrap(d->c, p->residual));
    return s;
}

void *prepare(const problem *p) {
    dnnl_data_type_t type = dtypes[p->type];
    if (type == dnnl_data_type_undef) return NULL;
    if (!engine) {
        dnnl_engine_create(&engine, dnnl_cpu, 0);
        dnnl_stream_create(&stream, engine, dnnl_stream_default_flags);
    }
    descriptions d = {
        .a = describe(p, p->batch, p->m, p->k, type, ROW_MAJOR),
        .b = describe(p, p->batch, p->k, p->n, type, p->b_transposed ? TRANSPOSED : ROW_MAJOR),
        .any_b = describe(p, p->batch, p->k, p->n, type, ITS_CHOICE),
        .bias = describe(p, 1, 1, p->n, type, ROW_MAJOR),
        .c = describe(p, p->batch, p->m, p->n, p->type == I8 ? dnnl_s32 : type, ROW_MAJOR),
    };
    dnnl_primitive_desc_t choice = choose(p, &d);
    state *s = choice ? create(p, &d, choice) : NULL;
    dnnl_primitive_desc_destroy(choice);
    dnnl_memory_desc_destroy(d.a);
    dnnl_memory_desc_destroy(d.b);
    dnnl_memory_desc_destroy(d.any_b);
    dnnl_memory_desc_destroy(d.bias);
    dnnl_memory_desc_destroy(d.c);
    return s;
}

void run(void *opaque) {
    const state *s = opaque;
    dnnl_primitive_execute(s->matmul, stream, s->argument_count, s->arguments);
    dnnl_stream_wait(stream);
}

void release(void *opaque) {
    state *s = opaque;
    for (int i = 0; i < s->argument_count; i++) dnnl_memory_destroy(s->arguments[i].memory);
    dnnl_primitive_destroy(s->matmul);
    free(s->packed);
    free(s);
}
