/* The order of the passes.
 *
 * They run in rounds, each until nothing changes. No pass spoils the pattern of another in its
 * round, so their order there does not matter. Where one would, the other has an earlier round, but
 * see settle. */
#include "graph/passes/passes.h"
#include "ops/call.h"
#include "ops/private.h"

enum {
    CLEAN = 1,
    SHARE = 2,        /* alone, since the readers that it adds would stop some rules */
    RECOGNISE = 4,    /* activations and norms, while their pieces are still apart */
    ATTEND = 8,       /* attention, while its products are still plain */
    SCALE = 16,       /* what products that are to be merged may have */
    SHARE_AGAIN = 32, /* the views of their input that have been made since */
    MERGE = 64,       /* before the epilogues make them differ */
    FUSE = 128,       /* before chains take the same nodes */
    LOWER = 256,
    FOLD = 512, /* the weights that merging joined and packing did not take */
    EARLY = CLEAN | RECOGNISE | ATTEND | SCALE,
};

/* Every rewrite shrinks the graph or lowers a node, so a few suffice. This bounds the time. */
enum { MOST_REPEATS = 32 };

typedef struct pass_record {
    const char *name;
    unsigned rounds;
    mf_rule *rule; /* to sweep the graph with, or else */
    void (*run)(mf_graph *graph);
} pass_record;

static const pass_record passes[] = {
    [MF_PASS_FOLD_CONSTANTS] = {"fold_constants", EARLY | FOLD, .rule = mf_fold_constants},
    [MF_PASS_SIMPLIFY] = {"simplify", EARLY | FUSE, .rule = mf_simplify_nodes},
    [MF_PASS_SHARE] = {"share", SHARE | SHARE_AGAIN, .run = mf_share_nodes},
    [MF_PASS_ACTIVATIONS] = {"activations", RECOGNISE, .rule = mf_recognise_activations},
    [MF_PASS_NORMS] = {"norms", RECOGNISE, .rule = mf_recognise_norms},
    [MF_PASS_ATTENTION] = {"attention", ATTEND, .rule = mf_recognise_attention},
    [MF_PASS_SCALES] = {"scales", SCALE, .rule = mf_fold_scales},
    [MF_PASS_VIEWS] = {"views", RECOGNISE | ATTEND | SCALE | FUSE, .rule = mf_fold_views},
    [MF_PASS_BIAS] = {"bias", SCALE, .rule = mf_fuse_biases},
    [MF_PASS_MERGE] = {"merge", MERGE, .run = mf_merge_products},
    [MF_PASS_EPILOGUE] = {"epilogue", FUSE, .rule = mf_fuse_epilogues},
    [MF_PASS_CHAINS] = {"chains", LOWER, .rule = mf_join_chains},
    [MF_PASS_LAYOUTS] = {"layouts", LOWER, .rule = mf_choose_layouts},
    [MF_PASS_PACK] = {"pack", LOWER, .rule = mf_pack_weights},
};

enum { PASS_COUNT = MF_COUNT(passes) - 1 };

static const char function[] = "graph_optimize";

const char *mf_pass_name(mf_pass pass) {
    return (unsigned)pass <= PASS_COUNT ? passes[pass].name : NULL;
}

/* Returns whether the pass changed the graph. */
static bool run_pass(mf_graph *graph, const pass_record *pass) {
    int count = graph->count;
    graph->rewriter->changed = false;
    if (pass->rule) mf_sweep(graph, pass->rule);
    if (pass->run && graph->status == MF_OK) pass->run(graph);
    if (graph->rewriter->changed || graph->count != count) mf_drop_dead_nodes(graph);
    if (graph->rewriter->options->verify) mf_verify(graph, pass->name);
    return graph->rewriter->changed && graph->status == MF_OK;
}

/* Simplifying is the one pass that competes with others, for reshapes, so it has no turn of its
 * own. If it is listed at all, every other pass finds a graph that is as simple as it gets. */
static void settle(mf_graph *graph, unsigned round) {
    const mf_optimize_options *options = graph->rewriter->options;
    bool going = !options->passes;
    for (int i = 0; !going && i < options->pass_count; i++)
        going = options->passes[i] == MF_PASS_SIMPLIFY;
    going &= (passes[MF_PASS_SIMPLIFY].rounds & round) != 0;
    for (int repeat = 0; going && repeat < MOST_REPEATS; repeat++)
        going = run_pass(graph, &passes[MF_PASS_SIMPLIFY]);
}

static void run_round(mf_graph *graph, unsigned round) {
    const mf_optimize_options *options = graph->rewriter->options;
    bool changed = true;
    settle(graph, round);
    for (int repeat = 0; changed && repeat < MOST_REPEATS; repeat++) {
        changed = false;
        for (int i = 0; i < (options->passes ? options->pass_count : PASS_COUNT); i++) {
            int pass = options->passes ? (int)options->passes[i] : i + 1;
            if (pass == MF_PASS_SIMPLIFY || !(passes[pass].rounds & round) ||
                !run_pass(graph, &passes[pass]))
                continue;
            changed = true;
            settle(graph, round);
        }
    }
}

static mf_status check_options(mf_optimize_options *options) {
    MF_TRY(MF_CHECK_RESERVED(function, "the options", options));
    if (options->pass_count < 0 || options->pass_count > (options->passes ? PASS_COUNT : 0))
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "pass_count is %d, but must be from 0 to %d, and 0 if passes is NULL",
                       options->pass_count, PASS_COUNT);
    for (int i = 0; i < options->pass_count; i++)
        if (!mf_pass_name(options->passes[i]))
            return MF_FAIL(MF_ERROR_VALUE, function, "unknown pass %d", (int)options->passes[i]);
    return mf_complete_pack_options(function, &options->pack, MF_F32);
}

/* Rounding an output layer to 4 bits costs a model far more than rounding any other does. */
static mf_status choose_for_embeddings(const mf_optimize_options *options,
                                       mf_pack_options *embeddings) {
    mf_quantization quantize = options->quantize_embeddings;
    if ((unsigned)quantize > MF_QUANTIZE_INT4)
        return MF_FAIL(MF_ERROR_VALUE, function, "unknown quantize_embeddings %d", (int)quantize);
    if (!quantize)
        quantize =
            options->pack.quantize == MF_QUANTIZE_INT4 ? MF_QUANTIZE_INT8 : options->pack.quantize;
    *embeddings = (mf_pack_options){
        .quantize = quantize,
        .group_size = quantize == options->pack.quantize ? options->pack.group_size : 0,
        .quantize_input =
            quantize == MF_QUANTIZE_BF16 ? MF_QUANTIZE_NONE : options->pack.quantize_input};
    return mf_complete_pack_options(function, embeddings, MF_F32);
}

mf_status mf_graph_optimize(const mf_context *context, mf_graph **optimized, const mf_graph *graph,
                            const mf_optimize_options *options) {
    MF_TRY(mf_begin_call(function, &context));
    if (!optimized || !graph)
        return MF_FAIL(MF_ERROR_VALUE, function, "%s is NULL", graph ? "optimized" : "graph");
    mf_optimize_options chosen = options ? *options : (mf_optimize_options){0};
    MF_TRY(check_options(&chosen));
    mf_context own = *context;
    own.result_maker = (mf_result_maker){0};
    mf_rewriter rewriter = {.context = &own, .options = &chosen};
    MF_TRY(choose_for_embeddings(&chosen, &rewriter.embeddings));
    mf_graph *copy = NULL;
    MF_TRY(mf_copy_graph(function, context, graph, &copy));

    copy->rewriter = &rewriter;
    if (rewriter.embeddings.quantize != chosen.pack.quantize) mf_mark_embeddings(copy);
    mf_drop_dead_nodes(copy);
    rewriter.fold_budget = mf_fold_budget(copy);
    run_pass(copy, &(pass_record){"canonicalize", .rule = mf_canonicalize});
    for (unsigned round = CLEAN; round <= FOLD; round *= 2) run_round(copy, round);
    copy->rewriter = NULL;
    mf_status status = copy->status;
    if (status == MF_OK)
        *optimized = copy;
    else
        mf_graph_free(copy);
    return status;
}
