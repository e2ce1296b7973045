#include "cpu/product/walker.h"

/* `count` equal stretches of rows or of columns. */
typedef struct stretches {
    int64_t first, count, length;
} stretches;

MF_INLINE void add_group(const mf_family *family, const mf_tiling *tiling, mf_cover *cover,
                         stretches rows, stretches columns) {
    mf_tile_group *group = &cover->groups[cover->count++];
    bool down = rows.count > 1 && (tiling->small || columns.count == 1);
    group->kernel =
        &family->microkernels[mf_vector_count(family, columns.length) - 1][rows.length - 1];
    group->row = rows.first;
    group->column = columns.first;
    group->next_rows = down ? rows.length : 0;
    group->next_columns = down ? 0 : columns.length;
    group->along_batch = false;
    group->calls = down ? columns.count : rows.count;
    group->call_rows = rows.length - group->next_rows;
    group->call_columns = columns.length - group->next_columns;
    group->b_column = tiling->b_column;
    group->c_column = family->size >> tiling->c_shift;
    group->run = (mf_tile_run){
        .depth = tiling->depth,
        .a_row = tiling->a_row,
        .a_step = tiling->a_step,
        .b_step = tiling->b_step,
        .c_row = tiling->c_row,
        .last_bytes = ((int)((columns.length - 1) & (family->lanes - 1)) + 1) * family->size,
        .count = down ? rows.count : columns.count,
        .a_next = group->next_rows * tiling->a_row,
        .b_next = group->next_columns * tiling->b_column,
        .c_next = group->next_rows * tiling->c_row + group->next_columns * group->c_column,
    };
}

MF_INLINE void add_strips(const mf_family *family, const mf_tiling *tiling, mf_cover *cover,
                          stretches columns) {
    mf_heights cut =
        mf_cut_rows(tiling->rows, family->tile_rows[mf_vector_count(family, columns.length) - 1]);
    if (cut.taller)
        add_group(family, tiling, cover, (stretches){0, cut.taller, cut.height + 1}, columns);
    add_group(family, tiling, cover,
              (stretches){cut.taller * (cut.height + 1), cut.count - cut.taller, cut.height},
              columns);
}

static MF_NOINLINE void list_strips(const mf_family *family, const mf_tiling *tiling,
                                    mf_cover *cover, int widest) {
    /* With few rows, only a wider tile has chains enough. For three rows, three vectors make
     * attention 5% faster on Zen 1, but small products as much slower. */
    int vectors = widest;
    while (vectors > family->tile_vectors &&
           (tiling->rows > family->tile_rows[vectors - 1] ||
            (vectors == 3 && (tiling->rows > 3 || tiling->small))))
        vectors--;
    int64_t width = (int64_t)vectors * family->lanes;
    int64_t whole = tiling->columns >> family->lane_shift;
    int64_t count = vectors == 3 ? whole / 3 : whole >> __builtin_ctz((unsigned)vectors);
    /* One vector left over has too few chains. It joins the last strip, which is cut in two if
     * no microkernel is that wide. Those do not prefetch, so a large product does without. */
    bool joins = tiling->small && !tiling->panels && count &&
                 mf_vector_count(family, tiling->columns) - count * vectors == 1;
    count -= joins;
    if (count) add_strips(family, tiling, cover, (stretches){0, count, width});
    int64_t done = count * width;
    if (joins && vectors == widest) {
        add_strips(family, tiling, cover, (stretches){done, 1, width - family->lanes});
        done += width - family->lanes;
    }
    if (done < tiling->columns)
        add_strips(family, tiling, cover, (stretches){done, 1, tiling->columns - done});
}

void mf_cover_tiles(const mf_family *family, const mf_tiling *tiling, mf_cover *cover) {
    int64_t vectors = mf_vector_count(family, tiling->columns);
    bool widens = !tiling->panels && family->tile_rows[MF_MAX_TILE_VECTORS - 1];
    int widest = widens ? MF_MAX_TILE_VECTORS : family->tile_vectors;
    cover->count = 0;
    if (vectors <= widest && tiling->rows <= family->tile_rows[vectors - 1])
        add_group(family, tiling, cover, (stretches){0, 1, tiling->rows},
                  (stretches){0, 1, tiling->columns});
    else
        list_strips(family, tiling, cover, widest);
}
