/* cuBLASLt. What its opaque structs hold is the double's own. */
#include "internal.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { OPERANDS = 4, MARK = 0x6d66, GRID_SIDE = 65535 };

struct cublasLtContext {
    int device;
};

typedef struct operation {
    int32_t mark, compute, scale_type, pointer_mode, a_operation, b_operation;
    uint32_t epilogue;
    int32_t bias_type, a_scale_mode, b_scale_mode;
    int8_t fast_sums;
    int64_t bias_batch_step;
    const void *bias;
    const float *a_scale, *b_scale, *d_scale;
    float *amax;
} operation;

typedef struct layout {
    int32_t mark, type, batch;
    int64_t rows, columns, ld, batch_step;
} layout;

typedef struct search_terms {
    int32_t mark;
    uint32_t reductions, alignments[OPERANDS];
    uint64_t workspace;
} search_terms;

/* What a search promised, and on what terms. */
typedef struct algorithm {
    search_terms terms;
    uint64_t problem;
    bool aligned_bias;
} algorithm;

_Static_assert(sizeof(operation) <= sizeof(cublasLtMatmulDescOpaque_t) &&
                   sizeof(layout) <= sizeof(cublasLtMatrixLayoutOpaque_t) &&
                   sizeof(search_terms) <= sizeof(cublasLtMatmulPreferenceOpaque_t) &&
                   sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t),
               "each must fit in its opaque struct");

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    if (!check_may_start(__func__)) return CUBLAS_STATUS_NOT_INITIALIZED;
    *lightHandle = malloc(sizeof **lightHandle);
    if (!*lightHandle) return CUBLAS_STATUS_ALLOC_FAILED;
    (*lightHandle)->device = current_device();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    free(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

/* Descriptors. */

static cublasStatus_t initialize(void *opaque, size_t room, const void *value, size_t size) {
    if (room < size) return CUBLAS_STATUS_ALLOC_FAILED;
    memcpy(opaque, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
    operation fresh = {.mark = MARK,
                       .compute = (int32_t)computeType,
                       .scale_type = (int32_t)scaleType,
                       .epilogue = CUBLASLT_EPILOGUE_DEFAULT,
                       .bias_type = -1};
    return initialize(matmulDesc, size, &fresh, sizeof fresh);
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
    layout fresh = {MARK, (int32_t)type, 1, (int64_t)rows, (int64_t)cols, ld, 0};
    return initialize(matLayout, size, &fresh, sizeof fresh);
}

static const search_terms default_preference = {
    MARK, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}, 0};

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size) {
    return initialize(pref, size, &default_preference, sizeof default_preference);
}

typedef struct attribute {
    int name;
    size_t offset, size;
} attribute;

#define MEMBER(type, member) offsetof(type, member), sizeof((type){0}.member)

static cublasStatus_t set(const char *function, const attribute *known, int count, void *opaque,
                          int name, const void *value, size_t size) {
    for (const attribute *each = known; each < known + count; each++)
        if (each->name == name && each->size == size) {
            memcpy((char *)opaque + each->offset, value, size);
            return CUBLAS_STATUS_SUCCESS;
        }
    refuse("%s knows no attribute %d of %zu bytes", function, name, size);
    return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    static const attribute known[] = {
        {CUBLASLT_MATMUL_DESC_POINTER_MODE, MEMBER(operation, pointer_mode)},
        {CUBLASLT_MATMUL_DESC_TRANSA, MEMBER(operation, a_operation)},
        {CUBLASLT_MATMUL_DESC_TRANSB, MEMBER(operation, b_operation)},
        {CUBLASLT_MATMUL_DESC_EPILOGUE, MEMBER(operation, epilogue)},
        {CUBLASLT_MATMUL_DESC_BIAS_POINTER, MEMBER(operation, bias)},
        {CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, MEMBER(operation, bias_batch_step)},
        {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, MEMBER(operation, bias_type)},
        {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, MEMBER(operation, a_scale)},
        {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, MEMBER(operation, b_scale)},
        {CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, MEMBER(operation, d_scale)},
        {CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, MEMBER(operation, amax)},
        {CUBLASLT_MATMUL_DESC_FAST_ACCUM, MEMBER(operation, fast_sums)},
        {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, MEMBER(operation, a_scale_mode)},
        {CUBLASLT_MATMUL_DESC_B_SCALE_MODE, MEMBER(operation, b_scale_mode)},
    };
    return set(__func__, known, MF_COUNT(known), matmulDesc, (int)attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    static const attribute known[] = {
        {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, MEMBER(layout, batch)},
        {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, MEMBER(layout, batch_step)},
    };
    return set(__func__, known, MF_COUNT(known), matLayout, (int)attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    static const attribute known[] = {
        {CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, MEMBER(search_terms, workspace)},
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, MEMBER(search_terms, reductions)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, MEMBER(search_terms, alignments[0])},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, MEMBER(search_terms, alignments[1])},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, MEMBER(search_terms, alignments[2])},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, MEMBER(search_terms, alignments[3])},
    };
    return set(__func__, known, MF_COUNT(known), pref, (int)attr, buf, sizeInBytes);
}

/* The rules. */

typedef struct request {
    operation operation;
    product product;
    matrix *operands[OPERANDS];
} request;

static bool is_tn(const product *p) {
    return p->a_operation == CUBLAS_OP_T && p->b_operation == CUBLAS_OP_N;
}

/* Whether every column of every matrix is a multiple of `bytes` from the first. */
static bool steps_by(const matrix *x, int bytes) {
    return x->ld * size_of(x->type) % bytes == 0 && x->batch_step * size_of(x->type) % bytes == 0;
}

static bool check_fp8_types(const request *r) {
    const product *p = &r->product;
    cudaDataType c = p->c.type, d = p->d.type;
    bool has_e5m2 = p->a.type == CUDA_R_8F_E5M2 || p->b.type == CUDA_R_8F_E5M2;
    return require(capability() >= 89, p->function, "capability 8.9 for FP8") &&
           require(is_fp8(p->b.type) &&
                       (p->a.type == CUDA_R_8F_E4M3 || p->b.type == CUDA_R_8F_E4M3),
                   p->function, "FP8 factors, of which one is e4m3") &&
           require(r->operation.compute == CUBLAS_COMPUTE_32F && p->scale_type == CUDA_R_32F,
                   p->function, "f32 arithmetic for FP8") &&
           require(is_fp8(d) ? is_half(c) : c == d && (is_half(d) || d == CUDA_R_32F), p->function,
                   "a C of D's type, or of 16 bits for an FP8 D") &&
           require(d != CUDA_R_8F_E5M2 || has_e5m2, p->function,
                   "an e5m2 factor for an e5m2 result") &&
           require(p->bias.type == (c == CUDA_R_16F ? c : CUDA_R_16BF), p->function,
                   "a bias in f16 with such a C, and else in bf16");
}

static bool check_fp8(const request *r) {
    const product *p = &r->product;
    const operation *o = &r->operation;
    bool whole = depth_of(p) % 16 == 0 && p->d.rows * size_of(p->c.type) % 16 == 0;
    for (int i = 0; i < OPERANDS; i++) whole &= steps_by(r->operands[i], 16);
    return check_fp8_types(r) && require(is_tn(p), p->function, "the form TN for FP8") &&
           require(whole, p->function, "FP8 sizes and steps in multiples of 16 bytes") &&
           require(is_fp8(p->d.type) || (!p->d_scale && !p->amax), p->function,
                   "an FP8 result for D's scale or amax") &&
           require(
               o->a_scale_mode == o->b_scale_mode &&
                   (p->vector_scales || o->a_scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F),
               p->function, "two scalar scales or two outer vectors") &&
           require(!p->vector_scales || (capability() == 90 && !is_fp8(p->d.type) && p->a_scale &&
                                         p->b_scale && p->batch == 1),
                   p->function, "Hopper, one wide D and both vectors for outer-vector scales") &&
           require(is_aligned(p->a_scale, 16) && is_aligned(p->b_scale, 16) &&
                       is_aligned(p->d_scale, 16),
                   p->function, "scales on 16 bytes, by a defect of 12.9 to 13.1");
}

static bool check_int8(const product *p) {
    return require(is_tn(p), p->function, "the form TN for int8") &&
           require(p->d.type == CUDA_R_32I && p->epilogue == CUBLASLT_EPILOGUE_DEFAULT, p->function,
                   "an i32 result and no epilogue for int8") &&
           require(steps_by(&p->a, 4) && steps_by(&p->b, 4) && p->c.ld % 4 == 0 &&
                       p->d.ld % 4 == 0 && p->d.rows % 4 == 0 && depth_of(p) % 4 == 0,
                   p->function, "m, k and the leading dimensions in multiples of 4 for int8");
}

static bool check_ordinary(const request *r) {
    const product *p = &r->product;
    const operation *o = &r->operation;
    return require(scale_type_for(p, (cublasComputeType_t)o->compute) == o->scale_type &&
                       p->c.type == p->d.type,
                   p->function, "types that go together") &&
           require(!p->a_scale && !p->b_scale && !p->d_scale && !p->amax && !o->fast_sums &&
                       !o->a_scale_mode && !o->b_scale_mode,
                   p->function, "FP8 factors for scales, amax or fast accumulation") &&
           require(p->bias.type == p->d.type, p->function, "a bias of D's type") &&
           require(!is_complex(p->d.type) || p->epilogue == CUBLASLT_EPILOGUE_DEFAULT, p->function,
                   "no epilogue for complex types") &&
           (p->a.type != CUDA_R_8I || check_int8(p));
}

static bool check_rules(const request *r) {
    const product *p = &r->product;
    unsigned activation = p->epilogue & ~(unsigned)CUBLASLT_EPILOGUE_BIAS;
    bool has_bias = p->epilogue & CUBLASLT_EPILOGUE_BIAS;
    bool fits = true;
    for (int i = 0; i < OPERANDS; i++) {
        const matrix *x = r->operands[i];
        fits &= x->rows > 0 && x->columns > 0 && x->columns <= INT32_MAX &&
                x->ld * size_of(x->type) <= INT32_MAX;
    }
    return require(r->operation.pointer_mode == CUBLASLT_POINTER_MODE_HOST, p->function,
                   "the host pointer mode") &&
           require(activation == (has_bias ? 0 : CUBLASLT_EPILOGUE_DEFAULT) ||
                       activation == CUBLASLT_EPILOGUE_RELU || activation == CUBLASLT_EPILOGUE_GELU,
                   p->function, "a known epilogue") &&
           require(!has_bias || p->bias.data, p->function, "the bias pointer, even to search") &&
           check_shapes(p) &&
           require(fits, p->function, "sizes, and leading dimensions in bytes, from 1 to 2^31") &&
           (is_fp8(p->a.type) ? check_fp8(r) : check_ordinary(r));
}

static cudaDataType default_bias_type(const product *p) {
    if (!is_fp8(p->a.type)) return p->d.type;
    return p->c.type == CUDA_R_16F ? CUDA_R_16F : CUDA_R_16BF;
}

static bool read_request(request *r, const char *function, cublasLtHandle_t handle,
                         cublasLtMatmulDesc_t description,
                         const cublasLtMatrixLayout_t layouts[OPERANDS]) {
    product *p = &r->product;
    *r = (request){.operands = {&p->a, &p->b, &p->c, &p->d}};
    memcpy(&r->operation, description, sizeof r->operation);
    const operation *o = &r->operation;
    bool valid = o->mark == MARK;
    for (int i = 0; i < OPERANDS; i++) {
        layout l;
        memcpy(&l, layouts[i], sizeof l);
        *r->operands[i] = (matrix){NULL, (cudaDataType)l.type,          l.rows, l.columns, 1,
                                   l.ld, l.batch > 1 ? l.batch_step : 0};
        valid &= l.mark == MARK && l.batch > 0 && (i == 0 || l.batch == p->batch);
        p->batch = l.batch;
    }
    p->function = function;
    p->a_operation = (cublasOperation_t)o->a_operation;
    p->b_operation = (cublasOperation_t)o->b_operation;
    p->scale_type = (cudaDataType)o->scale_type;
    p->tf32 = o->compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    p->epilogue = (cublasLtEpilogue_t)o->epilogue;
    cudaDataType bias_type = o->bias_type < 0 ? default_bias_type(p) : (cudaDataType)o->bias_type;
    p->bias = (matrix){o->bias, bias_type, p->d.rows, 1, 1, p->d.rows, o->bias_batch_step};
    p->vector_scales = o->a_scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    p->a_scale = o->a_scale;
    p->b_scale = o->b_scale;
    p->d_scale = o->d_scale;
    p->amax = o->amax;
    return require(valid, function, "initialised descriptors with one batch count") &&
           require(handle->device == current_device(), function,
                   "a handle of the current device") &&
           check_rules(r);
}

static uint64_t mix(uint64_t hash, const int64_t *words, int count) {
    for (int i = 0; i < count; i++) hash = (hash ^ hash >> 29 ^ (uint64_t)words[i]) * 0x100000001b3;
    return hash;
}

/* Of all that an algorithm may depend on, so that a cache with too short a key shows. */
static uint64_t hash_of(const request *r) {
    const product *p = &r->product;
    const operation *o = &r->operation;
    const int64_t words[] = {capability(), o->compute,      o->a_operation, o->b_operation,
                             o->epilogue,  o->a_scale_mode, o->fast_sums,   p->bias.type,
                             p->batch,     !o->amax,        !o->d_scale};
    uint64_t hash = mix(1, words, MF_COUNT(words));
    for (int i = 0; i < OPERANDS; i++) {
        const matrix *x = r->operands[i];
        hash = mix(hash, (int64_t[]){x->type, x->rows, x->columns, x->ld, x->batch_step}, 5);
    }
    return hash;
}

/* The calls. */

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    request r;
    algorithm found = {0};
    memcpy(&found.terms, preference, sizeof found.terms);
    if (!read_request(&r, __func__, lightHandle, operationDesc,
                      (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}) ||
        !require(found.terms.mark == MARK && requestedAlgoCount > 0, __func__,
                 "an initialised preference, and room for a result"))
        return CUBLAS_STATUS_INVALID_VALUE;
    log_call((double_call){.kind = DOUBLE_HEURISTIC, .bytes = found.terms.workspace});

    /* Like the real search, it wants some workspace, and only for long sums. */
    uint64_t wanted = depth_of(&r.product) > 32 ? 1 << 15 : 0;
    if (wanted < found.terms.workspace) found.terms.workspace = wanted;
    found.problem = hash_of(&r);
    found.aligned_bias = is_aligned(r.operation.bias, 16);
    int64_t failure = setting(DOUBLE_NO_ALGORITHM);
    *returnAlgoCount = failure != DOUBLE_BY_COUNT;
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){
        .workspaceSize = found.terms.workspace,
        .state = failure == DOUBLE_BY_STATE ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS};
    if (!failure || failure == DOUBLE_BY_MATMUL)
        memcpy(&heuristicResultsArray[0].algo, &found, sizeof found);
    return failure == DOUBLE_BY_STATUS ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

static bool check_algorithm(const request *r, const algorithm *chosen, size_t workspace) {
    const product *p = &r->product;
    size_t least = is_fp8(p->a.type) ? 16 : p->a.type == CUDA_R_8I ? 4 : 1;
    if (!require(chosen->terms.mark == MARK && chosen->problem == hash_of(r), p->function,
                 "an algorithm that was found for this problem"))
        return false;
    for (int i = 0; i < OPERANDS; i++) {
        size_t told = chosen->terms.alignments[i];
        if (!told || told & (told - 1) || told < least || !is_aligned(r->operands[i]->data, told))
            return refuse("%s needs %c on the %zu bytes that the search was told, and on %zu",
                          p->function, "ABCD"[i], told, least);
    }
    return require(!chosen->aligned_bias || is_aligned(p->bias.data, 16), p->function,
                   "a bias as aligned as the one that the search saw") &&
           require(workspace >= chosen->terms.workspace, p->function,
                   "the workspace that the search asked for") &&
           require(!is_fp8(p->d.type) || (p->c.data && p->c.data != p->d.data), p->function,
                   "a C that is neither NULL nor D, for an FP8 D");
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    request r;
    if (!read_request(&r, __func__, lightHandle, computeDesc,
                      (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}))
        return CUBLAS_STATUS_INVALID_VALUE;
    product *p = &r.product;
    p->a.data = A;
    p->b.data = B;
    p->c.data = C;
    p->d.data = D;
    p->alpha = alpha;
    p->beta = beta;
    algorithm chosen = {default_preference, hash_of(&r), false};
    if (algo) memcpy(&chosen, algo, sizeof chosen);
    if (!check_algorithm(&r, &chosen, workspaceSizeInBytes) ||
        !use_workspace(__func__, workspace, workspaceSizeInBytes, stream))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (setting(DOUBLE_NO_ALGORITHM)) return CUBLAS_STATUS_NOT_SUPPORTED;
    cublasStatus_t status = next_lt_status();
    if (status) return status;
    /* Real kernels have failed on sizes past a grid's, which may take several launches. */
    if (p->d.columns > GRID_SIDE || p->batch > GRID_SIDE) {
        p->batch = p->d.columns = 1;
        (void)run_product(p, (double_call){.kind = DOUBLE_FAILURE, .stream = stream});
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    double_call call = {.kind = DOUBLE_LT_MATMUL,
                        .stream = stream,
                        .narrow_sums = chosen.terms.reductions &
                                       ~(uint32_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
                        .fast_sums = r.operation.fast_sums,
                        .bytes = workspaceSizeInBytes};
    return run_product(p, call) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}
