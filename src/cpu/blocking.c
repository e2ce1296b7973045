/* Cuts a product into blocks for the caches and parts for the threads. No choice here changes a
 * sum. */
#include "cpu/factors.h"
#include "cpu/schedule.h"

enum {
    STRIP_BYTES = 2048, /* in a row of a part, so that the epilogue's strip stays in L1 */
    /* The same with no such strip. With a short k, 2048 is a quarter slower on Ice Lake. */
    UNBUFFERED_BYTES = 16 << 10,
    ROUND_BYTES = 256 << 10,    /* of one thread's sums in a round, if threads share out k */
    MOST_TOTAL_BYTES = 4 << 20, /* of a part's sums */
    KEPT_BYTES = 8 << 20,       /* of a thread's copy of a */
    STREAMED_ROW_BYTES = 8192,  /* the run of each row of b that is read at once, when streaming */
    BAND_BYTES =
        12 << 10,     /* of a band's sums, and of its copy of a: together half of L1 on Ice Lake */
    SHORT_K_ROWS = 4, /* a part's rows for each step of k, past which b costs little; on Ice Lake */
    SPLIT_BYTES = 64 << 10, /* the largest result for which threads may share out k */
};

static int64_t block_count(const mf_problem *problem, const mf_blocking *blocking) {
    return problem->terms * mf_divide_up(problem->k, blocking->block);
}

/* The length of k that some steps cover. */
static int64_t length_of(const mf_kernels *kernels, int64_t steps) {
    return steps * kernels->word / mf_types[kernels->factor].size;
}

static void size_dots(const mf_problem *problem, mf_schedule *schedule) {
    mf_blocking *blocking = &schedule->blocking;
    blocking->block = blocking->depth = length_of(schedule->kernels, MF_DOT_BLOCK);
    blocking->copy_a = !mf_dots_read_a(problem, schedule);
    blocking->rows = mf_min(problem->m, MF_MAX_DOT_ROWS);
    blocking->columns = STRIP_BYTES / schedule->kernels->size;
}

/* More rows take shorter runs of b, so that those and the sums stay in L1. */
static void size_split(const mf_problem *problem, const mf_kernels *kernels,
                       mf_blocking *blocking) {
    blocking->block = blocking->depth = length_of(kernels, MF_TILE_BLOCK);
    blocking->copy_a = false;
    blocking->rows = problem->m;
    blocking->columns = STREAMED_ROW_BYTES / kernels->size / problem->m;
}

/* Whether a's elements lie as the kernels' words do. */
static bool has_words(const mf_problem *problem, const mf_kernels *kernels) {
    const mf_operand *a = &problem->operands[problem->left];
    int64_t size = mf_types[kernels->factor].size;
    if (!mf_same_bits(a->dtype, kernels->factor) || a->flags || mf_is_offset(kernels, a->dtype))
        return false;
    return size == kernels->word || (a->column == size && problem->k * size % kernels->word == 0);
}

static void size_stream(const mf_problem *problem, const mf_kernels *kernels,
                        mf_blocking *blocking) {
    const mf_operand *a = &problem->operands[problem->left];
    bool ragged = problem->packed.quantize == MF_QUANTIZE_INT4 && problem->k % MF_INT4_STEPS;
    blocking->copy_a =
        ragged || !has_words(problem, kernels) || a->column != mf_types[a->dtype].size;
    blocking->rows = mf_min(problem->m, MF_COPIED_ROWS);
    blocking->columns = STRIP_BYTES / kernels->size;
    if (problem->m <= MF_MAX_TILE_ROWS / 2)
        blocking->columns = mf_max(blocking->columns, (int64_t)MF_MANY_STREAMS * kernels->panel);
    /* Each panel reads all of these rows, so they must stay in L2. */
    int64_t blocks =
        mf_machine_get()->l2_bytes / 4 / (blocking->rows * MF_TILE_BLOCK * kernels->word);
    blocking->block = blocking->depth = length_of(kernels, mf_max(blocks, 1) * MF_TILE_BLOCK);
}

/* A small result is taken to be in L2, where a prefetch only costs time. */
static void list_wanted(const mf_problem *problem, mf_blocking *blocking) {
    if (!mf_is_far(problem->matrices * problem->m, problem->n, problem->math)) return;
    for (int i = MF_OUT; i < problem->operand_count; i++) {
        const mf_operand *operand = &problem->operands[i];
        if (i != MF_A && i != MF_B && operand->row &&
            operand->column == mf_types[operand->dtype].size &&
            blocking->wanted_count < MF_MAX_TILE_WANTED)
            blocking->wanted[blocking->wanted_count++] = i;
    }
}

static void size_tiles(const mf_problem *problem, const mf_kernels *kernels,
                       mf_blocking *blocking) {
    const mf_machine *machine = mf_machine_get();
    const mf_operand *a = &problem->operands[problem->left];
    const mf_operand *b = &problem->operands[problem->right];
    int64_t steps = mf_clamp(mf_steps(kernels, problem->k), 1, MF_TILE_BLOCK);
    int64_t a_size = mf_types[a->dtype].size;
    int64_t near = machine->l1_bytes / steps; /* the longest step that keeps a block within L1 */
    bool dense_b = !kernels->arrange && mf_is_native(b, kernels->factor, problem->n);
    blocking->block = blocking->depth = length_of(kernels, MF_TILE_BLOCK);
    blocking->copy_a =
        problem->k && (!has_words(problem, kernels) || mf_abs(a->column) > mf_max(a_size, near));
    blocking->copy_b =
        mf_has_panels(problem)
            ? !mf_same_bits(mf_stored_type(kernels, &problem->packed), kernels->factor)
            : !dense_b || mf_abs(b->row) > near;

    bool few_rows = problem->m <= 2 * (int64_t)kernels->tile_rows[kernels->tile_vectors - 1];
    if (few_rows && !mf_has_panels(problem) && b->column == mf_types[b->dtype].size &&
        mf_abs(b->row) > near && kernels->arithmetic != MF_BYTE_QUADS) {
        /* Too few rows to hide the wait for a block of b, so it is read along its rows, a few at a
         * time. */
        blocking->copy_b = !dense_b;
        blocking->depth = MF_STREAMED_DEPTH;
        blocking->rows = problem->m;
        blocking->columns = (dense_b ? STREAMED_ROW_BYTES : STRIP_BYTES) / kernels->size;
        return;
    }
    double a_bytes = (double)problem->m * (double)problem->k * (double)a_size;
    bool tall = mf_is_in_memory(a_bytes);
    blocking->prefetch_a =
        blocking->copy_a || a_bytes * (double)problem->matrices > (double)machine->l2_bytes;
    blocking->prefetch_b = true;
    list_wanted(problem, blocking);
    blocking->aligned_b_stays = dense_b && !mf_has_panels(problem) && b->row % MF_CACHE_LINE == 0 &&
                                kernels->panel * kernels->size >= 4 * MF_CACHE_LINE &&
                                mf_abs(b->row) <= mf_small_b_bytes() / mf_max(problem->k, 1) &&
                                mf_abs(b->row) <= STRIP_BYTES / 2;
    /* Fewer rows in a part mean more copies of b, so they must still be many. */
    int64_t kept_rows = KEPT_BYTES / mf_max(block_count(problem, blocking), 1) /
                        mf_words_row(kernels, mf_min(problem->k, blocking->block));
    bool can_keep = blocking->copy_a && kept_rows >= mf_min(problem->m, 128);

    /* A strip of a stays in L1 while a block of b passes from L2, where the next block is arriving.
     * Wider blocks mean fewer passes over an a that is far away, or is copied for each. */
    int64_t block_bytes = machine->l2_bytes / (tall || (blocking->copy_a && !can_keep) ? 2 : 4);
    int64_t row_bytes =
        mf_min(block_bytes / steps, blocking->buffered ? STRIP_BYTES : UNBUFFERED_BYTES);
    blocking->columns = mf_max(row_bytes / kernels->size / kernels->panel, 1) * kernels->panel;
    blocking->keep_a = can_keep && problem->n > blocking->columns;
    blocking->rows = blocking->keep_a ? mf_min(problem->m, kept_rows) : problem->m;
    /* A part's sums are kept while k has more blocks to come. Measured on Zen 3 and Ice Lake. */
    if (block_count(problem, blocking) > 1)
        blocking->rows = mf_min(blocking->rows, mf_min(2 * machine->l2_bytes, MOST_TOTAL_BYTES) /
                                                    (blocking->columns * kernels->size));
}

/* Cuts finer until each thread has a few tasks. Narrow parts read a again and short ones read b
 * again, so the longer side is cut. With a short k the writes count most, and those want long rows.
 */
static void cut_for_threads(const mf_problem *problem, mf_schedule *schedule) {
    mf_blocking *blocking = &schedule->blocking;
    int64_t threads = schedule->threads;
    int64_t panels = mf_divide_up(problem->n, schedule->kernels->panel);
    int64_t most_row_parts = schedule->method == MF_METHOD_DOTS ? 1 : mf_max(problem->m / 8, 1);
    for (;;) {
        int64_t tasks = problem->matrices * blocking->row_parts * blocking->column_parts;
        int64_t rows = problem->m / blocking->row_parts;
        int64_t columns = problem->n / blocking->column_parts;
        bool even = tasks % threads == 0 || tasks >= 4 * threads * MF_TASKS_PER_THREAD;
        if (even && (tasks >= threads * MF_TASKS_PER_THREAD || mf_max(rows, columns) < 128 ||
                     blocking->depth < blocking->block))
            return;
        bool can_cut_rows = blocking->row_parts < most_row_parts;
        bool prefers_rows =
            2 * columns < rows || rows >= SHORT_K_ROWS * mf_steps(schedule->kernels, problem->k);
        if (blocking->column_parts < panels && (!prefers_rows || !can_cut_rows))
            blocking->column_parts++;
        else if (can_cut_rows)
            blocking->row_parts++;
        else
            return;
    }
}

/* A small result with a long k has too few parts, so there the threads share out the blocks. */
static bool splits_k(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_blocking *blocking = &schedule->blocking;
    int64_t enough = (int64_t)schedule->threads * MF_TASKS_PER_THREAD;
    return schedule->threads > 1 && schedule->method != MF_METHOD_STREAM &&
           problem->matrices * blocking->column_parts < enough &&
           block_count(problem, blocking) >= enough && blocking->row_parts == 1 &&
           problem->m * problem->n <= SPLIT_BYTES / schedule->kernels->size;
}

static int64_t reserve(mf_scratch_layout *layout, int64_t bytes) {
    int64_t start = layout->bytes;
    layout->bytes += (bytes + MF_CACHE_LINE - 1) & -MF_CACHE_LINE;
    return start;
}

static void lay_out_scratch(const mf_problem *problem, mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    mf_blocking *blocking = &schedule->blocking;
    mf_scratch_layout *layout = &blocking->scratch;
    int64_t depth = mf_min(problem->k, blocking->depth);
    int64_t panels_row = blocking->columns * kernels->size;
    /* The rows of a thin result follow each other, so that stages and conversions fill vectors.
     */
    bool under_a_panel = problem->n < kernels->panel && schedule->method == MF_METHOD_TILES;
    int64_t row_bytes = blocking->sums_row =
        under_a_panel ? problem->n * kernels->size : panels_row;
    int64_t part_bytes = blocking->rows * row_bytes;
    int64_t offset_rows = kernels->arithmetic == MF_BYTE_QUADS;
    int64_t widest = mf_max(row_bytes, mf_words_row(kernels, depth));
    blocking->band = mf_clamp(BAND_BYTES / widest, MF_MAX_TILE_ROWS, MF_COPIED_ROWS);
    int64_t strip_bytes =
        schedule->method == MF_METHOD_TILES
            ? blocking->buffered * mf_min(blocking->rows, blocking->band) * row_bytes
            : part_bytes + offset_rows * row_bytes;
    int64_t copied_rows = mf_min(blocking->rows, MF_COPIED_ROWS) + offset_rows;
    if (schedule->method == MF_METHOD_DOTS && mf_is_complex(kernels->factor)) copied_rows *= 2;
    if (blocking->keep_a) copied_rows = blocking->rows * block_count(problem, blocking);
    layout->bytes = 0;
    layout->kept = reserve(layout, blocking->keep_a ? sizeof(int64_t) : 0);
    layout->b = reserve(layout, blocking->copy_b ? mf_steps(kernels, depth) * panels_row : 0);
    layout->a = reserve(layout, blocking->copy_a ? copied_rows * mf_words_row(kernels, depth) : 0);
    layout->offsets = reserve(layout, offset_rows * row_bytes);
    layout->row = reserve(layout, schedule->converted_row ? row_bytes : 0);
    layout->strip = reserve(layout, strip_bytes);
    layout->gathered = reserve(
        layout,
        problem->operand_count > MF_FIRST_EXTRA || problem->math != kernels->sum ? strip_bytes : 0);
    int64_t chain_parts =
        schedule->method == MF_METHOD_SPLIT ? 2 : depth < mf_min(problem->k, blocking->block);
    layout->chain = reserve(layout, chain_parts * part_bytes);
    layout->total =
        reserve(layout, block_count(problem, blocking) > 1 && schedule->method != MF_METHOD_STREAM
                            ? part_bytes
                            : 0);
}

void mf_schedule_blocked(const mf_context *context, const mf_problem *problem,
                         mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    mf_blocking *blocking = &schedule->blocking;
    blocking->keep_a = blocking->copy_b = blocking->prefetch_a = blocking->prefetch_b = false;
    blocking->aligned_b_stays = false;
    blocking->wanted_count = 0;
    blocking->buffered = schedule->register_stages < problem->stage_count ||
                         !mf_is_native(&problem->operands[MF_OUT], kernels->sum, problem->n);
    if (schedule->method == MF_METHOD_DOTS)
        size_dots(problem, schedule);
    else if (schedule->method == MF_METHOD_SPLIT)
        size_split(problem, kernels, blocking);
    else if (schedule->method == MF_METHOD_STREAM)
        size_stream(problem, kernels, blocking);
    else
        size_tiles(problem, kernels, blocking);
    blocking->row_parts = mf_max(mf_divide_up(problem->m, blocking->rows), 1);
    blocking->column_parts = mf_max(mf_divide_up(problem->n, blocking->columns), 1);

    double cycles = mf_estimate_cycles(problem, kernels);
    schedule->threads = mf_team_size(context, cycles);
    blocking->round_blocks = 0;
    if (splits_k(problem, schedule)) {
        blocking->keep_a = false;
        int64_t fit =
            (int64_t)schedule->threads * ROUND_BYTES / (problem->m * problem->n * kernels->size);
        blocking->round_blocks = mf_min(block_count(problem, blocking), fit);
    } else if (schedule->threads > 1) {
        cut_for_threads(problem, schedule);
    }
    bool whole = blocking->row_parts == 1 && blocking->column_parts == 1;
    int64_t runs =
        schedule->threads == 1 ? 1 : 4 * (int64_t)schedule->threads * MF_TASKS_PER_THREAD;
    schedule->matrix_parts = whole ? mf_min(problem->matrices, runs) : problem->matrices;

    blocking->rows = mf_divide_up(problem->m, blocking->row_parts);
    blocking->columns =
        mf_divide_up(mf_divide_up(problem->n, kernels->panel), blocking->column_parts) *
        kernels->panel;
    lay_out_scratch(problem, schedule);
}
