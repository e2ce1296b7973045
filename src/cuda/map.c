/* Turns work that goes element by element into a launch of the kernel that suits it best. */
#include "cuda/map.h"

#include "cuda/kernel/convert.h"
#include "cuda/kernel/index.h"

enum { VALUE_FLAGS = MF_CONJUGATE | MF_NEGATE, VECTOR_BYTES = 16 };

/* Below this on either side, most of a tile's threads would have nothing to move. */
enum { LEAST_TILED_SIZE = MF_TILE_SIDE / 4 };

/* A launch, while it is being worked out. Its axes too run from the innermost. */
typedef struct draft {
    mf_launch launch;
    int input_count;
    int64_t counts[MF_MAX_RANK]; /* of items; at first, of elements */
} draft;

static void set_type(mf_launch_operand *operand, mf_dtype dtype) {
    operand->dtype = dtype;
    operand->part_size = mf_types[mf_part_type(dtype)].size;
}

static void bind_operand(mf_launch_operand *operand, const mf_iteration *iteration, int place,
                         char *data) {
    const mf_layout *layout = &iteration->operands[place];
    operand->data = data;
    operand->flags = layout->flags & (VALUE_FLAGS | MF_SATURATE);
    set_type(operand, layout->dtype);
    for (int axis = 0; axis < iteration->rank; axis++)
        operand->strides[axis] = layout->strides[iteration->rank - 1 - axis];
}

/* Reads an input that is on the host, and converts it. `flags` are those that it will be given. */
static void make_constant(mf_launch_operand *input, mf_dtype dtype, uint32_t flags) {
    mf_element value = {0, 0};
    size_t size = (size_t)input->part_size;
    memcpy(&value.first, input->data, size);
    if (mf_is_complex(input->dtype)) memcpy(&value.second, input->data + size, size);
    value = convert(dtype, flags, input->dtype, input->flags, value);
    *input = (mf_launch_operand){.constant = value, .flags = flags & VALUE_FLAGS};
    set_type(input, dtype);
}

static mf_element stage_constant(mf_dtype math, const mf_stage *stage) {
    bool activates = stage->kind == MF_STAGE_ACTIVATION;
    double first = activates ? stage->parameters[0] : stage->factor.real;
    double second = activates ? stage->parameters[1] : stage->factor.imaginary;
    if (mf_part_type(math) == MF_F32)
        return (mf_element){to_bitsf((float)first), to_bitsf((float)second)};
    if (mf_part_type(math) == MF_F64) return (mf_element){to_bits(first), to_bits(second)};
    if (!activates) return (mf_element){(uint64_t)stage->factor.integer, 0};
    return (mf_element){(uint64_t)stage->bounds[0], (uint64_t)stage->bounds[1]};
}

static void bind_stages(mf_launch *launch, const mf_pointwise *problem, char *const data[]) {
    launch->stage_count = problem->stage_count;
    for (int s = 0; s < problem->stage_count; s++) {
        const mf_stage *stage = &problem->stages[s];
        int operands = mf_stage_operands(stage->kind);
        launch->stages[s] = (mf_launch_stage){
            stage->kind, stage->activation, operands > 0 ? stage->operand - MF_SOURCE : 0,
            operands > 1 ? stage->second - MF_SOURCE : 0, stage_constant(problem->math, stage)};
        if (stage->kind == MF_STAGE_AMAX) launch->amax = (uint32_t *)data[stage->operand];
    }
}

static bool is_cast(const mf_launch *launch) {
    return !launch->stage_count && launch->term_count == 1;
}

static void describe(draft *work, const mf_pointwise *problem, char *const data[],
                     mf_cuda_terms terms) {
    const mf_iteration *iteration = &problem->iteration;
    mf_launch *launch = &work->launch;
    launch->rank = iteration->rank;
    for (int axis = 0; axis < iteration->rank; axis++)
        work->counts[axis] = iteration->sizes[iteration->rank - 1 - axis];
    launch->term_count = mf_max(terms.count, 1);
    launch->term_stride = terms.stride;
    bind_stages(launch, problem, data);
    bind_operand(&launch->target, iteration, MF_TARGET, data[MF_TARGET]);
    launch->math = is_cast(launch) ? launch->target.dtype : problem->math;
    work->input_count = iteration->operand_count - MF_SOURCE;
    for (int place = MF_SOURCE; place < iteration->operand_count; place++) {
        mf_launch_operand *input = &launch->inputs[place - MF_SOURCE];
        bind_operand(input, iteration, place, data[place]);
        if (iteration->operands[place].flags & MF_ON_HOST)
            make_constant(input, launch->math, is_cast(launch) ? launch->target.flags : 0);
    }
}

static bool copies_bits(const mf_launch *launch) {
    const mf_launch_operand *source = &launch->inputs[0];
    return is_cast(launch) && source->data && source->dtype == launch->target.dtype &&
           !((source->flags | launch->target.flags) & VALUE_FLAGS);
}

/* Whether the rows are dense, and each starts at a multiple of `alignment`. */
static bool has_aligned_rows(const mf_launch *launch, const mf_launch_operand *operand,
                             int64_t alignment) {
    int64_t bits = (int64_t)(uintptr_t)operand->data;
    for (int axis = 1; axis < launch->rank; axis++) bits |= operand->strides[axis];
    return operand->strides[0] == mf_types[operand->dtype].size && !(bits & (alignment - 1));
}

/* Where it can, restates a copy of any type as one of f32, whose bits the kernels never change. */
static void copy_as_words(draft *work) {
    mf_launch *launch = &work->launch;
    mf_launch_operand *source = &launch->inputs[0];
    int64_t row_bytes = work->counts[0] * mf_types[source->dtype].size;
    if (row_bytes % 4 || !has_aligned_rows(launch, source, 4) ||
        !has_aligned_rows(launch, &launch->target, 4))
        return;
    work->counts[0] = row_bytes / 4;
    launch->math = MF_F32;
    set_type(source, MF_F32);
    set_type(&launch->target, MF_F32);
    source->strides[0] = launch->target.strides[0] = 4;
}

static bool try_tiles(draft *work) {
    mf_launch *launch = &work->launch;
    mf_launch_operand *source = &launch->inputs[0];
    int size = mf_types[source->dtype].size;
    int dense = 0;
    while (dense < launch->rank && source->strides[dense] != size) dense++;
    if (size > 4 || dense == 0 || dense == launch->rank ||
        mf_min(work->counts[0], work->counts[dense]) < LEAST_TILED_SIZE)
        return false;
    mf_swap(&work->counts[1], &work->counts[dense]);
    mf_swap(&source->strides[1], &source->strides[dense]);
    mf_swap(&launch->target.strides[1], &launch->target.strides[dense]);
    launch->columns = work->counts[0];
    launch->rows = work->counts[1];
    work->counts[0] = mf_divide_up(launch->columns, MF_TILE_SIDE);
    work->counts[1] = mf_divide_up(launch->rows, MF_TILE_SIDE);
    if (launch->rank == 2) work->counts[launch->rank++] = 1;
    launch->kernel = MF_KERNEL_TILES;
    return true;
}

static bool fits_in_f32(mf_dtype dtype) { return dtype == MF_F32 || mf_is_narrow_float(dtype); }

/* A narrow cast may go through f32 if that is exact. A copy may not: a NaN could change. */
static bool can_work_in_f32(const mf_launch *launch) {
    return launch->math == MF_F32 ||
           (is_cast(launch) && !copies_bits(launch) && fits_in_f32(launch->math) &&
            fits_in_f32(launch->inputs[0].dtype));
}

static bool suits_groups(const mf_launch *launch, const mf_launch_operand *operand, int64_t lanes) {
    return (fits_in_f32(operand->dtype) || operand->dtype == MF_I32) &&
           !(operand->flags & MF_NEGATE) &&
           (!operand->strides[0] ||
            has_aligned_rows(launch, operand, mf_min(lanes * operand->part_size, VECTOR_BYTES)));
}

/* Those that step along both columns and rows come first, since a cache holds the others. */
static void choose_early_inputs(draft *work) {
    mf_launch *launch = &work->launch;
    int count = 0;
    for (int wanted = 2; wanted > 0; wanted--) {
        for (int place = 1; place < work->input_count && count < MF_EARLY_INPUTS; place++) {
            const int64_t *strides = launch->inputs[place].strides;
            if ((strides[0] != 0) + (strides[1] != 0) == wanted) launch->early[count++] = place;
        }
    }
}

/* For work that suits groups. */
static mf_cuda_kernel group_kernel(const draft *work) {
    const mf_launch *launch = &work->launch;
    mf_dtype dtype = launch->target.dtype;
    bool dense = launch->stage_count == 1 && mf_is_arithmetic(launch->stages[0].kind) &&
                 launch->rank == 2 && work->counts[1] == 1 && !mf_is_fp8(dtype);
    for (int i = 0; i < work->input_count; i++)
        dense = dense && launch->inputs[i].dtype == dtype && launch->inputs[i].strides[0];
    if (dtype == MF_F32) return dense ? MF_KERNEL_DENSE_F32 : MF_KERNEL_GROUPS_OF_4;
    if (!dense) return MF_KERNEL_GROUPS_OF_8;
    return dtype == MF_F16 ? MF_KERNEL_DENSE_F16 : MF_KERNEL_DENSE_BF16;
}

static bool try_groups(draft *work) {
    mf_launch *launch = &work->launch;
    int lanes = launch->target.dtype == MF_F32 ? 4 : 8;
    if (!can_work_in_f32(launch) || launch->term_count > 1 || work->counts[0] < lanes ||
        work->counts[0] / lanes > UINT32_MAX || !fits_in_f32(launch->target.dtype) ||
        !suits_groups(launch, &launch->target, lanes))
        return false;
    for (int i = 0; i < work->input_count; i++)
        if (!suits_groups(launch, &launch->inputs[i], lanes)) return false;
    launch->kernel = group_kernel(work);
    launch->groups = work->counts[0] / lanes;
    work->counts[0] = launch->groups + work->counts[0] % lanes;
    choose_early_inputs(work);
    return true;
}

static void choose_kernel(draft *work) {
    mf_launch *launch = &work->launch;
    if (copies_bits(launch)) {
        if (try_tiles(work)) return;
        copy_as_words(work);
    }
    if (!try_groups(work))
        launch->kernel = launch->math == MF_F32 ? MF_KERNEL_ELEMENTS_F32 : MF_KERNEL_ELEMENTS;
}

cudaError_t mf_cuda_map(cudaStream_t stream, mf_pointwise *problem, char *const data[],
                        mf_cuda_terms terms) {
    draft work = {0};
    mf_launch *launch = &work.launch;
    mf_simplify(&problem->iteration, 2);
    describe(&work, problem, data, terms);
    choose_kernel(&work);

    int64_t items = 1;
    for (int axis = 0; axis < launch->rank; axis++) {
        launch->counts[axis] = make_divisor((uint64_t)work.counts[axis]);
        items *= work.counts[axis];
    }
    int64_t blocks =
        launch->kernel == MF_KERNEL_TILES ? items : mf_divide_up(items, MF_BLOCK_THREADS);
    /* A grid's limit, which no target under 512 GiB reaches. */
    if (blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
    launch->items = (uint64_t)items;
    launch->blocks = (uint32_t)blocks;
    return mf_cuda_launch(stream, launch);
}
