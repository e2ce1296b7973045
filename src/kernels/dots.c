/* Dot products, for a few rows against a weight that is stored by output. Vectors run along k, so
 * the weight is read once, where it lies. Each output has one chain in every lane, and the lanes
 * are summed at the end: the same sums for any tile, but not those of microkernel.h. */
#include "kernels/arithmetic.h"
#include "kernels/exponents.h"
#include "kernels/exports.h"

enum {
    DOT_COLUMNS = 4, /* in a group */
    /* The search for b's least exponent takes three registers. */
    DOT_ROWS = (FREE_REGISTERS - 1 - (ARITHMETIC == BF16_PAIRS ? 3 : 0)) / (DOT_COLUMNS + 1),
    MOST_DOT_ROWS = 6,
    DOT_GROUPS = MF_MANY_STREAMS / DOT_COLUMNS,
    DOT_STEP = LANES * WORD_ELEMENTS
};

_Static_assert(DOT_ROWS <= MOST_DOT_ROWS, "every height has a kernel");

typedef vector dot_sums[DOT_ROWS][DOT_GROUPS][DOT_COLUMNS];

/* These are constants once the functions below are inlined. */
typedef struct dot_shape {
    mf_dtype stored;
    int rows, groups;
} dot_shape;

/* A few columns of b, and rows of a. */
typedef struct dot_operands {
    const char *a;
    int64_t a_row;
    const char *b[DOT_COLUMNS];
    int64_t b_group;     /* from those to the next group's */
    int64_t ahead, pace; /* where the prefetch starts, from each column, and its move in a step */
    int64_t depth;
    bool only_to_l2;
#if ARITHMETIC == BF16_PAIRS
    int *exponent; /* the least so far in b, which is read only once */
#endif
} dot_operands;

/* The most groups that the registers hold for so many rows. */
MF_INLINE int dot_groups(mf_dtype stored, int64_t rows) {
    return !reads_many_streams(stored) ? 1
           : rows == 1                 ? DOT_GROUPS
           : rows <= 3                 ? DOT_GROUPS / 2
                                       : 1;
}

MF_INLINE vector dot_load(mf_dtype stored, const char *from, int count) {
    return count < DOT_STEP ? load_first_words(stored, from, count) : load_words(stored, from);
}

/* Groups share their pointers, for want of registers. */
MF_INLINE int64_t group_offset(const dot_operands *from, int group, int64_t offset) {
    return group ? opaque_stride(offset + group * from->b_group) : offset;
}

/* `offset` is in the bytes of b. */
MF_INLINE void dot_step(dot_shape shape, dot_sums sums, vector_bits *least,
                        const dot_operands *from, int64_t offset, int count) {
    const char *a = from->a + offset * (VECTOR_BYTES / stored_bytes(shape.stored));
    vector left[DOT_ROWS];
    MF_UNROLL
    for (int r = 0; r < shape.rows; r++)
        left[r] = dot_load(MF_DTYPE_NONE, a + r * from->a_row, count);
    MF_UNROLL
    for (int g = 0; g < shape.groups; g++) {
        int64_t own = group_offset(from, g, offset);
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) {
            vector right = dot_load(shape.stored, from->b[j] + own, count);
            MF_UNROLL
            for (int r = 0; r < shape.rows; r++)
                sums[r][g][j] = add_products(left[r], right, sums[r][g][j]);
            *least = least_with(*least, right);
        }
    }
}

MF_INLINE void dot_prefetch(dot_shape shape, const dot_operands *from, int64_t ahead) {
    bool only_to_l2 = VECTOR_BYTES >= MF_CACHE_LINE && shape.rows > 2 && from->only_to_l2;
    MF_UNROLL
    for (int g = 0; g < shape.groups; g++) {
        int64_t own = group_offset(from, g, ahead);
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) prefetch_line(from->b[j] + own, only_to_l2);
    }
}

MF_INLINE void sum_lanes(real totals[DOT_COLUMNS], const vector sums[DOT_COLUMNS]) {
    if (FLOAT_SUMS) {
        vector_sum_four(totals, sums);
        return;
    }
    MF_UNROLL
    for (int j = 0; j < DOT_COLUMNS; j++) {
        vector all = sums[j];
        MF_UNROLL
        for (int bytes = VECTOR_BYTES / 2; bytes >= (int)sizeof(real); bytes /= 2)
            all = add_sums(all, vector_swap(all, bytes));
        totals[j] = all[0];
    }
}

MF_INLINE void dot_tile(dot_shape shape, const dot_operands *from, dot_sums sums,
                        vector_bits *least) {
    MF_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        MF_UNROLL
        for (int j = 0; j < shape.groups * DOT_COLUMNS; j++)
            sums[r][j / DOT_COLUMNS][j % DOT_COLUMNS] = vector_splat(0);
    }
    /* The short step goes first, so that no sum is live across its copies. Its mask must not be
     * made ahead, as it would hold a register. */
    const int64_t step = stored_bytes(shape.stored);
    int64_t end = from->depth / DOT_STEP * step;
    if (from->depth % DOT_STEP)
        dot_step(shape, sums, least, from, end,
                 (int)opaque_stride(from->depth % DOT_STEP) & (DOT_STEP - 1));
    /* Prefetches take the place of loads, so there is one for every few steps. */
    const int period = step >= MF_CACHE_LINE                          ? 1
                       : shape.rows == 1 && 4 * step <= MF_CACHE_LINE ? 4
                                                                      : 2;
    int64_t offset = 0;
    for (int64_t ahead = from->ahead; offset <= end - period * step; ahead += period * from->pace) {
        dot_prefetch(shape, from, ahead);
        MF_UNROLL
        for (int i = 0; i < period; i++, offset = opaque_stride(offset + step))
            dot_step(shape, sums, least, from, offset, DOT_STEP);
    }
    MF_NO_UNROLL
    for (; offset < end && period > 1; offset = opaque_stride(offset + step))
        dot_step(shape, sums, least, from, offset, DOT_STEP);
}

/* Tiles that are each one column on from the last, or else each below the last. */
typedef struct dot_run {
    int64_t count;
    int64_t b_next, c_next;        /* if they go across */
    int64_t rows_next, ahead_next; /* if they go down */
    char *to[DOT_COLUMNS];         /* where the first one's columns start in c */
    int64_t to_group;
} dot_run;

MF_INLINE void dot_tiles(dot_shape shape, dot_operands from, const dot_run *run, const mf_matrix *c,
                         int64_t row) {
    bool parts = ARITHMETIC == REALS && mf_is_complex(c->dtype);
    int64_t offset = 0;
    vector_bits least = least_of_none();
    for (int64_t left = run->count; left; left--, offset += run->c_next) {
        dot_sums sums;
        dot_tile(shape, &from, sums, &least);
        MF_UNROLL
        for (int i = 0; i < shape.rows * shape.groups; i++) {
            int64_t r = row + i / shape.groups;
            int64_t place = offset + i % shape.groups * run->to_group + (r >> parts) * c->row +
                            (r & parts) * (int64_t)sizeof(real);
            real totals[DOT_COLUMNS];
            sum_lanes(totals, sums[i / shape.groups][i % shape.groups]);
            MF_UNROLL
            for (int j = 0; j < DOT_COLUMNS; j++)
                memcpy(run->to[j] + place, &totals[j], sizeof(real));
        }
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) from.b[j] += run->b_next;
        row += run->rows_next;
        from.a += run->rows_next * from.a_row;
        from.ahead += run->ahead_next;
    }
#if ARITHMETIC == BF16_PAIRS
    *from.exponent = (int)mf_min(*from.exponent, exponent_of(least));
#endif
}

typedef void dot_function(const dot_operands *from, const dot_run *run, const mf_matrix *c,
                          int64_t row);

/* Each shape is a function of its own, which keeps GCC from spilling pointers. One that is never
 * used is empty. */
#define DOT_FORM(stored, rows)                                                                  \
    static void dots_##stored##_##rows(const dot_operands *from, const dot_run *run,            \
                                       const mf_matrix *c, int64_t row) {                       \
        if ((rows) <= DOT_ROWS) dot_tiles((dot_shape){stored, rows, 1}, *from, run, c, row);    \
    }                                                                                           \
    static void wide_dots_##stored##_##rows(const dot_operands *from, const dot_run *run,       \
                                            const mf_matrix *c, int64_t row) {                  \
        if (dot_groups(stored, rows) > 1)                                                       \
            dot_tiles((dot_shape){stored, rows, dot_groups(stored, rows)}, *from, run, c, row); \
    }
#define DOT_ENTRY(stored, rows) \
    [stored][(rows)-1] = {dots_##stored##_##rows, wide_dots_##stored##_##rows},
#define EACH_DOT_HEIGHT(X, stored) \
    X(stored, 1) X(stored, 2) X(stored, 3) X(stored, 4) X(stored, 5) X(stored, 6)
#define DOT_FORMS(stored) EACH_DOT_HEIGHT(DOT_FORM, stored)
#define DOT_ENTRIES(stored) EACH_DOT_HEIGHT(DOT_ENTRY, stored)

DOT_FORMS(MF_DTYPE_NONE)
EACH_NARROW_TYPE(DOT_FORMS)

static dot_function *const dot_functions[MF_TYPE_COUNT][MOST_DOT_ROWS][2] = {
    DOT_ENTRIES(MF_DTYPE_NONE) EACH_NARROW_TYPE(DOT_ENTRIES)};

/* Several tiles for the same columns, which share out the prefetch of the next ones. */
MF_INLINE void dot_down(mf_dtype stored, dot_operands *from, dot_run *run, const mf_matrix *c,
                        int64_t rows, int64_t count) {
    int64_t height = run->rows_next;
    const char *a = from->a;
    int64_t ahead = from->ahead;
    run->count = count;
    dot_functions[stored][height - 1][0](from, run, c, 0);
    if (count * height == rows) return;
    run->count = 1;
    from->a += count * height * from->a_row;
    from->ahead += count * run->ahead_next;
    dot_functions[stored][rows - count * height - 1][0](from, run, c, count * height);
    from->a = a;
    from->ahead = ahead;
}

/* A tile takes its columns from equal parts of b. That makes long streams, which the hardware
 * prefetches far better than neighbouring columns. Narrower tiles take the columns left over, and
 * the last repeats one if it lacks any. */
void IN_ARITHMETIC(dots)(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                         int64_t columns, int64_t depth) {
    mf_dtype stored = dot_functions[b->dtype][0][0] ? b->dtype : MF_DTYPE_NONE;
    dot_operands from = {.a = a->data,
                         .a_row = a->row,
                         .ahead = STREAM_AHEAD,
                         .pace = stored_bytes(stored),
                         .depth = depth};
#if ARITHMETIC == BF16_PAIRS
    int exponent = UINT8_MAX;
    from.exponent = &exponent;
#endif
    dot_run run = {.b_next = b->column, .c_next = c->column};
    int64_t down = 0; /* the tiles of full height, if one is too few */
    if (rows > DOT_ROWS) {
        int64_t tile_count = mf_divide_up(rows, DOT_ROWS);
        from.ahead = b->column;
        from.pace = mf_divide_up(from.pace, tile_count);
        run = (dot_run){.rows_next = mf_divide_up(rows, tile_count),
                        .ahead_next = depth / DOT_STEP * from.pace};
        from.only_to_l2 = reads_few_streams(b->flags);
        down = rows / run.rows_next;
    } else if (reads_few_streams(b->flags)) {
        from.ahead = from.pace = 0; /* it asks for a line that is already there */
    }
    int groups = b->flags & MF_FETCH_MANY ? dot_groups(stored, rows) : 1;
    for (int64_t first = 0; first < columns; groups = 1) {
        if (columns - first < (int64_t)groups * DOT_COLUMNS) groups = 1;
        int64_t spread =
            mf_max((columns - first) / DOT_COLUMNS >> __builtin_ctz((unsigned)groups), 1);
        run.count = spread;
        run.to_group = DOT_COLUMNS * spread * c->column;
        from.b_group = DOT_COLUMNS * spread * b->column;
        for (int64_t column = first; column < first + (down ? spread : 1); column++) {
            MF_UNROLL
            for (int j = 0; j < DOT_COLUMNS; j++) {
                int64_t own = mf_min(column + j * spread, columns - 1);
                from.b[j] = b->data + own * b->column;
                run.to[j] = c->data + own * c->column;
            }
            if (down)
                dot_down(stored, &from, &run, c, rows, down);
            else
                dot_functions[stored][rows - 1][groups > 1](&from, &run, c, 0);
        }
        first += (int64_t)groups * DOT_COLUMNS * spread;
    }
#if ARITHMETIC == BF16_PAIRS
    if (mf_may_flush(least_exponent(a->data, a->row, rows, 2 * depth), exponent))
        IN_SET(bf16_fma).dots(a, b, c, rows, columns, depth);
#endif
}
