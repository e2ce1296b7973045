/* The one product that every call of cuBLAS and cuBLASLt comes down to. */
#include "internal.h"
#include "support/types.h"

#include <math.h>
#include <stdlib.h>

typedef struct value {
    double re, im;
} value;

static mf_dtype dtype_of(cudaDataType type) {
    switch (type) {
    case CUDA_R_16F: return MF_F16;
    case CUDA_R_16BF: return MF_BF16;
    case CUDA_R_32F: return MF_F32;
    case CUDA_R_64F: return MF_F64;
    case CUDA_C_32F: return MF_C64;
    case CUDA_C_64F: return MF_C128;
    case CUDA_R_8I: return MF_I8;
    case CUDA_R_32I: return MF_I32;
    case CUDA_R_8F_E4M3: return MF_F8_E4M3FN;
    case CUDA_R_8F_E5M2: return MF_F8_E5M2;
    default: return MF_DTYPE_NONE;
    }
}

int size_of(cudaDataType type) { return dtype_of(type) ? type_of(dtype_of(type))->size : 0; }

int scale_type_for(const product *p, cublasComputeType_t compute) {
    cudaDataType a = p->a.type, d = p->d.type;
    if (p->b.type != a) return -1;
    bool single = a == d && (a == CUDA_R_32F || a == CUDA_C_32F);
    switch (compute) {
    case CUBLAS_COMPUTE_32F:
        if (is_half(a) && (d == a || d == CUDA_R_32F)) return CUDA_R_32F;
        if (a == CUDA_R_8I && d == CUDA_R_32F) return CUDA_R_32F;
        return single ? (int)a : -1;
    case CUBLAS_COMPUTE_32F_FAST_TF32: return single ? (int)a : -1;
    case CUBLAS_COMPUTE_64F: return a == d && (a == CUDA_R_64F || a == CUDA_C_64F) ? (int)a : -1;
    case CUBLAS_COMPUTE_32I: return a == CUDA_R_8I && d == CUDA_R_32I ? CUDA_R_32I : -1;
    default: return -1;
    }
}

static bool check_shape(const product *p, const char *name, const matrix *x) {
    if (x->rows < 0 || x->columns < 0 || x->batch_step < 0)
        return refuse("%s needs no negative size or stride in %s", p->function, name);
    return (x->ld >= x->rows && x->ld >= 1) ||
           refuse("%s needs a leading dimension of at least max(1, %ld) in %s, not %ld",
                  p->function, x->rows, name, x->ld);
}

/* Whether the matrices of a batch lie apart, one after another or with their columns in turn. */
static bool is_disjoint(const matrix *x, int64_t batch) {
    return batch <= 1 || x->batch_step >= (x->columns - 1) * x->ld + x->rows ||
           (x->batch_step >= x->rows && x->ld >= (batch - 1) * x->batch_step + x->rows);
}

bool check_shapes(const product *p) {
    bool a_plain = p->a_operation == CUBLAS_OP_N, b_plain = p->b_operation == CUBLAS_OP_N;
    return require(p->a_operation <= CUBLAS_OP_C && p->b_operation <= CUBLAS_OP_C, p->function,
                   "operations N, T or C") &&
           check_shape(p, "A", &p->a) && check_shape(p, "B", &p->b) && check_shape(p, "C", &p->c) &&
           check_shape(p, "D", &p->d) &&
           require((a_plain ? p->a.rows : p->a.columns) == p->d.rows &&
                       (b_plain ? p->b.columns : p->b.rows) == p->d.columns &&
                       (b_plain ? p->b.rows : p->b.columns) == depth_of(p) &&
                       p->c.rows == p->d.rows && p->c.columns == p->d.columns && p->batch >= 0,
                   p->function, "sizes that agree") &&
           require(is_disjoint(&p->d, p->batch), p->function, "disjoint output matrices");
}

static char *element_of(const matrix *x, int64_t index, int64_t row, int64_t column) {
    return (char *)x->data +
           (index * x->batch_step + row * x->row_step + column * x->ld) * size_of(x->type);
}

/* A vector with a negative increment has its first element at the top of its memory. */
static const char *lowest_of(const matrix *x) {
    return element_of(x, 0, x->row_step < 0 ? x->rows - 1 : 0, 0);
}

static int64_t bytes_of(const matrix *x, int64_t batch) {
    if (!x->rows || !x->columns || !batch) return 0;
    return size_of(x->type) * ((batch - 1) * x->batch_step + (x->rows - 1) * llabs(x->row_step) +
                               (x->columns - 1) * x->ld + 1);
}

/* Kernels load a complex number as one vector. */
static bool check_operand(const product *p, const char *name, const matrix *x) {
    if (!bytes_of(x, p->batch)) return true;
    if (!x->data || !is_aligned(x->data, (size_t)size_of(x->type)))
        return refuse("%s needs %s at the address of a whole element", p->function, name);
    return check_memory(p->function, name, lowest_of(x), bytes_of(x, p->batch));
}

static bool check_input(const product *p, const char *name, const matrix *x) {
    if (!bytes_of(x, p->batch) || !bytes_of(&p->d, p->batch)) return true;
    if (!check_operand(p, name, x)) return false;
    uintptr_t input = (uintptr_t)lowest_of(x), output = (uintptr_t)lowest_of(&p->d);
    return input + bytes_of(x, p->batch) <= output || output + bytes_of(&p->d, p->batch) <= input ||
           refuse("%s needs %s apart from the output", p->function, name);
}

static bool check_addend(const product *p) {
    const matrix *c = &p->c, *d = &p->d;
    if (c->data != d->data) return check_input(p, "C", c);
    return require(c->type == d->type && c->ld == d->ld &&
                       (p->batch <= 1 || c->batch_step == d->batch_step),
                   p->function, "equal layouts where C is D");
}

static bool check_scale(const product *p, const char *name, const float *scale, int64_t count) {
    return !scale || check_input(p, name, &(matrix){scale, CUDA_R_32F, count, 1, 1, count, 0});
}

static value read_value(cudaDataType type, const char *element) {
    mf_dtype dtype = dtype_of(type);
    return (value){load(dtype, element),
                   is_complex(type) ? load(dtype, element + size_of(type) / 2) : 0};
}

static void write_value(cudaDataType type, char *element, value t) {
    const element_type *facts = type_of(dtype_of(type));
    if (is_fp8(type) && fabs(t.re) > facts->largest) t.re = copysign(facts->largest, t.re);
    store(facts->part, element, t.re);
    if (is_complex(type)) store(facts->part, element + facts->size / 2, t.im);
}

static bool is_zero(value t) { return t.re == 0 && t.im == 0; }

static value multiply_add(bool both_parts, value x, value y, value sum) {
    if (!both_parts) return (value){sum.re + x.re * y.re, 0};
    return (value){sum.re + x.re * y.re - x.im * y.im, sum.im + x.re * y.im + x.im * y.re};
}

static double as_tf32(double x) {
    int exponent = 0;
    double fraction = frexp(x, &exponent);
    return ldexp(rint(ldexp(fraction, 11)), exponent - 11);
}

/* The rows of op(a), or the columns of op(b), one after another. */
static value *unpack(const product *p, bool is_a, int64_t index) {
    const matrix *x = is_a ? &p->a : &p->b;
    cublasOperation_t operation = is_a ? p->a_operation : p->b_operation;
    bool by_rows = (operation == CUBLAS_OP_N) == is_a;
    int64_t lines = is_a ? p->d.rows : p->d.columns, k = depth_of(p);
    value *values = calloc((size_t)(lines * k + 1), sizeof *values);
    if (!values) abort();
    for (int64_t line = 0; line < lines; line++)
        for (int64_t i = 0; i < k; i++) {
            value t = read_value(x->type, by_rows ? element_of(x, index, line, i)
                                                  : element_of(x, index, i, line));
            if (operation == CUBLAS_OP_C) t.im = -t.im;
            values[line * k + i] = p->tf32 ? (value){as_tf32(t.re), as_tf32(t.im)} : t;
        }
    return values;
}

static double activate(cublasLtEpilogue_t epilogue, double x) {
    if (epilogue & CUBLASLT_EPILOGUE_RELU) return x < 0 ? 0 : x;
    if (!(epilogue & CUBLASLT_EPILOGUE_GELU)) return x;
    return 0.5 * x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
}

static void finish_element(const product *p, int64_t index, int64_t i, int64_t j, value t) {
    bool both_parts = is_complex(p->scale_type);
    value beta = read_value(p->scale_type, p->beta);
    if (p->a_scale) t.re *= p->a_scale[p->vector_scales ? i : 0];
    if (p->b_scale) t.re *= p->b_scale[p->vector_scales ? j : 0];
    t = multiply_add(both_parts, read_value(p->scale_type, p->alpha), t, (value){0, 0});
    if (!is_zero(beta))
        t = multiply_add(both_parts, beta, read_value(p->c.type, element_of(&p->c, index, i, j)),
                         t);
    if (p->epilogue & CUBLASLT_EPILOGUE_BIAS)
        t.re += read_value(p->bias.type, element_of(&p->bias, index, i, 0)).re;
    t.re = activate(p->epilogue, t.re);
    if (p->scale_type == CUDA_R_32F) t.re = (float)t.re;
    if (p->amax && (fabs(t.re) > *p->amax || isnan(t.re))) *p->amax = fabsf((float)t.re);
    if (p->d_scale) t.re = (float)t.re * *p->d_scale;
    write_value(p->d.type, element_of(&p->d, index, i, j), t);
}

/* The sums are in f64, and so exact for integers. */
static void compute_matrix(const product *p, int64_t index) {
    int64_t k = is_zero(read_value(p->scale_type, p->alpha)) ? 0 : depth_of(p);
    value *a = k ? unpack(p, true, index) : NULL, *b = k ? unpack(p, false, index) : NULL;
    bool both_parts = is_complex(p->scale_type);
    for (int64_t j = 0; j < p->d.columns; j++)
        for (int64_t i = 0; i < p->d.rows; i++) {
            value sum = {0, 0};
            for (int64_t step = 0; step < k; step++)
                sum = multiply_add(both_parts, a[i * k + step], b[j * k + step], sum);
            if (p->scale_type == CUDA_R_32I) sum.re = (int32_t)(int64_t)sum.re;
            finish_element(p, index, i, j, sum);
        }
    free(a);
    free(b);
}

static bool check_addresses(const product *p) {
    if (!check_host_scalar(p->function, p->alpha) || !check_host_scalar(p->function, p->beta))
        return false;
    value alpha = read_value(p->scale_type, p->alpha), beta = read_value(p->scale_type, p->beta);
    if (p->scale_type == CUDA_R_32I &&
        !require((alpha.re == 0 || alpha.re == 1) && (beta.re == 0 || beta.re == 1), p->function,
                 "alpha and beta of 0 or 1 for an i32 result"))
        return false;
    return check_operand(p, "the output", &p->d) && check_input(p, "A", &p->a) &&
           check_input(p, "B", &p->b) &&
           ((is_zero(beta) && p->c.data != p->d.data) || check_addend(p)) &&
           (!(p->epilogue & CUBLASLT_EPILOGUE_BIAS) || check_input(p, "the bias", &p->bias)) &&
           check_scale(p, "A's scale", p->a_scale, p->vector_scales ? p->d.rows : 1) &&
           check_scale(p, "B's scale", p->b_scale, p->vector_scales ? p->d.columns : 1) &&
           check_scale(p, "D's scale", p->d_scale, 1) && check_scale(p, "amax", p->amax, 1);
}

bool run_product(const product *p, double_call call) {
    if (!check_stream(p->function, call.stream) || !check_addresses(p)) return false;
    if (p->amax) *p->amax = 0;
    for (int64_t index = 0; index < p->batch; index++) compute_matrix(p, index);
    call.m = p->d.rows;
    call.n = p->d.columns;
    call.k = depth_of(p);
    call.batch = p->batch;
    call.a = p->a.data;
    call.b = p->b.data;
    call.c = is_zero(read_value(p->scale_type, p->beta)) ? NULL : p->c.data;
    call.d = p->d.data;
    call.a_type = p->a.type;
    call.d_type = p->d.type;
    call.a_operation = p->a_operation;
    call.b_operation = p->b_operation;
    call.epilogue = p->epilogue;
    call.tf32 = p->tf32;
    call.vector_scales = p->vector_scales;
    call.scalar_scales = !p->vector_scales && (p->a_scale || p->b_scale);
    call.d_scale = p->d_scale;
    call.amax = p->amax;
    log_call(call);
    return true;
}
