#include "cpu/product/bands.h"

void mf_begin_plan_of_bands(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_operand *a = &problem->operands[problem->left];
    mf_partition *partition = &schedule->partition;
    *partition = (mf_partition){0};
    partition->block = partition->depth = mf_length_of(family, MF_CHAIN_BLOCK);
    partition->copy_a = problem->k && (!mf_has_words(problem, family) ||
                                       (mf_abs(a->column) > mf_types[a->dtype].size &&
                                        mf_is_wide_stride(problem, family, a->column)));
    if (problem->stage_count)
        partition->register_stages =
            mf_count_register_stages(problem, family, &partition->converted_row);
    const mf_operand *out = &problem->operands[MF_OUT];
    bool finishes = partition->register_stages == problem->stage_count;
    partition->narrows = finishes && mf_has_halves(out, family, problem->n);
    partition->buffered =
        !partition->narrows && !(finishes && mf_is_native(out, family->sum, problem->n));
}

void mf_cut_for_bands(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    mf_partition *partition = &schedule->partition;
    mf_cut_into_parts(problem, schedule);
    /* The rows of a thin result follow each other, so that stages and conversions fill vectors. */
    if (problem->n < family->panel) partition->sums_row = problem->n * family->size;
}

void mf_bands_scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]) {
    const mf_family *family = schedule->family;
    const mf_partition *partition = &schedule->partition;
    int64_t depth = mf_min(problem->k, partition->depth);
    int64_t row = partition->sums_row;
    int64_t packed_rows = partition->keep_a
                              ? partition->rows * mf_block_count(problem, partition)
                              : mf_min(partition->rows, mf_max(partition->band, MF_PACKED_ROWS));
    sizes[MF_AREA_B] = partition->copy_b && !partition->shares_b
                           ? mf_steps(family, depth) * partition->columns * family->size
                           : 0;
    sizes[MF_AREA_A] =
        partition->copy_a && !partition->shares_a ? packed_rows * mf_words_row(family, depth) : 0;
    sizes[MF_AREA_COMPENSATION] = mf_extra_rows(problem, family) * row;
    sizes[MF_AREA_ROW] = partition->converted_row ? row : 0;
    sizes[MF_AREA_STRIP] = partition->buffered ? mf_min(partition->rows, partition->band) * row : 0;
    sizes[MF_AREA_CHAIN] = depth < mf_min(problem->k, partition->block) ? partition->rows * row : 0;
}

/* Finds b's words for a sweep, and makes them if need be. */
static const char *find_b(const mf_part *part, const mf_sweep *sweep, mf_tiling *tiling) {
    const mf_partition *partition = &part->schedule->partition;
    const mf_family *family = part->schedule->family;
    const mf_packed *packed = &part->problem->packed;
    if (mf_has_panels(part->problem)) {
        tiling->b_step = packed->row;
        if (!partition->copy_b) {
            tiling->b_column = packed->column;
            return mf_share_of_panels(part, &part->region, sweep->k, sweep->depth).data;
        }
    } else {
        mf_matrix b = mf_share_of_b(part->problem, &part->region, sweep->term, sweep->k);
        if (!partition->copy_b ||
            (partition->aligned_b_stays && mf_is_address(b.data, MF_CACHE_LINE))) {
            tiling->b_step = b.row;
            tiling->b_column = family->size;
            tiling->panels = !tiling->small;
            return b.data;
        }
        tiling->b_step = (int64_t)family->panel * family->size;
    }
    tiling->b_column = tiling->depth * family->size;
    if (!part->shared_b) mf_pack_b(part, sweep);
    return mf_room_for_b(part, &part->region, sweep->term, sweep->k);
}

/* The last sweep has the first stages, and fetches their operands. One before it fetches only the
 * place of its sums. */
static void plan_walk(const mf_part *part, const mf_sweep *sweep, mf_bands *all) {
    const mf_problem *problem = part->problem;
    const mf_partition *partition = &part->schedule->partition;
    mf_walk *walk = &all->walk;
    bool last = !sweep->to.data;
    mf_begin_walk(walk);
    walk->start = mf_sums_at(part, sweep->start);
    walk->total = mf_sums_at(part, sweep->total);
    walk->prefetches = &all->prefetch;
    walk->prefetch_count = 1;
    all->prefetch.runs_left = 0;
    mf_compensate_chains(part, &all->tiling, all->b, walk);

    walk->extras.wanted_count = last ? partition->wanted_count : partition->wanted_count > 0;
    for (int i = 0; i < walk->extras.wanted_count; i++) {
        walk->wanted[i] =
            last ? mf_region_of(problem, partition->wanted[i], &part->region) : sweep->to;
        walk->extras.wanted_bytes[i] = sweep->family->panel * walk->wanted[i].column;
    }
    if (!last) return;
    if (partition->narrows) walk->extras.c_type = all->to.dtype;
    mf_matrix row = mf_scratch_sums(part, MF_AREA_ROW);
    row.row = 0;
    if (partition->converted_row) {
        mf_matrix given = mf_region_of(problem, partition->converted_row, &part->region);
        mf_convert(part->schedule->set, &row, &given, 1, part->region.columns);
    }
    mf_set_register_stages(walk, problem, partition->register_stages, &part->region,
                           partition->converted_row, &row);
}

/* Whether the sweep's family would take a subnormal number as zero. FP8's are normal in bf16. */
static bool flushes(const mf_part *part, const mf_sweep *sweep) {
    return sweep->family->unflushed && sweep->depth &&
           part->problem->operands[part->problem->right].dtype == MF_BF16;
}

static int least_exponent_of_b(const mf_part *part, const mf_bands *all) {
    if (mf_has_panels(part->problem)) return mf_header_of_b(&part->region)->least_exponent;
    /* A copy's whole panels are contiguous, and the narrower one has columns that are not set. */
    const mf_family *family = part->schedule->family;
    const mf_tiling *tiling = &all->tiling;
    int64_t rest = tiling->columns % family->panel;
    int64_t whole = (tiling->columns - rest) * tiling->b_column;
    return (int)mf_min(family->least_exponent(all->b, 0, 1, whole),
                       family->least_exponent(all->b + whole, tiling->b_step,
                                              rest ? tiling->depth : 0, rest * family->word));
}

/* Turns to the family that keeps subnormal numbers, if these rows of words need it. It stays for
 * the rest of the block, whose chains may now hold one. */
static void keep_subnormals(mf_sweep *sweep, const mf_matrix *a, int64_t rows, int b_exponent) {
    const mf_family *family = sweep->family;
    int64_t bytes = mf_steps(family, sweep->depth) * family->word;
    if (mf_may_flush(family->least_exponent(a->data, a->row, rows, bytes), b_exponent))
        sweep->family = family->unflushed;
}

void mf_begin_bands(const mf_part *part, const mf_sweep *sweep, mf_bands *all) {
    const mf_partition *partition = &part->schedule->partition;
    bool last = !sweep->to.data;
    all->buffered = last && partition->buffered;
    all->to = !last           ? sweep->to
              : all->buffered ? mf_scratch_sums(part, MF_AREA_STRIP)
                              : mf_region_of(part->problem, MF_OUT, &part->region);
    all->tiling = (mf_tiling){.columns = part->region.columns,
                              .depth = mf_steps(sweep->family, sweep->depth),
                              .c_row = all->to.row,
                              .c_shift = last && partition->narrows,
                              .panels = true,
                              .small = partition->goes_down};
    all->b = find_b(part, sweep, &all->tiling);
    all->b_exponent = flushes(part, sweep) ? least_exponent_of_b(part, all) : 0;
    plan_walk(part, sweep, all);
}

void mf_multiply_band(const mf_part *part, mf_sweep *sweep, mf_bands *all, const mf_matrix *a,
                      int64_t row, int64_t rows) {
    if (flushes(part, sweep)) keep_subnormals(sweep, a, rows, all->b_exponent);
    const mf_family *family = sweep->family;
    all->tiling.rows = rows;
    all->tiling.a_row = a->row;
    all->tiling.a_step = mf_types[family->factor].size == family->word ? a->column : family->word;
    all->walk.row = row;
    mf_walk_tiles(mf_cover_again(part->tiles, family, &all->tiling), a->data, all->b,
                  all->to.data + (all->buffered ? 0 : row * all->to.row), &all->walk);
    if (!all->buffered) return;
    mf_region band = part->region;
    band.row += row;
    band.rows = rows;
    mf_finish_sums(part, part->schedule->partition.register_stages, &band, &all->to);
}

void mf_sweep_bands(const mf_part *part, mf_sweep *sweep) {
    const mf_partition *partition = &part->schedule->partition;
    mf_bands all;
    mf_begin_bands(part, sweep, &all);
    for (int64_t row = 0; row < part->region.rows; row += partition->band) {
        int64_t rows = mf_min(partition->band, part->region.rows - row);
        mf_matrix a =
            partition->copy_a ? mf_pack_a(part, sweep, row, rows) : mf_share_of_a(part, sweep, row);
        mf_multiply_band(part, sweep, &all, &a, row, rows);
    }
}
