#include "cuda/planner.h"

#include "cuda/layout.h"

enum {
    FP8_CAPABILITY = 89,
    PARTIAL_BYTES = 32 << 20, /* of the sums of terms that are computed side by side */
    MOST_PARTIALS = 64,       /* since each thread of our kernel adds them one after another */
    GRID_SIDE = 65535,        /* past it cuBLASLt may split a call into several launches */
    EXACT_INT8_LENGTH =
        INT32_MAX / (128 * 128), /* past it a sum may overflow, and must then wrap */
};

/* The types that cuBLAS works in. */
typedef struct gemm_types {
    mf_dtype factors; /* MF_DTYPE_NONE to take them as they are */
    mf_dtype sums;
    /* int8 and FP8 need k to be contiguous in both factors, and these multiples: */
    int64_t bytes;     /* of addresses, strides and k */
    int64_t row_bytes; /* of a row of the result */
} gemm_types;

static bool has_fp8_path(const mf_problem *problem, int capability) {
    return capability >= FP8_CAPABILITY && (problem->operands[MF_A].dtype != MF_F8_E5M2 ||
                                            problem->operands[MF_B].dtype != MF_F8_E5M2);
}

static bool choose_types(const mf_problem *problem, int capability, mf_cuda_route route,
                         gemm_types *types) {
    mf_dtype dtype = problem->operands[MF_A].dtype;
    *types = (gemm_types){.sums = mf_types[dtype].accumulator, .bytes = 1, .row_bytes = 1};
    if (route == MF_ROUTE_EXACT) {
        types->factors = types->sums = MF_F64;
        return dtype == MF_I8;
    }
    if (dtype == MF_I8) {
        types->bytes = 4;
        types->row_bytes = 4 * sizeof(int32_t);
        return problem->k <= EXACT_INT8_LENGTH / problem->terms;
    }
    if (!mf_is_fp8(dtype)) return true;
    if (route == MF_ROUTE_CLASSIC) {
        types->factors = MF_F16;
        return true;
    }
    types->bytes = types->row_bytes = 16;
    return has_fp8_path(problem, capability);
}

/* Terms that follow each other along k in both factors are one longer product. */
static void fold_terms(mf_problem *problem) {
    mf_operand *a = &problem->operands[MF_A];
    mf_operand *b = &problem->operands[MF_B];
    if (problem->terms == 1) return;
    if (problem->k == 1) {
        a->column = a->term;
        b->row = b->term;
    } else if (a->term != problem->k * a->column || b->term != problem->k * b->row ||
               problem->k > MF_MAX_ELEMENTS / problem->terms) {
        return;
    }
    problem->k *= problem->terms;
    problem->terms = 1;
}

/* One call covers the longest axis, or some of the terms, and the host loops over the rest. */
static void choose_batch(mf_cuda_plan *plan, mf_dtype sums) {
    const mf_problem *problem = &plan->problem;
    int64_t *count = &plan->gemm.form.batch;
    if (problem->terms > 1) {
        int64_t bytes = problem->matrices * problem->m * problem->n * mf_types[sums].size;
        *count = plan->partials =
            mf_clamp(PARTIAL_BYTES / bytes, 1, mf_min(problem->terms, MOST_PARTIALS));
        return;
    }
    for (int axis = 0; axis < problem->batch_rank; axis++) {
        if (problem->batch[axis] < *count) continue;
        *count = problem->batch[axis];
        plan->strided_axis = axis;
    }
}

/* A row with an epilogue is left to cuBLASLt if that can fuse it. */
static mf_cuda_routine choose_routine(const mf_problem *problem, mf_cuda_route route) {
    mf_dtype dtype = problem->operands[MF_A].dtype;
    bool wide = dtype == mf_types[dtype].accumulator;
    bool lone = problem->matrices == 1 && problem->terms == 1;
    /* A dot product's result has the factors' type. */
    bool whole = wide || (mf_types[dtype].size == 2 && !problem->stage_count &&
                          problem->operands[MF_OUT].dtype == dtype);
    if (lone && whole && problem->m == 1 && problem->n == 1) return MF_ROUTINE_DOT;
    if (lone && wide &&
        (problem->n == 1 ||
         (problem->m == 1 && (route != MF_ROUTE_FUSED || !problem->stage_count))))
        return MF_ROUTINE_GEMV;
    return route < MF_ROUTE_CLASSIC ? MF_ROUTINE_LT : MF_ROUTINE_GEMM;
}

static bool is_read_by_epilogue(const mf_problem *problem, char *const data[]) {
    for (int i = MF_FIRST_EXTRA; i < problem->operand_count; i++)
        if (data[i] == data[MF_OUT] && i != problem->amax) return true;
    return false;
}

static bool suits_lt(const mf_queue *queue, const mf_cuda_plan *plan, char *const data[]) {
    const mf_problem *problem = &plan->problem;
    int64_t side = mf_max(mf_max(problem->m, problem->n), plan->gemm.form.batch);
    /* If a later launch failed, the next route would add to an addend that has changed. FP8 takes
     * no addend. */
    if (side > GRID_SIDE && !mf_is_fp8(problem->operands[MF_A].dtype) &&
        is_read_by_epilogue(problem, data))
        return false;
    return !queue->plain && problem->terms == 1 && !mf_is_complex(problem->math) &&
           mf_max(side, problem->k) <= INT32_MAX / (int64_t)sizeof(double);
}

static mf_cuda_demand demand_of_out(const mf_cuda_plan *plan, const gemm_types *types) {
    return (mf_cuda_demand){plan->problem.m, plan->problem.n, .row_major = true,
                            .vector = plan->routine >= MF_ROUTINE_GEMV,
                            .multiple = types->row_bytes};
}

/* Turns the problem so that out is row-major, or is the one row of gemv. */
static void orient(mf_cuda_plan *plan) {
    mf_problem *problem = &plan->problem;
    const mf_operand *out = &problem->operands[MF_OUT];
    int64_t size = mf_types[out->dtype].size;
    bool turn = plan->routine == MF_ROUTINE_GEMV ? problem->m > 1
                                                 : problem->n > 1 && out->column != size &&
                                                       (problem->m == 1 || out->row == size);
    if (turn) mf_transpose_problem(problem);
}

static void lay_factor(mf_cuda_plan *plan, int index, const gemm_types *types, char *const data[],
                       mf_cuda_demand demand, bool padded, mf_gemm_matrix *matrix) {
    const mf_operand *given = &plan->problem.operands[index];
    plan->operands[index].layout = *given;
    if (padded || types->factors ||
        !mf_cuda_express(plan, given, (uintptr_t)data[index], demand, matrix))
        mf_cuda_stage(plan, index, types->factors ? types->factors : given->dtype, demand, matrix);
    plan->padded |= padded;
}

static void lay_factors(mf_cuda_plan *plan, const gemm_types *types, char *const data[]) {
    const mf_problem *problem = &plan->problem;
    mf_gemm_form *form = &plan->gemm.form;
    bool any_order = types->bytes == 1;
    bool dot = plan->routine == MF_ROUTINE_DOT;
    mf_cuda_demand right = {form->k, form->m, any_order, true, dot, types->bytes};
    lay_factor(plan, problem->right, types, data, right,
               form->k != problem->k || form->m != problem->n, &form->a);
    /* gemv conjugates no vector, and dot only one. */
    bool may_conjugate = dot ? form->a.operation != CUBLAS_OP_C : plan->routine != MF_ROUTINE_GEMV;
    mf_cuda_demand left = {
        form->n,     form->k, true, any_order && may_conjugate, plan->routine >= MF_ROUTINE_GEMV,
        types->bytes};
    lay_factor(plan, problem->left, types, data, left, form->k != problem->k, &form->b);
}

/* Whether cuBLAS can round its sums to out's type. */
static bool can_give(const mf_cuda_plan *plan, const gemm_types *types, mf_dtype out) {
    mf_dtype a = plan->operands[MF_A].layout.dtype;
    mf_dtype b = plan->operands[MF_B].layout.dtype;
    if (mf_is_fp8(a)) return out != MF_F8_E5M2 || a == out || b == out;
    return out == types->sums || (out == a && a != MF_I8);
}

/* Puts the sums in out if they can go there, and else in the temporary. */
static void lay_result(mf_cuda_plan *plan, int capability, mf_cuda_route route,
                       const gemm_types *types, char *const data[]) {
    const mf_problem *problem = &plan->problem;
    mf_gemm_form *form = &plan->gemm.form;
    mf_operand *out = &plan->operands[MF_OUT].layout;
    *out = problem->operands[MF_OUT];
    out->flags = 0;
    out->term = 0;
    mf_cuda_demand demand = demand_of_out(plan, types);
    bool usable = plan->partials == 1 && form->m == problem->n &&
                  can_give(plan, types, out->dtype) &&
                  problem->n * mf_types[out->dtype].size % types->row_bytes == 0 &&
                  !mf_out_overlaps(problem, data) &&
                  mf_cuda_express(plan, out, (uintptr_t)data[MF_OUT], demand, &form->d);
    form->c = form->d;
    if (mf_is_fp8(out->dtype)) { /* c is never FP8, so a's address stands in for it, unread */
        form->c.type = CUDA_R_16BF;
        form->c.alignment = form->a.alignment;
    }
    plan->finished = usable && route != MF_ROUTE_PLAIN && problem->terms == 1 &&
                     !problem->operands[MF_OUT].flags && mf_cuda_fuse(plan, capability, data);
    if (plan->finished) return;
    if (usable && out->dtype == types->sums && !is_read_by_epilogue(problem, data)) return;
    demand.columns = form->m;
    /* A dot product of 16-bit floats is rounded already. */
    mf_cuda_stage(plan, MF_OUT,
                  plan->routine == MF_ROUTINE_DOT ? problem->operands[MF_A].dtype : types->sums,
                  demand, &form->d);
    form->c = form->d;
}

static void begin_gemm(const mf_queue *queue, const gemm_types *types, mf_cuda_plan *plan) {
    const mf_problem *problem = &plan->problem;
    mf_dtype dtype = problem->operands[MF_A].dtype;
    mf_gemm_form *form = &plan->gemm.form;
    int64_t size = mf_types[types->sums].size;
    form->m = mf_round_up(problem->n, mf_divide_up(types->row_bytes, size));
    form->n = problem->m;
    form->k = mf_round_up(problem->k, types->bytes);
    form->scale_type = mf_gemm_type(types->sums);
    form->compute = types->sums == MF_I32                 ? CUBLAS_COMPUTE_32I
                    : mf_part_type(types->sums) == MF_F64 ? CUBLAS_COMPUTE_64F
                    : queue->allow_tf32 && mf_part_type(dtype) == MF_F32
                        ? CUBLAS_COMPUTE_32F_FAST_TF32
                        : CUBLAS_COMPUTE_32F;
    form->epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    if (queue->allow_narrow_sums) form->features |= MF_GEMM_NARROW_SUMS;
    if (problem->fast_sums && mf_is_fp8(dtype) && !types->factors)
        form->features |= MF_GEMM_FAST_SUMS;
    plan->gemm.alpha = mf_make_gemm_scalar(form->scale_type, mf_whole_number(1));
}

/* When our kernel writes out, the factors have been read, but its own operands have not. */
static void lay_detour(mf_cuda_plan *plan, char *const data[]) {
    if (!mf_out_overlaps_epilogue(&plan->problem, data)) return;
    const mf_problem *problem = &plan->problem;
    mf_cuda_demand demand = {problem->m, problem->n, .row_major = true};
    mf_cuda_stage(plan, MF_CUDA_DETOUR, problem->operands[MF_OUT].dtype, demand,
                  &(mf_gemm_matrix){0});
}

static bool plan_sums(const mf_queue *queue, int capability, mf_cuda_route route,
                      char *const data[], mf_cuda_plan *plan) {
    gemm_types types;
    fold_terms(&plan->problem);
    if (!choose_types(&plan->problem, capability, route, &types)) return false;
    choose_batch(plan, types.sums);
    plan->routine = choose_routine(&plan->problem, route);
    if (plan->routine == MF_ROUTINE_LT && !suits_lt(queue, plan, data)) return false;
    orient(plan);
    begin_gemm(queue, &types, plan);
    lay_factors(plan, &types, data);
    lay_result(plan, capability, route, &types, data);
    return plan->finished || route != MF_ROUTE_FUSED;
}

bool mf_cuda_plan_product(const mf_queue *queue, int capability, mf_cuda_route route,
                          const mf_problem *problem, char *const data[], mf_cuda_plan *plan) {
    *plan = (mf_cuda_plan){.problem = *problem,
                           .gemm.form.batch = 1,
                           .addend = MF_OUT,
                           .strided_axis = -1,
                           .partials = 1,
                           .temporary_bytes = problem->amax ? MF_GEMM_ALIGNMENT : 0};
    if (problem->k && !plan_sums(queue, capability, route, data, plan)) return false;
    lay_detour(plan, data);
    return true;
}
