/* FP8 with a scale for each block of k, given beside the factors or packed with the weight. A span
 * of a few columns of b stays in L1 while the rows pass. A few rows stream a packed weight. */
#include "cpu/product/driver.h"
#include "cpu/product/spans.h"

enum {
    MOST_ROWS = 512, /* whose totals stay in L2; on Zen 5, 1024 is 3% slower on two threads */
    MOST_KEPT_BYTES = 8 << 20, /* of a thread's copy of a */
    BAND_ROWS = 24,            /* whole strips, in every family */
    SWEEP_DEPTH = 64 * MF_SPAN,
};

bool mf_sum_by_scales(mf_problem *problem, mf_schedule *schedule, bool reproducible) {
    if (!problem->block_scales.length &&
        !(problem->packed.isa && mf_fp8_type(problem->packed.coding.kind)))
        return false;
    /* FP8 is exact in whatever words a has. */
    schedule->family = reproducible
                           ? schedule->set->f32
                           : mf_find_family(schedule->set, problem->operands[MF_A].dtype, false);
    if (!schedule->family->scaled) schedule->family = schedule->set->f32; /* for f64 inputs */
    return true;
}

static bool may_stream(const mf_problem *problem, const mf_family *family, int64_t rows) {
    return mf_is_quantized(problem) && rows <= family->scaled->streamed_rows;
}

/* Of one row's copy for one sweep. */
static int64_t row_bytes(const mf_problem *problem, const mf_family *family) {
    return mf_divide_up(mf_clamp(problem->k, 1, SWEEP_DEPTH), MF_SPAN) * mf_span_bytes(family);
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    mf_partition *partition = &schedule->partition;
    *partition = (mf_partition){
        .block = SWEEP_DEPTH,
        .depth = SWEEP_DEPTH,
        .columns = may_stream(problem, family, problem->m)
                       ? mf_over(mf_tuning_get()->strip_bytes, family->size)
                       : MF_SPAN_COLUMNS,
        .adds_blocks = true,
    };
    int64_t in_sweep = MOST_KEPT_BYTES / row_bytes(problem, family);
    int64_t in_all = in_sweep / mf_max(mf_block_count(problem, partition), 1);
    partition->keep_a = in_all >= mf_min(problem->m, MF_MAX_TILE_ROWS);
    partition->rows = mf_min(partition->keep_a ? in_all : MF_PACKED_ROWS, MOST_ROWS);
    mf_cut_into_parts(problem, schedule);
    /* A stream does a few panels at once. */
    partition->sums_row = mf_round_up(partition->columns, MF_SPAN_COLUMNS) * family->size;
    mf_lay_out_scratch(problem, schedule);
}

static void scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]) {
    const mf_family *family = schedule->family;
    const mf_partition *partition = &schedule->partition;
    int64_t sweeps = partition->keep_a ? mf_block_count(problem, partition) : 1;
    sizes[MF_AREA_A] = sweeps * partition->rows * row_bytes(problem, family);
    sizes[MF_AREA_B] = mf_panel_count(family, MF_SPAN_COLUMNS) * mf_span_panel_bytes(family);
    /* A stream needs no panels, and keeps its rows there. */
    int64_t streamed = mf_min(partition->rows, family->scaled->streamed_rows) *
                       mf_round_up(mf_min(problem->k, SWEEP_DEPTH), MF_CODE_BLOCK);
    sizes[MF_AREA_B] = mf_max(sizes[MF_AREA_B], streamed * (int64_t)sizeof(float));
    sizes[MF_AREA_TOTAL] = partition->rows * partition->sums_row;
    /* No sums go there, but the epilogue's room has its size. */
    sizes[MF_AREA_STRIP] = mf_min(partition->rows, BAND_ROWS) * partition->sums_row;
}

static char *find_a(const mf_part *part, const mf_sweep *sweep) {
    const mf_problem *problem = part->problem;
    const mf_partition *partition = &part->schedule->partition;
    char *room = mf_area_of(part, MF_AREA_A);
    if (partition->keep_a)
        room += mf_block_at(part, sweep->term, sweep->k) * partition->rows *
                row_bytes(problem, part->schedule->family);
    if (!part->a_is_kept) mf_pack_spans_of_a(part, sweep, room);
    return room;
}

static bool streams(const mf_part *part, const mf_sweep *sweep, char *a) {
    const mf_family *family = part->schedule->family;
    if (!may_stream(part->problem, family, part->region.rows) ||
        mf_header_of_b(&part->region)->is_unusual)
        return false;
    for (int64_t i = 0; i < part->region.rows * mf_divide_up(sweep->depth, MF_SPAN); i++)
        if (mf_tail_of(family, a, i)->is_unusual) return false;
    return true;
}

static void stream(const mf_part *part, const mf_sweep *sweep, const char *a, mf_matrix totals) {
    const mf_region *region = &part->region;
    if (!sweep->total) memset(totals.data, 0, (size_t)(region->rows * totals.row));
    mf_panels b = mf_share_of_panels(part, region, sweep->k, sweep->depth);
    part->schedule->family->scaled->stream(a, &b, &totals, region->rows,
                                           (float *)mf_area_of(part, MF_AREA_B));
    if (!sweep->to.data) mf_finish_sums(part, 0, region, &totals);
}

/* One span of a few columns. A band's totals stay in L1 after they are cleared, and until they are
 * finished. The hardware fetches neither b nor out, whose runs here are short and far apart. */
static void multiply_span(const mf_part *part, const mf_sweep *sweep, int64_t k, const char *a,
                          const mf_region *region, mf_matrix totals) {
    const mf_family *family = part->schedule->family;
    int64_t length = mf_scaled_length(part->problem);
    int64_t padded = mf_round_up(mf_min(part->problem->k - k, MF_SPAN), MF_CODE_BLOCK);
    char *b = mf_area_of(part, MF_AREA_B);
    const mf_scaled_work work = {.b = b,
                                 .panels = mf_panel_count(family, region->columns),
                                 .totals_row = totals.row,
                                 .blocks = mf_divide_up(padded, length),
                                 .length = mf_min(length, padded),
                                 .scales_a = mf_scales_rows(part->problem),
                                 .b_is_unusual = mf_pack_span_of_b(part, region, k, b)};
    bool first = !sweep->term && !k;
    bool last = !sweep->to.data && k + MF_SPAN >= part->problem->k;
    for (int64_t row = 0; row < region->rows; row += BAND_ROWS) {
        mf_region band = *region;
        band.row += row;
        band.rows = mf_min(region->rows - row, BAND_ROWS);
        mf_matrix sums = mf_matrix_at(totals, row, 0);
        for (int64_t r = 0; first && r < band.rows; r++)
            memset(mf_row_of(&sums, r), 0, MF_SPAN_COLUMNS * sizeof(float));
        if (last)
            mf_prefetch_matrix(mf_region_of(part->problem, MF_OUT, &band), band.rows, band.columns);
        /* As late as can be, so that the rows do not push it out again. */
        bool fetches = row == mf_max(region->rows / BAND_ROWS - 1, 0) * BAND_ROWS;
        family->scaled->multiply(&work, a + row * mf_span_bytes(family), sums.data, band.rows,
                                 fetches ? mf_prefetch_after_span(part, region, k)
                                         : (mf_memory_run){0});
        if (last) mf_finish_sums(part, 0, &band, &sums);
    }
}

/* The totals stay in their area from sweep to sweep. */
static void run_sweep(const mf_part *part, mf_sweep *sweep) {
    const mf_region *region = &part->region;
    char *a = find_a(part, sweep);
    mf_matrix totals = mf_scratch_sums(part, MF_AREA_TOTAL);
    if (streams(part, sweep, a)) {
        stream(part, sweep, a, totals);
        return;
    }
    int64_t span_bytes = region->rows * mf_span_bytes(part->schedule->family);
    for (int64_t first = 0; first < region->columns; first += MF_SPAN_COLUMNS) {
        mf_region few = *region;
        few.column += first;
        few.columns = mf_min(region->columns - first, MF_SPAN_COLUMNS);
        for (int64_t k = 0; k < sweep->depth; k += MF_SPAN)
            multiply_span(part, sweep, sweep->k + k, a + k / MF_SPAN * span_bytes, &few,
                          mf_matrix_at(totals, 0, first));
    }
}

const mf_method mf_method_scaled = {
    .name = "scaled",
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = scratch,
    .sweep = run_sweep,
};
