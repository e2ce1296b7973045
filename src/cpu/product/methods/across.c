/* A large batch of tiny matrices, in any type. Vectors run across the batch: each element of a
 * matrix becomes a row that has a lane for every matrix, in the type of the sums, and a product is
 * then a few pointwise multiply-adds of such rows. */
#include "cpu/product/batch.h"
#include "cpu/product/epilogue.h"

enum {
    ROOM_BYTES = 24 << 10, /* for all the rows, which stay in any first-level cache */
    MOST_LANES = 256,
    /* On Zen 5, tiles or dots are the faster for fewer matrices, or for larger ones. */
    FEWEST_MATRICES = 16,
    MOST_MATRIX_BYTES = 640,
    DOT_DEPTH = 16,
    MOST_REAL_BYTES = 384, /* where b needs only to be transposed */
};

/* The rows of both factors, of the sums, and of an operand of the epilogue. */
static int64_t row_count(const mf_problem *problem) {
    return (problem->m + problem->n) * problem->k + 2 * problem->m * problem->n;
}

static bool is_tiny(const mf_problem *problem, const mf_family *family, int64_t most_bytes) {
    return (problem->m | problem->n | problem->k) < most_bytes &&
           row_count(problem) * family->size <= most_bytes;
}

bool mf_sum_across(mf_problem *problem, mf_schedule *schedule, bool reproducible) {
    const mf_family *family = schedule->family;
    if (problem->matrices < FEWEST_MATRICES ||
        problem->batch[problem->batch_rank - 1] < FEWEST_MATRICES || problem->packed.isa ||
        problem->terms != 1 || !problem->k || (reproducible && !mf_is_integer(family->sum)))
        return false;
    /* Dots and real tiles can use some factors where they lie. */
    const mf_operand *b = &problem->operands[MF_B];
    if (b->dtype == family->sum && problem->k >= DOT_DEPTH) return false;
    if (b->dtype != family->sum || !mf_is_real(family))
        return is_tiny(problem, family, MOST_MATRIX_BYTES);
    return !mf_is_dense(b->column, problem->n, family->size) &&
           is_tiny(problem, family, MOST_REAL_BYTES);
}

static double cycles(const mf_problem *problem, const mf_schedule *schedule) {
    (void)schedule;
    return (double)problem->matrices * (double)row_count(problem);
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    int64_t fit = ROOM_BYTES / (row_count(problem) * family->size);
    schedule->lanes = mf_min(fit, MOST_LANES) & -family->lanes;
}

/* The matrices of a run, and the room for their rows. */
typedef struct run_of_matrices {
    const mf_problem *problem;
    const mf_kernel_set *set;
    char *const *origins;
    int64_t count;
    mf_matrix room; /* what is still free */
} run_of_matrices;

/* Where each element's row is: `first` is that of the corner, and the others are so far on. */
typedef struct spread {
    mf_matrix first;
    int64_t down, along;
} spread;

static mf_matrix take_rows(run_of_matrices *run, int64_t rows) {
    mf_matrix taken = run->room;
    run->room.data += rows * run->room.row;
    return taken;
}

/* Keeps the order in which the elements lie, so that a dense matrix is converted all at once. */
static spread spread_factor(run_of_matrices *run, int index, int64_t rows, int64_t columns) {
    const mf_operand *factor = &run->problem->operands[index];
    mf_matrix matrix = mf_matrix_of(factor, run->origins[index]);
    bool by_columns = columns == 1 || (rows > 1 && mf_abs(matrix.row) < mf_abs(matrix.column));
    if (by_columns) {
        matrix = mf_transposed(matrix);
        mf_swap(&rows, &columns);
    }
    mf_matrix to = take_rows(run, rows * columns);
    spread made = {to, by_columns ? to.row : columns * to.row,
                   by_columns ? columns * to.row : to.row};
    if (matrix.row == columns * matrix.column) {
        columns *= rows;
        rows = 1;
    }
    mf_matrix from = {matrix.data, matrix.column, factor->batch[run->problem->batch_rank - 1],
                      matrix.dtype, matrix.flags};
    for (; rows > 0; rows--, from.data += matrix.row, to.data += columns * to.row)
        mf_convert(run->set, &to, &from, columns, run->count);
    return made;
}

/* The problem as its epilogue sees the sums: some elements of a matrix are the rows, and the batch
 * is the columns. A line of elements is the whole matrix if all operands allow, or else one row. */
static void restate(const mf_problem *problem, mf_problem *across) {
    *across = *problem;
    bool one_line = true;
    for (int i = 0; i < problem->operand_count; i++) {
        const mf_operand *operand = &problem->operands[i];
        across->operands[i].row = problem->n == 1 ? operand->row : operand->column;
        across->operands[i].column = operand->batch[problem->batch_rank - 1];
        if (i != MF_A && i != MF_B && problem->n > 1)
            one_line &= operand->row == problem->n * operand->column;
    }
    across->m = one_line ? problem->m * problem->n : problem->n;
}

static void finish(const run_of_matrices *run, const mf_problem *across, mf_matrix sums) {
    const mf_problem *problem = run->problem;
    char *origins[MF_MAX_OPERANDS];
    mf_region region = {origins, 0, across->m, 0, run->count};
    for (int64_t line = 0; line * across->m < problem->m * problem->n; line++) {
        for (int i = 0; i < problem->operand_count; i++)
            origins[i] =
                run->origins[i] + (i == MF_A || i == MF_B ? 0 : line) * problem->operands[i].row;
        mf_finish_region(across, run->set, 0, &region, &sums, run->room.data);
        sums.data += across->m * sums.row;
    }
}

static void multiply(run_of_matrices run, const mf_problem *across) {
    static const mf_stage multiply_add = {.kind = MF_STAGE_ADD_PRODUCT, .factor = {1, 0, 1}};
    const mf_problem *problem = run.problem;
    spread a = spread_factor(&run, MF_A, problem->m, problem->k);
    spread b = spread_factor(&run, MF_B, problem->k, problem->n);
    mf_matrix sums = take_rows(&run, problem->m * problem->n);
    memset(sums.data, 0, (size_t)(problem->m * problem->n * sums.row));
    mf_matrix factors[2] = {a.first, b.first};
    factors[0].row = 0;
    factors[1].row = b.along;
    for (int64_t i = 0; i < problem->m; i++) {
        mf_matrix row = mf_matrix_at(sums, i * problem->n, 0);
        for (int64_t k = 0; k < problem->k; k++) {
            factors[0].data = a.first.data + i * a.down + k * a.along;
            factors[1].data = b.first.data + k * b.down;
            run.set->stages[sums.dtype](&multiply_add, &row, &row, factors, problem->n, run.count);
        }
    }
    finish(&run, across, sums);
}

static void run_matrices(const mf_problem *problem, const mf_schedule *schedule, char *origins[],
                         int64_t count) {
    _Alignas(MF_CACHE_LINE) char room[ROOM_BYTES];
    const mf_family *family = schedule->family;
    mf_problem across;
    restate(problem, &across);
    run_of_matrices run = {problem, schedule->set, origins,
                           .room =
                               mf_dense_matrix(room, schedule->lanes * family->size, family->sum)};
    for (;;) {
        run.count = mf_min(count, schedule->lanes);
        multiply(run, &across);
        count -= run.count;
        if (!count) return;
        mf_skip_matrices(problem, origins, run.count);
    }
}

static mf_status run(const mf_context *context, const mf_problem *problem,
                     const mf_schedule *schedule, char *const data[]) {
    mf_run_batch(context, problem, schedule, data, run_matrices);
    return MF_OK;
}

const mf_method mf_method_across = {
    .name = "across",
    .whole_matrices = true,
    .cycles = cycles,
    .plan = plan,
    .run = run,
};
