#include "cpu/block.h"

#include "cpu/schedule.h"

/* One pass over a region, along a stretch of k. */
typedef struct pass_work {
    int64_t term, k, depth;
    const char *start; /* the chains so far, if the stretch begins inside a block */
    const char *total; /* the earlier blocks' sums, if they are to be added */
    mf_matrix to;      /* where the sums go; no data if they are final */
    mf_prefetch prefetch;
} pass_work;

static int64_t sums_row(const mf_block_work *work) {
    return work->schedule->blocking.columns * work->schedule->kernels->size;
}

static mf_matrix scratch_sums(const mf_block_work *work, int64_t offset) {
    return (mf_matrix){work->scratch + offset, sums_row(work), work->schedule->kernels->size};
}

static mf_matrix a_at(const mf_block_work *work, const pass_work *pass, int64_t row) {
    const mf_operand *a = &work->problem->operands[work->problem->left];
    char *origin = work->region.origins[work->problem->left];
    return (mf_matrix){origin + pass->term * a->term + (work->region.row + row) * a->row +
                           pass->k * a->column,
                       a->row, a->column};
}

static mf_matrix b_at(const mf_block_work *work, const mf_region *region, int64_t term, int64_t k) {
    const mf_problem *problem = work->problem;
    const mf_kernels *kernels = work->schedule->kernels;
    const mf_operand *b = &problem->operands[problem->right];
    char *origin = region->origins[problem->right];
    if (problem->packed_isa)
        return (mf_matrix){origin + mf_packed_offset(kernels, problem->k, k, region->column),
                           work->schedule->blocking.panel * kernels->size, kernels->size};
    return (mf_matrix){origin + term * b->term + k * b->row + region->column * b->column, b->row,
                       b->column};
}

static mf_matrix copy_rows(const mf_block_work *work, const pass_work *pass, int64_t row,
                           int64_t rows) {
    const mf_kernels *kernels = work->schedule->kernels;
    mf_matrix from = a_at(work, pass, row);
    /* The extra line keeps the rows out of each other's cache sets. */
    mf_matrix to = {work->scratch + work->schedule->blocking.scratch.a,
                    pass->depth * kernels->size + MF_CACHE_LINE, kernels->size};
    kernels->copy(&to, &from, rows, pass->depth);
    return to;
}

static void pass_of_dots(const mf_block_work *work, const pass_work *pass) {
    const mf_kernels *kernels = work->schedule->kernels;
    const mf_blocking *blocking = &work->schedule->blocking;
    const mf_region *region = &work->region;
    mf_matrix a = blocking->copy_a ? copy_rows(work, pass, 0, region->rows) : a_at(work, pass, 0);
    mf_matrix b = b_at(work, region, pass->term, pass->k);
    mf_matrix strip = scratch_sums(work, blocking->scratch.strip);
    mf_matrix out = mf_region_of(work->problem, MF_OUT, region);
    bool bare =
        !work->problem->stage_count && mf_is_dense(out.column, region->columns, kernels->size);
    const mf_matrix *to = pass->to.data ? &pass->to : bare ? &out : &strip;
    kernels->dots(&a, &b, pass->total ? &strip : to, region->rows, region->columns, pass->depth);
    if (pass->total)
        mf_add_sums(kernels, to, &(mf_matrix){(char *)pass->total, strip.row, strip.column}, &strip,
                    region->rows, region->columns);
    if (to == &strip)
        mf_finish_region(work->problem, kernels, 0, region, &strip,
                         work->scratch + blocking->scratch.gathered);
}

/* What the strips of one pass share. */
typedef struct strip_work {
    mf_tile whole, last; /* the whole panels, and the narrower one if there is one */
    int last_vectors;
    const char *b;
    mf_tile_extras extras;
} strip_work;

static void multiply_strip(const mf_block_work *work, const pass_work *pass, strip_work *strip,
                           const char *a, int64_t row, int64_t rows) {
    const mf_problem *problem = work->problem;
    const mf_schedule *schedule = work->schedule;
    const mf_kernels *kernels = schedule->kernels;
    mf_region region = work->region;
    region.row += row;
    region.rows = rows;
    int stages = pass->to.data ? 0 : schedule->register_stages;
    mf_matrix to = mf_region_of(problem, MF_OUT, &region);
    bool buffered = !pass->to.data && (stages < problem->stage_count ||
                                       !mf_is_dense(to.column, region.columns, kernels->size));
    if (pass->to.data)
        to = (mf_matrix){pass->to.data + row * pass->to.row, pass->to.row, kernels->size};
    if (buffered) to = scratch_sums(work, schedule->blocking.scratch.strip);

    mf_tile_extras *extras = &strip->extras;
    mf_region corner = region;
    for (mf_tile *tile = &strip->whole; tile; tile = tile == &strip->whole ? &strip->last : NULL) {
        if (!tile->count) continue;
        int64_t panels = tile == &strip->whole ? 0 : strip->whole.count;
        int64_t offset = panels * strip->whole.c_next;
        int vectors = tile == &strip->whole ? kernels->tile_vectors : strip->last_vectors;
        corner.column = region.column + panels * schedule->blocking.panel;
        extras->start = pass->start ? pass->start + row * extras->sums_row + offset : NULL;
        extras->total = pass->total ? pass->total + row * extras->sums_row + offset : NULL;
        mf_set_register_stages(extras, problem, stages, &corner, 0, schedule->blocking.panel, 0);
        bool bare = !stages && !pass->start && !pass->total && !extras->next_a.lines_left &&
                    !extras->next_b.lines_left && pass->depth;
        tile->c_row = to.row;
        const mf_tile_kernel *kernel = &kernels->tiles[vectors - 1][rows - 1];
        const char *b = strip->b + panels * strip->whole.b_next;
        if (bare)
            kernel->plain(tile, a, b, to.data + offset);
        else
            kernel->full(tile, a, b, to.data + offset, extras);
    }
    if (buffered)
        mf_finish_region(problem, kernels, stages, &region, &to,
                         work->scratch + schedule->blocking.scratch.gathered);
}

/* Finds b's panels for a pass, copying them if need be, and describes the tiles over them. */
static void prepare_strips(const mf_block_work *work, const pass_work *pass, strip_work *strip) {
    const mf_kernels *kernels = work->schedule->kernels;
    const mf_blocking *blocking = &work->schedule->blocking;
    int64_t columns = work->region.columns;
    int64_t width = blocking->panel * kernels->size;
    mf_matrix b = b_at(work, &work->region, pass->term, pass->k);
    mf_tile tile = {.depth = pass->depth,
                    .b_step = b.row,
                    .last_lanes = kernels->lanes,
                    .count = columns / blocking->panel,
                    .b_next = work->problem->packed_isa ? work->problem->k * width : width,
                    .c_next = width};
    strip->b = b.data;
    if (blocking->copy_b && pass->depth) {
        strip->b = work->scratch + blocking->scratch.b;
        tile.b_step = width;
        tile.b_next = pass->depth * width;
        mf_copy_panels(kernels, work->scratch + blocking->scratch.b, tile.b_next, b, pass->depth,
                       columns);
    }
    strip->whole = strip->last = tile;
    int64_t rest = columns - tile.count * blocking->panel;
    strip->last.count = rest > 0;
    strip->last.last_lanes = mf_last_lanes(kernels, rest);
    strip->last_vectors = (int)mf_vector_count(kernels, rest);
    strip->extras.sums_row = sums_row(work);
    strip->extras.next_a.lines_left = strip->extras.next_b.lines_left = 0;
}

static mf_prefetch lines_of(const char *data, int64_t runs, int64_t bytes, int64_t stride) {
    if (stride == bytes) {
        bytes *= runs;
        runs = 1;
    }
    uintptr_t first = (uintptr_t)data;
    return (mf_prefetch){
        first, first + (uintptr_t)bytes, bytes, stride, runs * mf_divide_up(bytes, MF_CACHE_LINE),
        0};
}

static void pass_of_tiles(const mf_block_work *work, const pass_work *pass) {
    const mf_kernels *kernels = work->schedule->kernels;
    const mf_blocking *blocking = &work->schedule->blocking;
    strip_work strip;
    prepare_strips(work, pass, &strip);
    int vectors = strip.whole.count ? kernels->tile_vectors : strip.last_vectors;
    mf_heights cut = mf_cut_rows(work->region.rows, kernels->tile_rows[vectors - 1]);

    /* The prefetch starts as late as it can, so that its lines are still there when they are used.
     */
    int64_t rounds =
        (strip.whole.count + strip.last.count) * mf_divide_up(pass->depth, MF_PREFETCH_PERIOD);
    int64_t lines = rounds ? pass->prefetch.lines_left : 0;
    int64_t per_round = lines ? mf_max(mf_divide_up(lines, rounds * cut.count), 2) : 0;
    int64_t first_prefetching = lines ? cut.count - mf_divide_up(lines, rounds * per_round) : -1;

    mf_matrix a = a_at(work, pass, 0);
    int64_t a_first = 0;
    int64_t a_end = blocking->copy_a ? 0 : work->region.rows;
    for (int64_t index = 0, row = 0; index < cut.count; index++) {
        int64_t rows = cut.height + (index < cut.taller);
        if (row + rows > a_end) {
            a_first = row;
            a_end = mf_min(row + MF_COPIED_ROWS, work->region.rows);
            a = copy_rows(work, pass, row, a_end - row);
        }
        if (index == first_prefetching) {
            strip.extras.next_b = pass->prefetch;
            strip.extras.next_b.lines_per_round = per_round;
        }
        if (blocking->prefetch_a && index + 1 < cut.count && rounds) {
            strip.extras.next_a =
                lines_of(a.data + (row + rows) * a.row, cut.height + (index + 1 < cut.taller),
                         pass->depth * kernels->size, a.row);
            strip.extras.next_a.lines_per_round =
                mf_max(mf_divide_up(strip.extras.next_a.lines_left, rounds), 2);
        }
        strip.whole.a_row = strip.last.a_row = a.row;
        strip.whole.a_step = strip.last.a_step = a.column;
        multiply_strip(work, pass, &strip, a.data + (row - a_first) * a.row, row, rows);
        row += rows;
    }
}

/* The lines of b that a pass over `region` will read. */
static mf_prefetch lines_of_b(const mf_block_work *work, const mf_region *region, int64_t term,
                              int64_t k) {
    const mf_problem *problem = work->problem;
    const mf_blocking *blocking = &work->schedule->blocking;
    int64_t size = work->schedule->kernels->size;
    int64_t depth = mf_min(problem->k - k, blocking->depth);
    mf_matrix b = b_at(work, region, term, k);
    if (problem->packed_isa)
        return lines_of(b.data, mf_divide_up(region->columns, blocking->panel), depth * b.row,
                        problem->k * b.row);
    if (b.column == size) return lines_of(b.data, depth, region->columns * size, b.row);
    if (b.row == size) return lines_of(b.data, region->columns, depth * size, b.column);
    return (mf_prefetch){0};
}

static mf_prefetch next_lines(const mf_block_work *work, const pass_work *pass) {
    const mf_problem *problem = work->problem;
    if (pass->k + pass->depth < problem->k)
        return lines_of_b(work, &work->region, pass->term, pass->k + pass->depth);
    if (pass->term + 1 < problem->terms) return lines_of_b(work, &work->region, pass->term + 1, 0);
    return work->next ? lines_of_b(work, work->next, 0, 0) : (mf_prefetch){0};
}

/* Sums one block that starts at `k`, adds `total` if there is one, and stores that at `to`. */
static void sum_block(const mf_block_work *work, int64_t term, int64_t k, const char *total,
                      mf_matrix to) {
    const mf_blocking *blocking = &work->schedule->blocking;
    int64_t end = mf_min(k + blocking->block, work->problem->k);
    pass_work pass = {.term = term, .k = k};
    do {
        pass.depth = mf_min(end - pass.k, blocking->depth);
        bool ends = pass.k + pass.depth == end;
        pass.total = ends ? total : NULL;
        pass.to = ends ? to : scratch_sums(work, blocking->scratch.chain);
        if (work->schedule->method == MF_METHOD_DOTS) {
            pass_of_dots(work, &pass);
        } else {
            if (blocking->prefetch_b) pass.prefetch = next_lines(work, &pass);
            pass_of_tiles(work, &pass);
        }
        pass.start = pass.to.data;
        pass.k += pass.depth;
    } while (pass.k < end);
}

void mf_compute_region(const mf_block_work *work) {
    const mf_problem *problem = work->problem;
    int64_t block = work->schedule->blocking.block;
    mf_matrix total = scratch_sums(work, work->schedule->blocking.scratch.total);
    for (int64_t term = 0; term < problem->terms; term++) {
        for (int64_t k = 0; k == 0 || k < problem->k; k += block) {
            bool last = term == problem->terms - 1 && k + block >= problem->k;
            sum_block(work, term, k, term || k ? total.data : NULL, last ? (mf_matrix){0} : total);
        }
    }
}

void mf_compute_block(const mf_block_work *work, int64_t block, const mf_matrix *sums) {
    int64_t length = work->schedule->blocking.block;
    int64_t per_term = mf_divide_up(work->problem->k, length);
    sum_block(work, block / per_term, block % per_term * length, NULL, *sums);
}
