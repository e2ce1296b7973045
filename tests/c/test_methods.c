/* Pins the method and the microkernel family that products take. Every method gives a right result,
 * so no other test would notice the loss of a fast one. */
#include "ops/run.h"
#include "support/contexts.h"
#include "support/testing.h"

#include <stdio.h>
#include <string.h>

/* How a product differs from one of row-major matrices, on one thread. */
enum {
    A_BY_COLUMNS = 1,
    B_BY_COLUMNS = 2, /* as a linear layer's weight is */
    OUT_BY_COLUMNS = 4,
    PACKED = 8,
    AS_BF16 = 16 | PACKED,
    AS_INT8 = 32 | PACKED,
    AS_INT4 = 48 | PACKED,
    BIAS = 64,
    GELU = 128,
    BATCH = 256,
    TWO_THREADS = 512,
    REPRODUCIBLE = 1024,
    UNSIGNED_A = 2048,
    F32_OUT = 4096,
    INT8_INPUT = 8192,
    BLOCK_SCALES = 16384, /* which the weight keeps, if it is packed */
};

/* `path` is the method, the family and any special part of the method. It holds for each set that
 * has none of its own. */
typedef struct pinned {
    mf_dtype dtype;
    int m, n, k;
    unsigned traits;
    const char *path, *portable, *avx2, *avx512, *neon;
} pinned;

static const pinned table[] = {
    /* Small and batched */
    {MF_F32, 4, 4, 4, 0, .path = "direct f32 one-call", .avx512 = "direct f32 half one-call"},
    {MF_F32, 16, 16, 16, 0, .path = "direct f32", .avx512 = "direct f32 one-call"},
    {MF_F32, 32, 32, 32, B_BY_COLUMNS, .path = "direct f32"},
    {MF_F32, 64, 64, 64, BIAS, .path = "stationary f32", .avx2 = "direct f32",
     .avx512 = "direct f32"},
    {MF_F32, 16, 16, 16, GELU, .path = "stationary f32"},
    {MF_F64, 23, 23, 23, 0, .path = "direct f64"},
    {MF_F32, 4, 4, 4, BATCH, .path = "direct f32 along-batch",
     .avx512 = "direct f32 half along-batch"},
    {MF_F64, 3, 3, 3, BATCH, .path = "direct f64 along-batch",
     .avx512 = "direct f64 half along-batch"},
    {MF_F32, 32, 32, 32, BATCH, .path = "direct f32"},
    {MF_F32, 1, 128, 64, BATCH | B_BY_COLUMNS, .path = "direct-dots f32"},
    {MF_F32, 24, 24, 24, A_BY_COLUMNS | B_BY_COLUMNS | OUT_BY_COLUMNS,
     .path = "direct f32 transposed", .avx2 = "direct f32 transposed one-call",
     .avx512 = "direct f32 transposed one-call"},
    {MF_BF16, 4, 4, 4, BATCH, .path = "across f32", .avx512 = "across bf16-pairs"},
    {MF_BF16, 4, 4, 4, BATCH | REPRODUCIBLE, .path = "widened f32",
     .avx512 = "stationary bf16-pairs narrows"},
    {MF_I32, 2, 2, 2, BATCH | REPRODUCIBLE, .path = "across i32"},
    {MF_C64, 3, 1, 3, BATCH, .path = "across c64"},
    {MF_F32, 3, 3, 3, BATCH | B_BY_COLUMNS, .path = "across f32"},
    {MF_F16, 20, 20, 20, BATCH, .path = "widened f32"},
    {MF_BF16, 8, 8, 6, BATCH | B_BY_COLUMNS | BIAS, .path = "widened f32",
     .avx512 = "widened f32 half"},
    {MF_I8, 10, 20, 5, 0, .path = "widened i32"},
    {MF_I8, 24, 32, 40, 0, .path = "stationary byte-quads", .portable = "stationary i16-pairs",
     .neon = "stationary byte-matrices"},
    {MF_F16, 20, 20, 20, BATCH | BIAS, .path = "stationary f32",
     .avx512 = "stationary f32 narrows"},
    {MF_F16, 2000, 50, 4, PACKED | GELU, .path = "stationary f32"},
    /* Large */
    {MF_F32, 256, 256, 256, 0, .path = "tiles f32"},
    {MF_F32, 777, 333, 555, B_BY_COLUMNS, .path = "tiles f32"},
    {MF_F32, 300, 200, 400, A_BY_COLUMNS | B_BY_COLUMNS | OUT_BY_COLUMNS,
     .path = "tiles f32 transposed"},
    {MF_F32, 2048, 64, 64, B_BY_COLUMNS | BIAS, .path = "stationary f32"},
    {MF_F32, 2000, 6, 100, A_BY_COLUMNS, .path = "stationary f32",
     .avx512 = "rowwise f32 transposed"},
    {MF_F64, 256, 256, 256, 0, .path = "tiles f64"},
    {MF_BF16, 256, 256, 256, 0, .path = "tiles f32", .avx512 = "tiles bf16-pairs narrows"},
    {MF_F16, 256, 256, 256, B_BY_COLUMNS, .path = "tiles f32", .avx512 = "tiles f32 narrows"},
    {MF_F8_E4M3FN, 256, 256, 256, B_BY_COLUMNS | F32_OUT, .path = "tiles f32",
     .avx512 = "tiles bf16-pairs"},
    {MF_I8, 256, 256, 256, B_BY_COLUMNS, .path = "tiles byte-quads", .portable = "tiles i16-pairs",
     .neon = "tiles byte-matrices"},
    {MF_I8, 256, 256, 256, UNSIGNED_A, .path = "tiles byte-quads", .portable = "tiles i16-pairs",
     .neon = "tiles byte-matrices"},
    {MF_I16, 128, 128, 128, 0, .path = "tiles i16-pairs"},
    {MF_U16, 128, 128, 128, 0, .path = "tiles i32"},
    {MF_I64, 128, 128, 128, 0, .path = "tiles i64"},
    {MF_C64, 128, 128, 128, 0, .path = "tiles c64"},
    {MF_C128, 128, 128, 128, 0, .path = "tiles c128"},
    {MF_F32, 48, 48, 20000, TWO_THREADS, .path = "tiles f32 split-k"},
    /* A few rows or columns */
    {MF_F32, 1, 1024, 768, B_BY_COLUMNS | BIAS, .path = "dots f32"},
    {MF_F32, 16, 1024, 768, B_BY_COLUMNS, .path = "dots f32"},
    {MF_F32, 33, 1024, 768, B_BY_COLUMNS, .path = "tiles f32"},
    {MF_F32, 1024, 1, 768, 0, .path = "dots f32 transposed"},
    {MF_F32, 1000, 2, 40, B_BY_COLUMNS | BIAS, .path = "dots f32 transposed"},
    {MF_F32, 2, 16, 256, B_BY_COLUMNS, .path = "direct-dots f32"},
    {MF_F32, 1, 1024, 768, 0, .path = "rowwise f32"},
    {MF_F32, 8, 1024, 768, 0, .path = "rowwise f32"},
    {MF_F32, 1, 1024, 768, B_BY_COLUMNS | REPRODUCIBLE, .path = "tiles f32 transposed",
     .avx2 = "tiles f32", .avx512 = "tiles f32"},
    {MF_BF16, 1, 1024, 768, B_BY_COLUMNS, .path = "dots f32", .avx512 = "dots bf16-pairs"},
    {MF_BF16, 2, 1024, 768, 0, .path = "axpy f32", .avx512 = "axpy bf16-pairs"},
    {MF_F16, 16, 1024, 768, 0, .path = "axpy f32"},
    {MF_F16, 17, 1024, 768, 0, .path = "tiles f32", .avx512 = "tiles f32 narrows"},
    {MF_F8_E5M2, 1, 1024, 768, B_BY_COLUMNS | F32_OUT, .path = "dots f32"},
    {MF_I8, 4, 1024, 768, B_BY_COLUMNS, .path = "dots byte-quads", .portable = "dots i16-pairs",
     .neon = "dots byte-matrices"},
    {MF_I8, 4, 1024, 768, B_BY_COLUMNS | REPRODUCIBLE, .path = "dots byte-quads",
     .portable = "dots i16-pairs", .neon = "dots byte-matrices"},
    {MF_I8, 4, 1024, 768, 0, .path = "axpy byte-quads", .portable = "rowwise i16-pairs",
     .neon = "axpy byte-matrices"},
    {MF_I8, 1024, 1, 768, UNSIGNED_A, .path = "dots i16-pairs transposed"},
    {MF_C64, 2, 512, 512, B_BY_COLUMNS, .path = "dots c64"},
    {MF_C64, 2, 512, 512, 0, .path = "split c64"},
    {MF_C128, 512, 2, 512, A_BY_COLUMNS, .path = "split c128 transposed"},
    {MF_C64, 2, 512, 512, REPRODUCIBLE, .path = "rowwise c64"},
    /* One output, and long sums */
    {MF_F32, 1, 1, 8, 0, .path = "direct f32 one-call", .avx512 = "direct f32 half one-call"},
    {MF_F32, 1, 1, 1000, 0, .path = "direct-dots f32 lone"},
    {MF_F64, 1, 1, 400000, TWO_THREADS, .path = "dots f64 lone split-k"},
    {MF_C64, 1, 1, 4, 0, .path = "direct-dots c64 lone"},
    {MF_I8, 2, 8, 140000, B_BY_COLUMNS | F32_OUT, .path = "long-sums byte-quads",
     .portable = "long-sums i16-pairs", .neon = "long-sums byte-matrices"},
    {MF_I8, 2, 8, 140000, B_BY_COLUMNS, .path = "dots byte-quads", .portable = "dots i16-pairs",
     .neon = "dots byte-matrices"},
    /* Packed weights */
    {MF_F32, 1, 1024, 768, PACKED, .path = "stream f32"},
    {MF_F32, 48, 1024, 768, PACKED | GELU, .path = "stream f32"},
    {MF_F32, 128, 1024, 768, PACKED, .path = "tiles f32"},
    {MF_F32, 8, 64, 64, PACKED, .path = "direct f32", .avx512 = "direct f32 one-call"},
    {MF_F32, 200, 2, 768, PACKED, .path = "dots f32 transposed"},
    {MF_F32, 200, 2, 768, PACKED | REPRODUCIBLE, .path = "tiles f32", .avx512 = "tiles f32 half"},
    {MF_BF16, 4, 1024, 768, PACKED, .path = "stream f32", .avx512 = "stream bf16-pairs"},
    {MF_BF16, 128, 1024, 768, PACKED, .path = "tiles f32", .avx512 = "tiles bf16-pairs narrows"},
    {MF_F8_E4M3FN, 4, 1024, 768, PACKED | F32_OUT, .path = "stream f32"},
    {MF_I8, 4, 1024, 768, PACKED, .path = "stream byte-quads", .portable = "stream i16-pairs",
     .neon = "stream byte-matrices"},
    {MF_I8, 128, 1024, 768, PACKED, .path = "tiles byte-quads", .portable = "tiles i16-pairs",
     .neon = "tiles byte-matrices"},
    {MF_I32, 4, 256, 256, PACKED, .path = "tiles i32"},
    {MF_F32, 4, 1024, 768, AS_BF16, .path = "stream f32"},
    {MF_F32, 128, 1024, 768, AS_BF16, .path = "tiles f32"},
    {MF_F32, 128, 1024, 768, AS_INT8, .path = "tiles f32"},
    {MF_BF16, 128, 1024, 768, AS_INT4, .path = "tiles f32", .avx512 = "tiles f32 narrows"},
    {MF_F32, 128, 1024, 768, AS_INT8 | INT8_INPUT, .path = "blocks f32"},
    /* Block scales */
    {MF_F8_E4M3FN, 256, 256, 256, BLOCK_SCALES | F32_OUT, .path = "scaled f32",
     .avx512 = "scaled bf16-pairs"},
    {MF_BF16, 128, 256, 256, BLOCK_SCALES | PACKED, .path = "scaled f32",
     .avx512 = "scaled bf16-pairs"},
    {MF_BF16, 128, 256, 256, BLOCK_SCALES | PACKED | REPRODUCIBLE, .path = "scaled f32"},
};

static void describe_path(const mf_context *context, const mf_problem *problem,
                          const mf_schedule *schedule, char *text, size_t capacity) {
    const mf_method *method = schedule->method;
    bool along =
        strcmp(method->name, "direct") == 0 && schedule->direct.cover.groups[0].along_batch;
    (void)snprintf(text, capacity, "%s %s%s%s%s%s%s%s%s", method->name, schedule->family->name,
                   schedule->set->isa != context->isa ? " half" : "",
                   problem->left != MF_A ? " transposed" : "",
                   schedule->dots && schedule->dots == schedule->family->lone_dot ? " lone" : "",
                   schedule->one_call ? " one-call" : "", along ? " along-batch" : "",
                   method->sweep && schedule->partition.round_blocks ? " split-k" : "",
                   method->sweep && schedule->partition.narrows ? " narrows" : "");
}

static mf_tensor matrices(mf_dtype dtype, int64_t count, int64_t rows, int64_t columns,
                          bool by_columns) {
    void *data = temporary(count * rows * columns, (size_t)mf_types[dtype].size);
    if (!by_columns) return mf_wrap(data, dtype, MF_SHAPE(count, rows, columns));
    mf_tensor stored = mf_wrap(data, dtype, MF_SHAPE(count, columns, rows));
    return mf_transpose(&stored, 1, 2);
}

static void find_path(const pinned *row, mf_isa isa, char *text, size_t capacity) {
    static const mf_operator op = MF_GENERAL_PRODUCT("product");
    unsigned traits = row->traits;
    mf_context context = {
        .isa = isa, .threads = traits & TWO_THREADS ? 2 : 1, .reproducible = traits & REPRODUCIBLE};
    int64_t count = traits & BATCH ? 100 : 1;
    mf_dtype result = traits & F32_OUT ? MF_F32 : row->dtype == MF_I8 ? MF_I32 : row->dtype;
    mf_tensor a = matrices(traits & UNSIGNED_A ? MF_U8 : row->dtype, count, row->m, row->k,
                           traits & A_BY_COLUMNS);
    mf_tensor b = matrices(row->dtype, count, row->k, row->n, traits & B_BY_COLUMNS);
    mf_tensor out = matrices(result, count, row->m, row->n, traits & OUT_BY_COLUMNS);
    mf_tensor bias = matrices(result, 1, 1, row->n, false);
    mf_tensor packed = {0};
    int64_t blocks = mf_divide_up(row->k, 32);
    mf_tensor scales = mf_wrap(temporary(blocks * row->n, 1), MF_U8, MF_SHAPE(blocks, row->n));
    if (traits & BLOCK_SCALES && traits & PACKED) {
        mf_tensor weight = mf_wrap(b.data, MF_F8_E4M3FN, MF_SHAPE(row->n, row->k));
        scales = mf_transpose(&scales, 0, 1);
        assert_ok(mf_pack_scaled(&context, &packed, &weight, &scales, NULL));
        b = mf_transpose(&packed, 0, 1);
    } else if (traits & PACKED) {
        mf_tensor weight = mf_wrap(b.data, b.dtype, MF_SHAPE(row->n, row->k));
        mf_pack_options packing = {.quantize = (mf_quantization)(traits / 16 % 4),
                                   .quantize_input =
                                       traits & INT8_INPUT ? MF_QUANTIZE_INT8 : MF_QUANTIZE_NONE};
        assert_ok(mf_pack(&context, &packed, &weight, &packing));
        b = mf_transpose(&packed, 0, 1);
    }
    mf_step gelu = {.kind = MF_STEP_ACTIVATION, .activation = MF_GELU};
    mf_product_options options = {
        .bias = traits & BIAS ? &bias : NULL, .steps = &gelu, .step_count = traits & GELU ? 1 : 0};
    if (traits & BLOCK_SCALES && !packed.data) {
        a = mf_wrap(a.data, a.dtype, MF_SHAPE(row->m, row->k));
        b = mf_wrap(b.data, b.dtype, MF_SHAPE(row->k, row->n));
        out = mf_wrap(out.data, out.dtype, MF_SHAPE(row->m, row->n));
        options.scale_b = &scales;
    }
    mf_call call;
    assert_ok(mf_describe_product(&op, &out, &a, &b, &options, &call));
    mf_schedule schedule;
    mf_cpu_schedule(&context, &call.problem, &schedule);
    describe_path(&context, &call.problem, &schedule, text, capacity);
    mf_free(&packed);
}

/* A set is pinned with all of its families. The models have them on any CPU. */
static bool is_whole(mf_isa isa) {
    uint32_t features = mf_machine_get()->features;
    if (isa == MF_ISA_NEON) return features & MF_FEATURE_I8MM;
    if (isa == MF_ISA_AVX2) return is_model_build() || features & MF_FEATURE_AVX_VNNI;
    return isa != MF_ISA_AVX512 || (is_model_build() && features & MF_FEATURE_AVX2);
}

static void test_each_product_takes_its_path(void **state) {
    (void)state;
    int wrong = 0;
    set_list sets = byte_sets_under_test();
    for (int set = 0; set < sets.count; set++) {
        mf_isa isa = sets.isas[set];
        for (int i = 0; i < MF_COUNT(table) && is_whole(isa); i++) {
            const pinned *row = &table[i];
            const char *own[] = {[MF_ISA_PORTABLE] = row->portable,
                                 [MF_ISA_AVX2] = row->avx2,
                                 [MF_ISA_AVX512] = row->avx512,
                                 [MF_ISA_NEON] = row->neon};
            const char *expected = own[isa] ? own[isa] : row->path;
            char path[96];
            find_path(row, isa, path, sizeof path);
            finish_case();
            if (strcmp(path, expected) == 0) continue;
            print_message("Row %d with isa %d takes \"%s\", and not \"%s\".\n", i, (int)isa, path,
                          expected);
            wrong++;
        }
    }
    assert_int_equal(wrong, 0);
}

int main(void) {
    prepare_tests();
    /* Some choices look at the caches, so these are the same on every machine. */
    static mf_machine machine;
    machine = *mf_machine_get();
    machine.l1_bytes = 32 << 10;
    machine.l2_bytes = 512 << 10;
    machine.tuning = mf_find_tuning("", 0);
    mf_machine_known = &machine;
    const struct CMUnitTest tests[] = {TEST(test_each_product_takes_its_path)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
