/* llama.cpp's products, as a shared library for ggml_binding.py. Weights go into ggml's repacking
 * buffer where it has a kernel for them, as they do in llama.cpp. */
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>
#include <stdlib.h>

typedef struct state {
    struct ggml_context *weights, *work;
    ggml_backend_buffer_t weight_buffer, work_buffer;
    ggml_threadpool_t pool;
    struct ggml_cgraph *graph;
    struct ggml_cplan plan;
    struct ggml_tensor *y;
} state;

static void quiet(enum ggml_log_level level, const char *text, void *user) {
    (void)level;
    (void)text;
    (void)user;
}

static struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = 8 << 20, .no_alloc = true});
}

static struct ggml_tensor *multiply(struct ggml_context *context, struct ggml_tensor *w,
                                    struct ggml_tensor *x, struct ggml_tensor *chosen) {
    return chosen ? ggml_mul_mat_id(context, w, x, chosen) : ggml_mul_mat(context, w, x);
}

/* The first of the CPU's special buffers that can multiply this weight, or else the plain one. */
static ggml_backend_buffer_type_t best_buffer(const struct ggml_tensor *product) {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(cpu, 0);
    ggml_backend_dev_get_extra_bufts_t extras =
        ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *extra = extras(device); extra && *extra; extra++) {
        struct ggml_context *context = new_context();
        struct ggml_tensor *w = ggml_dup_tensor(context, product->src[0]);
        struct ggml_tensor *y = multiply(context, w, product->src[1], product->src[2]);
        w->buffer = ggml_backend_buft_alloc_buffer(*extra, 0);
        bool supported = ggml_backend_dev_supports_op(device, y);
        ggml_backend_buffer_free(w->buffer);
        ggml_free(context);
        if (supported) return *extra;
    }
    return ggml_backend_cpu_buffer_type();
}

void quantize(enum ggml_type type, const float *weight, void *blocks, long n, long k) {
    ggml_quantize_chunk(type, weight, blocks, 0, n, k, NULL);
}

/* One graph of products of x, which take the copies of the weight in turn. If that is a stack of
 * experts, `chosen` has each product's choices for each token. */
state *prepare(enum ggml_type type, const void *blocks, const float *x, long m, long n, long k,
               long copies, int threads, const int32_t *chosen, long experts, long products,
               long choices) {
    ggml_log_set(quiet, NULL);
    ggml_cpu_init();
    state *s = calloc(1, sizeof *s);
    s->weights = new_context();
    s->work = new_context();
    s->graph = ggml_new_graph_custom(s->work, 4096, false);
    struct ggml_tensor *input = chosen ? ggml_new_tensor_3d(s->work, GGML_TYPE_F32, k, 1, m)
                                       : ggml_new_tensor_2d(s->work, GGML_TYPE_F32, k, m);
    struct ggml_tensor *routings = ggml_new_tensor_3d(s->work, GGML_TYPE_I32, choices, m, products);
    s->y = ggml_new_tensor_3d(s->work, GGML_TYPE_F32, n, choices, m);
    s->work_buffer =
        ggml_backend_alloc_ctx_tensors_from_buft(s->work, ggml_backend_cpu_buffer_type());
    ggml_backend_tensor_set(input, x, 0, ggml_nbytes(input));
    if (chosen) ggml_backend_tensor_set(routings, chosen, 0, ggml_nbytes(routings));
    for (long i = 0; i < copies; i++) ggml_new_tensor_3d(s->weights, type, k, n, experts);
    struct ggml_tensor *copy = NULL;
    for (long i = 0; i < products; i++) {
        copy =
            i % copies ? ggml_get_next_tensor(s->weights, copy) : ggml_get_first_tensor(s->weights);
        struct ggml_tensor *routing = ggml_new_tensor_2d(s->work, GGML_TYPE_I32, choices, m);
        ggml_backend_tensor_alloc(s->work_buffer, routing,
                                  (char *)routings->data + i * routings->nb[2]);
        struct ggml_tensor *y = multiply(s->work, copy, input, chosen ? routing : NULL);
        ggml_backend_tensor_alloc(s->work_buffer, y, s->y->data); /* all write to one place */
        ggml_build_forward_expand(s->graph, y);
    }
    s->weight_buffer = ggml_backend_alloc_ctx_tensors_from_buft(
        s->weights, best_buffer(ggml_graph_node(s->graph, 0)));
    for (struct ggml_tensor *w = ggml_get_first_tensor(s->weights); w;
         w = ggml_get_next_tensor(s->weights, w))
        ggml_backend_tensor_set(w, blocks, 0, ggml_nbytes(w));
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    s->pool = ggml_threadpool_new(&pool);
    s->plan = ggml_graph_plan(s->graph, threads, s->pool);
    s->plan.work_data = malloc(s->plan.work_size + 1);
    return s;
}

const float *run(state *s) {
    ggml_graph_compute(s->graph, &s->plan);
    return s->y->data;
}

void release(state *s) {
    free(s->plan.work_data);
    ggml_threadpool_free(s->pool);
    ggml_backend_buffer_free(s->weight_buffer);
    ggml_backend_buffer_free(s->work_buffer);
    ggml_free(s->weights);
    ggml_free(s->work);
    free(s);
}
