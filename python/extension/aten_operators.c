#include "aten_operators.h"

#include "torch.h"

#include <float.h>
#include <math.h>

static bool is_single_or_half(mf_dtype dtype) {
    return dtype == MF_F32 || dtype == MF_BF16 || dtype == MF_F16;
}

static bool is_fp8(mf_dtype dtype) { return dtype == MF_F8_E4M3FN || dtype == MF_F8_E5M2; }

/* The size of an axis, counted back from 1 for the last. One that is missing has size 1. */
static int64_t size_from_end(const mf_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->sizes[tensor->rank - back] : 1;
}

static bool broadcasts_to(const mf_tensor *tensor, const mf_tensor *shape) {
    for (int back = 1; back <= tensor->rank; back++) {
        int64_t size = size_from_end(tensor, back);
        if (size != 1 && size != size_from_end(shape, back)) return false;
    }
    return tensor->rank <= shape->rank;
}

/* Finds the work and the result's shape, and checks the factors' inner sizes. */
static bool describe_matrices(aten_call *call, mf_dtype result_dtype, int rank, int64_t batch) {
    const mf_tensor *left = &call->tensors[ATEN_LEFT];
    const mf_tensor *right = &call->tensors[ATEN_RIGHT];
    bool by_vector = right->rank == 1;
    int64_t m = size_from_end(left, 2);
    int64_t k = size_from_end(left, 1);
    int64_t n = by_vector ? 1 : size_from_end(right, 1);
    bool has_dots = (m == 1 || left->strides[left->rank - 1] == 1) &&
                    (n == 1 || right->strides[right->rank - 2] == 1);
    call->work = (aten_work){.dtype = left->dtype,
                             .has_dots = has_dots,
                             .batch = (double)batch,
                             .m = (double)m,
                             .n = (double)n,
                             .k = (double)k};
    call->result.dtype = result_dtype;
    call->result.rank = rank;
    int64_t *size = call->result.sizes;
    if (rank == 3) *size++ = batch;
    size[0] = m;
    size[1] = n;
    return size_from_end(right, 2 - by_vector) == k;
}

static bool describe_product(aten_call *call, mf_dtype result_dtype) {
    const aten_operator *row = call->row;
    const mf_tensor *left = &call->tensors[ATEN_LEFT];
    const mf_tensor *right = &call->tensors[ATEN_RIGHT];
    int64_t batch = size_from_end(left, 3);
    return left->rank == row->left_rank && right->rank == row->right_rank &&
           size_from_end(right, 3) == batch &&
           describe_matrices(call, result_dtype, row->result_rank, batch);
}

/* The magnitudes of `alpha` and `beta` that a type holds. PyTorch rounds, wraps or refuses others,
 * in ways that differ from one operator to the next. */
static const struct {
    double least, most;
    enum { NO_PRODUCT, NATURAL, WHOLE, REAL, COMPLEX } kind;
} scalars[] = {
    [MF_F32] = {FLT_MIN, FLT_MAX, REAL},    [MF_F64] = {DBL_MIN, DBL_MAX, REAL},
    [MF_F16] = {0x1p-14, 65504, REAL},      [MF_BF16] = {FLT_MIN, 0x1.fep127, REAL},
    [MF_C64] = {FLT_MIN, FLT_MAX, COMPLEX}, [MF_C128] = {DBL_MIN, DBL_MAX, COMPLEX},
    [MF_I8] = {1, INT8_MAX, WHOLE},         [MF_U8] = {1, UINT8_MAX, NATURAL},
    [MF_I16] = {1, INT16_MAX, WHOLE},       [MF_I32] = {1, INT32_MAX, WHOLE},
    [MF_I64] = {1, 0x1p53 - 1, WHOLE},
};

static bool accepts_plain(aten_call *call) {
    mf_dtype dtype = call->tensors[ATEN_LEFT].dtype;
    return dtype < COUNT(scalars) && scalars[dtype].kind &&
           call->tensors[ATEN_RIGHT].dtype == dtype && describe_product(call, dtype);
}

static bool read_factor(const aten_call *call, aten_role role, mf_scalar *scalar) {
    PyObject *given = call->given[role];
    *scalar = (mf_scalar){0};
    if (!given) return true;
    mf_dtype dtype = call->result.dtype;
    int kind = PyLong_CheckExact(given)      ? NATURAL
               : PyFloat_CheckExact(given)   ? REAL
               : PyComplex_CheckExact(given) ? COMPLEX
                                             : NO_PRODUCT;
    if (!kind) return false;
    Py_complex value = PyComplex_AsCComplex(given);
    if (kind == NATURAL && value.real < 0) kind = WHOLE;
    double size = hypot(value.real, value.imag);
    /* Whether an `alpha` of 0 hides a NaN depends on which of its routes PyTorch takes. */
    bool held =
        size == 0 ? role == ATEN_BETA : size >= scalars[dtype].least && size <= scalars[dtype].most;
    if (!held || kind > (int)scalars[dtype].kind) return false;
    *scalar = kind == COMPLEX                               ? mf_complex(value.real, value.imag)
              : kind == REAL || size > scalars[MF_I64].most ? mf_real(value.real)
                                                            : mf_integer((int64_t)value.real);
    return true;
}

static bool accepts_adding(aten_call *call) {
    const mf_tensor *addend = optional_tensor(call, ATEN_ADDEND);
    return addend && accepts_plain(call) && addend->dtype == call->result.dtype &&
           broadcasts_to(addend, &call->result) && read_factor(call, ATEN_BETA, &call->beta) &&
           read_factor(call, ATEN_ALPHA, &call->alpha);
}

static bool accepts_activating(aten_call *call) {
    return accepts_adding(call) && scalars[call->result.dtype].kind == REAL;
}

static bool accepts_bytes(aten_call *call) {
    mf_dtype left = call->tensors[ATEN_LEFT].dtype;
    const mf_tensor *out = optional_tensor(call, ATEN_OUT);
    if (out && (out->rank != 2 || out->strides[1] != 1 || out->strides[0] != out->sizes[1]))
        return false;
    return (left == MF_I8 || left == MF_U8) && call->tensors[ATEN_RIGHT].dtype == MF_I8 &&
           describe_product(call, MF_I32);
}

static bool is_matrix(const mf_tensor *tensor, int64_t rows, int64_t columns) {
    return tensor->rank == 2 && tensor->sizes[0] == rows && tensor->sizes[1] == columns;
}

/* PyTorch takes one scale for each factor, or one for each row and each column. */
static bool accepts_scales(const aten_call *call) {
    const mf_tensor *a = optional_tensor(call, ATEN_SCALE_A);
    const mf_tensor *b = optional_tensor(call, ATEN_SCALE_B);
    if (!a || !b || a->dtype != MF_F32 || b->dtype != MF_F32) return false;
    static const mf_tensor single = {.rank = 2, .sizes = {1, 1}};
    return (broadcasts_to(a, &single) && broadcasts_to(b, &single)) ||
           (is_matrix(a, call->result.sizes[0], 1) && is_matrix(b, 1, call->result.sizes[1]) &&
            a->strides[0] == 1 && a->strides[1] == 1 && b->strides[1] == 1);
}

static bool accepts_scaled(aten_call *call) {
    mf_dtype left = call->tensors[ATEN_LEFT].dtype;
    mf_dtype result = call->given[ATEN_OUT] ? call->tensors[ATEN_OUT].dtype : left;
    if (call->given[ATEN_OUT_DTYPE]) result = dtype_of_torch(call->given[ATEN_OUT_DTYPE]);
    const mf_tensor *bias = optional_tensor(call, ATEN_ADDEND);
    /* An e5m2 result of PyTorch's overflows where ours saturates. */
    return is_fp8(left) && is_fp8(call->tensors[ATEN_RIGHT].dtype) &&
           (is_single_or_half(result) || result == MF_F8_E4M3FN) &&
           describe_product(call, result) && accepts_scales(call) &&
           (!bias || (is_single_or_half(bias->dtype) && bias->rank == 1 &&
                      bias->sizes[0] == call->result.sizes[1]));
}

/* PyTorch takes matrices that lie by columns or else by rows, with an aligned stride. */
static bool is_grouped_factor(const mf_tensor *factor, int64_t groups) {
    if (factor->rank != 2 && (factor->rank != 3 || factor->sizes[0] != groups)) return false;
    const int64_t *sizes = &factor->sizes[factor->rank - 2];
    const int64_t *strides = &factor->strides[factor->rank - 2];
    int inner = strides[0] == 1 && strides[1] >= sizes[0] ? 0 : 1;
    return strides[inner] == 1 && strides[!inner] >= sizes[inner] &&
           strides[!inner] % (GROUPED_ALIGNMENT / (int64_t)mf_dtype_size(factor->dtype)) == 0;
}

/* Restates the work as equal groups along the size that is `cut`. They are as long as the one that
 * a row is in on average, so the large ones, which take the time, decide who is to do it. */
static bool describe_groups(aten_work *work, double *cut, const mf_tensor *offs) {
    double end = 0;
    double squares = 0;
    for (int64_t group = 0; group < offs->sizes[0]; group++) {
        int32_t next = 0;
        memcpy(&next, (const char *)offs->data + group * (int64_t)sizeof next, sizeof next);
        if (next < end || next > *cut) return false; /* PyTorch cuts as Python's slices do */
        squares += (next - end) * (next - end);
        end = next;
    }
    *cut = end ? squares / end : 1;
    work->batch = end / *cut;
    work->is_grouped = true;
    return true;
}

static bool accepts_grouped(aten_call *call) {
    const mf_tensor *left = &call->tensors[ATEN_LEFT];
    const mf_tensor *right = &call->tensors[ATEN_RIGHT];
    const mf_tensor *offs = optional_tensor(call, ATEN_OFFSETS);
    PyObject *result = call->given[ATEN_OUT_DTYPE];
    if (!is_single_or_half(left->dtype) || right->dtype != left->dtype ||
        (result && dtype_of_torch(result) != left->dtype) ||
        !offs != (left->rank == 3 && right->rank == 3) ||
        (offs && (offs->dtype != MF_I32 || offs->rank != 1 || offs->strides[0] != 1)))
        return false;
    int64_t groups = offs ? offs->sizes[0] : left->sizes[0];
    if (!is_grouped_factor(left, groups) || !is_grouped_factor(right, groups) ||
        !describe_matrices(call, left->dtype, left->rank == right->rank ? 3 : 2, groups))
        return false;
    aten_work *work = &call->work;
    work->cuts_depth = left->rank == 2 && right->rank == 2;
    double *cut = work->cuts_depth ? &work->k : left->rank == 3 ? &work->n : &work->m;
    return !offs || describe_groups(work, cut, offs);
}

/* Of (batch, heads, length, depth). PyTorch takes each last axis to be contiguous. */
static bool are_alike(const mf_tensor *tensor, const mf_tensor *query) {
    return tensor->rank == 4 && tensor->dtype == query->dtype &&
           tensor->sizes[0] == query->sizes[0] && query->sizes[1] % tensor->sizes[1] == 0 &&
           tensor->sizes[3] == query->sizes[3] &&
           (tensor->sizes[3] == 1 || tensor->strides[3] == 1);
}

static bool accepts_mask(const aten_call *call) {
    const mf_tensor *mask = optional_tensor(call, ATEN_MASK);
    if (!mask) return true;
    mf_tensor scores = call->tensors[ATEN_LEFT];
    scores.sizes[3] = call->tensors[ATEN_RIGHT].sizes[2];
    return (mask->dtype == scores.dtype || mask->dtype == MF_F32) &&
           (mask->rank == 2 || mask->rank == 4) && broadcasts_to(mask, &scores);
}

static bool accepts_attention(aten_call *call) {
    const mf_tensor *query = &call->tensors[ATEN_LEFT];
    const mf_tensor *key = &call->tensors[ATEN_RIGHT];
    const mf_tensor *value = optional_tensor(call, ATEN_VALUE);
    if (!value || !is_single_or_half(query->dtype) || !are_alike(query, query) ||
        !are_alike(key, query) || !are_alike(value, query) || key->sizes[1] != value->sizes[1] ||
        key->sizes[2] != value->sizes[2])
        return false;
    const int64_t *sizes = query->sizes;
    call->result = *query;
    call->work = (aten_work){.dtype = query->dtype,
                             .is_attention = true,
                             .batch = (double)sizes[0] * (double)sizes[1],
                             .m = (double)sizes[2],
                             .n = (double)key->sizes[2],
                             .k = (double)sizes[3]};
    PyObject *dropout = call->given[ATEN_DROPOUT];
    PyObject *scale = call->given[ATEN_SCALE];
    if (dropout && (!PyFloat_CheckExact(dropout) || PyFloat_AS_DOUBLE(dropout) != 0)) return false;
    /* PyTorch scales the causal mask too, so that a scale of 0 or less gives NaN. */
    if (scale && (!PyFloat_CheckExact(scale) || !(PyFloat_AS_DOUBLE(scale) >= FLT_MIN)))
        return false;
    call->alpha = scale ? mf_real(PyFloat_AS_DOUBLE(scale)) : (mf_scalar){0};
    return accepts_mask(call);
}

static mf_status run_plain(aten_call *call) {
    mf_tensor *tensors = call->tensors;
    return call->row->entry.plain(&call->context, &tensors[ATEN_OUT], &tensors[ATEN_LEFT],
                                  &tensors[ATEN_RIGHT]);
}

static mf_status run_with(mf_activation kind, aten_call *call) {
    mf_tensor *tensors = call->tensors;
    mf_addmm_options options = {.beta = call->beta, .alpha = call->alpha, .activation = kind};
    return call->row->entry.adding(&call->context, &tensors[ATEN_OUT], &tensors[ATEN_ADDEND],
                                   &tensors[ATEN_LEFT], &tensors[ATEN_RIGHT], &options);
}

static mf_status run_adding(aten_call *call) { return run_with(MF_ACTIVATION_NONE, call); }

static mf_status run_activating(aten_call *call) {
    return run_with(call->given[ATEN_USE_GELU] == Py_True ? MF_GELU : MF_RELU, call);
}

static mf_status run_scaled(aten_call *call) {
    mf_tensor *tensors = call->tensors;
    mf_scaled_mm_options options = {.scale_a = &tensors[ATEN_SCALE_A],
                                    .scale_b = &tensors[ATEN_SCALE_B],
                                    .bias = optional_tensor(call, ATEN_ADDEND)};
    return mf_scaled_mm(&call->context, &tensors[ATEN_OUT], &tensors[ATEN_LEFT],
                        &tensors[ATEN_RIGHT], &options);
}

static mf_status run_grouped(aten_call *call) {
    mf_tensor *tensors = call->tensors;
    mf_grouped_mm_options options = {.offs = optional_tensor(call, ATEN_OFFSETS)};
    return mf_grouped_mm(&call->context, &tensors[ATEN_OUT], &tensors[ATEN_LEFT],
                         &tensors[ATEN_RIGHT], &options);
}

/* PyTorch's backward pass finds each weight as exp(score - sum), with scores that it rounds in its
 * own way. So a query that sees no key needs a finite sum, and a huge sum must be PyTorch's own:
 * from this size on, a rounding would change a gradient by 1%. A mask's least number swallows a
 * score, however that was rounded. */
static bool suit_backward_pass(const mf_tensor *log_sum_exp, bool has_mask) {
    static const float huge = 0x1p16F;
    float *sums = log_sum_exp->data;
    bool suits = true;
    for (int64_t i = 0; i < log_sum_exp->sizes[0] * log_sum_exp->strides[0]; i++) {
        if (sums[i] == -INFINITY) sums[i] = 0;
        suits &= fabsf(sums[i]) < huge || (has_mask && sums[i] < -0x1p127F);
    }
    return suits;
}

static mf_status run_attention(aten_call *call) {
    mf_tensor *tensors = call->tensors;
    bool causal = call->given[ATEN_CAUSAL] == Py_True;
    mf_attention_options options = {.mask = optional_tensor(call, ATEN_MASK),
                                    .causal = causal ? MF_CAUSAL_UPPER_LEFT : MF_CAUSAL_NONE,
                                    .scale = call->alpha,
                                    .log_sum_exp = &call->log_sum_exp};
    mf_status status = mf_attention(&call->context, &tensors[ATEN_OUT], &tensors[ATEN_LEFT],
                                    &tensors[ATEN_RIGHT], &tensors[ATEN_VALUE], &options);
    return status == MF_OK && !suit_backward_pass(&call->log_sum_exp, options.mask) ? MF_ERROR_LIMIT
                                                                                    : status;
}

/* clang-format off */
#define PLAIN  {ATEN_LEFT, ATEN_RIGHT}
#define ADDING {ATEN_ADDEND, ATEN_LEFT, ATEN_RIGHT}

static const aten_operator operators[] = {
    {"mm",      PLAIN,  accepts_plain,  run_plain,  {.plain = mf_mm},       2, 2, 2, true, false},
    {"bmm",     PLAIN,  accepts_plain,  run_plain,  {.plain = mf_bmm},      3, 3, 3, true, false},
    {"_int_mm", PLAIN,  accepts_bytes,  run_plain,  {.plain = mf_int_mm},   2, 2, 2, false, false},
    {"addmm",   ADDING, accepts_adding, run_adding, {.adding = mf_addmm},   2, 2, 2, true, false},
    {"baddbmm", ADDING, accepts_adding, run_adding, {.adding = mf_baddbmm}, 3, 3, 3, true, false},
    {"addbmm",  ADDING, accepts_adding, run_adding, {.adding = mf_addbmm},  3, 3, 2, true, false},
    {"addmv",   ADDING, accepts_adding, run_adding, {.adding = mf_addmv},   2, 1, 1, true, false},
    {"_addmm_activation", ADDING, accepts_activating, run_activating, {.adding = mf_addmm},
     2, 2, 2, true, false},
    {"_scaled_mm",
     {ATEN_LEFT, ATEN_RIGHT, ATEN_SCALE_A, ATEN_SCALE_B, ATEN_ADDEND,
      ATEN_UNKNOWN /* scale_result, which PyTorch ignores */, ATEN_OUT_DTYPE, ATEN_FAST_ACCUM},
     accepts_scaled, run_scaled, {0}, 2, 2, 2, true, false},
    {"_grouped_mm",
     {ATEN_LEFT, ATEN_RIGHT, ATEN_OFFSETS, ATEN_UNKNOWN /* bias, which PyTorch refuses */,
      ATEN_OUT_DTYPE},
     accepts_grouped, run_grouped, .pads = true},
    {"_scaled_dot_product_flash_attention_for_cpu",
     {ATEN_LEFT, ATEN_RIGHT, ATEN_VALUE, ATEN_DROPOUT, ATEN_CAUSAL},
     accepts_attention, run_attention, {0}, 4, 4, 4, false, false},
};
/* clang-format on */

const aten_operator *find_aten_operator(const char *name) {
    for (int i = 0; i < COUNT(operators); i++)
        if (!strcmp(operators[i].name, name)) return &operators[i];
    return NULL;
}
