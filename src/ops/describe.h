/* Turns an operator's arguments into a problem. This is where they are checked. */
#pragma once

#include "core/problem.h"
#include "ops/call.h"

/* Which types an operator takes. */
typedef enum mf_type_rule {
    MF_SAME_TYPES,   /* factors of one type */
    MF_ANY_TYPES,    /* or any other pair that goes together */
    MF_BYTE_TYPES,   /* i8 or u8 by i8, into i32 */
    MF_SCALED_TYPES, /* those or FP8, into a float */
} mf_type_rule;

/* All that sets one product operator apart from another. */
typedef struct mf_operator {
    const char *name;
    const char *a, *b, *addend; /* what its arguments are called */
    int a_rank, b_rank;         /* 0 for any, with broadcasting */
    mf_type_rule types;
    bool b_transposed;        /* b is a weight of shape (n, k) */
    const char *const *steps; /* names for the steps' tensors, or NULL to count them */
} mf_operator;

/* The general product, under the names that mf_product and plans give its arguments. */
#define MF_GENERAL_PRODUCT(function) \
    { .name = (function), .a = "a", .b = "b", .addend = "addend", .types = MF_ANY_TYPES }

typedef struct mf_call {
    mf_problem problem;
    mf_place place;
    char *data[MF_MAX_OPERANDS];
    int8_t places[MF_MAX_OPERANDS]; /* of the epilogue's operands, among the options' tensors */
    bool empty;                     /* the result has no elements */
    mf_tensor result;               /* if out is to be allocated: all of it but the data */
} mf_call;

/* If out is to be made, its address is left for the caller to fill in. */
mf_status mf_describe_product(const mf_operator *op, const mf_tensor *out, const mf_tensor *a,
                              const mf_tensor *b, const mf_product_options *options, mf_call *call);

/* The result's shape: batch axes, then rows and columns unless a factor is a vector. */
typedef struct mf_result_shape {
    int rank;
    bool has_rows, has_columns;
    int64_t sizes[MF_MAX_RANK];
} mf_result_shape;

/* That function's steps, for an operator with shapes of its own: these two, mf_describe_epilogue
 * and mf_complete_call. */
mf_status mf_describe_factors(const mf_operator *op, const mf_tensor *a, const mf_tensor *b,
                              mf_result_shape *shape, mf_call *call);
mf_status mf_describe_out(const mf_operator *op, const mf_tensor *out, const mf_tensor *a,
                          const mf_tensor *b, const mf_result_shape *shape, mf_call *call);

MF_INLINE void mf_complete_call(mf_call *call) {
    if (call->empty) return;
    mf_problem *problem = &call->problem;
    if (problem->k == 0) mf_drop_factors(problem, call->data);
    problem->matrices = 1;
    for (int axis = 0; axis < problem->batch_rank; axis++)
        problem->matrices *= problem->batch[axis];
    if (problem->batch_rank) mf_fold_batch(problem);
}

/* Fills in an operand's strides from a tensor that broadcasts to the result. */
MF_INLINE void mf_bind_like_result(mf_operand *operand, const mf_tensor *tensor,
                                   const mf_result_shape *shape, int batch_rank) {
    int64_t size = mf_types[tensor->dtype].size;
    int axis = tensor->rank;
    operand->dtype = tensor->dtype;
    operand->flags = mf_value_flags(tensor);
    operand->column = shape->has_columns && --axis >= 0 ? mf_stride(tensor, axis) * size : 0;
    operand->row = shape->has_rows && --axis >= 0 ? mf_stride(tensor, axis) * size : 0;
    for (int i = batch_rank - 1; i >= 0; i--)
        operand->batch[i] = --axis >= 0 ? mf_stride(tensor, axis) * size : 0;
}

/* The types of a product. */
typedef struct mf_product_types {
    mf_dtype result, math;
} mf_product_types;

/* Checks that the factors' types go together and with `out`, which is MF_DTYPE_NONE for the
 * default. */
mf_status mf_find_types(const mf_operator *op, const mf_tensor *a, const mf_tensor *b, mf_dtype out,
                        bool scaled, mf_product_types *types);

/* Refuses the types that only the CPU multiplies. */
mf_status mf_check_device_types(const mf_operator *op, const mf_tensor *a, const mf_tensor *b);

/* Checks the type of one of the epilogue's tensors. */
mf_status mf_check_operand_type(const mf_operator *op, const char *name, mf_dtype given,
                                const mf_problem *problem);

static inline mf_step mf_activation_step(mf_activation activation, const mf_scalar parameters[2]) {
    return (mf_step){.kind = MF_STEP_ACTIVATION,
                     .activation = activation,
                     .activation_parameters = {parameters[0], parameters[1]}};
}

/* Lists the steps of t * gate + residual, with their names, and returns their count. */
static inline int mf_gate_and_residual(const mf_tensor *gate, const mf_tensor *residual,
                                       mf_step steps[2], const char *names[2]) {
    int count = 0;
    if (gate) {
        names[count] = "gate";
        steps[count++] = (mf_step){.kind = MF_STEP_MUL, .tensor = gate};
    }
    if (residual) {
        names[count] = "residual";
        steps[count++] = (mf_step){.kind = MF_STEP_ADD, .tensor = residual};
    }
    return count;
}

/* Adds the stages and their operands. Sets k to 0 if alpha is. `negated` turns alpha's sign. */
mf_status mf_describe_epilogue(const mf_operator *op, const mf_product_options *options,
                               bool negated, const mf_result_shape *shape, mf_call *call);
