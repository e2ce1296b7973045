/* Chooses which way round chains run. That changes no real sum, but it swaps the two products in
 * each term of an imaginary part, so the estimates here are the same on every CPU. */
#include "cpu/product/epilogue.h"

enum { COPY_START_CYCLES = 60 }; /* on Ice Lake */

/* With so few vectors of products for each row, making words of narrow integers takes longer than
 * multiplying them in 32 bits, on Zen 5. The sums are the same. */
enum { PLAIN_INTEGER_VECTORS = 4 };

/* Cycles to copy a matrix into contiguous rows. A transpose works on whole squares. */
static double copy_cycles(const mf_family *family, mf_matrix from, int64_t rows, int64_t columns) {
    if (mf_is_dense(from.column, columns, mf_types[from.dtype].size)) return 0;
    double elements = (double)rows * (double)columns;
    double squares =
        (double)mf_vector_count(family, rows) * (double)mf_vector_count(family, columns);
    double by_squares = 2 * family->lanes * squares;
    return COPY_START_CYCLES +
           (from.row == mf_types[from.dtype].size && by_squares < elements ? by_squares : elements);
}

/* The same for a factor that is to be the tiles' b. Where a word has several elements, contiguous
 * rows are interleaved. Without AVX-512's masks, that is slow for a short last vector. */
static double panel_cycles(const mf_family *family, mf_matrix b, int64_t steps, int64_t columns) {
    if (mf_types[family->factor].size >= family->word || b.column != mf_types[b.dtype].size)
        return copy_cycles(family, b, steps, columns);
    bool slow = columns % family->lanes && family->lanes * family->size < MF_CACHE_LINE;
    return (double)steps *
           (4 * (double)mf_vector_count(family, columns) + (slow ? COPY_START_CYCLES : 0));
}

/* And for the tiles' a. Such words are gathered an element at a time, unless they lie along k. */
static double word_cycles(const mf_family *family, mf_matrix a, int64_t rows, int64_t k) {
    bool gathers = mf_types[family->factor].size < family->word &&
                   !mf_is_dense(a.column, k, mf_types[a.dtype].size);
    return gathers ? (double)rows * (double)k : 0;
}

/* Cycles for tiles, with the three matrices as they would then lie. */
MF_INLINE double tile_cycles(const mf_problem *problem, const mf_family *family, mf_matrix a,
                             mf_matrix b, mf_matrix out, int64_t rows, int64_t columns) {
    int64_t steps = mf_steps(family, problem->k);
    double sums = 0.5 * (double)rows * (double)steps * (double)mf_vector_count(family, columns);
    return (double)problem->terms * (sums + word_cycles(family, a, rows, problem->k) +
                                     panel_cycles(family, b, steps, columns)) +
           2 * copy_cycles(family, out, rows, columns);
}

/* Whether tiles are faster with their vectors along the columns of out. */
static MF_NOINLINE bool suits_transposing(const mf_problem *problem, const mf_family *family) {
    mf_matrix a = mf_matrix_of(&problem->operands[problem->left], NULL);
    mf_matrix b = mf_matrix_of(&problem->operands[problem->right], NULL);
    mf_matrix out = mf_matrix_of(&problem->operands[MF_OUT], NULL);
    if (a.dtype != b.dtype) return false; /* the family was chosen for b */
    double straight = tile_cycles(problem, family, a, b, out, problem->m, problem->n);
    double transposed = tile_cycles(problem, family, mf_transposed(b), mf_transposed(a),
                                    mf_transposed(out), problem->n, problem->m);
    /* On a near tie the bias stays a row, which the tiles add in registers. Whole weights raise no
     * flag. */
    return 5 * transposed < (out.column == mf_types[out.dtype].size ? 4 : 5) * straight;
}

bool mf_sum_in_chains(mf_problem *problem, mf_schedule *schedule, bool reproducible) {
    if (mf_has_panels(problem)) return true;
    if (!mf_is_row_major(problem, schedule->family->size) &&
        !(reproducible && mf_is_complex(schedule->family->factor)) &&
        suits_transposing(problem, schedule->family))
        mf_transpose_problem(problem);
    if (schedule->family->sum == MF_I32 && !problem->packed.isa &&
        problem->k <= PLAIN_INTEGER_VECTORS &&
        problem->k * mf_vector_count(schedule->family, problem->n) <= PLAIN_INTEGER_VECTORS)
        schedule->family = mf_find_family(schedule->set, MF_I32, true);
    mf_fit_to_columns(&schedule->set, &schedule->family, problem->n);
    return true;
}
