/* Which epilogues cuBLAS and cuBLASLt do themselves. */
#include "cuda/layout.h"

#include <math.h>

/* Of a bias, by others' experience, and of a scale from CUDA 12.9 to 13.1. */
enum { VECTOR_ALIGNMENT = 16 };

typedef struct fusion {
    const mf_cuda_plan *plan;
    char *const *data;
    const mf_stage *next, *end;
    bool fp8;
    mf_gemm gemm;
    mf_number alpha, beta;
    int addend;
} fusion;

static bool next_is(const fusion *state, mf_stage_kind kind) {
    return state->next < state->end && state->next->kind == kind;
}

/* Whether the next stage's operand is a dense vector of `dtype` on the GPU, the same for the whole
 * batch, that runs along these axes and no other. It must not be out, as only c may be. */
static bool next_is_vector(const fusion *state, mf_dtype dtype, bool along_rows,
                           bool along_columns) {
    const mf_problem *problem = &state->plan->problem;
    const mf_operand *operand = &problem->operands[state->next->operand];
    int64_t size = mf_types[dtype].size;
    for (int axis = 0; axis < problem->batch_rank; axis++)
        if (operand->batch[axis]) return false;
    if (state->data[state->next->operand] == state->data[MF_OUT]) return false;
    return operand->dtype == dtype && !operand->flags &&
           operand->row == (along_rows && problem->m > 1 ? size : 0) &&
           operand->column == (along_columns && problem->n > 1 ? size : 0) &&
           mf_is_address(state->data[state->next->operand], VECTOR_ALIGNMENT);
}

static const char *take_operand(fusion *state, uint32_t feature) {
    state->gemm.form.features |= feature;
    return state->data[state->next++->operand];
}

/* cuBLAS reads nothing that it would multiply by 0, but a NaN there must spread. */
static bool is_plain_factor(const fusion *state, mf_number factor) {
    double size = hypot(factor.real, factor.imaginary);
    return mf_part_type(state->plan->problem.math) == MF_F32 ? isnormal((float)size)
                                                             : isnormal(size);
}

static bool take_number(fusion *state) {
    mf_number factor = state->next->factor;
    if (state->next->kind == MF_STAGE_MULTIPLY) {
        const mf_operand *operand = &state->plan->problem.operands[state->next->operand];
        if (operand->flags != MF_ON_HOST || operand->dtype != MF_F32) return false;
        factor = (mf_number){*(const float *)state->data[state->next->operand], 0, 0};
    }
    mf_number alpha = state->alpha;
    mf_number product = {alpha.real * factor.real - alpha.imaginary * factor.imaginary,
                         alpha.real * factor.imaginary + alpha.imaginary * factor.real, 0};
    if (!is_plain_factor(state, product)) return false;
    state->alpha = product;
    state->next++;
    return true;
}

static bool take_scalar_scale(fusion *state) {
    if (!state->fp8 || state->gemm.scale_b || !next_is_vector(state, MF_F32, false, false))
        return false;
    if (state->gemm.scale_a)
        state->gemm.scale_b = take_operand(state, MF_GEMM_SCALE_B);
    else
        state->gemm.scale_a = take_operand(state, MF_GEMM_SCALE_A);
    return true;
}

/* Hopper takes a scale for each row together with one for each column, in either order. */
static void take_scale_vectors(fusion *state, int capability) {
    if (!MF_GEMM_HAS_SCALE_VECTORS || !state->fp8 || capability / 10 != 9 ||
        mf_is_fp8(state->plan->problem.operands[MF_OUT].dtype) || state->plan->problem.batch_rank)
        return;
    fusion tried = *state;
    mf_gemm *gemm = &tried.gemm;
    bool varies = false;
    while (next_is(&tried, MF_STAGE_MULTIPLY)) {
        varies |= !next_is_vector(&tried, MF_F32, false, false);
        if (!gemm->scale_b && next_is_vector(&tried, MF_F32, true, false))
            gemm->scale_b = take_operand(&tried, MF_GEMM_SCALE_B);
        else if (!gemm->scale_a && next_is_vector(&tried, MF_F32, false, true))
            gemm->scale_a = take_operand(&tried, MF_GEMM_SCALE_A | MF_GEMM_SCALE_VECTORS);
        else
            return;
    }
    if (varies && gemm->scale_a && gemm->scale_b) *state = tried;
}

static bool take_bias(fusion *state) {
    const mf_problem *problem = &state->plan->problem;
    mf_dtype out = problem->operands[MF_OUT].dtype;
    mf_dtype dtype = out;
    if (state->fp8 && (out == MF_F32 || mf_is_fp8(out))) {
        bool halves = out != MF_F32 && problem->operands[state->next->operand].dtype == MF_F16;
        dtype = halves ? MF_F16 : MF_BF16;
    }
    if (state->plan->routine != MF_ROUTINE_LT || state->gemm.bias ||
        !mf_number_is(state->next->factor, 1) || !next_is_vector(state, dtype, false, true))
        return false;
    mf_gemm_form *form = &state->gemm.form;
    state->gemm.bias = take_operand(state, 0);
    form->epilogue = CUBLASLT_EPILOGUE_BIAS;
    form->bias_type = mf_gemm_type(dtype);
    form->bias_alignment = (int32_t)mf_alignment_of((uintptr_t)state->gemm.bias);
    if (mf_is_fp8(out)) form->c.type = form->bias_type;
    return true;
}

/* Only cuBLASLt reads a c that is not d. */
static bool take_addend(fusion *state) {
    const mf_cuda_plan *plan = state->plan;
    const mf_problem *problem = &plan->problem;
    int index = state->next->operand;
    const mf_operand *operand = &problem->operands[index];
    bool in_place = state->data[index] == state->data[MF_OUT];
    mf_cuda_demand demand = {problem->m, problem->n, .row_major = true};
    mf_gemm_form *form = &state->gemm.form;
    if (state->fp8 || state->addend != MF_OUT ||
        operand->dtype != problem->operands[MF_OUT].dtype || operand->flags ||
        !is_plain_factor(state, state->next->factor))
        return false;
    if (!in_place) {
        mf_gemm_matrix c;
        if (plan->routine != MF_ROUTINE_LT ||
            !mf_cuda_express(plan, operand, (uintptr_t)state->data[index], demand, &c) ||
            (form->batch > 1 && !c.stride))
            return false;
        form->c = c;
    }
    form->features |= MF_GEMM_READS_C | (in_place ? MF_GEMM_IN_PLACE : 0);
    state->beta = state->next++->factor;
    state->addend = index;
    return true;
}

/* cuBLASLt's GELU is left out: its formula gives NaN for minus infinity, and its tanh is rough. */
static void take_activation(fusion *state) {
    if (state->plan->routine != MF_ROUTINE_LT || !next_is(state, MF_STAGE_ACTIVATION) ||
        state->next->activation != MF_RELU)
        return;
    state->gemm.form.epilogue =
        state->gemm.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    state->next++;
}

/* cuBLASLt has these two for an FP8 result alone, and each call starts its amax afresh. */
static void take_result_scaling(fusion *state) {
    const mf_problem *problem = &state->plan->problem;
    if (!state->fp8 || !mf_is_fp8(problem->operands[MF_OUT].dtype)) return;
    if (next_is(state, MF_STAGE_AMAX) && !problem->batch_rank)
        state->gemm.amax = (char *)take_operand(state, MF_GEMM_AMAX);
    if (next_is(state, MF_STAGE_MULTIPLY) && next_is_vector(state, MF_F32, false, false))
        state->gemm.scale_d = take_operand(state, MF_GEMM_SCALE_D);
}

bool mf_cuda_fuse(mf_cuda_plan *plan, int capability, char *const data[]) {
    const mf_problem *problem = &plan->problem;
    if (!problem->stage_count) return true;
    if (plan->routine == MF_ROUTINE_DOT || mf_is_integer(problem->operands[MF_A].dtype))
        return false;
    fusion state = {.plan = plan,
                    .data = data,
                    .next = problem->stages,
                    .end = problem->stages + problem->stage_count,
                    .fp8 = mf_is_fp8(plan->operands[MF_A].layout.dtype),
                    .gemm = plan->gemm,
                    .alpha = mf_whole_number(1),
                    .addend = MF_OUT};
    take_scale_vectors(&state, capability);
    while (
        (next_is(&state, MF_STAGE_SCALE) && take_number(&state)) ||
        (next_is(&state, MF_STAGE_MULTIPLY) && (take_number(&state) || take_scalar_scale(&state))))
        continue;
    while (next_is(&state, MF_STAGE_ADD) && (take_bias(&state) || take_addend(&state))) continue;
    take_activation(&state);
    take_result_scaling(&state);
    if (state.next < state.end) return false;

    plan->gemm = state.gemm;
    plan->gemm.alpha = mf_make_gemm_scalar(state.gemm.form.scale_type, state.alpha);
    plan->gemm.beta = mf_make_gemm_scalar(state.gemm.form.scale_type, state.beta);
    plan->addend = state.addend;
    return true;
}
