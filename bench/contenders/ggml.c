/* llama.cpp's product, as a shared library for blocks.py. Weights go into ggml's repacking buffer
 * where it has a kernel for them, as they do in llama.cpp. */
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

/* The first of the CPU's special buffers that can multiply this weight, or else the plain one. */
static ggml_backend_buffer_type_t best_buffer(enum ggml_type type, long m, long n, long k) {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(cpu, 0);
    ggml_backend_dev_get_extra_bufts_t extras =
        ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *extra = extras(device); extra && *extra; extra++) {
        struct ggml_context *context = new_context();
        struct ggml_tensor *w = ggml_new_tensor_2d(context, type, k, n);
        struct ggml_tensor *y =
            ggml_mul_mat(context, w, ggml_new_tensor_2d(context, GGML_TYPE_F32, k, m));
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

/* One graph that multiplies x by each of `copies` copies of the weight. */
state *prepare(enum ggml_type type, const void *blocks, const float *x, long m, long n, long k,
               int copies, int threads) {
    ggml_log_set(quiet, NULL);
    ggml_cpu_init();
    state *s = calloc(1, sizeof *s);
    s->weights = new_context();
    s->work = new_context();
    s->graph = ggml_new_graph_custom(s->work, 4096, false);
    struct ggml_tensor *input = ggml_new_tensor_2d(s->work, GGML_TYPE_F32, k, m);
    s->y = ggml_new_tensor_2d(s->work, GGML_TYPE_F32, n, m);
    s->work_buffer =
        ggml_backend_alloc_ctx_tensors_from_buft(s->work, ggml_backend_cpu_buffer_type());
    ggml_backend_tensor_set(input, x, 0, ggml_nbytes(input));
    for (int i = 0; i < copies; i++) {
        struct ggml_tensor *y =
            ggml_mul_mat(s->work, ggml_new_tensor_2d(s->weights, type, k, n), input);
        ggml_backend_tensor_alloc(s->work_buffer, y, s->y->data); /* all write to one place */
        ggml_build_forward_expand(s->graph, y);
    }
    s->weight_buffer =
        ggml_backend_alloc_ctx_tensors_from_buft(s->weights, best_buffer(type, m, n, k));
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
