/* How the optimiser's time and memory grow from 2,000 nodes to 20,000, for graphs of several forms.
 * Memory does not depend on the machine, so the exit status is 1 if it grows over 15 times. */
#include "clock.h"
#include "record.h"
#include "require.h"

#include <matfuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL = 2000, LARGE = 20000, WIDTH = 8, ROUNDS = 15, MOST_GROWTH = 15, HEADER = 64 };

static size_t live_bytes, peak_bytes;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    void *memory = NULL;
    if (alignment > HEADER || posix_memalign(&memory, HEADER, HEADER + bytes)) return NULL;
    memcpy(memory, &bytes, sizeof bytes);
    live_bytes += bytes;
    if (live_bytes > peak_bytes) peak_bytes = live_bytes;
    return (char *)memory + HEADER;
}

static void release(void *user, void *memory) {
    (void)user;
    size_t *start = (size_t *)((char *)memory - HEADER);
    live_bytes -= *start;
    free(start);
}

static const mf_context usual = {.threads = 1};
static const mf_context counting = {.threads = 1, .allocator = {allocate, release, NULL}};

static mf_value apply(mf_graph *graph, mf_op op, mf_value x, mf_value y) {
    return mf_graph_node(graph, op, y ? 2 : 1, (mf_value[]){x, y},
                         &(mf_attributes){.axis = -1, .activation = MF_GELU});
}

static mf_value ones(mf_graph *graph, int rank, const int64_t *sizes) {
    mf_tensor one = mf_wrap(&(float){1}, MF_F32, 0, NULL);
    mf_tensor all = mf_expand(&one, rank, sizes);
    return mf_graph_constant(graph, &all);
}

static mf_value linear(mf_graph *graph, mf_value x) {
    x = apply(graph, MF_OP_MATMUL, x, ones(graph, MF_SHAPE(WIDTH, WIDTH)));
    return apply(graph, MF_OP_ADD, x, ones(graph, MF_SHAPE(WIDTH)));
}

/* Each form adds a few nodes to x. Value 1 is the input, and 2 is a stack of weights. */
typedef mf_value form(mf_graph *graph, mf_value x, int index);

static mf_value transformer(mf_graph *graph, mf_value x, int index) {
    (void)index;
    mf_value query = linear(graph, x);
    mf_value y = mf_graph_node(graph, MF_OP_MATMUL_V2, MF_VALUES(query, linear(graph, x)),
                               &(mf_attributes){.transpose = {false, true}});
    y = apply(graph, MF_OP_SOFTMAX, y, MF_NO_VALUE);
    y = linear(graph, apply(graph, MF_OP_MATMUL, y, linear(graph, x)));
    x = apply(graph, MF_OP_LAYER_NORM, apply(graph, MF_OP_ADD, x, y), MF_NO_VALUE);
    y = linear(graph, apply(graph, MF_OP_ACTIVATION, linear(graph, x), MF_NO_VALUE));
    return apply(graph, MF_OP_LAYER_NORM, apply(graph, MF_OP_ADD, x, y), MF_NO_VALUE);
}

static mf_value chain(mf_graph *graph, mf_value x, int index) {
    return apply(graph, index % 2 ? MF_OP_ADD : MF_OP_MUL, x, 1);
}

static mf_value fan(mf_graph *graph, mf_value x, int index) {
    (void)index;
    return apply(graph, MF_OP_ADD, x, linear(graph, 1));
}

static mf_value repeats(mf_graph *graph, mf_value x, int index) {
    (void)index;
    return apply(graph, MF_OP_ADD, x, apply(graph, MF_OP_SIN, 1, MF_NO_VALUE));
}

static mf_value views(mf_graph *graph, mf_value x, int index) {
    (void)index;
    return mf_graph_node(graph, MF_OP_PERMUTE, MF_VALUES(x),
                         &(mf_attributes){.count = MF_SHAPE(1, 0)});
}

static mf_value inputs(mf_graph *graph, mf_value x, int index) {
    (void)index;
    return apply(graph, MF_OP_ADD, x,
                 mf_graph_input(graph, NULL, MF_F32, MF_SHAPE(MF_ANY_SIZE, WIDTH)));
}

static mf_value slices(mf_graph *graph, mf_value x, int index) {
    mf_value weight = mf_graph_node(graph, MF_OP_SLICE, MF_VALUES(2),
                                    &(mf_attributes){.start = index, .stop = index + WIDTH});
    return apply(graph, MF_OP_MATMUL, x, weight);
}

static mf_value scales(mf_graph *graph, mf_value x, int index) {
    if (!index) return apply(graph, MF_OP_MATMUL, x, ones(graph, MF_SHAPE(WIDTH, WIDTH)));
    mf_tensor factor = mf_wrap(&(float){index % 2 ? 0.5F : 2}, MF_F32, 0, NULL);
    return apply(graph, MF_OP_MUL, x, mf_graph_constant(graph, &factor));
}

static mf_value biases(mf_graph *graph, mf_value x, int index) {
    return index ? apply(graph, MF_OP_ADD, x, ones(graph, MF_SHAPE(WIDTH))) : linear(graph, x);
}

static mf_value tied(mf_graph *graph, mf_value x, int index) {
    static mf_value shared;
    if (!index) shared = ones(graph, MF_SHAPE(WIDTH, WIDTH));
    mf_value first = apply(graph, MF_OP_MATMUL, x, shared);
    return apply(graph, MF_OP_ADD, first,
                 apply(graph, MF_OP_MATMUL, x, ones(graph, MF_SHAPE(WIDTH, WIDTH))));
}

static mf_graph *build(form *add, int nodes) {
    mf_graph *graph = NULL;
    check(mf_graph_create(&usual, &graph));
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(MF_ANY_SIZE, WIDTH));
    ones(graph, MF_SHAPE(nodes, WIDTH));
    for (int index = 0; x > 0 && x < nodes; index++) x = add(graph, x, index);
    check(mf_graph_output(graph, x));
    return graph;
}

static double seconds_to_optimize(const mf_context *context, const mf_graph *graph) {
    mf_graph *fast = NULL;
    double start = now();
    check(mf_graph_optimize(context, &fast, graph, NULL));
    double seconds = now() - start;
    mf_graph_free(fast);
    return seconds;
}

static double bytes_to_optimize(const mf_graph *graph) {
    peak_bytes = 0;
    seconds_to_optimize(&counting, graph);
    return (double)peak_bytes;
}

int main(void) {
    static const struct {
        const char *name;
        form *add;
    } forms[] = {{"transformer", transformer},
                 {"pointwise chain", chain},
                 {"products of one value", fan},
                 {"repeated nodes", repeats},
                 {"views", views},
                 {"inputs of any size", inputs},
                 {"slices of one weight", slices},
                 {"merges with one weight", tied},
                 {"scales of a product", scales},
                 {"biases of a product", biases}};
    bool failed = false;
    printf("| Graph | ms, 2,000 nodes | ms, 20,000 | Growth | MB, 20,000 | Growth |\n");
    printf("|---|---|---|---|---|---|\n");
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        mf_graph *graphs[] = {build(forms[i].add, SMALL), build(forms[i].add, LARGE)};
        double times[2][ROUNDS];
        for (int turn = 0; turn < 2 * ROUNDS; turn++)
            times[turn % 2][turn / 2] = seconds_to_optimize(&usual, graphs[turn % 2]);
        const double seconds[] = {median(times[0], ROUNDS), median(times[1], ROUNDS)};
        const double bytes[] = {bytes_to_optimize(graphs[0]), bytes_to_optimize(graphs[1])};
        printf("| %s | %.2f | %.1f | %.1f | %.1f | %.1f |\n", forms[i].name, seconds[0] * 1e3,
               seconds[1] * 1e3, seconds[1] / seconds[0], bytes[1] / 1e6, bytes[1] / bytes[0]);
        record("small", seconds[0], "%s", forms[i].name);
        record("large", seconds[1], "%s", forms[i].name);
        record("bytes", bytes[1], "%s", forms[i].name);
        failed |= bytes[1] > MOST_GROWTH * bytes[0];
        mf_graph_free(graphs[0]);
        mf_graph_free(graphs[1]);
    }
    return failed;
}
