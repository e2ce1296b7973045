#include "cuda/descriptors.h"

/* cuBLASLt refuses a value of the wrong width, so each has the type that its header states. */
typedef struct attribute {
    bool wanted;
    int name;
    const void *value;
    size_t bytes;
} attribute;

static cublasStatus_t describe_operation(const mf_gemm *gemm, cublasLtMatmulDesc_t operation) {
    const mf_gemm_form *form = &gemm->form;
    const uint32_t has = form->features;
    const bool biased = form->epilogue & CUBLASLT_EPILOGUE_BIAS;
    const attribute attributes[] =
    { {form->a.operation, CUBLASLT_MATMUL_DESC_TRANSA, &form->a.operation, sizeof(int32_t)},
      {form->b.operation, CUBLASLT_MATMUL_DESC_TRANSB, &form->b.operation, sizeof(int32_t)},
      {form->epilogue != CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_MATMUL_DESC_EPILOGUE, &form->epilogue,
       sizeof(uint32_t)},
      {biased, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &gemm->bias, sizeof(void *)},
      {biased && form->bias_type != form->d.type, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
       &form->bias_type, sizeof(int32_t)},
      {has & MF_GEMM_SCALE_A, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &gemm->scale_a, sizeof(void *)},
      {has & MF_GEMM_SCALE_B, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &gemm->scale_b, sizeof(void *)},
      {has & MF_GEMM_SCALE_D, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, &gemm->scale_d, sizeof(void *)},
      {has & MF_GEMM_AMAX, CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, &gemm->amax, sizeof(void *)},
      {has & MF_GEMM_FAST_SUMS, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &(int8_t){1}, sizeof(int8_t)},
#if MF_GEMM_HAS_SCALE_VECTORS
      {has & MF_GEMM_SCALE_VECTORS, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
       &(int32_t){CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F}, sizeof(int32_t)},
      {has & MF_GEMM_SCALE_VECTORS, CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
       &(int32_t){CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F}, sizeof(int32_t)},
#endif
    };
    cublasStatus_t status = cublasLtMatmulDescInit(operation, form->compute, form->scale_type);
    for (const attribute *next = attributes; !status && next < attributes + MF_COUNT(attributes);
         next++)
        if (next->wanted)
            status = cublasLtMatmulDescSetAttribute(
                operation, (cublasLtMatmulDescAttributes_t)next->name, next->value, next->bytes);
    return status;
}

/* `rows` and `columns` are those of op(matrix). */
static cublasStatus_t describe_layout(const mf_gemm_matrix *matrix, int64_t rows, int64_t columns,
                                      int64_t batch, cublasLtMatrixLayout_t layout) {
    if (matrix->operation != CUBLAS_OP_N) mf_swap(&rows, &columns);
    cublasStatus_t status = cublasLtMatrixLayoutInit(layout, matrix->type, (uint64_t)rows,
                                                     (uint64_t)columns, matrix->ld);
    if (status || batch == 1) return status;
    status = cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                              &(int32_t){(int32_t)batch}, sizeof(int32_t));
    if (status) return status;
    return cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                            &matrix->stride, sizeof(int64_t));
}

/* Left alone, the search assumes 256-byte alignment, no workspace, and that narrow sums will do. */
static cublasStatus_t describe_preference(const mf_gemm_form *form,
                                          cublasLtMatmulPreference_t preference) {
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        int64_t value;
    } words[] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, form->a.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, form->b.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, form->c.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, form->d.alignment},
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, form->features & MF_GEMM_NARROW_SUMS
                                                         ? CUBLASLT_REDUCTION_SCHEME_MASK
                                                         : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
    };
    cublasStatus_t status = cublasLtMatmulPreferenceInit(preference);
    for (int i = 0; !status && i < MF_COUNT(words); i++)
        status = cublasLtMatmulPreferenceSetAttribute(
            preference, words[i].name, &(uint32_t){(uint32_t)words[i].value}, sizeof(uint32_t));
    if (status) return status;
    return cublasLtMatmulPreferenceSetAttribute(
        preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &(uint64_t){MF_GEMM_WORKSPACE_BYTES},
        sizeof(uint64_t));
}

cublasStatus_t mf_lt_describe_call(const mf_gemm *gemm, mf_lt_descriptors *descriptors) {
    const mf_gemm_form *form = &gemm->form;
    cublasStatus_t status = describe_operation(gemm, &descriptors->operation);
    if (!status) status = describe_layout(&form->a, form->m, form->k, form->batch, &descriptors->a);
    if (!status) status = describe_layout(&form->b, form->k, form->n, form->batch, &descriptors->b);
    if (!status) status = describe_layout(&form->c, form->m, form->n, form->batch, &descriptors->c);
    if (!status) status = describe_layout(&form->d, form->m, form->n, form->batch, &descriptors->d);
    return status;
}

cublasStatus_t mf_lt_describe(const mf_gemm *gemm, mf_lt_descriptors *descriptors) {
    cublasStatus_t status = mf_lt_describe_call(gemm, descriptors);
    return status ? status : describe_preference(&gemm->form, &descriptors->preference);
}
