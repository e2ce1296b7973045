/* Small products, matrices by vectors and dots through CBLAS, on one thread and from the caches.
 * Usage: blas LIBMATFUSE_BLAS PEER...
 *
 * The data are small integers, so every library must give the first one's result exactly. */
#include "clock.h"
#include "record.h"

#include <dlfcn.h>
#include <matfuse/cblas.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { ROUNDS = 41, MOST_LIBRARIES = 4, REALS = 200000 };
static const double TURN_SECONDS = 0.001;

typedef struct operands {
    _Alignas(64) double a[REALS], b[REALS], c[REALS];
    float narrow_a[REALS], narrow_b[REALS];
} operands;

static operands data;
static const double one[2] = {1, 0}, zero[2] = {0, 0};

/* `form` is a vector's step, or whether a matrix is transposed. */
typedef void caller(void *routine, int n, int form);

#define AS(name) ((__typeof__(name) *)routine)

static CBLAS_TRANSPOSE form_of(int transposed) { return transposed ? CblasTrans : CblasNoTrans; }

static void ddot(void *routine, int n, int step) {
    data.c[0] = AS(cblas_ddot)(n, data.a, step, data.b, step);
}

static void zdotc(void *routine, int n, int step) {
    AS(cblas_zdotc_sub)(n, data.a, step, data.b, step, data.c);
}

static void dgemv(void *routine, int n, int form) {
    AS(cblas_dgemv)(CblasColMajor, form_of(form), n, n, 1, data.a, n, data.b, 1, 0, data.c, 1);
}

static void zgemv(void *routine, int n, int form) {
    AS(cblas_zgemv)(CblasColMajor, form_of(form), n, n, one, data.a, n, data.b, 1, zero, data.c, 1);
}

static void sgemm(void *routine, int n, int form) {
    __typeof__(cblas_sgemm) *gemm = routine;
    gemm(CblasRowMajor, CblasNoTrans, form_of(form), n, n, n, 1, data.narrow_a, n, data.narrow_b, n,
         0, (float *)data.c, n);
}

static void dgemm(void *routine, int n, int form) {
    __typeof__(cblas_dgemm) *gemm = routine;
    gemm(CblasRowMajor, CblasNoTrans, form_of(form), n, n, n, 1, data.a, n, data.b, n, 0, data.c,
         n);
}

static void dsyrk(void *routine, int n, int form) {
    AS(cblas_dsyrk)(CblasRowMajor, CblasUpper, form_of(form), n, n, 1, data.a, n, 0, data.c, n);
}

typedef struct blas_case {
    const char *label, *symbol;
    caller *call;
    int n, form;
} blas_case;

static const blas_case cases[] = {
    {"ddot 16", "cblas_ddot", ddot, 16, 1},
    {"ddot 1,000", "cblas_ddot", ddot, 1000, 1},
    {"ddot 1,000, step 2", "cblas_ddot", ddot, 1000, 2},
    {"ddot 50,000", "cblas_ddot", ddot, 50000, 1},
    {"zdotc 1,000", "cblas_zdotc_sub", zdotc, 1000, 1},
    {"dgemv 16 n", "cblas_dgemv", dgemv, 16, 0},
    {"dgemv 16 t", "cblas_dgemv", dgemv, 16, 1},
    {"dgemv 300 n", "cblas_dgemv", dgemv, 300, 0},
    {"dgemv 300 t", "cblas_dgemv", dgemv, 300, 1},
    {"zgemv 300 n", "cblas_zgemv", zgemv, 300, 0},
    {"zgemv 300 t", "cblas_zgemv", zgemv, 300, 1},
    {"dgemm 8 nn", "cblas_dgemm", dgemm, 8, 0},
    {"dgemm 23 nn", "cblas_dgemm", dgemm, 23, 0},
    {"sgemm 16 nn", "cblas_sgemm", sgemm, 16, 0},
    {"sgemm 32 nt", "cblas_sgemm", sgemm, 32, 1},
    {"sgemm 64 nn", "cblas_sgemm", sgemm, 64, 0},
    {"sgemm 100 nn", "cblas_sgemm", sgemm, 100, 0},
    {"dsyrk 8 t", "cblas_dsyrk", dsyrk, 8, 1},
    {"dsyrk 64 n", "cblas_dsyrk", dsyrk, 64, 0},
    {"dsyrk 300 t", "cblas_dsyrk", dsyrk, 300, 1},
};

static void require(bool passed, const char *culprit, const char *message) {
    if (passed) return;
    fprintf(stderr, "%s: %s\n", culprit, message);
    exit(EXIT_FAILURE);
}

static double seconds_a_call(const blas_case *c, void *routine, int calls) {
    double start = now();
    for (int i = 0; i < calls; i++) c->call(routine, c->n, c->form);
    return (now() - start) / calls;
}

static void compare(const blas_case *c, void *const *libraries, char *const *paths, int count) {
    static double first[REALS];
    void *routines[MOST_LIBRARIES] = {0};
    for (int i = 0; i < count; i++) {
        routines[i] = dlsym(libraries[i], c->symbol);
        require(routines[i], c->symbol, "a library lacks it");
        for (int j = 0; j < REALS; j++) data.c[j] = 0.5;
        c->call(routines[i], c->n, c->form);
        if (i == 0) memcpy(first, data.c, sizeof first);
        for (int j = 0; j < REALS; j++)
            require(data.c[j] == first[j], c->label, "the results differ");
    }
    int calls = 1 + (int)(TURN_SECONDS / seconds_a_call(c, routines[0], 20));
    double times[MOST_LIBRARIES][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++) times[i][round] = seconds_a_call(c, routines[i], calls);
    printf("| %s |", c->label);
    for (int i = 0; i < count; i++) {
        double seconds = median(times[i], ROUNDS);
        printf(" %.0f |", 1e9 * seconds);
        record(paths[i], seconds, "%s", c->label);
    }
    printf("\n");
}

int main(int count, char **arguments) {
    require(count > 2 && count <= MOST_LIBRARIES + 1, "usage", "blas LIBMATFUSE_BLAS PEER...");
    setenv("MATFUSE_NUM_THREADS", "1", 1);
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    setenv("MKL_THREADING_LAYER", "SEQUENTIAL", 1);
    for (int i = 0; i < REALS; i++) {
        data.a[i] = data.narrow_a[i] = (float)(i % 7 - 2);
        data.b[i] = data.narrow_b[i] = (float)(i % 11 - 4);
    }
    void *libraries[MOST_LIBRARIES];
    printf("| ns a call |");
    for (int i = 1; i < count; i++) {
        libraries[i - 1] = dlopen(arguments[i], RTLD_NOW);
        require(libraries[i - 1], arguments[i], dlerror());
        printf(" %s |", arguments[i]);
    }
    printf("\n");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        compare(&cases[i], libraries, arguments + 1, count - 1);
    return EXIT_SUCCESS;
}
