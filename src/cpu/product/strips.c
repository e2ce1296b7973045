#include "cpu/product/strips.h"

void mf_begin_strips(const mf_problem *problem, mf_schedule *schedule) {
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
    partition->buffered = partition->register_stages < problem->stage_count ||
                          !mf_is_native(&problem->operands[MF_OUT], family->sum, problem->n);
}

void mf_end_strips(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    mf_partition *partition = &schedule->partition;
    mf_cut_into_parts(problem, schedule);
    /* The rows of a thin result follow each other, so that stages and conversions fill vectors. */
    if (problem->n < family->panel) partition->sums_row = problem->n * family->size;
    int64_t widest =
        mf_max(partition->sums_row, mf_words_row(family, mf_min(problem->k, partition->depth)));
    partition->band =
        mf_clamp(mf_tuning_get()->band_bytes / widest, MF_MAX_TILE_ROWS, MF_PACKED_ROWS);
    mf_lay_out_scratch(problem, schedule);
}

void mf_strips_scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]) {
    const mf_family *family = schedule->family;
    const mf_partition *partition = &schedule->partition;
    int64_t depth = mf_min(problem->k, partition->depth);
    int64_t row = partition->sums_row;
    int64_t packed_rows = partition->keep_a ? partition->rows * mf_block_count(problem, partition)
                                            : mf_min(partition->rows, MF_PACKED_ROWS);
    sizes[MF_AREA_B] =
        partition->copy_b ? mf_steps(family, depth) * partition->columns * family->size : 0;
    sizes[MF_AREA_A] = partition->copy_a ? packed_rows * mf_words_row(family, depth) : 0;
    sizes[MF_AREA_COMPENSATION] = mf_extra_rows(problem, family) * row;
    sizes[MF_AREA_ROW] = partition->converted_row ? row : 0;
    sizes[MF_AREA_STRIP] = partition->buffered ? mf_min(partition->rows, partition->band) * row : 0;
    sizes[MF_AREA_CHAIN] = depth < mf_min(problem->k, partition->block) ? partition->rows * row : 0;
}

/* What the bands of one sweep share. */
typedef struct bands {
    mf_tiling tiling;
    const char *b;
    mf_matrix to;  /* the place of the region's sums, or of one band's */
    bool buffered; /* it is one band's */
    mf_prefetch prefetch;
    mf_walk walk;
} bands;

/* Finds b's panels for a sweep, and packs or expands them if need be. */
static const char *find_b(const mf_part *part, const mf_sweep *sweep, mf_tiling *tiling) {
    const mf_schedule *schedule = part->schedule;
    const mf_family *family = schedule->family;
    const mf_packed *packed = &part->problem->packed;
    char *copy = mf_area_of(part, MF_AREA_B);
    tiling->b_column = tiling->depth * family->size;
    if (mf_has_panels(part->problem)) {
        mf_panels panels = mf_share_of_panels(part, &part->region, sweep->k, sweep->depth);
        tiling->b_step = packed->row;
        if (!schedule->partition.copy_b) {
            tiling->b_column = packed->column;
            return panels.data;
        }
        mf_expand_panels(schedule->set, family, copy, packed->row, &panels);
        return copy;
    }
    mf_matrix b = mf_share_of_b(part->problem, &part->region, sweep->term, sweep->k);
    if (!schedule->partition.copy_b ||
        (schedule->partition.aligned_b_stays && mf_is_address(b.data, MF_CACHE_LINE))) {
        tiling->b_step = b.row;
        tiling->b_column = family->size;
        return b.data;
    }
    tiling->b_step = (int64_t)family->panel * family->size;
    mf_pack_panels(schedule->set, family, copy, tiling->depth * tiling->b_step, &b, sweep->depth,
                   tiling->columns);
    return copy;
}

/* The last sweep has the first stages, and fetches their operands. One before it fetches only the
 * place of its sums. */
static void plan_walk(const mf_part *part, const mf_sweep *sweep, bands *all) {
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
    mf_matrix row = mf_scratch_sums(part, MF_AREA_ROW);
    row.row = 0;
    if (partition->converted_row) {
        mf_matrix given = mf_region_of(problem, partition->converted_row, &part->region);
        mf_convert(part->schedule->set, &row, &given, 1, part->region.columns);
    }
    mf_set_register_stages(walk, problem, partition->register_stages, &part->region,
                           partition->converted_row, &row);
}

static void begin_bands(const mf_part *part, const mf_sweep *sweep, bands *all) {
    const mf_schedule *schedule = part->schedule;
    all->buffered = !sweep->to.data && schedule->partition.buffered;
    all->to = sweep->to.data  ? sweep->to
              : all->buffered ? mf_scratch_sums(part, MF_AREA_STRIP)
                              : mf_region_of(part->problem, MF_OUT, &part->region);
    all->tiling = (mf_tiling){.columns = part->region.columns,
                              .depth = mf_steps(sweep->family, sweep->depth),
                              .c_row = all->to.row,
                              .panels = true};
    all->b = find_b(part, sweep, &all->tiling);
    plan_walk(part, sweep, all);
}

static void multiply_band(const mf_part *part, const mf_sweep *sweep, bands *all,
                          const mf_matrix *a, int64_t row, int64_t rows) {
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

/* Whether the sweep's family would take a subnormal number as zero. FP8's are normal in bf16. */
static bool flushes(const mf_part *part, const mf_sweep *sweep) {
    return sweep->family->unflushed && sweep->depth &&
           part->problem->operands[part->problem->right].dtype == MF_BF16;
}

static int least_exponent_of_b(const mf_part *part, const bands *all) {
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

typedef struct lines {
    const char *data;
    int64_t runs, bytes, stride;
} lines;

static lines lines_of(const char *data, int64_t runs, int64_t bytes, int64_t stride) {
    return stride == bytes ? (lines){data, 1, runs * bytes, 0} : (lines){data, runs, bytes, stride};
}

/* The lines of b that a sweep over `region` will read. */
static lines lines_of_b(const mf_part *part, const mf_region *region, int64_t term, int64_t k) {
    const mf_problem *problem = part->problem;
    int64_t depth = mf_min(problem->k - k, part->schedule->partition.depth);
    if (mf_has_panels(problem)) {
        mf_panels panels = mf_share_of_panels(part, region, k, depth);
        return lines_of(panels.data, panels.count, panels.depth * panels.step_bytes, panels.next);
    }
    mf_matrix b = mf_share_of_b(problem, region, term, k);
    int64_t size = mf_types[b.dtype].size;
    if (b.column == size) return lines_of(b.data, depth, region->columns * size, b.row);
    if (b.row == size) return lines_of(b.data, region->columns, depth * size, b.column);
    return (lines){0};
}

static lines next_block_of_b(const mf_part *part, const mf_sweep *sweep) {
    const mf_problem *problem = part->problem;
    if (!part->schedule->partition.prefetch_b || !sweep->depth) return (lines){0};
    if (sweep->k + sweep->depth < problem->k)
        return lines_of_b(part, &part->region, sweep->term, sweep->k + sweep->depth);
    if (sweep->term + 1 < problem->terms)
        return lines_of_b(part, &part->region, sweep->term + 1, 0);
    return part->next ? lines_of_b(part, part->next, 0, 0) : (lines){0};
}

/* A prefetch that ends within `rounds` if it can, and is otherwise gentle. */
static mf_prefetch paced(const mf_family *family, lines wanted, int64_t rounds) {
    if (!wanted.runs || !wanted.bytes || !rounds) return (mf_prefetch){0};
    int64_t most_pace = mf_max(family->panel * family->size / 2, MF_CACHE_LINE);
    int64_t pace = MF_CACHE_LINE / 2;
    while (pace < most_pace && pace * rounds < wanted.runs * wanted.bytes) pace *= 2;
    int64_t per_run = (wanted.bytes + pace - 1) >> __builtin_ctzll((uint64_t)pace);
    uintptr_t start = (uintptr_t)wanted.data;
    return (mf_prefetch){start, start, pace, wanted.stride, per_run, per_run, wanted.runs};
}

/* With nothing to share, bands only make the prefetch coarser: 4% on Ice Lake. */
static int64_t strips_in_band(const mf_part *part, const bands *all, mf_heights cut) {
    const mf_partition *partition = &part->schedule->partition;
    bool gains = !partition->prefetch_b || partition->copy_a || all->buffered ||
                 part->region.columns <= part->schedule->family->panel;
    return gains && cut.count > 1 ? partition->band / (cut.height + (cut.taller > 0)) : 1;
}

void mf_sweep_strips(const mf_part *part, mf_sweep *sweep) {
    const mf_family *family = part->schedule->family;
    const mf_partition *partition = &part->schedule->partition;
    const mf_region *region = &part->region;
    bands all;
    begin_bands(part, sweep, &all);
    int b_exponent = flushes(part, sweep) ? least_exponent_of_b(part, &all) : 0;
    int64_t vectors = mf_min(mf_vector_count(family, region->columns), family->tile_vectors);
    mf_heights cut = mf_cut_rows(region->rows, family->tile_rows[vectors - 1]);

    /* The prefetch starts as late as it can, so that its lines stay until they are used. */
    int64_t panels = mf_over(region->columns, family->panel);
    int64_t rounds = panels * (all.tiling.depth / MF_TILE_ROUND);
    mf_prefetch next_b = paced(family, next_block_of_b(part, sweep), rounds * cut.count);
    int64_t first_for_b =
        next_b.runs_left
            ? mf_max(cut.count - mf_divide_up(next_b.runs_left * next_b.rounds_per_run, rounds), 0)
            : cut.count;

    const mf_matrix source =
        part->a_is_kept ? mf_room_for_a(part, sweep, 0) : mf_share_of_a(part, sweep, 0);
    bool contiguous = source.column == mf_types[source.dtype].size;
    mf_matrix a = source; /* rows a_first to a_end, as words */
    int64_t a_first = 0;
    int64_t a_end = partition->copy_a && !part->a_is_kept ? 0 : region->rows;
    int64_t in_band = strips_in_band(part, &all, cut);
    for (int64_t index = 0, row = 0, strips = 0; index < cut.count; index += strips) {
        strips = mf_min(in_band, (index < first_for_b ? first_for_b : cut.count) - index);
        int64_t rows = strips * cut.height + mf_clamp(cut.taller - index, 0, strips);
        if (row + rows > a_end) {
            /* Contiguous rows are packed a band at a time, which leaves them in L1. */
            a_first = row;
            a_end = mf_min(row + (contiguous ? rows : MF_PACKED_ROWS), region->rows);
            a = mf_pack_a(part, sweep, row, a_end - row);
        }
        if (index == first_for_b) all.prefetch = next_b;
        if (partition->prefetch_a && contiguous &&
            index + strips < mf_min(cut.count, first_for_b + 1)) {
            lines next = lines_of(
                mf_matrix_at(source, row + rows, 0).data,
                mf_min(in_band * (cut.height + (index < cut.taller)), region->rows - row - rows),
                sweep->depth * source.column, source.row);
            all.prefetch = paced(family, next, rounds * strips);
        }
        mf_matrix band = mf_matrix_at(a, row - a_first, 0);
        if (flushes(part, sweep)) keep_subnormals(sweep, &band, rows, b_exponent);
        multiply_band(part, sweep, &all, &band, row, rows);
        row += rows;
    }
}
