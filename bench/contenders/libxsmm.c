/* LIBXSMM 1.17 at its best: the kernel is generated ahead, and a batch is an OpenMP loop on it. */
#include "contender.h"

#include <libxsmm.h>
#include <stdlib.h>

/* Its kernels do no blocking for the caches. */
enum { MAX_MULTIPLY_ADDS = 256 * 256 * 256 };

typedef struct {
    problem p;
    libxsmm_xmmfunction kernel;
} state;

void *prepare(const problem *p) {
    if (p->type > F32 || p->after != NONE || p->b_transposed) return NULL;
    if (p->m * p->n * p->k > MAX_MULTIPLY_ADDS) return NULL;
    /* LIBXSMM is column-major, so it computes c^T = b^T a^T. */
    int rows = (int)p->n;
    int columns = (int)p->m;
    int depth = (int)p->k;
    int prefetch = LIBXSMM_PREFETCH_NONE;
    libxsmm_xmmfunction kernel;
    if (p->type == F32)
        kernel.smm = libxsmm_smmdispatch(rows, columns, depth, NULL, NULL, NULL, NULL, &(float){0},
                                         NULL, &prefetch);
    else
        kernel.dmm = libxsmm_dmmdispatch(rows, columns, depth, NULL, NULL, NULL, NULL, &(double){0},
                                         NULL, &prefetch);
    if (!kernel.xmm) return NULL;
    state *s = allocate(sizeof *s);
    *s = (state){*p, kernel};
    return s;
}

static inline void multiply(const state *s, int64_t index) {
    const problem *p = &s->p;
    int64_t scaled = index * (p->type == F64 ? 8 : 4);
    s->kernel.xmm((char *)p->b + scaled * p->n * p->k, (char *)p->a + scaled * p->m * p->k,
                  (char *)p->c + scaled * p->m * p->n);
}

void run(void *opaque) {
    const state *s = opaque;
    if (s->p.batch == 1) {
        multiply(s, 0);
        return;
    }
#pragma omp parallel for schedule(static)
    for (int64_t i = 0; i < s->p.batch; i++) multiply(s, i);
}

void release(void *opaque) { free(opaque); }
