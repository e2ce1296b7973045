/* Prints a hash of the bits of some seeded, fused products in reproducible mode, for each kernel
 * set that this CPU runs. tools/same-bits compares those of several builds. No expression here
 * draws two numbers, since compilers differ over their order. */
#include "core/arithmetic.h"
#include "core/compiler.h"
#include "matfuse.h"
#include "support/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CASES = 240, ACTIVATIONS = MF_RELU_FMAX, STEPS = 3 };

static void check(mf_status status) {
    if (status == MF_OK) return;
    (void)fprintf(stderr, "%s\n", mf_error_message());
    exit(1);
}

static mf_tensor draw(mf_dtype dtype, int64_t rows, int64_t columns) {
    bool by_columns = random_one_in(2);
    mf_tensor tensor;
    check(mf_empty(NULL, &tensor, dtype, MF_SHAPE(rows, columns)));
    for (int64_t i = 0; i < rows * columns; i++) {
        if (dtype == MF_F32) ((float *)tensor.data)[i] = (float)random_real();
        if (dtype == MF_F64) ((double *)tensor.data)[i] = random_real();
    }
    if (by_columns) memcpy(tensor.strides, (int64_t[]){1, rows}, 2 * sizeof(int64_t));
    return tensor;
}

static uint64_t add_case(uint64_t hash, const mf_context *context, int index) {
    random_seed((uint64_t)index);
    mf_dtype dtype = index % 2 ? MF_F64 : MF_F32;
    int64_t m = random_between(1, 30);
    int64_t n = random_between(1, 70);
    int64_t k = random_between(1, index % 7 ? 80 : 1200);
    mf_tensor a = draw(dtype, m, k);
    mf_tensor weight = draw(dtype, n, k);
    mf_tensor bias = draw(dtype, 1, n);
    mf_tensor other = draw(dtype, m, n);
    mf_tensor packed = {0};
    static const mf_pack_options forms[] = {
        {0},
        {.quantize = MF_QUANTIZE_INT4},
        {.quantize = MF_QUANTIZE_INT4, .quantize_input = MF_QUANTIZE_INT8},
        {.quantize = MF_QUANTIZE_INT8, .quantize_input = MF_QUANTIZE_INT8},
    };
    int form = random_index(2 * MF_COUNT(forms));
    if (form < MF_COUNT(forms)) check(mf_pack(context, &packed, &weight, &forms[form]));
    mf_tensor b = mf_transpose(packed.data ? &packed : &weight, 0, 1);

    mf_step steps[STEPS] = {
        {.kind = MF_STEP_ACTIVATION, .activation = (mf_activation)(1 + index / 2 % ACTIVATIONS)}};
    for (int i = 1; i < STEPS; i++) {
        steps[i].kind = (mf_step_kind)random_between(MF_STEP_ADD, MF_STEP_DIV);
        steps[i].tensor = &other;
        steps[i].scale = mf_real(random_real());
    }
    mf_product_options options = {.addend = &other, .bias = &bias, .steps = steps};
    options.alpha = mf_real(random_real());
    options.beta = mf_real(random_real());
    options.step_count = (int)random_between(1, STEPS);
    mf_tensor out = {0};
    check(mf_product(context, &out, &a, &b, &options));

    for (int64_t i = 0; i < m * n; i++) {
        double value = dtype == MF_F32 ? ((float *)out.data)[i] : ((double *)out.data)[i];
        uint64_t bits = 1; /* for any NaN */
        if (!isnan(value)) memcpy(&bits, &value, sizeof bits);
        hash = mf_mix(hash, bits);
    }
    mf_tensor *made[] = {&a, &weight, &bias, &other, &packed, &out};
    for (int i = 0; i < MF_COUNT(made); i++) mf_free(made[i]);
    return hash;
}

int main(void) {
    for (mf_isa isa = MF_ISA_PORTABLE; isa <= MF_ISA_NEON; isa++) {
        const mf_context context = {.isa = isa, .reproducible = true};
        mf_info info;
        check(mf_get_info(&context, &info));
        if (info.isa != isa) continue;
        uint64_t hash = 0;
        for (int index = 0; index < CASES; index++) hash = add_case(hash, &context, index);
        printf("%016" PRIx64 " %s\n", hash, info.kernels);
    }
    return 0;
}
