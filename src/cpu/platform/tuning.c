#include "cpu/platform/tuning.h"

#include "core/stage.h"

#include <string.h>

/* For a core that has no row below, and for whatever a row leaves out. */
static const mf_tuning common = {
    /* On Zen 3, handing out work and collecting it takes about 3000 cycles, and it also moves the
     * operands between the cores' caches. */
    .thread_cycles = 12000,
    .joining_cycles = 400, /* an estimate, for two moves of a cache line; it has not been timed */
    /* On Zen 5, a product after a pause takes as long on two threads as on one at 120 us. */
    .waking_cycles = 400000,
    /* On Ice Lake, many runs of memory come a fifth faster than four. Intel's cores multiply bf16
     * at no more than the rate of f32. */
    .fetch = MF_FETCH_MANY,

    .bypass_bytes = 12 << 20,     /* with its inputs, more than Zen 3's 32 MiB cache holds */
    .bare_chunk_bytes = 64 << 10, /* this and the rest on Zen 3 */
    .short_row_bytes = 128,
    .row_chunk_bytes = 8192,
    .row_cycles = 40,
    .bare_cycles = 32, /* on Zen 5, where a copy that fills L2 takes 45 */
    .buffered_cycles = 64,
    .function_cycles = 256,
    .norm_cycles = 128,

    .direct_vectors = 40000,
    .direct_dot_vectors = 8000,
    .stationary_bytes = 24 << 10, /* which any L1 holds */
    .matrices_ahead = 2,          /* for 12 cubed on Zen 5, 1 is a tenth slower */
    .long_column_bytes = 1024,    /* with 256 on Ice Lake, many runs are a fifth slower than four */
    .streamed_rows = 48,          /* on Zen 3 */
    .fewest_chains = 4,
    .strip_bytes = 2048,
    .unbuffered_bytes = 16 << 10, /* with a short k on Ice Lake, 2048 is a quarter slower */
    .run_bytes = 8192,
    .sweep_bytes = 32 << 10,
    .band_bytes = 12 << 10, /* the two are half of L1 on Ice Lake */
    .short_k_rows = 2,      /* on Ice Lake */
    .reading_rows = 16,     /* this and the next on Zen 5 */
    .reading_columns = 8,
    .split_k_bytes = 64 << 10,
    .round_bytes = 256 << 10,
    .rounded_bytes = 512 << 10, /* this and the next on Zen 5 */
    .block_sums_bytes = 32 << 10,

    .cycle_multiply_adds = 16, /* both on Zen 3 */
    .fetch_rows = 4,
};

/* A core takes the first row that has its maker, and its family or an earlier one. */
static const struct {
    const char *maker;
    uint32_t family;
    mf_tuning own;
} rows[] = {
    /* Zen 5 follows a stride through a whole block. With 4 to 24 rows, reading b where it lies is
     * up to 1.5 times as fast as short sweeps or a copy. Nor does a b in L2 need our prefetches.
     * A second thread that is awake repays itself from about 2 microseconds. */
    {"AuthenticAMD",
     0x1a,
     {.thread_cycles = 8000,
      .fast_bf16 = 1,
      .fetch = MF_FETCH_FEW,
      .sweep_bytes = 4 << 20,
      .axpy_rows = 2,
      .rowwise_rows = 32,
      .stationary_bytes = 256 << 10}},
    /* Zen. On Zen 4, bf16 has twice the rate of f32, and one run of memory with no prefetch comes
     * twice as fast as 16 with it. */
    {"AuthenticAMD", 0x17, {.fast_bf16 = 1, .fetch = MF_FETCH_FEW}},
};

static mf_tuning with_common(const mf_tuning *own) {
    union {
        mf_tuning tuning;
        int64_t values[sizeof(mf_tuning) / sizeof(int64_t)];
    } merged = {*own}, others = {common};
    for (int i = 0; i < MF_COUNT(merged.values); i++)
        if (!merged.values[i]) merged.values[i] = others.values[i];
    return merged.tuning;
}

mf_tuning mf_find_tuning(const char *maker, uint32_t family) {
    for (int i = 0; i < MF_COUNT(rows); i++)
        if (strcmp(maker, rows[i].maker) == 0 && family >= rows[i].family)
            return with_common(&rows[i].own);
    return common;
}
