/* A graph's functions, as pointwise work. f32 has a vector kernel, and other types plain loops. */
#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/elementwise.h"
#include "cpu/platform/sets.h"
#include "kernels/selections.h"

#include <math.h>

MF_DEFINE_SELECTIONS(select_reals, double)
MF_DEFINE_SELECTIONS(select_bytes, uint8_t)
MF_DEFINE_SELECTIONS(select_words, int32_t)
MF_DEFINE_SELECTIONS(select_signed, int64_t)
MF_DEFINE_SELECTIONS(select_unsigned, uint64_t)

static void compute_reals(mf_function function, void *to, const double *t, const double *x,
                          const double *y, int64_t columns) {
    switch (function) {
        MF_EACH_SELECTION(MF_CASE) select_reals(function, to, t, x, y, columns);
        break;
    case MF_FUNCTION_EXP: MF_FILL_ROW(double, exp(a));
    case MF_FUNCTION_LOG: MF_FILL_ROW(double, log(a));
    case MF_FUNCTION_ERF: MF_FILL_ROW(double, erf(a));
    case MF_FUNCTION_RSQRT: MF_FILL_ROW(double, 1 / sqrt(a));
    case MF_FUNCTION_SIN: MF_FILL_ROW(double, sin(a));
    case MF_FUNCTION_COS: MF_FILL_ROW(double, cos(a));
    case MF_FUNCTION_POW: MF_FILL_ROW(double, pow(a, b));
    }
}

/* It wraps. As in PyTorch, a negative power is the whole part of the true one. */
static uint64_t whole_power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_signed && exponent >> 63 && base != 1 && base != UINT64_MAX) return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

void mf_plain_function(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                       const mf_matrix *operands, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        void *target = mf_row_of(to, r);
        const void *t = mf_row_of(from, r);
        const void *x = mf_row_of(&operands[0], r);
        const void *y = mf_row_of(&operands[1], r);
        if (from->dtype == MF_F64)
            compute_reals(stage->function, target, t, x, y, columns);
        else if (stage->function == MF_FUNCTION_POW)
            for (int64_t j = 0; j < columns; j++)
                ((uint64_t *)target)[j] = whole_power(
                    ((const uint64_t *)t)[j], ((const uint64_t *)x)[j], stage->common != MF_U64);
        else if (stage->common == MF_U8)
            select_bytes(stage->function, target, t, x, y, columns);
        else if (stage->common == MF_I32)
            select_words(stage->function, target, t, x, y, columns);
        else if (stage->common == MF_U64)
            select_unsigned(stage->function, target, t, x, y, columns);
        else
            select_signed(stage->function, target, t, x, y, columns);
    }
}

/* As in PyTorch, one exponent from -2 to 3 makes a few products or quotients, which are faster. */
static void spell_out_power(const mf_context *context, mf_pointwise *problem,
                            const mf_tensor *tensors[3]) {
    static const int8_t unit = 1;
    static const mf_tensor one = {.data = (void *)&unit, .dtype = MF_I8};
    const mf_tensor *given = tensors[2];
    if (mf_element_count(given) != 1) return;
    double exponent = 0;
    mf_convert(mf_cpu_kernel_set(context, MF_ISA_BEST),
               &(mf_matrix){(char *)&exponent, 0, sizeof exponent, MF_F64, 0},
               &(mf_matrix){given->data, 0, 0, given->dtype, mf_value_flags(given)}, 1, 1);
    bool whole = mf_is_integer(problem->math);
    if (exponent != trunc(exponent) || exponent > 3 || exponent < (whole ? 0 : -2)) return;
    tensors[2] = tensors[MF_SOURCE];
    if (exponent <= 0) tensors[MF_SOURCE] = &one;
    mf_stage stage = {exponent > 0 ? MF_STAGE_MULTIPLY : MF_STAGE_DIVIDE, .operand = 2};
    problem->stage_count = (int)(exponent > 0 ? exponent - 1 : -exponent);
    problem->stages[0] = problem->stages[1] = stage;
}

void mf_cpu_function(const mf_context *context, mf_function function, mf_dtype common,
                     const mf_tensor *out, int input_count, const mf_tensor *const inputs[]) {
    mf_dtype dtype = mf_compares(function) ? common : out->dtype;
    mf_pointwise problem;
    problem.math = mf_is_integer(dtype) ? MF_I64 : mf_types[dtype].accumulator;
    if (!mf_is_computed(function) && (dtype == MF_U8 || dtype == MF_I32)) problem.math = dtype;
    problem.stage_count = 1;
    problem.stages[0] =
        (mf_stage){MF_STAGE_FUNCTION, .operand = input_count > 1 ? 2 : 0,
                   .second = input_count > 2 ? 3 : 0, .function = function, .common = common};
    const mf_tensor *tensors[4] = {out};
    for (int i = 0; i < input_count; i++) tensors[MF_SOURCE + i] = inputs[i];
    if (function == MF_FUNCTION_POW && input_count == 2)
        spell_out_power(context, &problem, tensors);
    char *data[4];
    mf_bind_tensors(&problem.iteration, data, 1 + input_count, tensors);
    mf_cpu_pointwise(context, &problem, data);
}
