#include "ops/describe.h"

#include <inttypes.h>

static MF_COLD mf_status refuse_rank(const mf_operator *op, const char *name,
                                     const mf_tensor *tensor, const char *wanted) {
    return MF_FAIL(MF_ERROR_SHAPE, op->name, "%s has shape %s, but must have %s", name,
                   mf_format_shape(tensor).text, wanted);
}

MF_INLINE mf_status check_rank(const mf_operator *op, const char *name, const mf_tensor *tensor,
                               int rank) {
    static const char *const wanted[] = {"at least 1 axis", "1 axis", "2 axes", "3 axes"};
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it loses sight of mf_check_tensor_at
    if (rank ? tensor->rank == rank : tensor->rank > 0) return MF_OK;
    return refuse_rank(op, name, tensor, wanted[rank]);
}

static MF_COLD mf_status refuse_sizes(const mf_operator *op, const mf_tensor *a, const mf_tensor *b,
                                      const char *which, int64_t a_size, int64_t b_size) {
    return MF_FAIL(MF_ERROR_SHAPE, op->name,
                   "%s has shape %s and %s has shape %s, so their %s sizes %" PRId64 " and %" PRId64
                   " do not match",
                   op->a, mf_format_shape(a).text, op->b, mf_format_shape(b).text, which, a_size,
                   b_size);
}

static MF_NOINLINE mf_status read_packed(const mf_operator *op, const mf_tensor *b, int k_axis,
                                         int n_axis, bool summed, mf_problem *problem) {
    const mf_packed *packed = b->data;
    if (b->device || !mf_is_address(packed, MF_CACHE_LINE) || packed->mark != MF_PACKED_MARK ||
        packed->dtype != b->dtype || b->rank != 2 + packed->is_stack)
        return MF_FAIL(MF_ERROR_VALUE, op->name,
                       "%s has the flag MF_PACKED, but is not what mf_pack made", op->b);
    if (mf_factor_flags(b))
        return MF_FAIL(MF_ERROR_VALUE, op->name,
                       "%s is packed, so it cannot be conjugated or negated: pack the conjugate or "
                       "the negative",
                       op->b);
    if (packed->is_stack && (b->strides[0] != MF_AXIS_OF_STACK || b->sizes[0] != packed->count))
        return MF_FAIL(MF_ERROR_VALUE, op->name,
                       "%s is a packed stack of %d weights, which must stay along its first axis: "
                       "transpose only the last two",
                       op->b, (int)packed->count);
    if (packed->is_stack && summed)
        return MF_FAIL(MF_ERROR_VALUE, op->name,
                       "%s is a packed stack, which cannot be summed over: use bmm, and then sum",
                       op->b);
    if (b->strides[k_axis] != MF_AXIS_OF_INPUTS)
        return MF_FAIL(MF_ERROR_VALUE, op->name,
                       "%s is packed, so the product must run along its in_features: transpose it",
                       op->b);
    if (packed->k != b->sizes[k_axis] || packed->n != b->sizes[n_axis])
        return MF_FAIL(MF_ERROR_SHAPE, op->name,
                       "%s has shape %s, but was packed from a weight of shape (%" PRId64
                       ", %" PRId64 ")",
                       op->b, mf_format_shape(b).text, packed->n, packed->k);
    problem->packed = *packed;
    problem->operands[MF_B].span = (mf_span){0, 0}; /* private, so out cannot overlap it */
    return MF_OK;
}

static MF_NOINLINE mf_status describe_batch(const mf_operator *op, const mf_tensor *a,
                                            const mf_tensor *b, bool summed, mf_problem *problem,
                                            mf_result_shape *shape) {
    int rank = (int)mf_max(a->rank, b->rank) - 2;
    if (rank < 1)
        return MF_FAIL(MF_ERROR_SHAPE, op->name,
                       "sum_batch needs a batch axis, but %s has shape %s and %s has shape %s",
                       op->a, mf_format_shape(a).text, op->b, mf_format_shape(b).text);
    int64_t size = mf_types[a->dtype].size;
    int64_t b_element = mf_types[b->dtype].size;
    problem->batch_rank = shape->rank = rank - summed;
    for (int axis = 0; axis < rank; axis++) {
        int a_axis = axis - rank + a->rank - 2;
        int b_axis = axis - rank + b->rank - 2;
        int64_t a_size = a_axis < 0 ? 1 : a->sizes[a_axis];
        int64_t b_size = b_axis < 0 ? 1 : b->sizes[b_axis];
        if (a_size != b_size && (op->a_rank || (a_size != 1 && b_size != 1)))
            return refuse_sizes(op, a, b, "batch", a_size, b_size);
        int64_t count = a_size == 1 ? b_size : a_size;
        int64_t a_stride = a_size > 1 ? a->strides[a_axis] * size : 0;
        int64_t b_stride = b_size <= 1            ? 0
                           : b->flags & MF_PACKED ? mf_stack_stride(&problem->packed)
                                                  : b->strides[b_axis] * b_element;
        if (summed && axis == 0) {
            problem->terms = count;
            problem->operands[MF_A].term = a_stride;
            problem->operands[MF_B].term = b_stride;
            continue;
        }
        problem->batch[axis - summed] = shape->sizes[axis - summed] = count;
        problem->operands[MF_A].batch[axis - summed] = a_stride;
        problem->operands[MF_B].batch[axis - summed] = b_stride;
    }
    return MF_OK;
}

static mf_status describe_factors(const mf_operator *op, const mf_tensor *a, const mf_tensor *b,
                                  bool summed, mf_place place, mf_problem *problem,
                                  mf_result_shape *shape) {
    mf_operand *left = &problem->operands[MF_A];
    mf_operand *right = &problem->operands[MF_B];
    MF_TRY(mf_check_tensor_at(op->name, op->a, a, MF_INPUT_FLAGS, place, &left->span));
    MF_TRY(mf_check_tensor_at(op->name, op->b, b, MF_WEIGHT_FLAGS, place, &right->span));
    MF_TRY(check_rank(op, op->a, a, op->a_rank));
    MF_TRY(check_rank(op, op->b, b, op->b_rank));
    if (op->b_transposed && b->rank > 2) return refuse_rank(op, op->b, b, "1 or 2 axes");

    shape->has_rows = a->rank > 1;
    shape->has_columns = b->rank > 1;
    int k_axis = b->rank - (shape->has_columns && !op->b_transposed ? 2 : 1);
    int n_axis = b->rank - (op->b_transposed ? 2 : 1);
    left->dtype = a->dtype;
    right->dtype = b->dtype;
    left->flags = mf_factor_flags(a);
    right->flags = mf_factor_flags(b);
    problem->k = a->sizes[a->rank - 1];
    problem->packed.isa = MF_ISA_BEST;
    if (b->flags & MF_PACKED) MF_TRY(read_packed(op, b, k_axis, n_axis, summed, problem));
    if (b->sizes[k_axis] != problem->k)
        return refuse_sizes(op, a, b, "inner", problem->k, b->sizes[k_axis]);

    problem->terms = 1;
    problem->batch_rank = shape->rank = 0;
    left->term = right->term = 0;
    if (a->rank > 2 || b->rank > 2 || summed)
        MF_TRY(describe_batch(op, a, b, summed, problem, shape));

    int64_t size = mf_types[a->dtype].size;
    problem->m = shape->has_rows ? shape->sizes[shape->rank++] = a->sizes[a->rank - 2] : 1;
    problem->n = shape->has_columns ? shape->sizes[shape->rank++] = b->sizes[n_axis] : 1;
    left->row = shape->has_rows ? mf_stride(a, a->rank - 2) * size : 0;
    left->column = mf_stride(a, a->rank - 1) * size;
    size = mf_types[b->dtype].size;
    right->row = mf_stride(b, k_axis) * size;
    right->column = shape->has_columns ? mf_stride(b, n_axis) * size : 0;
    if (b->flags & MF_PACKED) {
        right->row = problem->packed.row;
        right->column = problem->packed.column;
    }
    return MF_OK;
}

static MF_NOINLINE mf_status describe_new_out(const mf_operator *op, mf_dtype dtype,
                                              const mf_result_shape *shape, mf_call *call) {
    MF_TRY(mf_describe_dense(op->name, "out", &call->result, dtype, shape->rank, shape->sizes));
    mf_put_at(&call->result, call->place);
    (void)mf_measure(&call->result, &call->problem.operands[MF_OUT].span);
    return MF_OK;
}

static mf_status describe_out(const mf_operator *op, const mf_tensor *out, const mf_tensor *a,
                              const mf_tensor *b, bool scaled, mf_place place,
                              const mf_result_shape *shape, mf_call *call) {
    mf_problem *problem = &call->problem;
    mf_operand *operand = &problem->operands[MF_OUT];
    MF_TRY(mf_check_out(op->name, out, place, &operand->span));
    mf_product_types types = {out->dtype, mf_types[out->dtype].accumulator};
    if (op->types > MF_ANY_TYPES || scaled || mf_is_quantized(problem) || out->dtype != a->dtype ||
        b->dtype != a->dtype)
        MF_TRY(mf_find_types(op, a, b, out->dtype, scaled, &types));
    problem->math = types.math;
    operand->dtype = types.result;

    if (mf_is_to_be_made(out)) {
        MF_TRY(describe_new_out(op, types.result, shape, call));
        out = &call->result;
    } else {
        MF_TRY(mf_check_fit(op->name, out, operand->span, shape->rank, shape->sizes));
    }
    call->data[MF_OUT] = out->data;
    call->empty = operand->span.high == 0;
    if (!call->empty) mf_bind_like_result(operand, out, shape, problem->batch_rank);
    return MF_OK;
}

MF_INLINE void begin_without_epilogue(const mf_operator *op, const mf_tensor *a, const mf_tensor *b,
                                      mf_call *call) {
    mf_problem *problem = &call->problem;
    problem->function = op->name;
    problem->left = MF_A;
    problem->right = MF_B;
    problem->operand_count = MF_FIRST_EXTRA;
    problem->stage_count = problem->amax = 0;
    problem->block_scales.length = 0;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it loses sight of mf_check_tensor_at
    call->data[MF_A] = a->data;
    call->data[MF_B] = mf_elements_of_b(problem, b->data);
}

mf_status mf_describe_factors(const mf_operator *op, const mf_tensor *a, const mf_tensor *b,
                              mf_result_shape *shape, mf_call *call) {
    call->place = mf_place_of(a, op->a);
    MF_TRY(describe_factors(op, a, b, false, call->place, &call->problem, shape));
    begin_without_epilogue(op, a, b, call);
    return MF_OK;
}

mf_status mf_describe_out(const mf_operator *op, const mf_tensor *out, const mf_tensor *a,
                          const mf_tensor *b, const mf_result_shape *shape, mf_call *call) {
    return describe_out(op, out, a, b, false, call->place, shape, call);
}

mf_status mf_describe_product(const mf_operator *op, const mf_tensor *out, const mf_tensor *a,
                              const mf_tensor *b, const mf_product_options *options,
                              mf_call *call) {
    mf_problem *problem = &call->problem;
    mf_result_shape shape;
    if (options) MF_TRY(MF_CHECK_RESERVED(op->name, "the options", options));
    mf_place place = call->place = mf_place_of(a, op->a);
    MF_TRY(describe_factors(op, a, b, options && options->sum_batch, place, problem, &shape));
    MF_TRY(describe_out(op, out, a, b, options && (options->scale_a || options->scale_b), place,
                        &shape, call));
    if (place.device) {
        MF_TRY(mf_check_device_types(op, a, b));
        problem->fast_sums = options && options->use_fast_accum;
    }
    begin_without_epilogue(op, a, b, call);
    if (problem->terms == 0) problem->k = 0;
    static const mf_product_options defaults;
    bool negated = !mf_is_integer(a->dtype) && (a->flags ^ b->flags) & MF_NEGATE;
    if (options || negated)
        MF_TRY(mf_describe_epilogue(op, options ? options : &defaults, negated, &shape, call));
    mf_complete_call(call);
    return MF_OK;
}
