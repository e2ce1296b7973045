#include "layers.h"

#include "support/random.h"
#include "support/testing.h"

static int64_t random_size(void) {
    if (random_one_in(10)) return 1;
    return random_one_in(8) ? random_between(2, 40) : 16 * random_between(1, 3);
}

static product_shape layer_shape(void) {
    product_shape shape = {0};
    shape.m = random_one_in(2) ? random_size() : random_between(1, 9);
    shape.n = random_size();
    shape.k = random_size();
    if (random_one_in(12)) shape.m = shape.n = 1;
    shape.batch_rank = random_one_in(3) ? (int)random_between(1, 2) : 0;
    for (int axis = 0; axis < shape.batch_rank; axis++) shape.batch[axis] = random_between(1, 3);
    return shape;
}

/* Alignments vary, so that a cached algorithm meets addresses that it was not found for. */
static mf_tensor dense(const product_case *c, mf_dtype dtype, int rank, const int64_t *sizes,
                       bool column_major) {
    mf_tensor tensor = dense_layout(dtype, rank, sizes);
    if (column_major && rank >= 2) {
        tensor.strides[rank - 2] = 1;
        tensor.strides[rank - 1] = sizes[rank - 2];
    }
    size_t alignment = random_one_in(20) ? (size_t)type_of(dtype)->size : 16U << random_index(5);
    tensor.data = guarded_allocate(span_bytes(&tensor), alignment, NEAR_START, NAN_BYTE);
    fill_for_case(c, &tensor);
    return tensor;
}

static mf_tensor dense_like(const product_case *c, const mf_tensor *like, bool column_major) {
    return dense(c, like->dtype, like->rank, like->sizes, column_major);
}

static void draw_scales(product_case *c) {
    const mf_tensor *out = &c->out;
    bool matrices = c->inputs[INPUT_A].rank > 1 && c->inputs[INPUT_B].rank > 1;
    if (matrices && random_one_in(3)) {
        c->inputs[INPUT_SCALE_A] = dense(c, MF_F32, MF_SHAPE(out->sizes[out->rank - 2], 1), false);
        c->inputs[INPUT_SCALE_B] = dense(c, MF_F32, MF_SHAPE(1, out->sizes[out->rank - 1]), false);
    } else {
        for (int input = INPUT_SCALE_A; input <= INPUT_SCALE_B; input++)
            if (!random_one_in(4)) c->inputs[input] = dense(c, MF_F32, 0, NULL, false);
    }
    int once_in = is_in(out->dtype, FP8_TYPES) ? 2 : 8;
    if (random_one_in(once_in)) c->inputs[INPUT_SCALE_RESULT] = dense(c, MF_F32, 0, NULL, false);
    if (random_one_in(once_in)) c->inputs[INPUT_AMAX] = dense(c, MF_F32, 0, NULL, false);
    c->fast_sums = random_one_in(2);
}

static void draw_epilogue(product_case *c, bool column_major) {
    const mf_tensor *out = &c->out;
    bool scaled =
        is_in(c->inputs[INPUT_A].dtype, FP8_TYPES | BYTE_TYPES) && epilogue_type(c) == MF_F32;
    if (scaled) draw_scales(c);
    if (random_one_in(3)) c->alpha = mf_real(out->dtype == MF_I32 ? 3 : random_divisor());
    if (out->rank && random_one_in(2)) {
        mf_dtype dtype = scaled && !is_in(out->dtype, HALF_TYPES) && !random_one_in(5)
                             ? random_type(HALF_TYPES)
                             : out->dtype;
        c->inputs[INPUT_BIAS] = dense(c, dtype, 1, &out->sizes[out->rank - 1], false);
    }
    if (random_one_in(scaled ? 10 : 3)) {
        bool in_place = c->form != CALL_ALLOCATING && random_one_in(2);
        c->inputs[INPUT_ADDEND] = in_place ? *out : dense_like(c, out, column_major);
        if (random_one_in(2)) c->beta = mf_integer(random_between(-2, 2));
    }
    if (is_in(out->dtype, COMPLEX_TYPES) || random_one_in(2)) return;
    bool relu = is_in(out->dtype, INTEGER_TYPES) || random_one_in(2);
    c->steps[c->step_count++] =
        (mf_step){.kind = MF_STEP_ACTIVATION, .activation = relu ? MF_RELU : MF_GELU_TANH};
}

product_case random_layer(void) {
    static const shape_family family = {"layers", layer_shape, 0};
    const product_case drawn = random_case(&family, GPU_NEEDS);
    guarded_release_all();
    product_case c = {
        .family = &family, .form = drawn.form, .exact = drawn.exact, .sum_batch = drawn.sum_batch};
    /* The kernels for bytes want k contiguous in both factors. */
    bool bytes = type_of(drawn.inputs[INPUT_A].dtype)->size == 1 && !random_one_in(5);
    for (int input = INPUT_A; input <= INPUT_B; input++) {
        c.inputs[input] =
            dense_like(&c, &drawn.inputs[input], bytes ? input == INPUT_B : random_one_in(2));
        if (random_one_in(3)) c.inputs[input].flags = MF_CONJUGATE;
    }
    bool column_major = c.form != CALL_ALLOCATING && random_one_in(5);
    c.out = dense_like(&c, &drawn.out, column_major);
    if (!random_one_in(5)) draw_epilogue(&c, column_major);
    return c;
}
