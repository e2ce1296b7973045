#include "operands.h"

#include <immintrin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 1 << 21, CHECKED_ELEMENTS = 500 };

static const struct {
    size_t bytes, result_bytes;
    double tolerance; /* of the error's norm, relative to the result's */
} types[DTYPE_COUNT] = {
    [F64] = {8, 8, 1e-12}, [F32] = {4, 4, 1e-4}, [BF16] = {2, 2, 1e-2},
    [F16] = {2, 2, 2e-3},  [I8] = {1, 4, 0},
};

/* Large arrays ask for huge pages, as NumPy's do, so that all contenders read like memory. */
void *allocate(size_t bytes) {
    size_t alignment = bytes >= (size_t)2 * HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    void *data = aligned_alloc(alignment, (bytes + alignment) / alignment * alignment);
    if (!data) fail("out of memory");
    if (alignment == HUGE_PAGE) madvise(data, bytes, MADV_HUGEPAGE);
    return data;
}

static uint32_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 32);
}

/* Fills with values from -scale to scale, or with any values of an integer type. */
static void randomize(dtype type, void *data, int64_t count, float scale) {
    for (int64_t i = 0; i < count; i++) {
        int32_t integer = (int32_t)random_bits();
        float value = (float)integer * 0x1p-31F * scale;
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        switch (type) {
        case F64: ((double *)data)[i] = value; break;
        case F32: ((float *)data)[i] = value; break;
        case BF16: ((uint16_t *)data)[i] = (uint16_t)(bits >> 16); break;
        case F16: ((uint16_t *)data)[i] = _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT); break;
        default: ((int8_t *)data)[i] = (int8_t)(integer >> 24); break;
        }
    }
}

static void *random_array(dtype type, int64_t count, float scale) {
    void *data = allocate((size_t)count * types[type].bytes);
    randomize(type, data, count, scale);
    return data;
}

static double element(dtype type, const void *data, int64_t index) {
    if (type == F64) return ((const double *)data)[index];
    if (type == F32) return ((const float *)data)[index];
    if (type == F16) return _cvtsh_ss(((const uint16_t *)data)[index]);
    if (type == I8) return ((const int8_t *)data)[index];
    uint32_t bits = (uint32_t)((const uint16_t *)data)[index] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Keeps the sums near 1, where an activation is not yet a straight line. */
static float weight_scale(const problem *p) { return 3 / sqrtf((float)p->k); }

static size_t result_bytes(const problem *p) {
    return (size_t)(p->batch * p->m * p->n) * types[p->type].result_bytes;
}

void make_operands(problem *p) {
    p->a = random_array(p->type, p->batch * p->m * p->k, 1);
    p->bias = random_array(p->type, p->n, 1);
    p->residual = random_array(p->type, p->batch * p->m * p->n, 1);
    p->c = memset(allocate(result_bytes(p)), 0xff, result_bytes(p));
    p->b = random_array(p->type, p->batch * p->n * p->k, weight_scale(p));
}

void free_operands(problem *p) {
    free(p->a);
    free(p->b);
    free(p->bias);
    free(p->residual);
    free(p->c);
    *p = (problem){0};
}

void *copy_weight(const problem *p) {
    size_t bytes = (size_t)(p->batch * p->n * p->k) * types[p->type].bytes;
    return memcpy(allocate(bytes), p->b, bytes);
}

void change_live_operands(const problem *p) {
    randomize(p->type, p->a, p->batch * p->m * p->k, 1);
    if (!p->b_constant) randomize(p->type, p->b, p->batch * p->n * p->k, weight_scale(p));
    memset(p->c, 0xff, result_bytes(p));
}

static double expected(const problem *p, int64_t index) {
    int64_t row = index / p->n;
    int64_t column = index % p->n;
    int64_t first = row / p->m * p->n * p->k + (p->b_transposed ? column * p->k : column);
    int64_t step = p->b_transposed ? 1 : p->n;
    double sum = 0;
    for (int64_t i = 0; i < p->k; i++)
        sum += element(p->type, p->a, row * p->k + i) * element(p->type, p->b, first + i * step);
    if (p->after != NONE) sum += element(p->type, p->bias, column);
    switch (p->after) {
    case BIAS_RELU: return fmax(sum, 0);
    case BIAS_GELU: return sum * 0.5 * erfc(-sum / sqrt(2));
    case BIAS_RESIDUAL: return sum + element(p->type, p->residual, index);
    default: return sum;
    }
}

bool result_is_right(const problem *p) {
    int64_t count = p->batch * p->m * p->n;
    double error = 0;
    double norm = 0;
    for (int sample = 0; sample < CHECKED_ELEMENTS; sample++) {
        int64_t index = sample ? random_bits() % count : count - 1;
        double want = expected(p, index);
        double got = p->type == I8 ? ((int32_t *)p->c)[index] : element(p->type, p->c, index);
        error += (got - want) * (got - want);
        norm += want * want;
    }
    return sqrt(error) <= types[p->type].tolerance * sqrt(norm);
}
