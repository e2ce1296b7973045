#include "cpu/product/strips.h"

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
    if (part->shared_b)
        return lines_of(mf_room_for_b(part, region, term, k), 1,
                        region->columns * mf_column_bytes(problem, part->schedule, k), 0);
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
static int64_t strips_in_band(const mf_part *part, const mf_bands *all, mf_heights cut) {
    const mf_partition *partition = &part->schedule->partition;
    bool gains = !partition->prefetch_b || partition->copy_a || all->buffered ||
                 part->region.columns <= part->schedule->family->panel;
    return gains && cut.count > 1 ? partition->band / (cut.height + (cut.taller > 0)) : 1;
}

void mf_sweep_strips(const mf_part *part, mf_sweep *sweep) {
    const mf_family *family = part->schedule->family;
    const mf_partition *partition = &part->schedule->partition;
    const mf_region *region = &part->region;
    mf_bands all;
    mf_begin_bands(part, sweep, &all);
    int64_t vectors = mf_min(mf_vector_count(family, region->columns), family->tile_vectors);
    mf_heights cut = mf_cut_rows(region->rows, family->tile_rows[vectors - 1]);

    /* The prefetch starts as late as it can, so that its lines stay until they are used. */
    int64_t panels = mf_max(mf_over(region->columns, family->panel), 1);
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
        mf_multiply_band(part, sweep, &all, &band, row, rows);
        row += rows;
    }
}
