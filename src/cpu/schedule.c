/* Chooses a product's method and which way round it runs. Only the choice of dots or of splitting,
 * and the way round of a complex product, change the sums. They look at nothing but shapes and
 * strides. */
#include "cpu/schedule.h"

#include "cpu/epilogue.h"

enum {
    LONE_DOT_DEPTH = 16, /* a real tile of one element is quicker to start, but has one chain */
    SPLIT_ROWS = 8,
    FEWEST_CHAINS = 4,      /* with which a tile keeps up with L2 */
    COPY_START_CYCLES = 60, /* on Ice Lake */
};

/* Whether dots beat transposing b into panels, for `rows` rows against b's columns. */
static bool suits_dots(const mf_kernels *kernels, int64_t rows, int64_t columns, int64_t k,
                       const mf_operand *b, int64_t b_step) {
    return b_step == mf_types[b->dtype].size && b->dtype != MF_U16 && !(b->flags & MF_NEGATE) &&
           rows <= columns && mf_dots_repay(kernels, rows, k);
}

/* Whether the rows, which dots would first transpose, lie side by side and nearly fill a tile's
 * vectors, and meet too few columns to repay that copy. */
static bool fills_tiles(const mf_kernels *kernels, int64_t rows, int64_t columns,
                        const mf_operand *factor, int64_t row_stride) {
    return row_stride == kernels->size && factor->dtype == kernels->sum && columns < 8 * rows &&
           mf_fills_vectors(kernels, rows);
}

/* Whether the many rows of a, as they lie, meet columns enough for tiles of two vectors. Those need
 * no sums across lanes, and are twice as fast on Ice Lake if the rows are not aligned. */
static bool suits_tall_tiles(const mf_problem *problem, const mf_kernels *kernels) {
    return problem->operands[problem->left].dtype == kernels->sum && problem->n > kernels->lanes &&
           mf_fills_vectors(kernels, problem->n) && problem->m >= 4 * problem->n;
}

static bool suits_lone_dot(const mf_problem *problem, const mf_kernels *kernels) {
    return problem->m == 1 && problem->n == 1 && kernels->lone_dot && !problem->packed.isa &&
           problem->operands[MF_A].dtype == kernels->factor &&
           problem->operands[MF_B].dtype == kernels->factor &&
           problem->k >= (mf_is_complex(kernels->factor) ? 1 : LONE_DOT_DEPTH);
}

/* Tiles need a copy of a complex b, which a few rows do not repay. */
static bool suits_splitting(const mf_kernels *kernels, int64_t rows, int64_t columns,
                            int64_t b_column) {
    return b_column == kernels->size && rows <= SPLIT_ROWS && rows <= columns;
}

/* Cycles to copy a matrix into contiguous rows. A transpose works on whole squares. */
static double copy_cycles(const mf_kernels *kernels, mf_dtype dtype, int64_t row, int64_t column,
                          int64_t rows, int64_t columns) {
    if (mf_is_dense(column, columns, mf_types[dtype].size)) return 0;
    double elements = (double)rows * (double)columns;
    double squares =
        (double)mf_vector_count(kernels, rows) * (double)mf_vector_count(kernels, columns);
    double by_squares = 2 * kernels->lanes * squares;
    return COPY_START_CYCLES +
           (row == mf_types[dtype].size && by_squares < elements ? by_squares : elements);
}

/* The same for a factor that is to be the tiles' b. Where a word has several elements, contiguous
 * rows are interleaved. Without AVX-512's masks, that is slow for a last vector that is not full.
 */
static double panel_cycles(const mf_kernels *kernels, mf_dtype dtype, int64_t row, int64_t column,
                           int64_t steps, int64_t columns) {
    if (mf_types[kernels->factor].size >= kernels->word || column != mf_types[dtype].size)
        return copy_cycles(kernels, dtype, row, column, steps, columns);
    bool slow = columns % kernels->lanes && kernels->lanes * kernels->size < MF_CACHE_LINE;
    return (double)steps *
           (4 * (double)mf_vector_count(kernels, columns) + (slow ? COPY_START_CYCLES : 0));
}

/* And for the tiles' a. Such words are gathered an element at a time, unless they lie along k. */
static double word_cycles(const mf_kernels *kernels, mf_matrix a, int64_t rows, int64_t k) {
    bool gathers = mf_types[kernels->factor].size < kernels->word &&
                   !mf_is_dense(a.column, k, mf_types[a.dtype].size);
    return gathers ? (double)rows * (double)k : 0;
}

/* Cycles for tiles, with the three matrices as they would then lie. */
static double tile_cycles(const mf_problem *problem, const mf_kernels *kernels, mf_matrix a,
                          mf_matrix b, mf_matrix out, int64_t rows, int64_t columns) {
    int64_t steps = mf_steps(kernels, problem->k);
    double sums = 0.5 * (double)rows * (double)steps * (double)mf_vector_count(kernels, columns);
    return (double)problem->terms *
               (sums + word_cycles(kernels, a, rows, problem->k) +
                panel_cycles(kernels, b.dtype, b.row, b.column, steps, columns)) +
           2 * copy_cycles(kernels, out.dtype, out.row, out.column, rows, columns);
}

static mf_matrix layout_of(const mf_operand *operand) {
    return (mf_matrix){NULL, operand->row, operand->column, operand->dtype, 0};
}

/* Whether tiles are faster with their vectors along the columns of out. */
static MF_NOINLINE bool suits_transposing(const mf_problem *problem, const mf_kernels *kernels) {
    mf_matrix a = layout_of(&problem->operands[problem->left]);
    mf_matrix b = layout_of(&problem->operands[problem->right]);
    mf_matrix out = layout_of(&problem->operands[MF_OUT]);
    if (a.dtype != b.dtype) return false; /* the kernels were chosen for b */
    double straight = tile_cycles(problem, kernels, a, b, out, problem->m, problem->n);
    double transposed = tile_cycles(problem, kernels, mf_transposed(b), mf_transposed(a),
                                    mf_transposed(out), problem->n, problem->m);
    /* On a near tie the bias stays a row, which the tiles add in registers. Whole weights raise no
     * flag. */
    return 5 * transposed < (out.column == mf_types[out.dtype].size ? 4 : 5) * straight;
}

static bool is_row_major(const mf_problem *problem, int64_t size) {
    const mf_operand *operands = problem->operands;
    return operands[MF_A].column == size && operands[MF_B].column == size &&
           operands[MF_OUT].column == size;
}

/* On Zen 3, streaming is the faster up to about as many rows as are copied at once. Only streaming
 * knows the scales of a quantised weight. It works on whole panels and through working memory,
 * which a narrow or a small weight does not repay. */
static bool suits_streaming(const mf_problem *problem, const mf_kernels *kernels) {
    if (problem->packed.quantize >= MF_QUANTIZE_INT8) return true;
    int64_t panel = kernels->panel;
    if (!kernels->stream || problem->m > MF_COPIED_ROWS ||
        problem->packed.row < panel * kernels->size)
        return false;
    bool small = problem->n * problem->k <= mf_small_b_bytes() / mf_types[kernels->factor].size;
    /* Each tile widens the weight again. */
    if (mf_stored_type(kernels, &problem->packed) != kernels->factor)
        return !small || problem->m <= 2 * (int64_t)MF_MAX_TILE_ROWS;
    if (problem->n <= panel) return false;
    if (problem->m * kernels->tile_vectors < FEWEST_CHAINS) return true;
    return !small && (problem->m < 3 || 8 * (-problem->n & (panel - 1)) < problem->n);
}

/* Each of these turns the problem the way that its method wants it, if it takes it. */
static bool take_dots(mf_problem *problem, mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    if (suits_lone_dot(problem, kernels)) {
        schedule->dots = kernels->lone_dot;
        return true;
    }
    const mf_operand *a = &problem->operands[problem->left];
    const mf_operand *b = &problem->operands[problem->right];
    const mf_kernels *ahead = mf_cpu_dot_kernels(schedule->set, kernels, b->dtype);
    const mf_kernels *turned =
        a->dtype == b->dtype ? ahead : mf_cpu_basic_kernels(schedule->set, b->dtype);
    bool straight = suits_dots(ahead, problem->m, problem->n, problem->k, b, b->row);
    bool turns = !straight && suits_dots(turned, problem->n, problem->m, problem->k, a, a->column);
    /* A weight that is packed for dots takes them with any rows, so each row has the same bits. */
    if (problem->packed.isa)
        straight = !turns;
    else if (straight ? fills_tiles(kernels, problem->m, problem->n, a, a->row)
                      : !turns || suits_tall_tiles(problem, kernels) ||
                            fills_tiles(kernels, problem->n, problem->m, b, b->column))
        return false;
    if (!straight) mf_transpose_problem(problem);
    schedule->kernels = straight ? ahead : turned;
    schedule->dots = schedule->kernels->dots;
    return true;
}

static bool take_split(mf_problem *problem, const mf_kernels *kernels) {
    if (suits_splitting(kernels, problem->m, problem->n, problem->operands[problem->right].column))
        return true;
    if (!suits_splitting(kernels, problem->n, problem->m, problem->operands[problem->left].row))
        return false;
    mf_transpose_problem(problem);
    return true;
}

static MF_NOINLINE mf_method choose_method(const mf_context *context, mf_problem *problem,
                                           mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    if (mf_has_panels(problem))
        return suits_streaming(problem, kernels) ? MF_METHOD_STREAM : MF_METHOD_TILES;
    bool any_order = !context->reproducible || mf_is_integer(kernels->sum);
    if (any_order && take_dots(problem, schedule)) return MF_METHOD_DOTS;
    if (mf_is_complex(kernels->factor)) {
        /* Swapping complex factors swaps the two products in each term of an imaginary part. */
        if (context->reproducible) return MF_METHOD_TILES;
        if (take_split(problem, kernels)) return MF_METHOD_SPLIT;
    }
    if (!is_row_major(problem, kernels->size) && suits_transposing(problem, kernels))
        mf_transpose_problem(problem);
    return MF_METHOD_TILES;
}

void mf_cpu_schedule(const mf_context *context, mf_problem *problem, mf_schedule *schedule) {
    const mf_packed *packed = problem->packed.isa ? &problem->packed : NULL;
    schedule->set = mf_cpu_kernel_set(context, problem->packed.isa);
    const mf_kernels *kernels =
        mf_cpu_kernels(schedule->set, problem->operands[problem->right].dtype, packed);
    schedule->kernels = kernels;
    schedule->dots = NULL;
    /* The smallest products cannot afford the time to weigh a choice that is plain. */
    bool plain = !packed && problem->k < kernels->lanes && is_row_major(problem, kernels->size);
    schedule->method = plain ? MF_METHOD_TILES : choose_method(context, problem, schedule);
    schedule->register_stages = schedule->converted_row = 0;
    if (schedule->method == MF_METHOD_TILES) {
        if (!mf_has_panels(problem)) {
            schedule->set = mf_cpu_fitting_set(schedule->set, kernels, problem->n);
            schedule->kernels = kernels = schedule->set->kernels[kernels->arithmetic];
        }
        if (problem->stage_count)
            schedule->register_stages =
                mf_count_register_stages(problem, kernels, &schedule->converted_row);
        if (mf_schedule_direct(context, problem, schedule)) return;
    }
    if (schedule->dots && mf_schedule_direct_dots(context, problem, schedule)) return;
    mf_schedule_blocked(context, problem, schedule);
}
