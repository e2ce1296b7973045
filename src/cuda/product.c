#include "cuda/product.h"

#include "cuda/blas.h"
#include "cuda/map.h"
#include "cuda/planner.h"

/* For a classic call that cannot do without one. NVIDIA advises this size before Hopper. */
enum { SPARE_WORKSPACE_BYTES = 4 << 20 };

typedef struct attempt {
    const mf_visit *visit;
    char *const *data;
    mf_cuda_plan plan;
    mf_blas_job job; /* its workspace follows the plan's bytes in the temporary */
    char *temporary;
    bool spent;   /* out was an input too, and has changed */
    bool refused; /* the next route should be tried */
    bool starved; /* classic cuBLAS wants a workspace */
} attempt;

static mf_status check_blas(attempt *state, cublasStatus_t status) {
    state->refused = status && !state->spent;
    state->starved = state->refused && status == CUBLAS_STATUS_ALLOC_FAILED &&
                     state->plan.routine != MF_ROUTINE_LT;
    return mf_blas_check(state->visit->queue, status);
}

static char *address_of(const attempt *state, int index) {
    const mf_cuda_operand *operand = &state->plan.operands[index];
    return operand->bytes ? state->temporary + operand->offset : state->data[index];
}

/* Pointwise work on batches of matrices has the batch's axes, and then two more. */
static void begin_map(const mf_problem *problem, int64_t rows, int64_t columns, mf_pointwise *map) {
    mf_iteration *iteration = &map->iteration;
    map->function = problem->function;
    map->stage_count = 0;
    iteration->rank = problem->batch_rank + 2;
    iteration->operand_count = 2;
    for (int axis = 0; axis < problem->batch_rank; axis++)
        iteration->sizes[axis] = problem->batch[axis];
    iteration->sizes[problem->batch_rank] = rows;
    iteration->sizes[problem->batch_rank + 1] = columns;
}

static void bind(const mf_problem *problem, const mf_operand *operand, mf_layout *layout) {
    *layout = (mf_layout){.dtype = operand->dtype, .flags = operand->flags};
    for (int axis = 0; axis < problem->batch_rank; axis++)
        layout->strides[axis] = operand->batch[axis];
    layout->strides[problem->batch_rank] = operand->row;
    layout->strides[problem->batch_rank + 1] = operand->column;
}

static mf_status launch(const attempt *state, mf_pointwise *map, char *const data[],
                        mf_cuda_terms terms) {
    const mf_queue *queue = state->visit->queue;
    return mf_gpu_check(queue, mf_cuda_map(queue->stream, map, data, terms), "launch a kernel");
}

static mf_status clear(const attempt *state, char *memory, int64_t bytes) {
    const mf_queue *queue = state->visit->queue;
    return mf_gpu_check(queue, cudaMemsetAsync(memory, 0, (size_t)bytes, queue->stream),
                        "clear memory");
}

static mf_status copy_factor(const attempt *state, int index, int64_t rows, int64_t columns) {
    const mf_problem *problem = &state->plan.problem;
    const mf_cuda_operand *copy = &state->plan.operands[index];
    if (!copy->bytes) return MF_OK;
    if (state->plan.padded) MF_TRY(clear(state, address_of(state, index), copy->bytes));
    mf_pointwise map;
    mf_iteration *iteration = &map.iteration;
    begin_map(problem, rows, columns, &map);
    map.math = problem->operands[index].dtype;
    bind(problem, &copy->layout, &iteration->operands[MF_TARGET]);
    bind(problem, &problem->operands[index], &iteration->operands[MF_SOURCE]);
    for (int axis = 0; axis < problem->batch_rank; axis++)
        if (!copy->layout.batch[axis]) iteration->sizes[axis] = 1;
    if (copy->layout.term) {
        iteration->operands[MF_TARGET].strides[iteration->rank] = copy->layout.term;
        iteration->operands[MF_SOURCE].strides[iteration->rank] = problem->operands[index].term;
        iteration->sizes[iteration->rank++] = problem->terms;
    }
    return launch(state, &map, (char *[]){address_of(state, index), state->data[index]},
                  (mf_cuda_terms){1, 0});
}

/* Where the matrices of one call start, with the strided axis left out of the count. */
static int64_t call_offset(const mf_cuda_plan *plan, const mf_operand *operand, int64_t call) {
    int64_t offset = 0;
    for (int axis = plan->problem.batch_rank - 1; call > 0; axis--) {
        if (axis == plan->strided_axis) continue;
        offset += call % plan->problem.batch[axis] * operand->batch[axis];
        call /= plan->problem.batch[axis];
    }
    return offset;
}

static char *call_address(const attempt *state, int index, int64_t call, int64_t term) {
    const mf_operand *layout = &state->plan.operands[index].layout;
    return address_of(state, index) + call_offset(&state->plan, layout, call) + term * layout->term;
}

static const char *find_c(const attempt *state, const mf_gemm *gemm, int64_t call) {
    const mf_cuda_plan *plan = &state->plan;
    if (plan->addend != MF_OUT)
        return state->data[plan->addend] +
               call_offset(plan, &plan->problem.operands[plan->addend], call);
    return gemm->form.c.type == gemm->form.d.type ? gemm->d : gemm->a;
}

static mf_status multiply(attempt *state) {
    const mf_cuda_plan *plan = &state->plan;
    const mf_problem *problem = &plan->problem;
    MF_TRY(copy_factor(state, problem->left, problem->m, problem->k));
    MF_TRY(copy_factor(state, problem->right, problem->k, problem->n));
    mf_gemm gemm = plan->gemm;
    gemm.amax = state->temporary;
    int64_t calls = problem->matrices / (plan->strided_axis < 0 ? 1 : gemm.form.batch);
    for (int64_t term = 0; term < problem->terms; term += plan->partials) {
        if (term) gemm.beta = mf_make_gemm_scalar(gemm.form.scale_type, mf_whole_number(1));
        if (term) gemm.form.batch = mf_min(plan->partials, problem->terms - term);
        for (int64_t call = 0; call < calls; call++) {
            gemm.a = call_address(state, problem->right, call, term);
            gemm.b = call_address(state, problem->left, call, term);
            gemm.d = call_address(state, MF_OUT, call, 0);
            gemm.c = find_c(state, &gemm, call);
            MF_TRY(check_blas(state, mf_blas_call(&state->job, &gemm)));
            state->spent = gemm.form.features & MF_GEMM_IN_PLACE;
        }
    }
    return MF_OK;
}

/* The epilogue's operands come one place sooner here, since one source stands for two factors. */
static void bind_epilogue(const attempt *state, mf_pointwise *map, char *data[]) {
    const mf_problem *problem = &state->plan.problem;
    map->math = problem->math;
    map->stage_count = problem->stage_count;
    for (int i = 0; i < problem->stage_count; i++) {
        map->stages[i] = problem->stages[i];
        if (map->stages[i].operand) map->stages[i].operand--;
    }
    map->iteration.operand_count = problem->operand_count - 1;
    for (int i = MF_FIRST_EXTRA; i < problem->operand_count; i++) {
        bind(problem, &problem->operands[i], &map->iteration.operands[i - 1]);
        data[i - 1] = i == problem->amax ? state->temporary : state->data[i];
    }
}

static mf_status finish(const attempt *state) {
    static const _Alignas(16) char zero[16];
    const mf_cuda_plan *plan = &state->plan;
    const mf_problem *problem = &plan->problem;
    const mf_operand *out = &problem->operands[MF_OUT];
    const mf_operand *sums = &plan->operands[MF_OUT].layout;
    const mf_cuda_operand *detour = &plan->operands[MF_CUDA_DETOUR];
    if (problem->k && !problem->stage_count && !out->flags && !plan->operands[MF_OUT].bytes)
        return MF_OK;

    mf_pointwise map;
    mf_layout *layouts = map.iteration.operands;
    char *data[MF_MAX_POINTWISE_OPERANDS];
    begin_map(problem, problem->m, problem->n, &map);
    bind_epilogue(state, &map, data);
    bind(problem, detour->bytes ? &detour->layout : out, &layouts[MF_TARGET]);
    layouts[MF_TARGET].flags |= MF_SATURATE;
    data[MF_TARGET] = detour->bytes ? address_of(state, MF_CUDA_DETOUR) : state->data[MF_OUT];
    bind(problem, problem->k ? sums : &(mf_operand){.dtype = problem->math, .flags = MF_ON_HOST},
         &layouts[MF_SOURCE]);
    data[MF_SOURCE] = problem->k ? address_of(state, MF_OUT) : (char *)zero;
    MF_TRY(launch(state, &map, data, (mf_cuda_terms){plan->partials, sums->term}));
    if (!detour->bytes) return MF_OK;

    begin_map(problem, problem->m, problem->n, &map);
    map.math = out->dtype;
    bind(problem, out, &layouts[MF_TARGET]);
    bind(problem, &detour->layout, &layouts[MF_SOURCE]);
    return launch(state, &map, (char *[]){state->data[MF_OUT], data[MF_TARGET]},
                  (mf_cuda_terms){1, 0});
}

/* amax may share memory with an input, so it is written last of all. */
static mf_status compute(attempt *state) {
    const mf_queue *queue = state->visit->queue;
    int amax = state->plan.problem.amax;
    if (amax) MF_TRY(clear(state, state->temporary, sizeof(float)));
    if (state->plan.routine) MF_TRY(multiply(state));
    if (!state->plan.finished) MF_TRY(finish(state));
    if (!amax) return MF_OK;
    return mf_gpu_check(queue,
                        cudaMemcpyAsync(state->data[amax], state->temporary, sizeof(float),
                                        cudaMemcpyDeviceToDevice, queue->stream),
                        "copy amax");
}

/* There is one allocation, before anything is written. */
static mf_status run_plan(attempt *state, int64_t least_workspace) {
    mf_blas_job *job = &state->job;
    MF_TRY(check_blas(state, mf_blas_prepare(state->visit, &state->plan, job)));
    job->workspace_bytes = mf_max(job->workspace_bytes, least_workspace);
    int64_t bytes = state->plan.temporary_bytes + job->workspace_bytes;
    state->temporary = NULL;
    mf_status status = bytes ? mf_gpu_scratch(state->visit, bytes, &state->temporary) : MF_OK;
    state->refused = status == MF_ERROR_MEMORY; /* a later route may need less */
    if (status != MF_OK) return status;
    if (job->workspace_bytes) job->workspace = state->temporary + state->plan.temporary_bytes;
    status = compute(state);
    if (bytes) mf_gpu_free(state->visit, state->temporary);
    return status;
}

mf_status mf_cuda_product(const mf_visit *visit, const mf_problem *problem, char *const data[],
                          const char **method) {
    static const char *const methods[][2] = {[MF_ROUTINE_NONE] = {"kernel", "kernel"},
                                             [MF_ROUTINE_LT] = {"lt+kernel", "lt"},
                                             [MF_ROUTINE_GEMM] = {"gemm+kernel", "gemm"},
                                             [MF_ROUTINE_GEMV] = {"gemv+kernel", "gemv"},
                                             [MF_ROUTINE_DOT] = {"dot+kernel", "dot"}};
    attempt state;
    state.visit = visit;
    state.data = data;
    state.spent = false;
    state.refused = true;
    MF_TRY(mf_blas_start(visit));
    mf_status status = MF_OK;
    for (int route = 0; route < MF_ROUTE_COUNT && state.refused; route++) {
        if (!mf_cuda_plan_product(visit->queue, visit->capability, (mf_cuda_route)route, problem,
                                  data, &state.plan))
            continue;
        status = run_plan(&state, 0);
        if (state.starved) status = run_plan(&state, SPARE_WORKSPACE_BYTES);
    }
    *method = methods[state.plan.routine][state.plan.finished];
    return status;
}
