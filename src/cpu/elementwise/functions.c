/* Functions of one, two or three elements, in f64 or i64. */
#include "cpu/elementwise/loops.h"

#include <math.h>

typedef struct function_job {
    const mf_kernel_set *set;
    mf_function op;
    mf_dtype common;
    int input_count;
    bool whole; /* the arithmetic is in i64 */
} function_job;

static double apply_real(mf_function op, double x, double y) {
    switch (op) {
    case MF_FUNCTION_EXP: return exp(x);
    case MF_FUNCTION_LOG: return log(x);
    case MF_FUNCTION_ERF: return erf(x);
    case MF_FUNCTION_RSQRT: return 1 / sqrt(x);
    case MF_FUNCTION_SIN: return sin(x);
    case MF_FUNCTION_COS: return cos(x);
    case MF_FUNCTION_POW: return pow(x, y);
    case MF_FUNCTION_MINIMUM: return x < y || isnan(x) ? x : y;
    case MF_FUNCTION_MAXIMUM: return x > y || isnan(x) ? x : y;
    case MF_FUNCTION_EQUAL: return x == y;
    case MF_FUNCTION_NOT_EQUAL: return x != y;
    case MF_FUNCTION_LESS: return x < y;
    default: return x <= y;
    }
}

/* It wraps. As in PyTorch, a negative power is the whole part of the true one. */
static uint64_t whole_power(mf_wide base, mf_wide exponent, bool is_signed) {
    if (is_signed && exponent.integer < 0 && base.integer != 1 && base.integer != -1) return 0;
    uint64_t result = 1;
    for (; exponent.bits; exponent.bits >>= 1, base.bits *= base.bits)
        if (exponent.bits & 1) result *= base.bits;
    return result;
}

static uint64_t apply_whole(const function_job *job, mf_wide x, mf_wide y) {
    bool is_signed = job->common != MF_U64;
    bool less = is_signed ? x.integer < y.integer : x.bits < y.bits;
    switch (job->op) {
    case MF_FUNCTION_POW: return whole_power(x, y, is_signed);
    case MF_FUNCTION_MINIMUM: return less ? x.bits : y.bits;
    case MF_FUNCTION_MAXIMUM: return less ? y.bits : x.bits;
    case MF_FUNCTION_EQUAL: return x.bits == y.bits;
    case MF_FUNCTION_NOT_EQUAL: return x.bits != y.bits;
    case MF_FUNCTION_LESS: return less;
    default: return less || x.bits == y.bits;
    }
}

/* An exponent is not rounded, since in bf16 it would be another number. */
static void read_input(const function_job *job, const mf_chunk *chunk, int input, mf_wide *values) {
    bool condition = job->op == MF_FUNCTION_WHERE && input == 0;
    mf_matrix from = chunk->operands[MF_SOURCE + input];
    mf_wide room[MF_WIDE_RUN];
    if (from.dtype != job->common && !condition && job->op > MF_FUNCTION_POW) {
        mf_matrix rounded = mf_dense_matrix((char *)room, 0, job->common);
        mf_convert(job->set, &rounded, &from, 1, chunk->columns);
        from = rounded;
    }
    mf_matrix to = mf_wide_row(values, job->whole || condition);
    mf_convert(job->set, &to, &from, 1, chunk->columns);
}

static void visit(void *argument, mf_cursor *cursor, int member) {
    (void)member;
    const function_job *job = argument;
    mf_wide values[3][MF_WIDE_RUN] = {0};
    mf_wide *x = values[0];
    const mf_wide *y = values[job->input_count > 1];
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        for (int i = 0; i < job->input_count; i++) read_input(job, &chunk, i, values[i]);
        for (int64_t j = 0; j < chunk.columns; j++) {
            if (job->op == MF_FUNCTION_WHERE)
                x[j] = x[j].bits ? y[j] : values[2][j];
            else if (job->whole)
                x[j].bits = apply_whole(job, x[j], y[j]);
            else
                x[j].real = apply_real(job->op, x[j].real, y[j].real);
        }
        mf_matrix results = mf_wide_row(x, job->whole);
        mf_convert(job->set, &chunk.operands[MF_TARGET], &results, 1, chunk.columns);
    }
}

void mf_loop_function(const mf_context *context, mf_function op, mf_dtype common,
                      const mf_tensor *out, int input_count, const mf_tensor *const inputs[]) {
    function_job job = {mf_cpu_kernel_set(context, MF_ISA_BEST), op, common, input_count,
                        mf_is_integer(common) && op >= MF_FUNCTION_POW};
    const mf_tensor *tensors[] = {out, inputs[0], inputs[1], inputs[2]};
    mf_visit_runs(context, out, 1 + input_count, tensors, op <= MF_FUNCTION_POW ? 40 : 5, visit,
                  &job);
}
