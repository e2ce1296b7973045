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

mf_dtype epilogue_type(const product_case *c) {
    return c->packing.quantize ? MF_F32 : type_of(c->out.dtype)->accumulator;
}

static double random_small(void) { return (double)random_between(-8, 8); }

static double random_exact(void) { return EXACT_STEP * random_small(); }

double random_divisor(void) {
    double value = random_real();
    return value + copysign(0.25, value);
}

placement random_placement(void) { return (placement)random_index(PLACEMENT_COUNT); }

void fill_for_case(const product_case *c, const mf_tensor *tensor) {
    if (!is_in(tensor->dtype, INTEGER_TYPES))
        fill_with(tensor, c->exact ? random_exact : random_real);
    else if (c->exact)
        fill_with(tensor, random_small);
    else
        fill_with_random_bits(tensor);
}

uint32_t random_value_flags(mf_dtype dtype) {
    uint32_t flags = random_one_in(is_in(dtype, COMPLEX_TYPES) ? 3 : 8) ? MF_CONJUGATE : 0;
    return random_one_in(10) ? flags | MF_NEGATE : flags;
}

static mf_tensor random_input(const product_case *c, mf_dtype dtype, int rank,
                              const int64_t *sizes) {
    mf_tensor tensor = random_layout(dtype, rank, sizes, true);
    place(&tensor, random_placement(), NAN_BYTE);
    fill_for_case(c, &tensor);
    if (element_count(&tensor) == 0 && random_one_in(2)) tensor.data = NULL;
    if (random_one_in(8)) tensor.flags |= MF_READ_ONLY;
    tensor.flags |= random_value_flags(dtype);
    return tensor;
}

void place_out(mf_tensor *out) {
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

typedef struct product_types {
    mf_dtype a, b, out;
} product_types;

/* The types that models use, and that have the most paths, come more often. */
static mf_dtype random_factor_type(int needs) {
    if (needs & CASE_F32_OR_F64) return random_type(F32_AND_F64);
    if (needs & CASE_BYTES) return random_type(BYTE_TYPES);
    unsigned allowed = needs & CASE_FLOATING ? FLOATING_TYPES : EVERY_TYPE;
    if (needs & CASE_FLOATING_OR_I8) allowed &= FLOATING_TYPES | TYPE(MF_I8);
    unsigned common = F32_AND_F64 | TYPE(MF_BF16) | TYPE(MF_I8);
    return random_type(random_one_in(3) ? allowed & common : allowed);
}

static product_types random_types(int needs) {
    mf_dtype a = random_factor_type(needs);
    if (is_in(a, FP8_TYPES)) {
        mf_dtype b = random_type(FP8_TYPES);
        return (product_types){a, b, random_type(F32_OR_NARROWER)};
    }
    mf_dtype b = a == MF_U8 && random_one_in(2) ? MF_I8 : a;
    if (is_in(a, BYTE_TYPES) && random_one_in(3))
        return (product_types){a, b, random_type(F32_OR_NARROWER)};
    return (product_types){a, b, a == b && random_one_in(2) ? a : type_of(a)->accumulator};
}

static mf_pack_options random_quantization(void) {
    mf_pack_options options = {
        .quantize = (mf_quantization)random_between(MF_QUANTIZE_BF16, MF_QUANTIZE_INT4)};
    if (options.quantize == MF_QUANTIZE_INT4 && !random_one_in(6))
        options.group_size = 32 << random_index(5);
    if (options.quantize != MF_QUANTIZE_BF16 && random_one_in(2))
        options.quantize_input = MF_QUANTIZE_INT8;
    return options;
}

static void draw_factors(product_case *c, product_types types, product_shape shape, int needs) {
    factor a = {.vector = shape.m == 1 && !(needs & CASE_WITH_ROWS) && random_one_in(2)};
    factor b = {.vector = shape.n == 1 && !(needs & CASE_PACKED) && random_one_in(2)};
    c->packed =
        !b.vector && (needs & CASE_PACKED || (!(needs & CASE_UNPACKED) && random_one_in(4)));
    if (c->packed && is_in(types.b, QUANTIZABLE_TYPES) && !(needs & CASE_F32_OR_F64) &&
        random_one_in(2))
        c->packing = random_quantization();
    if (shape.batch_rank && (c->packed || b.vector)) a.vector = false;
    share_batch(&shape, &a, &b, c->packed);
    c->inputs[INPUT_A] = random_factor(c, types.a, &a, shape.batch_rank, shape.m, shape.k);
    c->inputs[INPUT_B] = random_factor(c, types.b, &b, shape.batch_rank, shape.k, shape.n);

    c->sum_batch = shape.batch_rank && random_one_in(4);
    int64_t sizes[MF_MAX_RANK];
    int rank = 0;
    for (int axis = c->sum_batch; axis < shape.batch_rank; axis++)
        sizes[rank++] = shape.batch[axis];
    if (!a.vector) sizes[rank++] = shape.m;
    if (!b.vector) sizes[rank++] = shape.n;
    c->out = random_layout(types.out, rank, sizes, false);
    if (c->form != CALL_ALLOCATING) c->out.flags = random_value_flags(types.out);
    place_out(&c->out);
}

static mf_dtype random_extra_type(const product_case *c) {
    mf_dtype a = c->inputs[INPUT_A].dtype;
    if (is_in(a, BYTE_TYPES | FP8_TYPES) && epilogue_type(c) == MF_F32)
        return random_type(F32_OR_NARROWER);
    return random_type(TYPE(a) | TYPE(type_of(a)->accumulator));
}

/* A tensor that broadcasts to the result: whole, one row, or any other form. */
static mf_tensor random_extra(const product_case *c) {
    const mf_tensor *out = &c->out;
    int form = random_index(3);
    int rank = form == 0 ? out->rank : form == 1 ? out->rank > 0 : random_index(out->rank + 1);
    int64_t sizes[MF_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = form == 2 && random_one_in(2) ? 1 : out->sizes[out->rank - rank + axis];
    return random_input(c, random_extra_type(c), rank, sizes);
}

/* One element, or else a size of 1 on the axis that is `back` from the end, if that is not 0. */
static mf_tensor random_scale(const product_case *c, int back) {
    const mf_tensor *out = &c->out;
    bool single =
        !back || c->inputs[INPUT_A].rank == 1 || c->inputs[INPUT_B].rank == 1 || random_one_in(3);
    int rank = single ? random_index(3) : (int)random_between(2, out->rank);
    int64_t sizes[MF_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        bool whole = !single && axis != rank - back && !random_one_in(6);
        sizes[axis] = whole ? out->sizes[out->rank - rank + axis] : 1;
    }
    return random_input(c, epilogue_type(c) == MF_F32 ? MF_F32 : out->dtype, rank, sizes);
}

static mf_scalar random_scalar(const product_case *c) {
    bool integers = is_in(c->out.dtype, INTEGER_TYPES);
    if (integers && random_one_in(4)) return mf_integer((int64_t)random_bits());
    if (is_in(c->out.dtype, COMPLEX_TYPES) && random_one_in(2)) {
        double real = random_one_in(2) ? random_index(2) : random_real();
        return mf_complex(real, random_real());
    }
    switch (random_index(8)) {
    case 0: return mf_integer(random_between(1, 3));
    case 1: return mf_complex(-0.5, 0);
    case 2: return mf_real(-1);
    default: return mf_real((integers ? 6 : 2) * random_real());
    }
}

static mf_scalar random_coefficient(const product_case *c, int zero_once_in) {
    if (random_one_in(zero_once_in)) return random_one_in(2) ? mf_integer(0) : mf_real(-0.0);
    return random_one_in(2) ? random_scalar(c) : (mf_scalar){0};
}

static bool is_zero(mf_scalar scalar) {
    return scalar_value(scalar, 1) == 0 && scalar.imaginary == 0;
}

static void draw_integer_activation(product_case *c) {
    static const mf_activation activations[] = {MF_RELU, MF_RELU6, MF_ABS, MF_CLIP};
    mf_step *step = &c->steps[c->step_count++];
    *step = (mf_step){.kind = MF_STEP_ACTIVATION,
                      .activation = activations[random_index(MF_COUNT(activations))]};
    for (int i = 0; i < 2 && step->activation == MF_CLIP; i++) {
        double bound = ldexp(i ? 1.3 : -1.3, random_index(c->exact ? 8 : 70));
        if (!random_one_in(3)) step->activation_parameters[i] = mf_real(bound);
    }
}

mf_step random_activation(void) {
    static const int parameter_counts[MF_RELU_FMAX + 1] = {[MF_SWISH] = 1,
                                                           [MF_LEAKY_RELU] = 1,
                                                           [MF_CLIP] = 2,
                                                           [MF_HARD_SIGMOID] = 2,
                                                           [MF_RELU_FMAX] = 1};
    /* relu has a path of its own. */
    mf_step step = {.kind = MF_STEP_ACTIVATION, .activation = MF_RELU};
    if (!random_one_in(4)) step.activation = (mf_activation)random_between(MF_RELU, MF_RELU_FMAX);
    for (int i = 0; i < parameter_counts[step.activation]; i++)
        if (!random_one_in(3))
            step.activation_parameters[i] = mf_real(fabs(random_real()) * (i ? 1 : -1));
    return step;
}

static void draw_activation(product_case *c) {
    mf_step step = random_activation();
    if (step.activation == MF_SQRT)
        c->steps[c->step_count++] = (mf_step){.kind = MF_STEP_ACTIVATION, .activation = MF_ABS};
    if (c->step_count < MF_MAX_STEPS) c->steps[c->step_count++] = step;
}

static void draw_steps(product_case *c, int needs) {
    int count = random_one_in(2) ? 0 : (int)random_between(1, random_one_in(6) ? MF_MAX_STEPS : 3);
    bool activates = !(needs & CASE_NO_ACTIVATION) &&
                     !is_in(c->out.dtype, COMPLEX_TYPES | TYPE(MF_U32) | TYPE(MF_U64));
    while (c->step_count < count) {
        if (activates && random_one_in(3)) {
            (is_in(c->out.dtype, INTEGER_TYPES) ? draw_integer_activation : draw_activation)(c);
            continue;
        }
        mf_step *step = &c->steps[c->step_count];
        mf_tensor *operand = &c->inputs[INPUT_FIRST_STEP + c->step_count++];
        step->kind = (mf_step_kind)random_between(
            MF_STEP_ADD, is_in(c->out.dtype, INTEGER_TYPES) ? MF_STEP_SUB : MF_STEP_DIV);
        if (step->kind == MF_STEP_SCALE)
            step->scale = random_scalar(c);
        else
            *operand = random_extra(c);
        if (step->kind == MF_STEP_DIV) fill_with(operand, random_divisor);
    }
}

static void draw_scales(product_case *c) {
    mf_dtype a = c->inputs[INPUT_A].dtype;
    if (random_one_in(6)) c->inputs[INPUT_SCALE_RESULT] = random_scale(c, 0);
    if (is_in(a, BYTE_TYPES) && epilogue_type(c) != MF_F32) return;
    int once_in = is_in(a, BYTE_TYPES | FP8_TYPES) ? 2 : 12;
    if (random_one_in(once_in)) c->inputs[INPUT_SCALE_A] = random_scale(c, 1);
    if (random_one_in(once_in)) c->inputs[INPUT_SCALE_B] = random_scale(c, 2);
    if (epilogue_type(c) == MF_F32 && random_one_in(once_in)) {
        c->inputs[INPUT_AMAX] = dense_layout(MF_F32, random_index(3), (int64_t[]){1, 1});
        place_out(&c->inputs[INPUT_AMAX]);
    }
}

static void draw_epilogue(product_case *c, int needs) {
    draw_scales(c);
    c->alpha = random_coefficient(c, 30);
    /* Sums of whole bytes would leave a narrow result nothing but its largest values. */
    if (is_in(c->inputs[INPUT_A].dtype, BYTE_TYPES) && epilogue_type(c) == MF_F32 && !c->exact &&
        !random_one_in(3))
        c->alpha = mf_real(0x1p-12 * random_real());
    for (int input = INPUT_A; input <= INPUT_SCALE_B && is_zero(c->alpha); input++)
        if (is_given(&c->inputs[input])) fill(&c->inputs[input], NAN);
    if (random_one_in(2)) {
        c->inputs[INPUT_ADDEND] = random_extra(c);
        c->beta = random_coefficient(c, 8);
        if (is_zero(c->beta)) fill(&c->inputs[INPUT_ADDEND], NAN);
    }
    if (random_one_in(2)) c->inputs[INPUT_BIAS] = random_extra(c);
    draw_steps(c, needs);
}

product_case random_case(const shape_family *family, int needs) {
    product_case c = {.family = family};
    /* Every family would otherwise pair its shapes with the same choices below. */
    for (int i = 0; i < FAMILY_COUNT && family != &shape_families[i]; i++) random_real();
    product_types types = random_types(needs);
    c.exact = !(needs & CASE_INEXACT) && random_one_in(2);
    c.form = random_one_in(2) ? CALL_FILLING : (call_form)random_index(CALL_FORM_COUNT);
    c.own_allocator = random_one_in(3);
    c.context.reproducible = random_one_in(4);
    c.context.flush_denormal = random_one_in(8);
    randomize_threads(&c.context);
    draw_factors(&c, types, family->draw(), needs);
    if (!random_one_in(4)) draw_epilogue(&c, needs);
    return c;
}

void add_special_values(const product_case *c) {
    static const double specials[] = {INFINITY, -INFINITY, NAN};
    for (int input = INPUT_A; input <= INPUT_BIAS; input++) {
        const mf_tensor *tensor = &c->inputs[input];
        int64_t count = is_given(tensor) ? element_count(tensor) : 0;
        if (count == 0 || random_one_in(3)) continue;
        char *element =
            element_at(tensor, random_one_in(2) ? count - 1 : random_between(0, count - 1));
        store(tensor->dtype, element, specials[random_index(MF_COUNT(specials))]);
    }
}

/* Whether an input can be `out` itself. */
static bool can_be_out(const product_case *c, int input) {
    const mf_tensor *tensor = &c->inputs[input];
    if (tensor->dtype != c->out.dtype) return false;
    if (input >= INPUT_ADDEND) return input != INPUT_SCALE_RESULT;
    return input <= INPUT_B && tensor->rank == c->out.rank &&
           memcmp(tensor->sizes, c->out.sizes, sizeof tensor->sizes) == 0;
}

/* Any run of these bytes is a modest number in every type. */
static double random_modest_byte(void) { return 0x3e + (double)(random_bits() & 0x81); }

/* Memory for tensors to share. With `mixed`, they have several types. */
static char *shared_memory(product_case *c, int64_t bytes, bool mixed) {
    mf_dtype dtype = mixed ? MF_U8 : c->out.dtype;
    mf_tensor whole = dense_layout(dtype, MF_SHAPE(bytes / type_of(dtype)->size));
    whole.data = guarded_allocate(bytes, mixed ? 8 : (size_t)alignment_of(dtype),
                                  random_placement(), NAN_BYTE);
    c->exact &= !mixed;
    if (mixed)
        fill_with(&whole, random_modest_byte);
    else
        fill_for_case(c, &whole);
    return whole.data;
}

void place_within(mf_tensor *tensor, char *memory, int64_t bytes) {
    int64_t step = alignment_of(tensor->dtype);
    int64_t room = (bytes - span_bytes(tensor)) / step;
    place_at(tensor, memory + (random_one_in(2) ? 0 : random_between(0, room)) * step);
}

/* The sign of a quotient by zero would depend on roundings. */
static void avoid_zero_divisors(product_case *c) {
    for (int i = 0; i < c->step_count; i++) {
        if (c->steps[i].kind != MF_STEP_DIV) continue;
        const mf_tensor *divisor = &c->inputs[INPUT_FIRST_STEP + i];
        const double *values = values_of(divisor);
        for (int64_t j = element_count(divisor) - 1; j >= 0; j--)
            if (values[j] == 0) c->steps[i].kind = MF_STEP_MUL;
    }
}

void overlap_out(product_case *c) {
    if (c->form == CALL_ALLOCATING) c->form = CALL_FILLING;
    if (!is_given(&c->inputs[INPUT_ADDEND]) && random_one_in(2))
        c->inputs[INPUT_ADDEND] = random_extra(c);
    int64_t bytes = span_bytes(&c->out);
    bool shares[INPUT_COUNT] = {false};
    bool mixed = false;
    do {
        int input = random_index(INPUT_COUNT);
        while (!is_given(&c->inputs[input]) || input == INPUT_AMAX)
            input = random_index(INPUT_COUNT);
        shares[input] = true;
        mixed |= c->inputs[input].dtype != c->out.dtype;
        if (span_bytes(&c->inputs[input]) > bytes) bytes = span_bytes(&c->inputs[input]);
    } while (random_one_in(3));

    bytes += random_between(0, 2) * type_of(c->out.dtype)->size;
    char *memory = shared_memory(c, bytes, mixed);
    place_within(&c->out, memory, bytes);
    for (int input = 0; input < INPUT_COUNT; input++) {
        if (!shares[input]) continue;
        mf_tensor *tensor = &c->inputs[input];
        if (can_be_out(c, input) && random_one_in(2)) {
            *tensor = c->out;
            tensor->flags ^= random_value_flags(tensor->dtype);
        } else {
            place_within(tensor, memory, bytes);
        }
    }
    avoid_zero_divisors(c);
}

static void redraw_layout(mf_tensor *tensor) {
    uint32_t flags = tensor->flags;
    *tensor = random_layout(tensor->dtype, tensor->rank, tensor->sizes, false);
    tensor->flags = flags;
}

product_case moved_case(const product_case *c, bool new_strides) {
    product_case moved = *c;
    for (int input = 0; input < INPUT_COUNT; input++) {
        mf_tensor *tensor = &moved.inputs[input];
        if (!is_given(tensor)) continue;
        mf_tensor values = snapshot(tensor);
        if (new_strides) redraw_layout(tensor);
        place(tensor, random_placement(), NAN_BYTE);
        restore(tensor, &values);
    }
    if (new_strides) redraw_layout(&moved.out);
    place_out(&moved.out);
    return moved;
}
