/* Small matrices of narrow numbers, alone or in batches. As many as fit the stack are converted to
 * the type of the sums in one run, so a matrix pays for little but its tiles. */
#include "cpu/product/batch.h"
#include "cpu/product/epilogue.h"

enum {
    ROOM_BYTES = 24 << 10, /* which stay in any first-level cache */
    /* Past so many vectors of multiply-adds, pairs or quads repay their packing on Zen 5. */
    MOST_VECTORS = 600,
    WIDENING_ROWS = 4, /* converting b takes as long as multiplying it by these */
};

/* Both factors, the sums, and an operand of the epilogue. */
static int64_t matrix_bytes(const mf_problem *problem, const mf_family *family) {
    return ((problem->m + problem->n) * problem->k + 2 * problem->m * problem->n) * family->size;
}

bool mf_sum_widened(mf_problem *problem, mf_schedule *schedule, bool reproducible) {
    const mf_family *family = schedule->family;
    if (problem->packed.isa || problem->terms != 1 || !problem->k || problem->k > MF_CHAIN_BLOCK ||
        (problem->m | problem->n) >= ROOM_BYTES || matrix_bytes(problem, family) > ROOM_BYTES)
        return false;
    /* Other methods' tiles add a bias in registers, which only a batch of the smallest makes up
     * for. */
    if (problem->stage_count &&
        (problem->matrices == 1 || problem->m > MF_MAX_TILE_ROWS || problem->n > family->panel))
        return false;
    int64_t vectors =
        (problem->m + WIDENING_ROWS) * problem->k * mf_vector_count(family, problem->n);
    if (!mf_is_real(family) &&
        (vectors > MOST_VECTORS || (reproducible && !mf_is_integer(family->sum))))
        return false;
    schedule->family = mf_find_family(schedule->set, family->sum, true);
    return mf_sum_in_chains(problem, schedule, reproducible);
}

/* The copies of a factor's matrices. They lie one below the other, or side by side, as the factor's
 * own do, so that all are converted as one matrix. */
static mf_copies lay_out(const mf_problem *problem, int index, int64_t rows, int64_t columns,
                         int64_t count, int64_t size) {
    const mf_operand *factor = &problem->operands[index];
    int64_t stride = count > 1 ? factor->batch[problem->batch_rank - 1] : 0;
    mf_copies copies = {.rows = rows, .columns = columns, .row = columns * size};
    if (!stride) return copies;
    copies.joined = stride == rows * factor->row         ? MF_BELOW
                    : stride == columns * factor->column ? MF_BESIDE
                                                         : MF_APART;
    copies.next = copies.joined == MF_BESIDE ? copies.row : rows * copies.row;
    if (copies.joined == MF_BESIDE) copies.row *= count;
    return copies;
}

/* Whether the epilogue can take several matrices as one tall one. */
static bool has_joined_rows(const mf_problem *problem) {
    for (int i = 0; i < problem->operand_count; i++) {
        const mf_operand *operand = &problem->operands[i];
        if (i != MF_A && i != MF_B &&
            operand->batch[problem->batch_rank - 1] != problem->m * operand->row)
            return false;
    }
    return true;
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    mf_widened *widened = &schedule->widened;
    int64_t size = family->size;
    widened->count = problem->matrices == 1 ? 1
                                            : mf_min(problem->batch[problem->batch_rank - 1],
                                                     ROOM_BYTES / matrix_bytes(problem, family));
    widened->a = lay_out(problem, problem->left, problem->m, problem->k, widened->count, size);
    widened->b = lay_out(problem, problem->right, problem->k, problem->n, widened->count, size);
    widened->joins_rows = widened->count > 1 && has_joined_rows(problem);
    widened->buffered =
        problem->stage_count || !mf_is_native(&problem->operands[MF_OUT], family->sum, problem->n);
    mf_tiling tiling = {.rows = problem->m,
                        .columns = problem->n,
                        .depth = problem->k,
                        .a_row = widened->a.row,
                        .a_step = size,
                        .b_step = widened->b.row,
                        .c_row =
                            widened->buffered ? problem->n * size : problem->operands[MF_OUT].row,
                        .b_column = size,
                        .small = true};
    mf_cover_tiles(family, &tiling, &widened->cover);
}

MF_INLINE void widen(const mf_problem *problem, const mf_schedule *schedule,
                     const mf_copies *copies, int index, char *data, char *room, int64_t count) {
    const mf_operand *factor = &problem->operands[index];
    mf_matrix from = mf_matrix_of(factor, data);
    mf_matrix to = mf_dense_matrix(room, copies->row, schedule->family->sum);
    int64_t rows = copies->rows * (copies->joined == MF_BELOW ? count : 1);
    int64_t columns = copies->columns * (copies->joined == MF_BESIDE ? count : 1);
    for (;; to.data += copies->next) {
        mf_convert(schedule->set, &to, &from, rows, columns);
        if (copies->joined || !copies->next || --count == 0) return;
        from.data += factor->batch[problem->batch_rank - 1];
    }
}

static void finish(const mf_problem *problem, const mf_schedule *schedule, char *const origins[],
                   mf_matrix sums, char *gathered, int64_t count) {
    mf_region region = {origins, 0, count * problem->m, 0, problem->n};
    if (count == 1 || schedule->widened.joins_rows) {
        mf_finish_region(problem, schedule->set, 0, &region, &sums, gathered);
        return;
    }
    char *own[MF_MAX_OPERANDS];
    memcpy(own, origins, (size_t)problem->operand_count * sizeof *own);
    region = (mf_region){own, 0, problem->m, 0, problem->n};
    for (;; mf_skip_matrices(problem, own, 1), sums.data += problem->m * sums.row) {
        mf_finish_region(problem, schedule->set, 0, &region, &sums, gathered);
        if (--count == 0) return;
    }
}

static void multiply(const mf_problem *problem, const mf_schedule *schedule, char *const origins[],
                     int64_t count) {
    _Alignas(MF_CACHE_LINE) char room[ROOM_BYTES];
    const mf_widened *widened = &schedule->widened;
    const mf_family *family = schedule->family;
    int64_t sums_bytes = problem->m * problem->n * family->size;
    char *b = room;
    char *a = b + widened->count * problem->k * problem->n * family->size;
    char *sums = a + widened->count * problem->m * problem->k * family->size;
    widen(problem, schedule, &widened->a, problem->left, origins[problem->left], a, count);
    widen(problem, schedule, &widened->b, problem->right, origins[problem->right], b, count);

    char *c = widened->buffered ? sums : origins[MF_OUT];
    int64_t c_next = widened->buffered || count == 1
                         ? sums_bytes
                         : problem->operands[MF_OUT].batch[problem->batch_rank - 1];
    for (int64_t i = 0; i < count; i++)
        mf_walk_tiles(&widened->cover, a + i * widened->a.next, b + i * widened->b.next,
                      c + i * c_next, NULL);
    if (widened->buffered)
        finish(problem, schedule, origins,
               mf_dense_matrix(sums, problem->n * family->size, family->sum),
               sums + widened->count * sums_bytes, count);
}

static void run_matrices(const mf_problem *problem, const mf_schedule *schedule, char *origins[],
                         int64_t count) {
    for (;;) {
        int64_t taken = mf_min(count, schedule->widened.count);
        multiply(problem, schedule, origins, taken);
        count -= taken;
        if (!count) return;
        mf_skip_matrices(problem, origins, taken);
    }
}

static mf_status run(const mf_context *context, const mf_problem *problem,
                     const mf_schedule *schedule, char *const data[]) {
    if (problem->matrices == 1)
        multiply(problem, schedule, data, 1);
    else
        mf_run_batch(context, problem, schedule, data, run_matrices);
    return MF_OK;
}

const mf_method mf_method_widened = {
    .name = "widened",
    .whole_matrices = true,
    .plan = plan,
    .run = run,
};
