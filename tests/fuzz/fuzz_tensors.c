/* Gives every operator and view tensors with any fields. Each must be refused, with `out` left as
 * it was, or be used within its memory. */
#include "core/compiler.h"
#include "input.h"

#include <string.h>

enum { TENSORS = 5, SIZES = 4 };

/* Tensors go together more often if they draw on the same few sizes and on one type. */
static int64_t sizes[SIZES];
static mf_dtype usual_type;
static mf_tensor tensors[TENSORS];

static int64_t any_size(void) { return sizes[choose(SIZES)]; }

static mf_dtype any_type(void) {
    return choose(8) < 7 ? usual_type : (mf_dtype)mostly_between(MF_DTYPE_INVALID, MF_U64 + 1);
}

static mf_tensor any_view(const mf_tensor *of) {
    int axis = mostly_between(-2, 2);
    int64_t numbers[3];
    for (int i = 0; i < 3; i++) numbers[i] = rarely() ? extreme() : choose(6) - 1;
    switch (choose(6)) {
    case 0: return mf_transpose(of, axis, (int)numbers[0]);
    case 1: return mf_slice(of, axis, numbers[0], numbers[1], numbers[2]);
    case 2: return mf_conjugate(of);
    case 3: return mf_negate(of);
    case 4: return mf_wrap_strided(of->data, of->dtype, of->rank, of->sizes, of->strides);
    default:
        for (int i = 0; i < 3; i++) numbers[i] = numbers[i] > 4 ? INT64_MAX / 4 : numbers[i];
        return mf_expand(of, choose(4), numbers);
    }
}

static mf_tensor any_tensor(void) {
    static const int ranks[] = {2, 2, 2, 1, 3, 3, 4, 0};
    mf_tensor tensor = {.dtype = any_type()};
    tensor.rank = rarely() ? mostly_between(-1, MF_MAX_RANK + 1) : ranks[choose(MF_COUNT(ranks))];
    uint64_t stride = 1;
    for (int axis = MF_MAX_RANK - 1; axis >= 0; axis--) {
        if (axis >= tensor.rank) continue;
        tensor.sizes[axis] = any_size();
        tensor.strides[axis] = choose(4) < 3 ? (int64_t)stride
                               : choose(2)   ? extreme()
                                             : choose(9) - 4;
        stride *= (uint64_t)tensor.sizes[axis];
    }
    give_memory(&tensor);
    /* With MF_PACKED, `data` is promised to come from mf_pack. */
    if (choose(8) == 7) tensor.flags = (uint32_t)mostly_between(0, 31) & ~(uint32_t)MF_PACKED;
    if (rarely()) tensor.device = (mf_device)(MF_DEVICE_CUDA + 1 + choose(2));
    if (rarely()) tensor.device_index = mostly_between(0, 1);
    if (rarely()) tensor.reserved[choose(3)] = 1;
    return tensor;
}

static const mf_tensor *required(void) { return rarely() ? NULL : &tensors[choose(TENSORS)]; }
static const mf_tensor *optional(void) { return choose(3) == 2 ? required() : NULL; }
static mf_activation any_activation(void) { return (mf_activation)mostly_between(0, MF_RELU_FMAX); }

/* Returns their count, which may be past the limit. */
static int draw_steps(mf_step steps[MF_MAX_STEPS]) {
    int count = choose(2) ? mostly_between(0, MF_MAX_STEPS) : 0;
    for (int i = 0; i < count && i < MF_MAX_STEPS; i++) {
        steps[i] = (mf_step){.kind = (mf_step_kind)mostly_between(1, MF_STEP_DIV)};
        steps[i].activation = any_activation();
        steps[i].tensor = required();
        steps[i].scale = any_scalar();
        if (choose(4) == 3) steps[i].activation_parameters[choose(2)] = any_scalar();
    }
    return count;
}

static mf_status call_general(const mf_context *context, mf_tensor *out, const mf_tensor *a,
                              const mf_tensor *b) {
    mf_step steps[MF_MAX_STEPS];
    mf_product_options options = {.steps = steps};
    const mf_tensor **extras[] = {&options.addend,  &options.bias,         &options.scale_a,
                                  &options.scale_b, &options.scale_result, &options.amax};
    for (int i = 0; i < MF_COUNT(extras); i++) *extras[i] = optional();
    options.step_count = draw_steps(steps);
    options.alpha = any_scalar();
    options.beta = any_scalar();
    options.sum_batch = choose(4) == 3;
    if (choose(2) == 0) return mf_product(context, out, a, b, &options);
    mf_plan *plan = NULL;
    mf_status status = mf_plan_create(context, &plan, out, a, b, &options);
    if (status == MF_OK) status = mf_plan_run(plan, out->data, a->data, b->data, NULL);
    mf_plan_free(plan);
    return status;
}

static mf_status call_grouped(const mf_context *context, mf_tensor *out, const mf_tensor *a,
                              const mf_tensor *b) {
    int64_t ends[64];
    for (int i = 0, end = 0; i < MF_COUNT(ends); i++) ends[i] = end += i < 4 ? choose(4) : 0;
    if (rarely()) ends[choose(4)] = extreme();
    int64_t count = any_size() & (MF_COUNT(ends) - 1);
    mf_tensor offs = mf_wrap(ends, MF_I64, 1, &count);
    mf_step steps[MF_MAX_STEPS];
    mf_grouped_mm_options options = {.offs = choose(4) ? &offs : optional(), .steps = steps};
    const mf_tensor **extras[] = {&options.bias, &options.gate, &options.residual};
    for (int i = 0; i < MF_COUNT(extras); i++) *extras[i] = optional();
    options.activation = any_activation();
    options.step_count = draw_steps(steps);
    return mf_grouped_mm(context, out, a, b, &options);
}

static mf_status call_packed(const mf_context *context, mf_tensor *out, const mf_tensor *a,
                             const mf_tensor *b) {
    mf_tensor packed = {0};
    mf_pack_options options = {.quantize = (mf_quantization)mostly_between(0, MF_QUANTIZE_INT4)};
    options.group_size = choose(2) ? mostly_between(0, 64) : 0;
    mf_status status = mf_pack(context, &packed, b, &options);
    mf_tensor weight = choose(4) == 3 ? any_view(&packed) : packed;
    if (status == MF_OK && packed.rank == 3) {
        weight = mf_transpose(&weight, -2, -1);
        status = (choose(2) ? call_grouped : call_general)(context, out, a, &weight);
    } else if (status == MF_OK) {
        status = mf_linear(context, out, a, &weight, &(mf_linear_options){.bias = optional()});
    }
    mf_free(&packed);
    return status;
}

static mf_status call_any(const mf_context *c, mf_tensor *out) {
    static __typeof__(mf_mm) *const binary[] = {
        mf_matmul, mf_mm,  mf_bmm,       mf_mv,        mf_dot,      mf_vdot,     mf_int_mm,
        mf_mul,    mf_div, call_general, call_general, call_packed, call_grouped};
    static __typeof__(mf_addmm) *const adding[] = {mf_addmm, mf_baddbmm, mf_addbmm, mf_addmv};
    const mf_tensor *x = required();
    const mf_tensor *y = required();
    const mf_tensor *z = required();
    const mf_tensor *extra = optional();
    const mf_scalar numbers[] = {any_scalar(), any_scalar()};
    const int small = mostly_between(-2, 2);
    const int which = choose(MF_COUNT(binary));
    const bool other = which % 2;
    mf_step steps[MF_MAX_STEPS];
    switch (choose(16)) {
    case 1:
        return adding[which % 4](c, out, x, y, z,
                                 &(mf_addmm_options){.beta = numbers[0], .alpha = numbers[1]});
    case 2:
        return mf_scaled_mm(c, out, x, y,
                            &(mf_scaled_mm_options){.scale_a = other ? extra : NULL,
                                                    .scale_b = other ? NULL : extra,
                                                    .bias = optional()});
    case 3: return (other ? mf_transfer : mf_copy)(c, out, x);
    case 4: return (other ? mf_sub : mf_add)(c, out, x, y, &(mf_add_options){.alpha = numbers[0]});
    case 5:
        return (other ? mf_addcdiv : mf_addcmul)(c, out, x, y, z,
                                                 &(mf_addcmul_options){.value = numbers[0]});
    case 6:
        return other ? mf_lerp(c, out, x, y, z)
                     : mf_rotary_embedding(c, out, x, y, z,
                                           &(mf_rotary_options){.interleaved = which / 2 % 2});
    case 7: return mf_activate(c, out, x, any_activation(), other ? numbers : NULL);
    case 8: return mf_chain(c, out, x, draw_steps(steps), steps);
    case 9: return mf_softmax(c, out, x, small);
    case 10:
        return (other ? mf_rms_norm : mf_layer_norm)(c, out, x,
                                                     &(mf_norm_options){.axis_count = small,
                                                                        .weight = extra,
                                                                        .bias = optional(),
                                                                        .residual = optional(),
                                                                        .eps = numbers[0]});
    case 11:
        return mf_attention(c, out, x, y, z,
                            &(mf_attention_options){
                                .mask = extra, .causal = (mf_causal)small, .scale = numbers[0]});
    default: return binary[which](c, out, x, y);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    start_input(data, size);
    for (int i = 0; i < SIZES; i++) sizes[i] = choose(8) == 7 ? extreme() : (choose(40) + 1) % 40;
    usual_type = (mf_dtype)(MF_F32 + choose(MF_U64));
    for (int i = 0; i < TENSORS; i++)
        tensors[i] = i && choose(4) == 3 ? any_view(&tensors[choose(i)]) : any_tensor();
    mf_context context = {.threads = 1, .allocator = small_allocator};
    context.isa = (mf_isa)mostly_between(0, MF_ISA_NEON);
    context.reproducible = rarely();
    for (int call = 0; call < 4; call++) {
        mf_tensor out = {0};
        if (choose(2))
            out = choose(4) ? tensors[choose(TENSORS)] : (mf_tensor){.dtype = any_type()};
        const mf_tensor before = out;
        if (checked(call_any(&context, &out)) != MF_OK)
            require(out.data == before.data && out.dtype == before.dtype && !out.owner &&
                        memcmp(out.sizes, before.sizes, sizeof out.sizes) == 0,
                    "a refused call leaves out as it was");
        mf_free(&out);
    }
    return 0;
}
