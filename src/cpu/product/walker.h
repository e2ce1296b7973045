/* The tile walker, which alone calls microkernels. A rectangle's tiles are listed once, and may
 * then be walked at any addresses. */
#pragma once

#include "kernels/family.h"

#include <string.h>

/* A product of rows x depth by depth x columns, with no addresses. The depth is in steps. */
typedef struct mf_tiling {
    int64_t rows, columns, depth;
    int64_t a_row, a_step, b_step, c_row;
    int64_t b_column; /* on average, if b is in panels */
    int64_t c_shift;  /* 1 if the sums are stored in half their size */
    bool panels;      /* it is, so a tile may not reach from one into the next */
    /* Nothing is prefetched, and a strip of b is to stay in L1 while the tiles go down it.
     * Otherwise they go across, and one of a stays. */
    bool small;
} mf_tiling;

/* A grid of equal tiles. One call runs along it, and the calls go the other way. */
typedef struct mf_tile_group {
    const mf_microkernel *kernel;
    mf_tile_run run;
    int64_t row, column;             /* of the first */
    int64_t next_rows, next_columns; /* from one tile of a run to the next */
    int64_t calls, call_rows, call_columns;
    int64_t b_column, c_column;
    bool along_batch; /* each tile of a run is in the next matrix instead */
} mf_tile_group;

typedef struct mf_cover {
    int count;
    mf_tile_group groups[6]; /* whole strips and up to two narrower ones, each in two heights */
} mf_cover;

/* What the tiles do beside their sums. The walker puts the addresses in `extras`. */
typedef struct mf_walk {
    mf_tile_extras extras;
    /* Shaped like c, from the same corner. The first two have no data if they are left out. */
    mf_matrix start, total, addends[MF_MAX_TILE_ADDENDS], wanted[MF_MAX_TILE_WANTED];
    int64_t addend_strides[MF_MAX_TILE_ADDENDS]; /* from one matrix of a batch to the next */
    int64_t row;                                 /* of the rectangle's corner, in all of those */
    mf_prefetch *prefetches; /* each call goes on with the first that is not done */
    int prefetch_count;
    mf_upcoming *upcoming; /* or else this, for reals */
} mf_walk;

/* Starts a walk with nothing but sums. An initialiser would take longer than a small tile does. */
MF_INLINE void mf_begin_walk(mf_walk *walk) {
    walk->extras.scaled = false;
    walk->extras.c_type = MF_DTYPE_NONE;
    walk->extras.addend_count = walk->extras.relu_place = walk->extras.wanted_count = 0;
    walk->start.data = walk->total.data = NULL;
    walk->row = walk->prefetch_count = 0;
    walk->upcoming = NULL;
}

/* Rows as `count` tiles, of which the first `taller` have one row more than `height`. Two heights
 * leave no thin tile, which would wait on its few chains. */
typedef struct mf_heights {
    int64_t count, height, taller;
} mf_heights;

MF_INLINE mf_heights mf_cut_rows(int64_t rows, int64_t tallest) {
    if (rows <= tallest) return (mf_heights){1, rows, 0};
    int64_t count = mf_divide_up(rows, tallest);
    int64_t height = tallest; /* a few steps down are quicker than a division */
    while (height * count > rows) height--;
    return (mf_heights){count, height, rows - height * count};
}

/* Lists the tiles of a rectangle that is not empty. */
void mf_cover_tiles(const mf_family *family, const mf_tiling *tiling, mf_cover *cover);

/* The last rectangle that was covered. It starts with no family. */
typedef struct mf_last_cover {
    const mf_family *family;
    mf_tiling tiling;
    mf_cover cover;
} mf_last_cover;

/* Field by field, since wider loads would wait for the stores that have just set some. */
MF_INLINE bool mf_same_tiling(const mf_tiling *one, const mf_tiling *other) {
    return one->rows == other->rows && one->columns == other->columns &&
           one->depth == other->depth && one->a_row == other->a_row &&
           one->a_step == other->a_step && one->b_step == other->b_step &&
           one->c_row == other->c_row && one->b_column == other->b_column &&
           one->c_shift == other->c_shift;
}

/* Lists the tiles again only if they are not the last's. `panels` and `small` must not change. */
MF_INLINE const mf_cover *mf_cover_again(mf_last_cover *last, const mf_family *family,
                                         const mf_tiling *tiling) {
    if (family != last->family || !mf_same_tiling(tiling, &last->tiling)) {
        last->family = family;
        last->tiling = *tiling;
        mf_cover_tiles(family, tiling, &last->cover);
    }
    return &last->cover;
}

MF_INLINE mf_tile_operand mf_locate(const mf_tile_group *group, const mf_matrix *matrix,
                                    int64_t row, int64_t column) {
    return (mf_tile_operand){mf_matrix_at(*matrix, row, column).data, matrix->row,
                             group->next_rows * matrix->row + group->next_columns * matrix->column};
}

/* One call of mf_walk_group's, whose first tile is at this row and column. */
MF_INLINE void mf_run_tiles(const mf_tile_group *group, const char *a, const char *b, char *c,
                            mf_walk *walk, int64_t row, int64_t column) {
    mf_tile_extras *extras = &walk->extras;
    extras->start.data = extras->total.data = NULL;
    if (walk->start.data) extras->start = mf_locate(group, &walk->start, row, column);
    if (walk->total.data) extras->total = mf_locate(group, &walk->total, row, column);
    for (int i = 0; i < extras->addend_count; i++) {
        extras->addends[i] = mf_locate(group, &walk->addends[i], row, column);
        extras->addend_types[i] = walk->addends[i].dtype;
        if (group->along_batch) extras->addends[i].next = walk->addend_strides[i];
    }
    for (int i = 0; i < extras->wanted_count; i++)
        extras->wanted[i] = mf_locate(group, &walk->wanted[i], row, column);
    bool bare = !walk->start.data && !walk->total.data && !extras->scaled && !extras->c_type &&
                !(extras->addend_count | extras->relu_place | extras->wanted_count);

    if (walk->upcoming) {
        group->kernel->fetching(&group->run, a, b, c, bare ? NULL : extras, walk->upcoming);
        return;
    }
    for (int i = 0; i < walk->prefetch_count; i++) {
        if (!walk->prefetches[i].runs_left) continue;
        extras->prefetch = walk->prefetches[i];
        group->kernel->full(&group->run, a, b, c, extras);
        walk->prefetches[i] = extras->prefetch;
        return;
    }
    extras->prefetch.runs_left = 0;
    if (bare && group->run.depth)
        group->kernel->plain(&group->run, a, b, c);
    else
        group->kernel->full(&group->run, a, b, c, extras);
}

/* c = a @ b. `walk` may be NULL if there are only sums, and the depth is not 0. */
MF_INLINE void mf_walk_group(const mf_tile_group *group, const char *a, const char *b, char *c,
                             mf_walk *walk) {
    int64_t row = group->row;
    int64_t column = group->column;
    for (int64_t left = group->calls; left; left--) {
        const char *rows = a + row * group->run.a_row;
        const char *columns = b + column * group->b_column;
        char *corner = c + row * group->run.c_row + column * group->c_column;
        if (walk)
            mf_run_tiles(group, rows, columns, corner, walk, walk->row + row, column);
        else
            group->kernel->plain(&group->run, rows, columns, corner);
        row += group->call_rows;
        column += group->call_columns;
    }
}

MF_INLINE void mf_walk_tiles(const mf_cover *cover, const char *a, const char *b, char *c,
                             mf_walk *walk) {
    for (int i = 0; i < cover->count; i++) mf_walk_group(&cover->groups[i], a, b, c, walk);
}

/* The same with no `walk`, for a cover that is one call. */
MF_INLINE void mf_walk_one_call(const mf_cover *cover, const char *a, const char *b, char *c) {
    cover->groups[0].kernel->plain(&cover->groups[0].run, a, b, c);
}
