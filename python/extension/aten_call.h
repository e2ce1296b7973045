/* A call of one of PyTorch's own operators, as its dispatcher hands it to a kernel. */
#pragma once

#include "support.h"

/* What an argument is to the library. Attention's query and key are the two factors. */
typedef enum aten_role {
    ATEN_UNKNOWN, /* a call that has such an argument is left to PyTorch */
    ATEN_OUT,     /* before the other tensors: to write it may move memory that they share */
    ATEN_LEFT,
    ATEN_RIGHT,
    ATEN_ADDEND,
    ATEN_SCALE_A,
    ATEN_SCALE_B,
    ATEN_VALUE,
    ATEN_MASK,
    ATEN_OFFSETS,
    ATEN_TENSORS, /* those before it are tensors */
    ATEN_BETA = ATEN_TENSORS,
    ATEN_ALPHA,
    ATEN_USE_GELU,
    ATEN_OUT_DTYPE,
    ATEN_FAST_ACCUM,
    ATEN_DROPOUT,
    ATEN_CAUSAL,
    ATEN_SCALE,
    ATEN_ROLES,
} aten_role;

/* `batch` products of (m, k) by (k, n). For attention, that which gives the scores. */
typedef struct aten_work {
    mf_dtype dtype;
    bool is_attention;
    bool is_grouped; /* offsets cut them, and the size that they cut is a typical one */
    bool cuts_depth; /* that is k, as in the gradient of a stack */
    bool has_dots;   /* each factor is a vector, or is contiguous along k */
    double batch, m, n, k;
} aten_work;

typedef struct aten_call {
    const struct aten_operator *row;
    PyObject *given[ATEN_ROLES]; /* borrowed; NULL for a default or None */
    mf_tensor tensors[ATEN_TENSORS];
    /* The operator's `accepts` fills in these four. */
    mf_scalar beta, alpha;
    aten_work work;
    mf_tensor result; /* its type, rank and sizes */
    mf_tensor log_sum_exp;
    mf_context context;
} aten_call;

static inline const mf_tensor *optional_tensor(const aten_call *call, aten_role role) {
    return call->given[role] ? &call->tensors[role] : NULL;
}

/* Its multiply-adds. */
static inline double count_work(const aten_work *work) {
    return work->batch * work->m * work->n * work->k;
}
