/* Any CBLAS, named by $BLAS_LIBRARY, with its batched and packed entry points where it has them. */
#include "contender.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, TRANSPOSE = 112, PACKED = 151, B_MATRIX = 162 };

static struct {
    void (*sgemm)(int, int, int, int, int, int, float, const float *, int, const float *, int,
                  float, float *, int);
    void (*dgemm)(int, int, int, int, int, int, double, const double *, int, const double *, int,
                  double, double *, int);
    void (*sgemv)(int, int, int, int, float, const float *, int, const float *, int, float, float *,
                  int);
    void (*dgemv)(int, int, int, int, double, const double *, int, const double *, int, double,
                  double *, int);
    void (*sgemm_batch)(int, int, int, int, int, int, float, const float *, int, int, const float *,
                        int, int, float, float *, int, int, int);
    void (*dgemm_batch)(int, int, int, int, int, int, double, const double *, int, int,
                        const double *, int, int, double, double *, int, int, int);
    size_t (*pack_size)(int, int, int, int);
    void (*pack)(int, int, int, int, int, int, float, const float *, int, float *);
    void (*compute)(int, int, int, int, int, int, const float *, int, const float *, int, float,
                    float *, int);
} cblas;

/* The problem, and the same in CBLAS's terms. */
typedef struct {
    problem p;
    int batch, m, n, k;
    int b_form, b_rows, b_columns; /* as b is stored */
    int vector_form;               /* b's form when it multiplies a single row from the left */
    float beta;
    float *packed;
} state;

__attribute__((constructor)) static void open_library(void) {
    const char *path = getenv("BLAS_LIBRARY");
    if (!path) fail("BLAS_LIBRARY is not set");
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library) fail(dlerror());
    cblas.sgemm = dlsym(library, "cblas_sgemm");
    cblas.dgemm = dlsym(library, "cblas_dgemm");
    cblas.sgemv = dlsym(library, "cblas_sgemv");
    cblas.dgemv = dlsym(library, "cblas_dgemv");
    cblas.pack_size = dlsym(library, "cblas_sgemm_pack_get_size");
    cblas.pack = dlsym(library, "cblas_sgemm_pack");
    cblas.compute = dlsym(library, "cblas_sgemm_compute");
    if (getenv("BLAS_NO_BATCH")) return;
    cblas.sgemm_batch = dlsym(library, "cblas_sgemm_batch_strided");
    cblas.dgemm_batch = dlsym(library, "cblas_dgemm_batch_strided");
}

void *prepare(const problem *p) {
    if (p->type > F32 || p->after > BIAS) return NULL;
    state *s = allocate(sizeof *s);
    *s = (state){
        .p = *p,
        .batch = (int)p->batch,
        .m = (int)p->m,
        .n = (int)p->n,
        .k = (int)p->k,
        .b_form = p->b_transposed ? TRANSPOSE : NO_TRANSPOSE,
        .b_rows = (int)(p->b_transposed ? p->n : p->k),
        .b_columns = (int)(p->b_transposed ? p->k : p->n),
        .vector_form = p->b_transposed ? NO_TRANSPOSE : TRANSPOSE,
        .beta = p->after == BIAS ? 1 : 0,
    };
    bool can_pack = cblas.pack_size && cblas.pack && cblas.compute;
    if (can_pack && p->b_constant && p->type == F32 && p->batch == 1 && p->m > 1) {
        s->packed = allocate(cblas.pack_size(B_MATRIX, s->m, s->n, s->k));
        cblas.pack(ROW_MAJOR, B_MATRIX, s->b_form, s->m, s->n, s->k, 1, p->b, s->b_columns,
                   s->packed);
    }
    return s;
}

static void multiply_f32(const state *s, const float *a, const float *b, float *c) {
    int m = s->m;
    int n = s->n;
    int k = s->k;
    if (s->packed)
        cblas.compute(ROW_MAJOR, NO_TRANSPOSE, PACKED, m, n, k, a, k, s->packed, s->b_columns,
                      s->beta, c, n);
    else if (m == 1 && s->batch == 1 && cblas.sgemv)
        cblas.sgemv(ROW_MAJOR, s->vector_form, s->b_rows, s->b_columns, 1, b, s->b_columns, a, 1,
                    s->beta, c, 1);
    else if (s->batch > 1 && cblas.sgemm_batch)
        cblas.sgemm_batch(ROW_MAJOR, NO_TRANSPOSE, s->b_form, m, n, k, 1, a, k, m * k, b,
                          s->b_columns, n * k, s->beta, c, n, m * n, s->batch);
    else
        for (int64_t i = 0; i < s->batch; i++)
            cblas.sgemm(ROW_MAJOR, NO_TRANSPOSE, s->b_form, m, n, k, 1, a + i * m * k, k,
                        b + i * n * k, s->b_columns, s->beta, c + i * m * n, n);
}

static void multiply_f64(const state *s, const double *a, const double *b, double *c) {
    int m = s->m;
    int n = s->n;
    int k = s->k;
    if (m == 1 && s->batch == 1 && cblas.dgemv)
        cblas.dgemv(ROW_MAJOR, s->vector_form, s->b_rows, s->b_columns, 1, b, s->b_columns, a, 1,
                    s->beta, c, 1);
    else if (s->batch > 1 && cblas.dgemm_batch)
        cblas.dgemm_batch(ROW_MAJOR, NO_TRANSPOSE, s->b_form, m, n, k, 1, a, k, m * k, b,
                          s->b_columns, n * k, s->beta, c, n, m * n, s->batch);
    else
        for (int64_t i = 0; i < s->batch; i++)
            cblas.dgemm(ROW_MAJOR, NO_TRANSPOSE, s->b_form, m, n, k, 1, a + i * m * k, k,
                        b + i * n * k, s->b_columns, s->beta, c + i * m * n, n);
}

void run(void *opaque) {
    const state *s = opaque;
    const problem *p = &s->p;
    if (p->after == BIAS) {
        size_t row_bytes = (size_t)p->n * (p->type == F64 ? sizeof(double) : sizeof(float));
        for (int64_t row = 0; row < p->batch * p->m; row++)
            memcpy((char *)p->c + (size_t)row * row_bytes, p->bias, row_bytes);
    }
    if (p->type == F32)
        multiply_f32(s, p->a, p->b, p->c);
    else
        multiply_f64(s, p->a, p->b, p->c);
}

void release(void *opaque) {
    state *s = opaque;
    free(s->packed);
    free(s);
}
