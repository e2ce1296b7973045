/* The pass of tiles: strips of a, one after another, against one block of b. Strips with little
 * work go in bands, which share the cost of copying a and of finishing the sums. */
#include "cpu/pass.h"
#include "cpu/schedule.h"

/* What the strips of one pass share. */
typedef struct strip_work {
    mf_tile tiles[2]; /* the whole panels, and the narrower one if there is one */
    int vectors[2];
    const mf_sum_pass *pass;
    const char *b;
    const char *start;
    mf_tile_extras extras;
} strip_work;

/* The converted row of the epilogue, from one of the region's columns on. */
static mf_matrix converted_row(const mf_block_work *work, int64_t column) {
    mf_matrix row = mf_scratch_sums(work, work->schedule->blocking.scratch.row);
    row.row = 0;
    return mf_matrix_at(row, 0, column - work->region.column);
}

static bool has_one_tile(const strip_work *strip) {
    return strip->tiles[0].count + strip->tiles[1].count == 1;
}

MF_INLINE mf_tile_wanted wanted_part(const mf_block_work *work, mf_matrix part, int64_t rows,
                                     int64_t columns) {
    return (mf_tile_wanted){part.data, part.row, rows * part.row + columns * part.column,
                            work->schedule->kernels->panel * part.column};
}

/* The last pass needs the operands, and one before it only the place of its sums. */
MF_INLINE void want_parts(const mf_block_work *work, strip_work *strip, const mf_matrix *to,
                          const mf_region *corner, int64_t rows, int64_t columns) {
    const mf_blocking *blocking = &work->schedule->blocking;
    mf_tile_extras *extras = &strip->extras;
    bool last = !strip->pass->to.data;
    extras->wanted_count = last ? blocking->wanted_count : 1;
    for (int i = 0; i < extras->wanted_count; i++)
        extras->wanted[i] =
            wanted_part(work, last ? mf_region_of(work->problem, blocking->wanted[i], corner) : *to,
                        rows, columns);
}

/* Runs the tiles of a strip, whose corner `region` gives. If that is more than `height` rows, each
 * strip must be one tile, and a single call runs down them all. */
MF_INLINE void run_tiles(const mf_block_work *work, strip_work *strip, const char *a,
                         const mf_matrix *to, mf_region region, int64_t height, const char *total,
                         int stages) {
    const mf_schedule *schedule = work->schedule;
    mf_tile_extras *extras = &strip->extras;
    const char *start =
        strip->start ? strip->start + (region.row - work->region.row) * extras->start_row : NULL;
    bool wants = schedule->blocking.wanted_count;
    int64_t down = region.rows > height ? height : 0;
    int64_t across = down ? 0 : schedule->kernels->panel;
    for (int64_t i = 0, panels = 0; i < 2; panels += strip->tiles[i++].count) {
        mf_tile *tile = &strip->tiles[i];
        if (!tile->count) continue;
        const mf_tile_kernel *kernel =
            &strip->pass->kernels->tiles[strip->vectors[i] - 1][height - 1];
        const char *b = strip->b + panels * tile->b_next;
        int64_t offset = panels * tile->c_next;
        tile->c_row = to->row;
        mf_tile column;
        if (down) {
            column =
                (mf_tile){tile->depth, tile->a_row,      tile->a_step,         tile->b_step,
                          to->row,     tile->last_bytes, region.rows / height, down * tile->a_row,
                          0,           down * to->row};
            tile = &column;
        }
        if (!stages && !wants && !start && !total && !extras->prefetch.runs_left && tile->depth) {
            kernel->plain(tile, a, b, to->data + offset);
            continue;
        }
        region.column += panels * across;
        extras->start = start ? start + offset : NULL;
        extras->total = total ? total + offset : NULL;
        extras->start_next = down ? down * extras->start_row : tile->c_next;
        extras->total_next = down ? down * extras->total_row : tile->c_next;
        mf_matrix row;
        if (schedule->converted_row) row = converted_row(work, region.column);
        mf_set_register_stages(extras, work->problem, stages, &region, schedule->converted_row,
                               schedule->converted_row ? &row : NULL, down, across, 0);
        if (wants) want_parts(work, strip, to, &region, down, across);
        kernel->full(tile, a, b, to->data + offset, extras);
    }
}

static bool is_buffered(const mf_block_work *work, const mf_sum_pass *pass) {
    return !pass->to.data && work->schedule->blocking.buffered;
}

/* With nothing to share, bands only make the prefetch coarser: 4% on Ice Lake. */
static bool gains_by_bands(const mf_block_work *work, const strip_work *strip) {
    return work->schedule->blocking.copy_a || is_buffered(work, strip->pass) || has_one_tile(strip);
}

static void multiply_band(const mf_block_work *work, strip_work *strip, const char *a, int64_t row,
                          int64_t rows, int64_t height) {
    const mf_sum_pass *pass = strip->pass;
    const mf_problem *problem = work->problem;
    const mf_schedule *schedule = work->schedule;
    mf_region region = work->region;
    region.row += row;
    region.rows = rows;
    int stages = pass->to.data ? 0 : schedule->register_stages;
    bool buffered = is_buffered(work, pass);
    mf_matrix to = pass->to.data ? mf_matrix_at(pass->to, row, 0)
                   : buffered    ? mf_scratch_sums(work, schedule->blocking.scratch.strip)
                                 : mf_region_of(problem, MF_OUT, &region);
    int64_t at_once = has_one_tile(strip) ? rows : height;
    for (int64_t r = 0; r < rows; r += at_once) {
        mf_region some = {region.origins, region.row + r, at_once, region.column, region.columns};
        mf_matrix sums = mf_matrix_at(to, r, 0);
        run_tiles(work, strip, a + r * strip->tiles[0].a_row, &sums, some, height,
                  pass->total ? pass->total + (row + r) * strip->extras.total_row : NULL, stages);
    }
    if (buffered) mf_finish_sums(work, stages, &region, &to);
}

/* Finds b's panels for a pass, and copies them if need be. */
static const char *find_panels(const mf_block_work *work, const mf_sum_pass *pass, mf_tile *tile) {
    const mf_schedule *schedule = work->schedule;
    const mf_kernels *kernels = schedule->kernels;
    char *copy = work->scratch + schedule->blocking.scratch.b;
    bool packed = mf_has_panels(work->problem);
    tile->b_step = packed ? work->problem->packed.row : tile->c_next;
    tile->b_next = tile->depth * tile->b_step;
    if (packed) {
        mf_panels panels = mf_part_of_packed(work, &work->region, pass->k, pass->depth);
        if (!schedule->blocking.copy_b) {
            tile->b_next = panels.next;
            return panels.data;
        }
        mf_matrix to = mf_dense_matrix(copy, tile->b_next, kernels->factor);
        mf_matrix from = mf_dense_matrix((char *)panels.data, panels.next, panels.dtype);
        mf_convert(schedule->set, &to, &from, panels.count, tile->b_next / to.column);
        return copy;
    }
    mf_matrix b = mf_part_of_b(work->problem, &work->region, pass->term, pass->k);
    if (!schedule->blocking.copy_b ||
        (schedule->blocking.aligned_b_stays && mf_is_address(b.data, MF_CACHE_LINE))) {
        tile->b_step = b.row;
        tile->b_next = tile->c_next;
        return b.data;
    }
    mf_copy_panels(schedule->set, kernels, copy, tile->b_next, &b, pass->depth,
                   work->region.columns);
    return copy;
}

/* Every sum comes out wrong by what a row of nothing but offsets gives, so the chains start from
 * minus that. */
static void cancel_offsets(const mf_block_work *work, strip_work *strip) {
    static const uint32_t offsets = 0x80808080;
    mf_matrix excess = mf_scratch_sums(work, work->schedule->blocking.scratch.offsets);
    mf_region row = work->region;
    row.rows = 1;
    run_tiles(work, strip, (const char *)&offsets, &excess, row, 1, NULL, 0);
    mf_flip(&excess, MF_NEGATE, 1, row.columns);
    strip->start = excess.data;
    strip->extras.start_row = 0;
}

static void prepare_strips(const mf_block_work *work, const mf_sum_pass *pass, strip_work *strip) {
    const mf_kernels *kernels = work->schedule->kernels;
    const mf_blocking *blocking = &work->schedule->blocking;
    mf_tile tile = {.depth = mf_steps(kernels, pass->depth),
                    .last_bytes = kernels->lanes * kernels->size,
                    .count = work->region.columns >> __builtin_ctz((unsigned)kernels->panel),
                    .c_next = (int64_t)kernels->panel * kernels->size};
    int64_t rest = work->region.columns - tile.count * kernels->panel;
    strip->b = find_panels(work, pass, &tile);
    strip->tiles[0] = strip->tiles[1] = tile;
    strip->tiles[1].count = rest > 0;
    strip->tiles[1].last_bytes = mf_last_bytes(kernels, rest);
    strip->vectors[0] = kernels->tile_vectors;
    strip->vectors[1] = (int)mf_vector_count(kernels, rest);
    strip->pass = pass;
    strip->start = pass->start;
    strip->extras.start_row = strip->extras.total_row = blocking->sums_row;
    strip->extras.prefetch.runs_left = 0;
    if (mf_is_offset(kernels, work->problem->operands[work->problem->left].dtype))
        cancel_offsets(work, strip);
    if (!work->schedule->converted_row || pass->to.data) return;
    mf_matrix given = mf_region_of(work->problem, work->schedule->converted_row, &work->region);
    mf_matrix row = converted_row(work, work->region.column);
    mf_convert(work->schedule->set, &row, &given, 1, work->region.columns);
}

static void set_strides_of_a(const mf_kernels *kernels, strip_work *strip, const mf_matrix *a) {
    for (int i = 0; i < 2; i++) {
        strip->tiles[i].a_row = a->row;
        strip->tiles[i].a_step =
            mf_types[kernels->factor].size == kernels->word ? a->column : kernels->word;
    }
}

static int least_exponent_of_b(const mf_block_work *work, const strip_work *strip) {
    if (mf_has_panels(work->problem)) return mf_packed_exponent(work);
    /* A copy's whole panels are contiguous, and the narrower one has columns that are not set. */
    const mf_kernels *kernels = work->schedule->kernels;
    const mf_tile *tile = &strip->tiles[0];
    int64_t whole = tile->count * tile->b_next;
    int64_t rest = (work->region.columns - tile->count * kernels->panel) * kernels->word;
    return (int)mf_min(
        kernels->least_exponent(strip->b, 0, 1, whole),
        kernels->least_exponent(strip->b + whole, tile->b_step, rest ? tile->depth : 0, rest));
}

typedef struct lines {
    const char *data;
    int64_t runs, bytes, stride;
} lines;

static lines lines_of(const char *data, int64_t runs, int64_t bytes, int64_t stride) {
    return stride == bytes ? (lines){data, 1, runs * bytes, 0} : (lines){data, runs, bytes, stride};
}

/* The lines of b that a pass over `region` will read. */
static lines lines_of_b(const mf_block_work *work, const mf_region *region, int64_t term,
                        int64_t k) {
    const mf_problem *problem = work->problem;
    const mf_kernels *kernels = work->schedule->kernels;
    int64_t depth = mf_min(problem->k - k, work->schedule->blocking.depth);
    if (mf_has_panels(problem)) {
        mf_panels panels = mf_part_of_packed(work, region, k, depth);
        return lines_of(
            panels.data, panels.count,
            mf_packed_bytes(&panels, kernels->factor, problem->packed.row, panels.depth),
            panels.next);
    }
    mf_matrix b = mf_part_of_b(problem, region, term, k);
    int64_t size = mf_types[b.dtype].size;
    if (b.column == size) return lines_of(b.data, depth, region->columns * size, b.row);
    if (b.row == size) return lines_of(b.data, region->columns, depth * size, b.column);
    return (lines){0};
}

static lines next_block_of_b(const mf_block_work *work, const mf_sum_pass *pass) {
    const mf_problem *problem = work->problem;
    if (!work->schedule->blocking.prefetch_b || !pass->depth) return (lines){0};
    if (pass->k + pass->depth < problem->k)
        return lines_of_b(work, &work->region, pass->term, pass->k + pass->depth);
    if (pass->term + 1 < problem->terms) return lines_of_b(work, &work->region, pass->term + 1, 0);
    return work->next ? lines_of_b(work, work->next, 0, 0) : (lines){0};
}

/* A prefetch that ends within `rounds` if it can, and is otherwise gentle. */
static mf_prefetch paced(const mf_kernels *kernels, lines wanted, int64_t rounds) {
    if (!wanted.runs || !wanted.bytes || !rounds) return (mf_prefetch){0};
    int64_t most_pace = mf_max(kernels->panel * kernels->size / 2, MF_CACHE_LINE);
    int64_t pace = MF_CACHE_LINE / 2;
    while (pace < most_pace && pace * rounds < wanted.runs * wanted.bytes) pace *= 2;
    int64_t per_run = (wanted.bytes + pace - 1) >> __builtin_ctzll((uint64_t)pace);
    return (mf_prefetch){(uintptr_t)wanted.data,
                         (uintptr_t)wanted.data,
                         pace,
                         wanted.stride,
                         per_run,
                         per_run,
                         wanted.runs};
}

void mf_pass_of_tiles(const mf_block_work *work, mf_sum_pass *pass) {
    const mf_kernels *kernels = work->schedule->kernels;
    const mf_blocking *blocking = &work->schedule->blocking;
    strip_work strip;
    prepare_strips(work, pass, &strip);
    int b_exponent = mf_flushes(work, pass) ? least_exponent_of_b(work, &strip) : 0;
    mf_heights cut = mf_cut_rows(work->region.rows,
                                 kernels->tile_rows[strip.vectors[!strip.tiles[0].count] - 1]);

    /* The prefetch starts as late as it can, so that its lines are still there when they are used.
     */
    int64_t rounds = strip.tiles[0].count * (strip.tiles[0].depth / MF_TILE_ROUND);
    mf_prefetch next_b = paced(kernels, next_block_of_b(work, pass), rounds * cut.count);
    int64_t first_for_b =
        next_b.runs_left
            ? mf_max(cut.count - mf_divide_up(next_b.runs_left * next_b.rounds_per_run, rounds), 0)
            : cut.count;

    const mf_matrix source =
        work->a_is_kept ? mf_room_for_a(work, pass, 0) : mf_part_of_a(work, pass, 0);
    bool contiguous = source.column == mf_types[source.dtype].size;
    mf_matrix a = source; /* rows a_first to a_end, as words */
    int64_t a_first = 0;
    int64_t a_end = blocking->copy_a && !work->a_is_kept ? 0 : work->region.rows;
    int64_t in_band =
        gains_by_bands(work, &strip) ? blocking->band / (cut.height + (cut.taller > 0)) : 1;
    for (int64_t index = 0, row = 0, strips = 0; index < cut.count; index += strips) {
        int64_t height = cut.height + (index < cut.taller);
        strips = mf_min(in_band, (index < cut.taller ? cut.taller : cut.count) - index);
        if (index < first_for_b) strips = mf_min(strips, first_for_b - index);
        int64_t rows = strips * height;
        if (row + rows > a_end) {
            /* Contiguous rows are copied a band at a time, which leaves them in L1. */
            a_first = row;
            a_end = mf_min(row + (contiguous ? rows : MF_COPIED_ROWS), work->region.rows);
            a = mf_copy_of_a(work, pass, row, a_end - row);
        }
        if (index == first_for_b) strip.extras.prefetch = next_b;
        if (blocking->prefetch_a && contiguous &&
            index + strips < mf_min(cut.count, first_for_b + 1)) {
            lines next = lines_of(mf_matrix_at(source, row + rows, 0).data,
                                  mf_min(in_band * height, work->region.rows - row - rows),
                                  pass->depth * source.column, source.row);
            strip.extras.prefetch = paced(kernels, next, rounds * strips);
        }
        set_strides_of_a(kernels, &strip, &a);
        mf_matrix band = mf_matrix_at(a, row - a_first, 0);
        if (mf_flushes(work, pass)) mf_keep_subnormals(pass, &band, rows, b_exponent);
        multiply_band(work, &strip, band.data, row, rows, height);
        row += rows;
    }
}
