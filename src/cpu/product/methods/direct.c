/* Small real matrices, alone or in batches, with no scratch memory. The tiles that cover one are
 * listed once, so all that is left for each matrix is a few calls of microkernels. There are two
 * shorter ways: one call for a whole product, and one that runs along a batch of single tiles. */
#include "cpu/product/batch.h"
#include "cpu/product/epilogue.h"

/* The most for a copy of b, so that it stays in any first-level cache beside a's rows. */
enum { B_BYTES = 20 << 10 };

_Static_assert((int)MF_UPCOMING == MF_FIRST_EXTRA, "out, a and b are prefetched");

MF_INLINE int64_t vector_bytes(const mf_problem *problem, const mf_family *family) {
    return (mf_vector_count(family, problem->n) << family->lane_shift) * family->size;
}

MF_INLINE bool reads_b_in_place(const mf_problem *problem, const mf_family *family) {
    return mf_has_panels(problem) ||
           mf_is_dense(problem->operands[problem->right].column, problem->n, family->size);
}

/* Whether the tiles find b close enough: a strip of it in L1, if more than one tile reads that, and
 * all of it in L2. A copy must fit the stack. */
MF_INLINE bool has_small_b(const mf_problem *problem, const mf_family *family, int64_t b_row) {
    if (b_row * problem->k <= B_BYTES) return true;
    int64_t strip = mf_min(b_row, (int64_t)family->panel * family->size);
    return reads_b_in_place(problem, family) && b_row * problem->k <= mf_small_b_bytes() &&
           (problem->m <= family->tile_rows[family->tile_vectors - 1] ||
            3 * problem->k * strip <= 2 * mf_machine_get()->l1_bytes);
}

static bool accepts(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_operand *out = &problem->operands[MF_OUT];
    int64_t b_row = vector_bytes(problem, family);
    if (mf_is_quantized(problem) || out->flags || problem->terms != 1 || problem->k == 0 ||
        problem->k > MF_CHAIN_BLOCK || (b_row | problem->m) > INT32_MAX ||
        !has_small_b(problem, family, b_row) ||
        problem->m * mf_vector_count(family, problem->n) * (problem->k + 4) >
            mf_tuning_get()->direct_vectors ||
        !mf_is_dense(out->column, problem->n, family->size))
        return false;
    return !problem->stage_count ||
           mf_count_register_stages(problem, family, NULL) == problem->stage_count;
}

/* Tiles jump about in a matrix, which the hardware's prefetch cannot follow. From memory, ours
 * makes them up to 2.9 times as fast on Zen 5. From L3 it costs 5% there, and up to 20% on Zen 3.
 * With too few steps it cannot keep up. */
static void pace_prefetches(const mf_problem *problem, mf_schedule *schedule) {
    mf_direct *direct = &schedule->direct;
    int64_t steps = 0;
    for (int i = 0; i < direct->cover.count; i++)
        steps += direct->cover.groups[i].calls * direct->cover.groups[i].run.count * problem->k;
    int64_t elements[MF_UPCOMING] = {[MF_OUT] = problem->m * problem->n};
    elements[problem->left] = problem->m * problem->k;
    elements[problem->right] = problem->k * problem->n;
    int64_t fetched = 0;
    for (int i = 0; i < MF_UPCOMING; i++) {
        int64_t bytes = elements[i] * schedule->family->size;
        int64_t stride = problem->operands[i].batch[problem->batch_rank - 1];
        if (stride < bytes || stride > 2 * bytes) stride = 0; /* shared, or among other data */
        if (stride > 2 * steps * MF_CACHE_LINE) return;
        direct->paces[i] = mf_min(mf_divide_up(stride, steps), MF_CACHE_LINE);
        fetched += stride;
    }
    direct->fetches = mf_is_in_memory((double)fetched * (double)problem->matrices);
}

static MF_NOINLINE void plan_batch(const mf_problem *problem, mf_schedule *schedule,
                                   bool one_call) {
    mf_tile_group *group = schedule->direct.cover.groups;
    if (!one_call || group->run.count > 1) {
        pace_prefetches(problem, schedule);
        return;
    }
    int axis = problem->batch_rank - 1;
    group->along_batch = true;
    group->run.a_next = problem->operands[problem->left].batch[axis];
    group->run.b_next = problem->operands[problem->right].batch[axis];
    group->run.c_next = problem->operands[MF_OUT].batch[axis];
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_operand *a = &problem->operands[problem->left];
    const mf_operand *b = &problem->operands[problem->right];
    mf_direct *direct = &schedule->direct;
    bool panels = mf_has_panels(problem);
    direct->b_row = reads_b_in_place(problem, family) ? 0 : vector_bytes(problem, family);
    direct->fetches = false;
    mf_tiling tiling = {.rows = problem->m,
                        .columns = problem->n,
                        .depth = problem->k,
                        .a_row = a->row,
                        .a_step = a->column,
                        .b_step = direct->b_row ? direct->b_row : b->row,
                        .c_row = problem->operands[MF_OUT].row,
                        .b_column = panels ? b->column : family->size,
                        .panels = panels,
                        .small = true};
    mf_cover_tiles(family, &tiling, &direct->cover);
    bool one_call =
        direct->cover.count == 1 && direct->cover.groups[0].calls == 1 && !direct->b_row;
    schedule->one_call = one_call && problem->matrices == 1 && !problem->stage_count;
    if (problem->matrices > 1) plan_batch(problem, schedule, one_call);
}

/* Returns NULL if the tiles have nothing but sums to do. */
MF_INLINE mf_walk *begin_walk(const mf_problem *problem, char *const origins[],
                              mf_upcoming *upcoming, mf_walk *walk) {
    if (!problem->stage_count && !upcoming) return NULL;
    mf_begin_walk(walk);
    walk->upcoming = upcoming;
    mf_set_register_stages(walk, problem, problem->stage_count, &(mf_region){.origins = origins}, 0,
                           NULL);
    return walk;
}

MF_INLINE void walk_matrix(const mf_problem *problem, const mf_schedule *schedule,
                           char *const origins[], const char *b, mf_upcoming *upcoming) {
    mf_walk walk;
    mf_walk_tiles(&schedule->direct.cover, origins[problem->left], b, origins[MF_OUT],
                  begin_walk(problem, origins, upcoming, &walk));
}

static MF_NOINLINE void copy_and_walk(const mf_problem *problem, const mf_schedule *schedule,
                                      char *const origins[], mf_upcoming *upcoming) {
    _Alignas(MF_CACHE_LINE) char copy[B_BYTES];
    mf_matrix b = mf_matrix_of(&problem->operands[problem->right], origins[problem->right]);
    mf_matrix to = mf_dense_matrix(copy, schedule->direct.b_row, b.dtype);
    mf_copy_bits(schedule->set, &to, &b, problem->k, problem->n);
    walk_matrix(problem, schedule, origins, copy, upcoming);
}

MF_INLINE void run_matrix(const mf_problem *problem, const mf_schedule *schedule,
                          char *const origins[], mf_upcoming *upcoming) {
    if (schedule->direct.b_row)
        copy_and_walk(problem, schedule, origins, upcoming);
    else
        walk_matrix(problem, schedule, origins, origins[problem->right], upcoming);
}

static void run_along_batch(const mf_problem *problem, const mf_schedule *schedule, char *origins[],
                            int64_t count) {
    mf_tile_group group = schedule->direct.cover.groups[0];
    group.run.count = count;
    mf_walk walk;
    mf_walk_group(&group, origins[problem->left], origins[problem->right], origins[MF_OUT],
                  begin_walk(problem, origins, NULL, &walk));
}

static void run_matrices(const mf_problem *problem, const mf_schedule *schedule, char *origins[],
                         int64_t count) {
    const mf_direct *direct = &schedule->direct;
    int axis = problem->batch_rank - 1;
    uintptr_t ahead = (uintptr_t)mf_tuning_get()->matrices_ahead;
    mf_upcoming later;
    mf_upcoming *upcoming = direct->fetches ? &later : NULL;
    for (;; mf_skip_matrices(problem, origins, 1)) {
        for (int i = 0; upcoming && i < MF_UPCOMING; i++) {
            later.pace[i] = direct->paces[i];
            later.next[i] =
                (uintptr_t)origins[i] + ahead * (uintptr_t)problem->operands[i].batch[axis];
        }
        run_matrix(problem, schedule, origins, upcoming);
        if (--count == 0) return;
    }
}

static mf_status run(const mf_context *context, const mf_problem *problem,
                     const mf_schedule *schedule, char *const data[]) {
    if (problem->matrices == 1)
        run_matrix(problem, schedule, data, NULL);
    else
        mf_run_batch(context, problem, schedule, data,
                     schedule->direct.cover.groups[0].along_batch ? run_along_batch : run_matrices);
    return MF_OK;
}

const mf_method mf_method_direct = {
    .name = "direct",
    .accepts = accepts,
    .whole_matrices = true,
    .plan = plan,
    .run = run,
};
