/* The drawing of cases. calls.c runs them. */
#include "cases.h"

#include "contexts.h"
#include "random.h"
#include "testing.h"

#include <math.h>
#include <string.h>

double scalar_value(mf_scalar scalar, double otherwise) {
    if (scalar.kind == MF_SCALAR_NONE) return otherwise;
    return scalar.kind == MF_SCALAR_INTEGER ? (double)scalar.integer : scalar.real;
}

static double random_exact(void) { return EXACT_STEP * (double)random_between(-8, 8); }

static placement random_placement(void) { return (placement)random_index(PLACEMENT_COUNT); }

static mf_tensor random_input(const product_case *c, mf_dtype dtype, int rank,
                              const int64_t *sizes) {
    mf_tensor tensor = random_layout(dtype, rank, sizes, true);
    place(&tensor, random_placement(), NAN_BYTE);
    fill_with(&tensor, c->exact ? random_exact : random_real);
    if (element_count(&tensor) == 0 && random_one_in(2)) tensor.data = NULL;
    if (random_one_in(8)) tensor.flags |= MF_READ_ONLY;
    if (random_one_in(8)) tensor.flags |= MF_CONJUGATE;
    return tensor;
}

/* Its gaps hold a number, since a stray NaN could have the same bits as one that it replaced. */
static void place_out(mf_tensor *out) {
    place(out, random_placement(), NUMBER_BYTE);
    fill(out, NAN);
}

/* One factor's shape. */
typedef struct factor {
    bool vector;
    int missing; /* the leading batch axes that it lacks */
    int64_t batch[MF_MAX_RANK];
} factor;

static mf_tensor random_factor(const product_case *c, mf_dtype dtype, const factor *f,
                               int batch_rank, int64_t rows, int64_t columns) {
    if (f->vector) return random_input(c, dtype, MF_SHAPE(rows * columns));
    int64_t sizes[MF_MAX_RANK];
    int rank = 0;
    for (int axis = f->missing; axis < batch_rank; axis++) sizes[rank++] = f->batch[axis];
    sizes[rank++] = rows;
    sizes[rank++] = columns;
    return random_input(c, dtype, rank, sizes);
}

/* Shares the batch out between the factors, so that each axis is whole in at least one. */
static void share_batch(const product_shape *shape, factor *a, factor *b, bool packed) {
    int rank = shape->batch_rank;
    if (packed || b->vector)
        b->missing = rank;
    else if (a->vector)
        a->missing = rank;
    else if (random_one_in(3))
        (random_one_in(3) ? a : b)->missing = random_index(rank + 1);
    for (int axis = 0; axis < rank; axis++) {
        a->batch[axis] = b->batch[axis] = shape->batch[axis];
        if (axis >= a->missing && axis >= b->missing && random_one_in(4))
            (random_one_in(2) ? a : b)->batch[axis] = 1;
    }
}

static void draw_factors(product_case *c, mf_dtype dtype, product_shape shape, int needs) {
    factor a = {.vector = shape.m == 1 && !(needs & CASE_WITH_ROWS) && random_one_in(2)};
    factor b = {.vector = shape.n == 1 && !(needs & CASE_PACKED) && random_one_in(2)};
    c->packed =
        !b.vector && (needs & CASE_PACKED || (!(needs & CASE_UNPACKED) && random_one_in(5)));
    if (shape.batch_rank && (c->packed || b.vector)) a.vector = false;
    share_batch(&shape, &a, &b, c->packed);
    c->inputs[INPUT_A] = random_factor(c, dtype, &a, shape.batch_rank, shape.m, shape.k);
    c->inputs[INPUT_B] = random_factor(c, dtype, &b, shape.batch_rank, shape.k, shape.n);

    c->sum_batch = shape.batch_rank && random_one_in(4);
    int64_t sizes[MF_MAX_RANK];
    int rank = 0;
    for (int axis = c->sum_batch; axis < shape.batch_rank; axis++)
        sizes[rank++] = shape.batch[axis];
    if (!a.vector) sizes[rank++] = shape.m;
    if (!b.vector) sizes[rank++] = shape.n;
    c->out = random_layout(dtype, rank, sizes, false);
    place_out(&c->out);
}

/* A tensor that broadcasts to the result: whole, one row, or any other form. */
static mf_tensor random_extra(const product_case *c) {
    const mf_tensor *out = &c->out;
    int form = random_index(3);
    int rank = form == 0 ? out->rank : form == 1 ? out->rank > 0 : random_index(out->rank + 1);
    int64_t sizes[MF_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = form == 2 && random_one_in(2) ? 1 : out->sizes[out->rank - rank + axis];
    return random_input(c, out->dtype, rank, sizes);
}

static mf_scalar random_scalar(void) {
    switch (random_index(8)) {
    case 0: return mf_integer(random_between(1, 3));
    case 1: return mf_complex(-0.5, 0);
    case 2: return mf_real(-1);
    default: return mf_real(2 * random_real());
    }
}

static mf_scalar random_coefficient(int zero_once_in) {
    if (random_one_in(zero_once_in)) return random_one_in(2) ? mf_integer(0) : mf_real(-0.0);
    return random_one_in(2) ? random_scalar() : (mf_scalar){0};
}

static void draw_activation(product_case *c) {
    static const int parameter_counts[MF_SQRT + 1] = {
        [MF_SWISH] = 1, [MF_LEAKY_RELU] = 1, [MF_CLIP] = 2, [MF_HARD_SIGMOID] = 2};
    /* relu has a path of its own. */
    mf_activation activation =
        random_one_in(4) ? MF_RELU : (mf_activation)random_between(MF_RELU, MF_SQRT);
    if (activation == MF_SQRT) {
        c->steps[c->step_count++] = (mf_step){.kind = MF_STEP_ACTIVATION, .activation = MF_ABS};
        if (c->step_count == MF_MAX_STEPS) return;
    }
    mf_step *step = &c->steps[c->step_count++];
    *step = (mf_step){.kind = MF_STEP_ACTIVATION, .activation = activation};
    for (int i = 0; i < parameter_counts[activation]; i++)
        if (!random_one_in(3))
            step->activation_parameters[i] = mf_real(fabs(random_real()) * (i ? 1 : -1));
}

static void draw_steps(product_case *c, int needs) {
    int count = random_one_in(2) ? 0 : (int)random_between(1, random_one_in(6) ? MF_MAX_STEPS : 3);
    while (c->step_count < count) {
        if (!(needs & CASE_NO_ACTIVATION) && random_one_in(3)) {
            draw_activation(c);
            continue;
        }
        mf_step *step = &c->steps[c->step_count];
        step->kind = (mf_step_kind)random_between(MF_STEP_ADD, MF_STEP_SCALE);
        if (step->kind == MF_STEP_SCALE)
            step->scale = random_scalar();
        else
            c->inputs[INPUT_FIRST_STEP + c->step_count] = random_extra(c);
        c->step_count++;
    }
}

static void draw_epilogue(product_case *c, int needs) {
    c->alpha = random_coefficient(30);
    if (scalar_value(c->alpha, 1) == 0) {
        fill(&c->inputs[INPUT_A], NAN);
        fill(&c->inputs[INPUT_B], NAN);
    }
    if (random_one_in(2)) {
        c->inputs[INPUT_ADDEND] = random_extra(c);
        c->beta = random_coefficient(8);
        if (scalar_value(c->beta, 1) == 0) fill(&c->inputs[INPUT_ADDEND], NAN);
    }
    if (random_one_in(2)) c->inputs[INPUT_BIAS] = random_extra(c);
    draw_steps(c, needs);
    if (random_one_in(6)) {
        int rank = c->out.rank > 0 && random_one_in(2);
        c->inputs[INPUT_SCALE_RESULT] = random_input(c, c->out.dtype, rank, (int64_t[]){1});
    }
}

product_case random_case(const shape_family *family, int needs) {
    product_case c = {.family = family};
    /* Every family would otherwise pair its shapes with the same choices below. */
    for (const shape_family *earlier = shape_families; earlier < family; earlier++) random_real();
    mf_dtype dtype = element_types[random_index(TYPE_COUNT)].dtype;
    c.exact = !(needs & CASE_INEXACT) && random_one_in(2);
    c.form = random_one_in(2) ? CALL_FILLING : (call_form)random_index(CALL_FORM_COUNT);
    c.own_allocator = random_one_in(3);
    c.context.reproducible = random_one_in(4);
    c.context.flush_denormal = random_one_in(8);
    randomize_threads(&c.context);
    draw_factors(&c, dtype, family->draw(), needs);
    if (!random_one_in(4)) draw_epilogue(&c, needs);
    return c;
}

/* Whether an input can be `out` itself. */
static bool can_be_out(const product_case *c, int input) {
    const mf_tensor *tensor = &c->inputs[input];
    if (input > INPUT_B) return input != INPUT_SCALE_RESULT;
    return tensor->rank == c->out.rank &&
           memcmp(tensor->sizes, c->out.sizes, sizeof tensor->sizes) == 0;
}

void overlap_out(product_case *c) {
    if (c->form == CALL_ALLOCATING) c->form = CALL_FILLING;
    if (!is_given(&c->inputs[INPUT_ADDEND]) && random_one_in(2))
        c->inputs[INPUT_ADDEND] = random_extra(c);
    int64_t size = type_of(c->out.dtype)->size;
    int64_t bytes = span_bytes(&c->out);
    bool shares[INPUT_COUNT] = {false};
    do {
        int input = random_index(INPUT_COUNT);
        while (!is_given(&c->inputs[input])) input = random_index(INPUT_COUNT);
        shares[input] = true;
        if (span_bytes(&c->inputs[input]) > bytes) bytes = span_bytes(&c->inputs[input]);
    } while (random_one_in(3));

    mf_tensor whole = dense_layout(c->out.dtype, MF_SHAPE(bytes / size + random_index(3)));
    place(&whole, random_placement(), NAN_BYTE);
    fill_with(&whole, c->exact ? random_exact : random_real);
    for (int input = -1; input < INPUT_COUNT; input++) {
        if (input >= 0 && !shares[input]) continue;
        mf_tensor *tensor = input < 0 ? &c->out : &c->inputs[input];
        if (input >= 0 && can_be_out(c, input) && random_one_in(2)) {
            *tensor = c->out;
            continue;
        }
        int64_t room = whole.sizes[0] - span_bytes(tensor) / size;
        place_at(tensor,
                 (char *)whole.data + (random_one_in(2) ? 0 : random_between(0, room)) * size);
    }
}

product_case moved_case(const product_case *c, bool new_strides) {
    product_case moved = *c;
    for (int input = 0; input < INPUT_COUNT; input++) {
        mf_tensor *tensor = &moved.inputs[input];
        if (!is_given(tensor)) continue;
        mf_tensor values = snapshot(tensor);
        if (new_strides) *tensor = random_layout(values.dtype, values.rank, values.sizes, false);
        place(tensor, random_placement(), NAN_BYTE);
        restore(tensor, &values);
    }
    if (new_strides) moved.out = random_layout(c->out.dtype, c->out.rank, c->out.sizes, false);
    place_out(&moved.out);
    return moved;
}
