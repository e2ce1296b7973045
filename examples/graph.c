/* Builds a gated feed-forward block, optimises it, shows what was fused, and runs it twice. */
#include <matfuse.h>
#include <stdio.h>

enum { WIDTH = 64, HIDDEN = 256 };

static mf_value add_weight(mf_graph *graph, int64_t rows, int64_t columns) {
    static float values[WIDTH * HIDDEN];
    for (int64_t i = 0; i < rows * columns; i++) values[i] = 1.0F / (float)rows;
    mf_tensor weight = mf_wrap(values, MF_F32, MF_SHAPE(rows, columns));
    return mf_graph_constant(graph, &weight);
}

/* x + (silu(x @ gate) * (x @ up)) @ down */
static mf_status build(mf_graph *graph) {
    mf_size rows = 0;
    mf_status status = mf_graph_size(graph, &rows, "rows");
    if (status) return status;
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(rows, WIDTH));
    mf_value gate =
        mf_graph_node(graph, MF_OP_MATMUL, MF_VALUES(x, add_weight(graph, WIDTH, HIDDEN)), NULL);
    mf_value up =
        mf_graph_node(graph, MF_OP_MATMUL, MF_VALUES(x, add_weight(graph, WIDTH, HIDDEN)), NULL);
    gate = mf_graph_node(graph, MF_OP_ACTIVATION, MF_VALUES(gate),
                         &(mf_attributes){.activation = MF_SILU});
    mf_value y = mf_graph_node(graph, MF_OP_MUL, MF_VALUES(gate, up), NULL);
    y = mf_graph_node(graph, MF_OP_MATMUL, MF_VALUES(y, add_weight(graph, HIDDEN, WIDTH)), NULL);
    return mf_graph_output(graph, mf_graph_node(graph, MF_OP_ADD, MF_VALUES(x, y), NULL));
}

static mf_status run(const mf_graph *graph, int64_t rows) {
    mf_tensor one = mf_wrap(&(float){1}, MF_F32, 0, NULL);
    mf_tensor x = mf_expand(&one, MF_SHAPE(rows, WIDTH));
    mf_tensor y = {0};
    mf_status status = mf_graph_run(NULL, graph, 1, &y, 1, &x, NULL);
    if (!status) printf("%d rows of %.5f\n", (int)y.sizes[0], *(float *)y.data);
    mf_free(&y);
    return status;
}

int main(void) {
    static char text[4096];
    mf_graph *graph = NULL;
    mf_graph *fast = NULL;
    bool failed = mf_graph_create(NULL, &graph) || build(graph) ||
                  mf_graph_optimize(NULL, &fast, graph, NULL) ||
                  mf_graph_explain(graph, fast, MF_FORMAT_TEXT, text, sizeof text, NULL) ||
                  puts(text) < 0 || run(fast, 1) || run(fast, 100);
    if (failed) fprintf(stderr, "%s\n", mf_error_message());
    mf_graph_free(fast);
    mf_graph_free(graph);
    return failed;
}
