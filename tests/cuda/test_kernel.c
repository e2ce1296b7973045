/* Our GPU kernels, run on the host by the stand-in for their launch, beside the CPU library. */
#include "cuda/kernel/tiles.h"
#include "cuda/map.h"
#include "support/random.h"

#include <float.h>
#include <stdarg.h>
#include <stdio.h>

enum { PATTERNS = 1 << 16, ROOM = 16 * PATTERNS };

static _Alignas(64) char inputs[3][ROOM], expected[ROOM], found[ROOM];
static int failures;
static mf_cuda_kernel latest_kernel;
static unsigned kernels_seen;

#define EXPECT(condition, ...) ((condition) ? (void)0 : fail(__LINE__, __VA_ARGS__))

static MF_PRINTF(2) void fail(int line, const char *format, ...) {
    if (failures++ >= 20) return;
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "line %d, seed %llu: ", line, (unsigned long long)current_seed());
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

/* The linker sends map.c's launches through here. */
// NOLINTBEGIN(bugprone-reserved-identifier)
cudaError_t __real_mf_cuda_launch(cudaStream_t stream, const mf_launch *launch);
cudaError_t __wrap_mf_cuda_launch(cudaStream_t stream, const mf_launch *launch);
cudaError_t __wrap_mf_cuda_launch(cudaStream_t stream, const mf_launch *launch) {
    latest_kernel = launch->kernel;
    kernels_seen |= 1U << launch->kernel;
    return __real_mf_cuda_launch(stream, launch);
}
// NOLINTEND(bugprone-reserved-identifier)

/* `tensors` has the target, the source and the stages' operands, with any flags of an operand. */
static void run_terms(mf_pointwise problem, const mf_tensor *tensors, int count,
                      mf_cuda_terms terms) {
    char *data[MF_MAX_POINTWISE_OPERANDS];
    mf_iteration *iteration = &problem.iteration;
    iteration->rank = tensors[0].rank;
    iteration->operand_count = count;
    memcpy(iteration->sizes, tensors[0].sizes, sizeof iteration->sizes);
    for (int i = 0; i < count; i++) {
        data[i] = mf_bind_tensor(iteration, i, &tensors[i]);
        iteration->operands[i].flags |= tensors[i].flags & (MF_ON_HOST | MF_SATURATE);
    }
    cudaError_t error = mf_cuda_map(NULL, &problem, data, terms);
    EXPECT(error == cudaSuccess, "the launch gave error %d", error);
}

static void run(mf_pointwise problem, const mf_tensor *tensors, int count) {
    run_terms(problem, tensors, count, (mf_cuda_terms){1, 0});
}

static mf_pointwise one_stage(mf_dtype math, mf_stage stage) {
    return (mf_pointwise){.math = math, .stage_count = 1, .stages = {stage}};
}

static void on_cpu(mf_status status) { EXPECT(status == MF_OK, "%s", mf_error_message()); }

static mf_tensor row_of(void *data, mf_dtype dtype, int64_t count) {
    return mf_wrap(data, dtype, MF_SHAPE(count));
}

static double value_at(mf_dtype dtype, char *data) {
    double value = 0;
    mf_tensor from = row_of(data, dtype, 1);
    mf_tensor to = row_of(&value, MF_F64, 1);
    on_cpu(mf_copy(NULL, &to, &from));
    return value;
}

/* Any NaN may stand for another. */
static void expect_same_bits(mf_dtype dtype, int64_t count, const char *what) {
    mf_dtype part = mf_part_type(dtype);
    size_t size = mf_dtype_size(part);
    for (size_t at = 0; at < (size_t)count * mf_dtype_size(dtype); at += size) {
        if (!memcmp(found + at, expected + at, size)) continue;
        double ours = value_at(part, found + at);
        double theirs = value_at(part, expected + at);
        if (isnan(ours) && isnan(theirs)) continue;
        fail(__LINE__, "%s, to %s in kernel %d: part %zu is %a, not %a", what, mf_dtype_name(dtype),
             latest_kernel, at / size, ours, theirs);
        return;
    }
}

static uint64_t random_of_any_size(void) { return random_bits() >> random_between(1, 63); }

static void division_is_exact(const void *unused) {
    (void)unused;
    uint64_t value = random_one_in(2) ? random_of_any_size() + 1
                                      : (UINT64_C(2) << random_index(62)) - 1 + random_index(3);
    mf_divisor divisor = make_divisor(value);
    uint64_t last = INT64_MAX / value * value;
    const uint64_t numbers[] = {0,         value - 1,           last, last ? last - 1 : 0,
                                INT64_MAX, random_of_any_size()};
    for (int i = 0; i < MF_COUNT(numbers); i++) {
        uint64_t quotient = numbers[i];
        uint64_t remainder = (uint64_t)divide(&quotient, &divisor);
        EXPECT(quotient == numbers[i] / value && remainder == numbers[i] % value, "%llu / %llu",
               (unsigned long long)numbers[i], (unsigned long long)value);
    }
}

static void offsets_pass_32_bits(const void *unused) {
    (void)unused;
    mf_launch launch = {.rank = (int)random_between(3, MF_MAX_RANK)};
    const int64_t *strides = launch.target.strides;
    int64_t coordinates[MF_MAX_RANK] = {0};
    int long_axis = random_index(launch.rank);
    uint64_t item = 0;
    int64_t offset = 0;
    for (int axis = launch.rank - 1; axis >= 0; axis--) {
        int64_t count = random_between(1, axis == long_axis ? INT64_C(1) << 36 : 4);
        int64_t reach = INT64_C(1) << (axis == long_axis ? 16 : 48);
        launch.counts[axis] = make_divisor((uint64_t)count);
        launch.target.strides[axis] = random_between(-reach, reach);
        coordinates[axis] = random_between(0, count - 1);
        item = item * (uint64_t)count + (uint64_t)coordinates[axis];
        offset += coordinates[axis] * strides[axis];
    }
    EXPECT(offset_of(&launch, &launch.target, position_of(&launch, item)) == offset,
           "an element's");
    launch.rows = launch.columns = INT64_MAX;
    offset += (coordinates[0] * strides[0] + coordinates[1] * strides[1]) * (MF_TILE_SIDE - 1);
    EXPECT(walk_tile(&launch, &launch.target, 0, item, 0).offset == offset, "a tile's");
}

/* Every code of a small type. For a wider one, values of all sizes that lie on or right beside the
 * ties of narrower types, where rounding twice would show. */
static void fill_patterns(mf_dtype dtype) {
    static const double ends[] = {0,      -0.0,    INFINITY, -INFINITY, NAN,
                                  0x1p63, -0x1p63, 0x1p64,   DBL_MAX,   DBL_TRUE_MIN};
    mf_dtype part = mf_part_type(dtype);
    size_t size = mf_dtype_size(part);
    for (size_t i = 0; i < PATTERNS * mf_dtype_size(dtype) / size; i++) {
        int64_t leading = random_between(-4096, 4096) >> random_index(10);
        uint64_t bits = size <= 2 ? i : (uint64_t)leading << random_index(8 * (int)size - 10);
        if (size > 2 && !mf_is_integer(part)) {
            int exponent =
                random_one_in(4) ? (int)random_between(-160, 130) : (int)random_between(-36, 8);
            double value =
                i < 10 * (size_t)MF_COUNT(ends) ? ends[i / 10] : ldexp((double)leading, exponent);
            bits = size == 4 ? to_bitsf((float)value) : to_bits(value);
        }
        if (size > 2) bits += (uint64_t)((int)(i % 3) - 1);
        memcpy(inputs[0] + i * size, &bits, size);
    }
}

static void check_cast(mf_tensor to, mf_tensor from) {
    on_cpu(mf_copy(NULL, &to, &from));
    to.data = found + ((char *)to.data - expected);
    run((mf_pointwise){0}, (mf_tensor[]){to, from}, 2);
    expect_same_bits(to.dtype, to.sizes[0] + (to.data != found), mf_dtype_name(from.dtype));
}

static void casts_match(void) {
    static const uint32_t flags[] = {0, MF_NEGATE, MF_CONJUGATE, MF_NEGATE | MF_CONJUGATE};
    for (mf_dtype from = 1; (int)from < MF_TYPE_COUNT; from++) {
        fill_patterns(from);
        int64_t count = mf_dtype_size(from) == 1 ? 256 : PATTERNS;
        for (mf_dtype to = 1; (int)to < MF_TYPE_COUNT; to++) {
            check_cast(row_of(expected, to, count), row_of(inputs[0], from, count));
            /* Out of line, they go to the kernels that take one element. */
            if (mf_is_narrow_float(to) || to == MF_F32)
                check_cast(row_of(expected + mf_dtype_size(to), to, count),
                           row_of(inputs[0], from, count));
            for (int i = 1; i < 16; i++) {
                mf_tensor target = row_of(expected, to, 256);
                mf_tensor source = row_of(inputs[0], from, 256);
                target.flags = flags[i / 4];
                source.flags = flags[i % 4];
                check_cast(target, source);
            }
        }
    }
}

static void fp8_saturates(void) {
    static const mf_dtype types[] = {MF_F8_E4M3FN, MF_F8_E5M2};
    fill_patterns(MF_F32);
    for (int i = 0; i < 4; i++) {
        double largest = i % 2 ? 57344 : 448;
        mf_tensor from = row_of(inputs[0] + (i < 2 ? 0 : 4), MF_F32, PATTERNS);
        mf_tensor to = row_of(expected, types[i % 2], PATTERNS);
        on_cpu(mf_activate(NULL, &to, &from, MF_CLIP,
                           (mf_scalar[]){mf_real(-largest), mf_real(largest)}));
        to.data = found;
        to.flags = MF_SATURATE;
        run((mf_pointwise){0}, (mf_tensor[]){to, from}, 2);
        expect_same_bits(to.dtype, PATTERNS, "saturation");
    }
}

/* The two sides' errors together, by docs/activations.md. The tails that fade have more, since they
 * magnify the rounding of an exponent: for gelu, of one as large as x^2. */
static double tolerance(mf_dtype dtype, mf_activation activation, double x, double y) {
    double scale = fabs(y);
    if (activation == MF_GELU && dtype == MF_F32)
        scale = fmin(fabs(x), fmax(6, x));
    else if (activation == MF_GELU || activation == MF_GELU_TANH || activation == MF_SWISH)
        scale *= 1 + (y && x ? fabs(log(fabs(y / x))) : 0);
    else if (activation == MF_HARD_SIGMOID)
        scale = 1;
    return dtype == MF_F32 ? 8 * FLT_EPSILON * scale + 2e-36 : 16 * DBL_EPSILON * scale + 4e-305;
}

static void check_activation(mf_dtype dtype, mf_activation activation, int given, double p0,
                             double p1) {
    enum { COUNT = 4003 };
    static const double ends[] = {NAN, INFINITY, -INFINITY, 0, -0.0, FLT_MAX, -FLT_MAX, -3, 3, 6};
    static double xs[COUNT];
    for (int i = 0; i < COUNT; i++) /* the last few are left over from the groups */
        xs[COUNT - 1 - i] = i < 2 * MF_COUNT(ends)
                                ? ends[i % MF_COUNT(ends)]
                                : ldexp(random_real(), (int)random_between(-8, 11));
    mf_tensor wide = row_of(xs, MF_F64, COUNT);
    mf_tensor from = row_of(inputs[0], dtype, COUNT);
    mf_tensor to = row_of(expected, dtype, COUNT);
    mf_scalar parameters[2] = {{0}};
    for (int i = 0; i < given; i++) {
        double value = i ? p1 : p0;
        parameters[i] = mf_is_integer(dtype) ? mf_integer((int64_t)value) : mf_real(value);
    }
    on_cpu(mf_copy(NULL, &from, &wide));
    on_cpu(mf_activate(NULL, &to, &from, activation, parameters));
    to.data = found;
    mf_stage stage = {MF_STAGE_ACTIVATION, activation, .parameters = {p0, p1}};
    if (mf_is_integer(dtype)) {
        stage.bounds[0] = activation == MF_CLIP ? (int64_t)p0 : 0;
        stage.bounds[1] = activation == MF_CLIP    ? (int64_t)p1
                          : activation == MF_RELU6 ? 6
                                                   : INT64_MAX;
    }
    run(one_stage(dtype, stage), (mf_tensor[]){to, from}, 2);
    if (mf_is_integer(dtype)) {
        expect_same_bits(dtype, COUNT, mf_activation_name(activation));
        return;
    }
    for (size_t i = 0; i < COUNT; i++) {
        double ours = value_at(dtype, found + i * mf_dtype_size(dtype));
        double theirs = value_at(dtype, expected + i * mf_dtype_size(dtype));
        double allowed = isfinite(xs[i]) ? tolerance(dtype, activation, xs[i], theirs) : 0;
        EXPECT(ours == theirs || (isnan(ours) && isnan(theirs)) || fabs(ours - theirs) <= allowed,
               "%s(%a) in %s is %a, not %a", mf_activation_name(activation), xs[i],
               mf_dtype_name(dtype), ours, theirs);
    }
}

static void activations_match(void) {
    static const int parameter_counts[MF_RELU_FMAX + 1] = {[MF_SWISH] = 1,
                                                           [MF_LEAKY_RELU] = 1,
                                                           [MF_CLIP] = 2,
                                                           [MF_HARD_SIGMOID] = 2,
                                                           [MF_RELU_FMAX] = 1};
    static const double parameters[][2] = {{1.5, 0.5}, {0, 0.25}, {-2, 1e10}};
    static const mf_dtype types[] = {MF_F32, MF_F64, MF_I32, MF_I64};
    for (int t = 0; t < MF_COUNT(types); t++) {
        for (mf_activation a = MF_RELU; mf_activation_name(a); a++) {
            if (mf_is_integer(types[t]) && a != MF_RELU && a != MF_RELU6 && a != MF_CLIP &&
                a != MF_ABS)
                continue;
            for (int i = 0; i < (parameter_counts[a] ? MF_COUNT(parameters) : 1); i++)
                check_activation(types[t], a, parameter_counts[a], parameters[i][0],
                                 parameters[i][1]);
        }
    }
}

enum { MOST_ELEMENTS = 1 << 15 };

/* Mostly dense, so that whole cases often are. */
static mf_tensor random_view(char *data, mf_dtype dtype, const int64_t sizes[3], bool broadcasts) {
    mf_tensor view = mf_wrap(data, dtype, 3, sizes);
    int axis = random_index(3);
    switch (random_index(12)) {
    case 0: view.data = data + mf_types[dtype].alignment; break;
    case 1: return mf_slice(&view, axis, sizes[axis] - 1, -1, -1);
    case 2: view.flags = random_one_in(2) ? MF_NEGATE : MF_CONJUGATE; break;
    case 3:
        view.strides[1] = mf_round_up(sizes[2] + 1, 16);
        view.strides[0] = view.strides[1] * (sizes[1] + 1);
        break;
    case 4:
    case 5:
        mf_swap(&view.sizes[axis], &view.sizes[2]);
        view = mf_wrap(data, dtype, 3, view.sizes);
        return mf_transpose(&view, axis, 2);
    case 6:
        if (broadcasts) view.sizes[axis] = 1;
        break;
    default: break;
    }
    return view;
}

/* Values on which every stage is exact, so that it does not matter which sums are fused. */
static void fill_exact(char *data, mf_dtype dtype) {
    enum { PERIOD = 251 };
    static double values[PERIOD][2];
    double size = 0;
    for (int i = 0; i < PERIOD; i++) {
        /* A complex quotient is exact if the divisor's parts are of one size, wherever it starts.
         */
        if (i == 0 || !mf_is_complex(dtype))
            size = mf_is_integer(dtype) ? ldexp(1, random_index(62)) + 3
                                        : ldexp(1, random_index(5) - 2);
        for (int part = 0; part < 2; part++) values[i][part] = random_one_in(2) ? size : -size;
    }
    mf_tensor from = row_of(values, MF_C128, PERIOD);
    mf_tensor to = mf_wrap(data, dtype, MF_SHAPE(MOST_ELEMENTS / PERIOD + 1, PERIOD));
    on_cpu(mf_copy(NULL, &to, &from));
}

static mf_status stage_on_cpu(const mf_stage *stage, mf_tensor *t) {
    mf_scalar factor = stage->factor.imaginary
                           ? mf_complex(stage->factor.real, stage->factor.imaginary)
                           : mf_integer(stage->factor.integer);
    mf_addcmul_options options = {.value = factor};
    switch (stage->kind) {
    case MF_STAGE_SCALE:
        return mf_chain(NULL, t, t + 1, 1, &(mf_step){MF_STEP_SCALE, .scale = factor});
    case MF_STAGE_ADD: return mf_add(NULL, t, t + 1, t + 2, &(mf_add_options){.alpha = factor});
    case MF_STAGE_MULTIPLY: return mf_mul(NULL, t, t + 1, t + 2);
    case MF_STAGE_DIVIDE: return mf_div(NULL, t, t + 1, t + 2);
    case MF_STAGE_ADD_PRODUCT: return mf_addcmul(NULL, t, t + 1, t + 2, t + 3, &options);
    case MF_STAGE_ADD_QUOTIENT: return mf_addcdiv(NULL, t, t + 1, t + 2, t + 3, &options);
    case MF_STAGE_LERP: return mf_lerp(NULL, t, t + 1, t + 2, t + 3);
    default: return mf_copy(NULL, t, t + 1);
    }
}

/* One stage or a copy, in any layout. The bytes round the target must stay as they were. */
static void stage_matches(const void *unused) {
    static const mf_dtype types[] = {MF_F32, MF_F32,  MF_F16, MF_F16, MF_BF16, MF_BF16, MF_F64,
                                     MF_C64, MF_C128, MF_I8,  MF_U16, MF_I32,  MF_I64};
    (void)unused;
    mf_dtype dtype = types[random_index(MF_COUNT(types))];
    mf_stage stage = {.kind = (mf_stage_kind)random_index(MF_STAGE_ACTIVATION + 1),
                      .factor = mf_whole_number(3)};
    if (mf_is_integer(dtype) &&
        (stage.kind == MF_STAGE_DIVIDE || stage.kind > MF_STAGE_ADD_PRODUCT))
        stage.kind = MF_STAGE_ACTIVATION;
    if (mf_is_complex(dtype) && random_one_in(2)) stage.factor.imaginary = -2;
    int count = 2 + mf_stage_operands(stage.kind);
    stage.operand = count > 2 ? 2 : 0;
    stage.second = count > 3 ? 3 : 0;

    int64_t sizes[3] = {random_between(1, 3), random_between(1, 70),
                        random_one_in(2) ? 8 * random_between(1, 10) : random_between(1, 80)};
    mf_tensor tensors[4] = {random_view(expected, dtype, sizes, false)};
    for (int i = 1; i < count; i++) {
        fill_exact(inputs[i - 1], dtype);
        tensors[i] = random_view(inputs[i - 1], dtype, sizes, i > 1);
    }
    memset(expected, 1, MOST_ELEMENTS * mf_dtype_size(dtype));
    memset(found, 1, MOST_ELEMENTS * mf_dtype_size(dtype));
    on_cpu(stage_on_cpu(&stage, tensors));
    tensors[0].data = found + ((char *)tensors[0].data - expected);
    mf_pointwise problem = one_stage(mf_types[dtype].accumulator, stage);
    problem.stage_count = stage.kind != MF_STAGE_ACTIVATION;
    run(problem, tensors, count);
    expect_same_bits(dtype, MOST_ELEMENTS, "a stage");
}

/* i32 sums, with as many stages as there can be: scales by row and column, a number from the host,
 * addends of two types, and amax before the last. */
static void longest_epilogue_matches(int64_t columns, float row_scale, mf_cuda_kernel kernel) {
    enum { ROWS = 5 };
    static _Alignas(64) float scales[ROWS], wanted[ROWS * 64];
    double number = 0.5;
    float amax = 1;
    float largest = amax;
    int32_t *sums = (int32_t *)inputs[0];
    float *bias = (float *)inputs[1];
    for (int r = 0; r < ROWS; r++) scales[r] = r == 3 ? row_scale : (float)r;
    fill_exact(inputs[1], MF_F32);
    fill_exact(inputs[2], MF_F16);
    mf_tensor tensors[MF_MAX_POINTWISE_OPERANDS] = {
        mf_wrap(found, MF_BF16, MF_SHAPE(ROWS, columns)),
        mf_wrap(sums, MF_I32, MF_SHAPE(ROWS, columns)),
        mf_wrap(scales, MF_F32, MF_SHAPE(ROWS, 1)),
        row_of(&amax, MF_F32, 1),
        row_of(&number, MF_F64, 1),
        mf_wrap(inputs[2], MF_F16, MF_SHAPE(ROWS, columns))};
    tensors[4].flags = MF_ON_HOST | MF_NEGATE;
    mf_pointwise problem = one_stage(MF_F32, (mf_stage){MF_STAGE_MULTIPLY, .operand = 2});
    for (int i = 5; i < MF_MAX_POINTWISE_OPERANDS; i++) {
        if (i > 5) tensors[i] = row_of(bias, MF_F32, columns);
        problem.stages[problem.stage_count++] =
            (mf_stage){MF_STAGE_ADD, .operand = i, .factor = mf_whole_number(1)};
    }
    int biases = problem.stage_count - 2;
    problem.stages[problem.stage_count++] = (mf_stage){MF_STAGE_ACTIVATION, .activation = MF_RELU};
    problem.stages[problem.stage_count++] = (mf_stage){MF_STAGE_AMAX, .operand = 3};
    problem.stages[problem.stage_count++] = (mf_stage){MF_STAGE_MULTIPLY, .operand = 4};
    for (int64_t i = 0; i < ROWS * columns; i++) {
        sums[i] = (int32_t)random_between(-1000, 1000);
        float t = (float)sums[i] * scales[i / columns] +
                  (float)value_at(MF_F16, inputs[2] + 2 * i) + (float)biases * bias[i % columns];
        if (t < 0) t = 0;
        if (t > largest || isnan(t)) largest = t;
        wanted[i] = t * -0.5F;
    }
    run(problem, tensors, MF_MAX_POINTWISE_OPERANDS);
    mf_tensor from = row_of(wanted, MF_F32, ROWS * columns);
    mf_tensor to = row_of(expected, MF_BF16, ROWS * columns);
    on_cpu(mf_copy(NULL, &to, &from));
    expect_same_bits(MF_BF16, ROWS * columns, "an epilogue");
    EXPECT(amax == largest || (isnan(amax) && isnan(largest)), "amax is %a, not %a", amax, largest);
    EXPECT(latest_kernel == kernel, "kernel %d ran", latest_kernel);
}

static void terms_are_summed_before_a_cast(void) {
    float parts[] = {256, 1, 1};
    uint16_t rounded_once = 0;
    run_terms((mf_pointwise){.math = MF_F32},
              (mf_tensor[]){row_of(&rounded_once, MF_BF16, 1), row_of(parts, MF_F32, 1)}, 2,
              (mf_cuda_terms){3, sizeof *parts});
    EXPECT(value_at(MF_BF16, (char *)&rounded_once) == 258, "the sum is %#x", rounded_once);

    double wholes[] = {0x1p40 + INT32_MAX, 2};
    int64_t wrapped = 0;
    run_terms((mf_pointwise){.math = MF_I32},
              (mf_tensor[]){row_of(&wrapped, MF_I64, 1), row_of(wholes, MF_F64, 1)}, 2,
              (mf_cuda_terms){2, sizeof *wholes});
    EXPECT(wrapped == INT32_MIN + 1, "the sum is %lld", (long long)wrapped);
}

static void fills_match(void) {
    double number[2] = {-2.5, 7};
    for (mf_dtype dtype = 1; (int)dtype < MF_TYPE_COUNT; dtype++) {
        for (uint32_t flags = 0; flags <= MF_NEGATE; flags += MF_NEGATE) {
            mf_tensor from = row_of(number, MF_C128, 1);
            mf_tensor to = row_of(expected, dtype, 37);
            to.flags = flags;
            on_cpu(mf_copy(NULL, &to, &from));
            to.data = found;
            from.flags = MF_ON_HOST;
            run((mf_pointwise){0}, (mf_tensor[]){to, from}, 2);
            expect_same_bits(dtype, 37, "a fill");
        }
    }
}

int main(void) {
    for_each_case(20000, division_is_exact, NULL);
    for_each_case(5000, offsets_pass_32_bits, NULL);
    for_each_case(3000, stage_matches, NULL);
    EXPECT(kernels_seen == (2U << MF_KERNEL_TILES) - 1, "only kernels %#x ran", kernels_seen);
    random_seed(first_seed());
    casts_match();
    fp8_saturates();
    activations_match();
    for (int i = 0; i < 2; i++) {
        longest_epilogue_matches(64, i ? NAN : -2, MF_KERNEL_GROUPS_OF_8);
        longest_epilogue_matches(61, i ? NAN : -2, MF_KERNEL_ELEMENTS_F32);
    }
    terms_are_summed_before_a_cast();
    fills_match();
    printf("%d failures\n", failures);
    return failures != 0;
}
