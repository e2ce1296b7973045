#include "scenarios.h"

#include "core/error.h"
#include "encoder.h"
#include "random.h"
#include "tensors.h"

enum { SIDE = SCENARIO_SIDE };

static mf_tensor row_of(const mf_tensor *x) { return mf_wrap(x->data, x->dtype, MF_SHAPE(SIDE)); }

static mf_tensor whole_of(const mf_tensor *x) {
    return mf_wrap(x->data, x->dtype, MF_SHAPE((int64_t)SIDE * SIDE));
}

static mf_tensor halves_of(const mf_tensor *x, int64_t rows) {
    return mf_wrap(x->data, x->dtype, MF_SHAPE(2, rows, SIDE * SIDE / 2 / rows));
}

static mf_tensor bytes_of(const mf_tensor *x) {
    return mf_wrap(x->data, MF_I8, MF_SHAPE(SIDE, SIDE));
}

static mf_tensor turned(const mf_tensor *x) { return mf_transpose(x, 0, 1); }

/* The address of a value, for the length of the call that it is an argument of. */
#define AT(view) ((mf_tensor[]){view})

#define SCENARIO(name) \
    static mf_status run_##name(const mf_context *c, mf_tensor *out, const mf_tensor *x)

SCENARIO(matmul) { return mf_matmul(c, out, x, AT(turned(x))); }
SCENARIO(mm) { return mf_mm(c, out, AT(turned(x)), x); }
SCENARIO(bmm) { return mf_bmm(c, out, AT(halves_of(x, SIDE)), AT(halves_of(x, SIDE / 2))); }
SCENARIO(mv) { return mf_mv(c, out, AT(turned(x)), AT(row_of(x))); }
SCENARIO(dot) { return mf_dot(c, out, AT(whole_of(x)), AT(whole_of(x))); }
SCENARIO(vdot) { return mf_vdot(c, out, AT(whole_of(x)), AT(whole_of(x))); }
SCENARIO(addmm) { return mf_addmm(c, out, x, x, x, NULL); }
SCENARIO(addmv) { return mf_addmv(c, out, AT(row_of(x)), x, AT(row_of(x)), NULL); }
SCENARIO(linear) { return mf_linear(c, out, x, x, &(mf_linear_options){.gate = x}); }
SCENARIO(int_mm) { return mf_int_mm(c, out, AT(bytes_of(x)), AT(bytes_of(x))); }
SCENARIO(scaled_mm) { return mf_scaled_mm(c, out, AT(bytes_of(x)), AT(bytes_of(x)), NULL); }
SCENARIO(product) { return mf_product(c, out, x, x, &(mf_product_options){.bias = x}); }
SCENARIO(copy) { return mf_copy(c, out, x); }
SCENARIO(transfer) { return mf_transfer(c, out, x); }
SCENARIO(add) { return mf_add(c, out, x, AT(turned(x)), NULL); }
SCENARIO(sub) { return mf_sub(c, out, x, AT(turned(x)), NULL); }
SCENARIO(mul) { return mf_mul(c, out, x, AT(row_of(x))); }
SCENARIO(div) { return mf_div(c, out, x, AT(row_of(x))); }
SCENARIO(addcmul) { return mf_addcmul(c, out, x, x, AT(turned(x)), NULL); }
SCENARIO(addcdiv) { return mf_addcdiv(c, out, x, x, AT(turned(x)), NULL); }
SCENARIO(lerp) { return mf_lerp(c, out, x, AT(turned(x)), x); }
SCENARIO(activate) { return mf_activate(c, out, x, MF_GELU, NULL); }
SCENARIO(chain) { return mf_chain(c, out, x, 1, &(mf_step){.kind = MF_STEP_ADD, .tensor = x}); }
SCENARIO(softmax) { return mf_softmax(c, out, x, 0); }
SCENARIO(layer_norm) { return mf_layer_norm(c, out, x, &(mf_norm_options){.residual = x}); }
SCENARIO(rms_norm) {
    return mf_rms_norm(c, out, x, &(mf_norm_options){.axis_count = 2, .weight = x});
}
SCENARIO(attention) { return mf_attention(c, out, x, x, x, NULL); }
SCENARIO(rotary_embedding) { return mf_rotary_embedding(c, out, x, AT(turned(x)), x, NULL); }

SCENARIO(baddbmm) {
    return mf_baddbmm(c, out, x, AT(halves_of(x, SIDE)), AT(halves_of(x, SIDE / 2)), NULL);
}

SCENARIO(addbmm) {
    return mf_addbmm(c, out, x, AT(halves_of(x, SIDE)), AT(halves_of(x, SIDE / 2)), NULL);
}

SCENARIO(grouped_mm) {
    mf_tensor offs = mf_wrap((int32_t[]){1, 1, SIDE - 3}, MF_I32, MF_SHAPE(3));
    return mf_grouped_mm(c, out, x, AT(mf_expand(x, MF_SHAPE(3, SIDE, SIDE))),
                         &(mf_grouped_mm_options){.offs = &offs, .residual = x});
}

/* Multiplies by a weight that was packed with `status`, and frees it. */
static mf_status finish_packed(const mf_context *c, mf_status status, mf_tensor *packed,
                               mf_tensor *out, const mf_tensor *x) {
    if (!status) status = mf_linear(c, out, x, packed, NULL);
    mf_free(packed);
    return status;
}

SCENARIO(pack) {
    mf_tensor packed = {0};
    mf_pack_options options = {.quantize = MF_QUANTIZE_BF16};
    return finish_packed(c, mf_pack(c, &packed, x, &options), &packed, out, x);
}

SCENARIO(pack_codes) {
    mf_tensor packed = {0};
    mf_tensor codes = mf_wrap(x->data, MF_U8, MF_SHAPE(SIDE, SIDE));
    mf_tensor scales = mf_wrap(x->data, x->dtype, MF_SHAPE(SIDE, 1));
    mf_pack_codes_options options = {.quantize_input = MF_QUANTIZE_INT8};
    return finish_packed(c, mf_pack_codes(c, &packed, &codes, &scales, NULL, 8, &options), &packed,
                         out, x);
}

SCENARIO(pack_scaled) {
    mf_tensor packed = {0};
    /* The last byte of each element, which is no NaN as FP8. */
    int64_t size = (int64_t)mf_dtype_size(x->dtype);
    mf_tensor codes = mf_wrap_strided((char *)x->data + size - 1, MF_F8_E4M3FN,
                                      MF_SHAPE(SIDE, SIDE), (int64_t[]){size * SIDE, size});
    mf_tensor scales = mf_wrap(x->data, x->dtype, MF_SHAPE(SIDE, (SIDE + 31) / 32));
    return finish_packed(c, mf_pack_scaled(c, &packed, &codes, &scales, NULL), &packed, out, x);
}

SCENARIO(stored) {
    mf_tensor packed = {0}, bytes = {0}, loaded = {0};
    mf_tensor rows = mf_wrap((int32_t[SIDE]){1, 2}, MF_I32, MF_SHAPE(SIDE));
    mf_status status = mf_pack(c, &packed, x, &(mf_pack_options){.quantize = MF_QUANTIZE_INT8});
    if (!status) status = mf_save_packed(c, &bytes, &packed);
    if (!status) status = mf_load_packed(c, &loaded, bytes.data, bytes.sizes[0]);
    if (!status) status = mf_unpack(c, out, &loaded, &rows);
    mf_free(&packed);
    mf_free(&bytes);
    mf_free(&loaded);
    return status;
}

SCENARIO(plan) {
    mf_tensor result = {0};
    mf_plan *plan = NULL;
    mf_status status = mf_empty(c, &result, x->dtype, x->rank, x->sizes);
    if (!status) status = mf_plan_create(c, &plan, &result, x, x, NULL);
    if (!status) status = mf_plan_run(plan, result.data, x->data, x->data, NULL);
    if (!status) status = mf_copy(c, out, &result);
    mf_plan_free(plan);
    mf_free(&result);
    return status;
}

/* Optimises, explains and runs a graph that was built with `status`, and frees it. */
static mf_status finish_graph(const mf_context *c, mf_status status, mf_graph *graph,
                              mf_tensor *out, const mf_tensor *input) {
    mf_graph *fast = NULL;
    mf_tensor plain = {0};
    if (!status)
        status = mf_graph_optimize(c, &fast, graph, &(mf_optimize_options){.verify = true});
    if (!status) status = mf_graph_explain(graph, fast, MF_FORMAT_TEXT, NULL, 0, NULL);
    if (!status) status = mf_graph_run(c, graph, 1, &plain, 1, input, NULL);
    if (!status) status = mf_graph_run(c, fast, 1, out, 1, input, NULL);
    mf_free(&plain);
    mf_graph_free(graph);
    mf_graph_free(fast);
    return status;
}

SCENARIO(encoder) {
    (void)x;
    mf_graph *graph = NULL;
    random_seed(1);
    mf_tensor input = random_dense(MF_F32, MF_SHAPE(2, 3, ENCODER_WIDTH));
    mf_status status = mf_graph_create(c, &graph);
    if (!status) status = add_encoder(graph, 1);
    return finish_graph(c, status, graph, out, &input);
}

static mf_value along(mf_graph *graph, mf_op op, mf_value x, mf_value y) {
    return mf_graph_node(graph, op, y ? 2 : 1, (mf_value[]){x, y}, &(mf_attributes){.axis = 1});
}

/* What the encoder lacks: a shared weight, folding, scales, chains, and the plain loops. */
static mf_status add_assortment(mf_graph *graph, const mf_tensor *x, mf_weight *weight) {
    mf_size rows = 0;
    MF_TRY(mf_graph_size(graph, &rows, "rows"));
    mf_value y = mf_graph_input(graph, "x", x->dtype, MF_SHAPE(rows, SIDE));
    mf_value half = mf_graph_constant(graph, AT(mf_wrap_scalar((mf_scalar[]){mf_real(0.5)})));
    y = add_op(graph, MF_OP_MATMUL, add_op(graph, MF_OP_MUL, y, half),
               add_op(graph, MF_OP_SIN, mf_graph_weight(graph, weight), MF_NO_VALUE));
    mf_value gate = mf_graph_node(graph, MF_OP_ACTIVATION, MF_VALUES(y),
                                  &(mf_attributes){.activation = MF_SIGMOID});
    y = along(graph, MF_OP_CUMSUM, add_op(graph, MF_OP_MUL, y, gate), MF_NO_VALUE);
    y = add_op(graph, MF_OP_SUB, y, along(graph, MF_OP_MEAN, y, MF_NO_VALUE));
    y = add_op(graph, MF_OP_MAXIMUM, add_op(graph, MF_OP_MUL, y, half), half);
    mf_value places = mf_graph_node(graph, MF_OP_RANGE, 0, NULL, &(mf_attributes){.stop = rows});
    return mf_graph_output(graph,
                           along(graph, MF_OP_GATHER, along(graph, MF_OP_CONCAT, y, y), places));
}

SCENARIO(assortment) {
    mf_graph *graph = NULL;
    mf_weight *weight = NULL;
    mf_status status = mf_weight_create(c, &weight, x);
    if (!status) status = mf_graph_create(c, &graph);
    if (!status) status = add_assortment(graph, x, weight);
    mf_weight_free(weight);
    return finish_graph(c, status, graph, out, x);
}

#define ENTRY(name, keeps_shape) \
    { #name, run_##name, keeps_shape, false }

const scenario scenarios[] = {
    ENTRY(matmul, true),
    ENTRY(mm, true),
    ENTRY(bmm, false),
    ENTRY(mv, false),
    ENTRY(dot, false),
    ENTRY(vdot, false),
    ENTRY(addmm, true),
    ENTRY(baddbmm, false),
    ENTRY(addbmm, true),
    ENTRY(addmv, false),
    ENTRY(linear, true),
    ENTRY(int_mm, false),
    ENTRY(scaled_mm, true),
    ENTRY(grouped_mm, true),
    ENTRY(product, true),
    ENTRY(pack, true),
    ENTRY(pack_codes, true),
    ENTRY(pack_scaled, true),
    ENTRY(stored, false),
    ENTRY(plan, true),
    ENTRY(copy, true),
    ENTRY(transfer, true),
    ENTRY(add, true),
    ENTRY(sub, true),
    ENTRY(mul, true),
    ENTRY(div, true),
    ENTRY(addcmul, true),
    ENTRY(addcdiv, true),
    ENTRY(lerp, true),
    ENTRY(activate, true),
    ENTRY(chain, true),
    ENTRY(softmax, true),
    ENTRY(layer_norm, true),
    ENTRY(rms_norm, true),
    ENTRY(attention, true),
    ENTRY(rotary_embedding, true),
    ENTRY(assortment, false),
    {"encoder", run_encoder, false, true},
    {0},
};
