#include "blas/routines.h"

#include "blas/call.h"
#include "blas/triangle.h"

/* Positions among CBLAS's arguments. */
enum { LAYOUT = 1, TRANS_A, TRANS_B, M, N, K, ALPHA, A, LDA, B, LDB, BETA, C, LDC, GROUPS, SIZES };
enum { STRIDE_A = LDA + 1, STRIDE_B = LDB + 2, STRIDE_C = LDC + 3, BATCH_SIZE };
enum { GEMV_TRANS = 2, GEMV_M, GEMV_N, GEMV_ALPHA, GEMV_A, GEMV_LDA, X, INCX, GEMV_BETA, Y, INCY };
enum {
    UPLO = 2,
    SYRK_TRANS,
    SYRK_N,
    SYRK_K,
    SYRK_ALPHA,
    SYRK_A,
    SYRK_LDA,
    SYRK_BETA,
    SYRK_C,
    SYRK_LDC
};
enum { DOT_N = 2, DOT_X, DOT_Y = DOT_X + 2, DOT_RESULT = DOT_Y + 2 };

static bool is_layout(int layout) { return layout == CblasRowMajor || layout == CblasColMajor; }
static bool is_form(int form) { return form >= CblasNoTrans && form <= CblasConjNoTrans; }
static bool is_turned(int form) { return form == CblasTrans || form == CblasConjTrans; }
static bool is_by_rows(int layout, int form) {
    return (layout == CblasRowMajor) != is_turned(form);
}

/* For a matrix that has these sizes once it is in its form. An empty one may have 0, as OpenBLAS's
 * gemm allows. */
static bool is_leading_size(int leading, int layout, int form, int rows, int columns) {
    return leading >= (is_by_rows(layout, form) ? columns : rows);
}

static mf_blas_matrix matrix_of(const void *data, int leading, int layout, int form) {
    bool by_rows = is_by_rows(layout, form);
    return (mf_blas_matrix){(char *)data, by_rows ? leading : 1, by_rows ? 1 : leading, 0,
                            form >= CblasConjTrans};
}

/* As a column. With a negative step, `data` is the last element. */
static mf_blas_matrix vector_of(const void *data, mf_dtype dtype, int length, int step) {
    int64_t first = data && step < 0 && length > 0 ? (1 - (int64_t)length) * step : 0;
    return (mf_blas_matrix){
        .data = first ? (char *)data + first * mf_blas_size(dtype) : (char *)data, .row = step};
}

/* A factor that does not count is not read, and then needs no address. */
MF_INLINE void set_scalars(mf_blas_product *product, const void *alpha, const void *beta) {
    product->alpha = mf_blas_load(product->dtype, alpha);
    product->beta = mf_blas_load(product->dtype, beta);
    if (product->alpha == 0) product->k = 0;
}

MF_INLINE bool has_work(const mf_blas_product *product) {
    return product->count && product->m && product->n && (product->k || product->beta != 1);
}

/* Returns the position of the first bad argument, or 0. */
MF_INLINE int describe_gemm(mf_dtype dtype, const mf_gemm *given, int count,
                            mf_blas_product *product) {
    int layout = given->layout;
    if (!is_layout(layout)) return LAYOUT;
    if (!is_form(given->trans_a)) return TRANS_A;
    if (!is_form(given->trans_b)) return TRANS_B;
    if (given->m < 0) return M;
    if (given->n < 0) return N;
    if (given->k < 0) return K;
    if (!given->alpha) return ALPHA;
    if (!is_leading_size(given->lda, layout, given->trans_a, given->m, given->k)) return LDA;
    if (!is_leading_size(given->ldb, layout, given->trans_b, given->k, given->n)) return LDB;
    if (!given->beta) return BETA;
    if (!is_leading_size(given->ldc, layout, CblasNoTrans, given->m, given->n)) return LDC;
    *product = (mf_blas_product){dtype,
                                 count,
                                 given->m,
                                 given->n,
                                 given->k,
                                 matrix_of(given->a, given->lda, layout, given->trans_a),
                                 matrix_of(given->b, given->ldb, layout, given->trans_b),
                                 matrix_of(given->c, given->ldc, layout, CblasNoTrans),
                                 0,
                                 0};
    set_scalars(product, given->alpha, given->beta);
    return 0;
}

/* Returns one of the three positions if that matrix is needed and has no address, or else 0. */
MF_INLINE int find_null(const mf_blas_product *product, int a, int b, int c) {
    if (!has_work(product)) return 0;
    if (product->k && !product->a.data) return a;
    if (product->k && !product->b.data) return b;
    return product->c.data ? 0 : c;
}

static void refuse_gemm(const char *name, int layout, int position) {
    static const int8_t mirrors[LDB + 1] = {[M] = N, [N] = M, [LDA] = LDB, [LDB] = LDA};
    bool mirrored = layout == CblasRowMajor && position <= LDB && mirrors[position];
    mf_blas_refuse(name, position, mirrored ? mirrors[position] : position);
}

void mf_blas_gemm(const char *name, mf_dtype dtype, const mf_gemm *given) {
    mf_blas_product product;
    int bad = describe_gemm(dtype, given, 1, &product);
    if (!bad) bad = find_null(&product, A, B, C);
    if (!bad && has_work(&product) && mf_blas_multiply(&product) != MF_OK) bad = M;
    if (bad) refuse_gemm(name, given->layout, bad);
}

static int run_strided(mf_dtype dtype, const mf_gemm *given, mf_strided batch) {
    mf_blas_product product;
    int bad = describe_gemm(dtype, given, batch.count > 0 ? batch.count : 0, &product);
    if (!bad) bad = find_null(&product, A, B, C);
    if (bad) return bad + (bad > LDA) + (bad > LDB); /* a stride follows each of those */
    if (batch.a < 0) return STRIDE_A;
    if (batch.b < 0) return STRIDE_B;
    if (batch.c < 0) return STRIDE_C;
    if (batch.count < 0) return BATCH_SIZE;
    product.a.next = batch.a;
    product.b.next = batch.b;
    product.c.next = batch.c;
    mf_status status = has_work(&product) ? mf_blas_multiply(&product) : MF_OK;
    return status == MF_OK ? 0 : status == MF_ERROR_OVERLAP ? STRIDE_C : M;
}

void mf_blas_gemm_strided(const char *name, mf_dtype dtype, const mf_gemm *given,
                          mf_strided batch) {
    int bad = run_strided(dtype, given, batch);
    if (bad) refuse_gemm(name, given->layout, bad);
}

static int describe_group(mf_dtype dtype, const mf_groups *given, int i, mf_blas_product *product) {
    int64_t scalar = i * mf_blas_size(dtype);
    mf_gemm gemm = {.layout = given->layout,
                    .trans_a = given->trans_a[i],
                    .trans_b = given->trans_b[i],
                    .m = given->m[i],
                    .n = given->n[i],
                    .k = given->k[i],
                    .alpha = (const char *)given->alpha + scalar,
                    .lda = given->lda[i],
                    .ldb = given->ldb[i],
                    .beta = (const char *)given->beta + scalar,
                    .ldc = given->ldc[i]};
    int bad = describe_gemm(dtype, &gemm, given->sizes[i], product);
    return bad ? bad : given->sizes[i] < 0 ? SIZES : 0;
}

static int check_groups(mf_dtype dtype, const mf_groups *given) {
    const void *const arrays[SIZES + 1] = {[LAYOUT] = given,
                                           [TRANS_A] = given->trans_a,
                                           [TRANS_B] = given->trans_b,
                                           [M] = given->m,
                                           [N] = given->n,
                                           [K] = given->k,
                                           [ALPHA] = given->alpha,
                                           [A] = given->a,
                                           [LDA] = given->lda,
                                           [B] = given->b,
                                           [LDB] = given->ldb,
                                           [BETA] = given->beta,
                                           [C] = given->c,
                                           [LDC] = given->ldc,
                                           [GROUPS] = given,
                                           [SIZES] = given->sizes};
    if (!is_layout(given->layout)) return LAYOUT;
    if (given->count <= 0) return given->count ? GROUPS : 0;
    for (int position = LAYOUT; position <= SIZES; position++)
        if (!arrays[position]) return position;
    int bad = 0;
    for (int64_t group = 0, next = 0; group < given->count && !bad; group++) {
        mf_blas_product product;
        bad = describe_group(dtype, given, (int)group, &product);
        for (int i = 0; !bad && i < product.count; i++, next++) {
            mf_blas_place(&product, given->a[next], given->b[next], given->c[next]);
            bad = find_null(&product, A, B, C);
        }
    }
    return bad;
}

/* Every group is checked before any is written. */
void mf_blas_gemm_groups(const char *name, mf_dtype dtype, const mf_groups *given) {
    int bad = check_groups(dtype, given);
    for (int64_t group = 0, next = 0; group < given->count && !bad; next += given->sizes[group++]) {
        mf_blas_product product;
        bad = describe_group(dtype, given, (int)group, &product);
        if (!bad && has_work(&product) &&
            mf_blas_multiply_each(product, given->a + next, given->b + next, given->c + next))
            bad = M;
    }
    if (bad) refuse_gemm(name, given->layout, bad);
}

static int run_gemv(mf_dtype dtype, const mf_gemv *given) {
    if (!is_layout(given->layout)) return LAYOUT;
    if (!is_form(given->trans)) return GEMV_TRANS;
    if (given->m < 0) return GEMV_M;
    if (given->n < 0) return GEMV_N;
    if (!given->alpha) return GEMV_ALPHA;
    if (!is_leading_size(given->lda, given->layout, CblasNoTrans, given->m, given->n))
        return GEMV_LDA;
    if (!given->incx) return INCX;
    if (!given->beta) return GEMV_BETA;
    if (!given->incy) return INCY;
    if (!given->m || !given->n) return 0; /* unlike gemm, the reference then leaves y unscaled */
    int rows = is_turned(given->trans) ? given->n : given->m;
    int columns = is_turned(given->trans) ? given->m : given->n;
    mf_blas_product product = {.dtype = dtype,
                               .count = 1,
                               .m = rows,
                               .n = 1,
                               .k = columns,
                               .a = matrix_of(given->a, given->lda, given->layout, given->trans),
                               .b = vector_of(given->x, dtype, columns, given->incx),
                               .c = vector_of(given->y, dtype, rows, given->incy)};
    set_scalars(&product, given->alpha, given->beta);
    int bad = find_null(&product, GEMV_A, X, Y);
    return !bad && has_work(&product) && mf_blas_multiply(&product) != MF_OK ? GEMV_M : bad;
}

void mf_blas_gemv(const char *name, mf_dtype dtype, const mf_gemv *given) {
    int bad = run_gemv(dtype, given);
    bool mirrored = given->layout == CblasRowMajor && (bad == GEMV_M || bad == GEMV_N);
    if (bad) mf_blas_refuse(name, bad, mirrored ? GEMV_M + GEMV_N - bad : bad);
}

static int run_syrk(mf_dtype dtype, const mf_syrk *given) {
    int layout = given->layout;
    int64_t n = given->n;
    if (!is_layout(layout)) return LAYOUT;
    if (given->uplo != CblasUpper && given->uplo != CblasLower) return UPLO;
    if (!is_form(given->trans) || (mf_blas_is_complex(dtype) && given->trans >= CblasConjTrans))
        return SYRK_TRANS;
    if (n < 0) return SYRK_N;
    if (given->k < 0) return SYRK_K;
    if (!given->alpha) return SYRK_ALPHA;
    if (!is_leading_size(given->lda, layout, given->trans, given->n, given->k)) return SYRK_LDA;
    if (!given->beta) return SYRK_BETA;
    if (given->ldc < n) return SYRK_LDC;
    /* The result is symmetric, so a column-major one is the other triangle of a row-major one. */
    mf_blas_matrix a = matrix_of(given->a, given->lda, layout, given->trans);
    mf_blas_product product = {.dtype = dtype,
                               .count = 1,
                               .m = n,
                               .n = n,
                               .k = given->k,
                               .a = a,
                               .b = {.data = a.data, .row = a.column, .column = a.row},
                               .c = {.data = given->c, .row = given->ldc, .column = 1}};
    set_scalars(&product, given->alpha, given->beta);
    int bad = find_null(&product, SYRK_A, SYRK_A, SYRK_C);
    if (bad || !has_work(&product)) return bad;
    /* libmatfuse sees only the blocks, so its limit on a matrix is checked before the first. */
    const int64_t most = INT64_C(1) << 56;
    if (n * given->ldc > most || (product.k && n * a.row + product.k * a.column > most))
        return SYRK_N;
    mf_blas_multiply_triangle(&product, (given->uplo == CblasLower) == (layout == CblasRowMajor));
    return 0;
}

void mf_blas_syrk(const char *name, mf_dtype dtype, const mf_syrk *given) {
    int bad = run_syrk(dtype, given);
    if (bad) mf_blas_refuse(name, bad, bad);
}

void mf_blas_any_dot(const char *name, mf_dtype dtype, int n, const void *x, int incx,
                     const void *y, int incy, bool conjugate, void *result) {
    mf_blas_matrix left = vector_of(x, dtype, n, incx);
    mf_blas_product product = {.dtype = dtype,
                               .count = 1,
                               .m = 1,
                               .n = 1,
                               .k = n > 0 ? n : 0,
                               .a = {left.data, 0, left.row, 0, conjugate},
                               .b = vector_of(y, dtype, n, incy),
                               .c = {.data = result},
                               .alpha = 1};
    int bad = find_null(&product, DOT_X, DOT_Y, DOT_RESULT);
    if (!bad && mf_blas_multiply(&product) != MF_OK) bad = DOT_N;
    /* Both interfaces count alike here, since there is no layout. */
    if (bad) mf_blas_refuse(name, bad - mf_is_cblas(name), bad - mf_is_cblas(name));
}
