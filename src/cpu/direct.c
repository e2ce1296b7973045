/* Small matrices, alone or in batches. The tiles that cover one are listed once, so all that is
 * left for each matrix is a few kernel calls, or one call of the dots. */
#include "cpu/epilogue.h"
#include "cpu/schedule.h"
#include "cpu/team.h"

/* Past this many vectors of multiply-adds, a matrix is worth cutting up for threads. */
enum { DIRECT_VECTORS = 40000 };

/* The same for dots, which wait on their loads. */
enum { DIRECT_DOT_VECTORS = 8000 };

/* The most for a copy of b, or for a strip of b that several tiles read, so that it stays in any
 * first-level cache beside a's rows. */
enum { DIRECT_B_BYTES = 20 << 10 };

/* How far ahead a batch is prefetched. For 12 cubed, 1 is a tenth slower on Zen 5. */
enum { MATRICES_AHEAD = 2 };

_Static_assert((int)MF_UPCOMING == MF_FIRST_EXTRA, "out, a and b are prefetched");

typedef struct strips {
    int64_t column, count, columns;
} strips;

/* A kernel call runs down a strip, whose part of b then stays in L1. With a single row of tiles
 * there is nothing to keep, so it runs across. */
MF_INLINE void describe_group(mf_tile_group *group, const mf_problem *problem,
                              const mf_schedule *schedule, strips across, int64_t row,
                              int64_t height, int64_t count) {
    const mf_kernels *kernels = schedule->kernels;
    const mf_direct *direct = &schedule->direct;
    const mf_operand *a = &problem->operands[problem->left];
    int64_t c_row = problem->operands[MF_OUT].row;
    bool down = count > 1;
    group->kernel = kernels->tiles[mf_vector_count(kernels, across.columns) - 1][height - 1];
    group->row = row;
    group->column = across.column;
    group->next_rows = down ? height : 0;
    group->next_columns = down ? 0 : across.columns;
    group->calls = down ? across.count : 1;
    group->call_columns = across.columns;
    group->tile.depth = problem->k;
    group->tile.a_row = a->row;
    group->tile.a_step = a->column;
    group->tile.b_step = direct->b_row ? direct->b_row : problem->operands[problem->right].row;
    group->tile.c_row = c_row;
    group->tile.last_bytes = mf_last_bytes(kernels, across.columns);
    group->tile.count = down ? count : across.count;
    group->tile.a_next = group->next_rows * a->row;
    group->tile.b_next = group->next_columns * direct->b_column;
    group->tile.c_next = group->next_rows * c_row + group->next_columns * kernels->size;
}

static MF_NOINLINE void add_strips(const mf_problem *problem, mf_schedule *schedule,
                                   strips across) {
    const mf_kernels *kernels = schedule->kernels;
    mf_direct *direct = &schedule->direct;
    mf_heights cut =
        mf_cut_rows(problem->m, kernels->tile_rows[mf_vector_count(kernels, across.columns) - 1]);
    if (cut.taller)
        describe_group(&direct->groups[direct->group_count++], problem, schedule, across, 0,
                       cut.height + 1, cut.taller);
    describe_group(&direct->groups[direct->group_count++], problem, schedule, across,
                   cut.taller * (cut.height + 1), cut.height, cut.count - cut.taller);
}

/* In vectors. A tile cannot reach across the panels of a packed weight. */
MF_INLINE int widest_tile(const mf_problem *problem, const mf_kernels *kernels) {
    return mf_has_panels(problem) ? kernels->tile_vectors : MF_MAX_TILE_VECTORS;
}

static MF_NOINLINE void list_tiles(const mf_problem *problem, mf_schedule *schedule,
                                   int64_t vectors) {
    const mf_kernels *kernels = schedule->kernels;
    schedule->direct.group_count = 0;
    /* With few rows, only a wider tile has chains enough. */
    bool few_rows = problem->m <= kernels->tile_rows[MF_MAX_TILE_VECTORS - 1];
    int widest = widest_tile(problem, kernels);
    int width = few_rows ? widest : kernels->tile_vectors;
    int64_t columns = (int64_t)width * kernels->lanes;
    int64_t count = problem->n / columns;
    /* One vector left over has too few chains. It joins the last strip, which is cut in two if
     * there is no kernel that wide. */
    bool joins = count && vectors - count * width == 1 && !mf_has_panels(problem);
    count -= joins;
    if (count) add_strips(problem, schedule, (strips){0, count, columns});
    int64_t done = count * columns;
    if (joins && width == widest) {
        add_strips(problem, schedule, (strips){done, 1, columns - kernels->lanes});
        done += columns - kernels->lanes;
    }
    if (done < problem->n) add_strips(problem, schedule, (strips){done, 1, problem->n - done});
}

static MF_NOINLINE void schedule_batch(const mf_context *context, const mf_problem *problem,
                                       mf_schedule *schedule, bool one_call) {
    mf_direct *direct = &schedule->direct;
    schedule->threads = mf_team_size(context, mf_estimate_cycles(problem, schedule->kernels));
    schedule->matrix_parts =
        schedule->threads == 1
            ? 1
            : mf_min(problem->matrices, (int64_t)schedule->threads * MF_TASKS_PER_THREAD);
    mf_tile *tile = &direct->groups[0].tile;
    direct->across_batch = one_call && tile->count == 1;
    if (!direct->across_batch) return;
    int axis = problem->batch_rank - 1;
    direct->groups[0].next_columns = 0;
    tile->a_next = problem->operands[problem->left].batch[axis];
    tile->b_next = problem->operands[problem->right].batch[axis];
    tile->c_next = problem->operands[MF_OUT].batch[axis];
}

/* Tiles jump about in a matrix, which the hardware's prefetch cannot follow. From memory, ours
 * makes them up to 2.9 times as fast on Zen 5. From L3 it costs 5% there, and up to 20% on Zen 3.
 * With too few steps it cannot keep up. */
static MF_NOINLINE void pace_prefetches(const mf_problem *problem, mf_schedule *schedule) {
    mf_direct *direct = &schedule->direct;
    int64_t steps = 0;
    for (int i = 0; i < direct->group_count; i++)
        steps += direct->groups[i].calls * direct->groups[i].tile.count * problem->k;
    int64_t elements[MF_UPCOMING] = {[MF_OUT] = problem->m * problem->n};
    elements[problem->left] = problem->m * problem->k;
    elements[problem->right] = problem->k * problem->n;
    int64_t fetched = 0;
    for (int i = 0; i < MF_UPCOMING; i++) {
        int64_t bytes = elements[i] * schedule->kernels->size;
        int64_t stride = problem->operands[i].batch[problem->batch_rank - 1];
        if (stride < bytes || stride > 2 * bytes) stride = 0; /* shared, or among other data */
        if (stride > 2 * steps * MF_CACHE_LINE) return;
        direct->paces[i] = mf_min(mf_divide_up(stride, steps), MF_CACHE_LINE);
        fetched += stride;
    }
    direct->fetches = mf_is_in_memory((double)fetched * (double)problem->matrices);
}

/* Whether the tiles find b close enough: a strip of it in L1, if more than one tile reads that, and
 * all of it in L2. A copy must fit the stack. */
MF_INLINE bool has_small_b(const mf_problem *problem, const mf_kernels *kernels, int64_t b_row,
                           bool in_place) {
    if (b_row * problem->k <= DIRECT_B_BYTES) return true;
    return in_place && b_row * problem->k <= mf_small_b_bytes() &&
           (problem->m <= kernels->tile_rows[kernels->tile_vectors - 1] ||
            problem->k * kernels->panel * kernels->size <= DIRECT_B_BYTES);
}

bool mf_schedule_direct(const mf_context *context, const mf_problem *problem,
                        mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    mf_direct *direct = &schedule->direct;
    int64_t vectors = mf_vector_count(kernels, problem->n);
    int64_t b_row = (vectors << kernels->lane_shift) * kernels->size;
    const mf_operand *b = &problem->operands[problem->right];
    bool panels = mf_has_panels(problem);
    bool in_place = panels || mf_is_dense(b->column, problem->n, kernels->size);
    if (kernels->arithmetic > MF_REAL_64 || b->dtype != kernels->sum ||
        mf_quantization_of(problem) || problem->operands[MF_OUT].flags || problem->terms != 1 ||
        problem->k == 0 || problem->k > MF_TILE_BLOCK || (b_row | problem->m) > INT32_MAX ||
        !has_small_b(problem, kernels, b_row, in_place) ||
        problem->m * vectors * (problem->k + 4) > DIRECT_VECTORS ||
        schedule->register_stages < problem->stage_count || schedule->converted_row ||
        !mf_is_dense(problem->operands[MF_OUT].column, problem->n, kernels->size))
        return false;

    schedule->method = MF_METHOD_DIRECT;
    schedule->threads = 1;
    direct->b_row = in_place ? 0 : b_row;
    direct->b_column = panels ? b->column : kernels->size;
    if (vectors <= widest_tile(problem, kernels) && problem->m <= kernels->tile_rows[vectors - 1]) {
        direct->group_count = 1;
        describe_group(direct->groups, problem, schedule, (strips){0, 1, problem->n}, 0, problem->m,
                       1);
    } else {
        list_tiles(problem, schedule, vectors);
    }
    bool one_call = direct->group_count == 1 && direct->groups[0].calls == 1 && !direct->b_row;
    direct->lone = one_call && problem->matrices == 1 && !problem->stage_count;
    direct->across_batch = direct->fetches = false;
    if (problem->matrices == 1) return true;
    schedule_batch(context, problem, schedule, one_call);
    if (!direct->across_batch) pace_prefetches(problem, schedule);
    return true;
}

bool mf_schedule_direct_dots(const mf_context *context, const mf_problem *problem,
                             mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    const mf_operand *out = &problem->operands[MF_OUT];
    if (problem->stage_count || problem->terms != 1 || out->dtype != kernels->sum || out->flags ||
        mf_steps(kernels, problem->k) > MF_DOT_BLOCK || problem->n > DIRECT_DOT_VECTORS ||
        problem->m * problem->n * mf_vector_count(kernels, problem->k) > DIRECT_DOT_VECTORS ||
        !mf_dots_read_a(problem, schedule))
        return false;
    mf_direct *direct = &schedule->direct;
    schedule->method = MF_METHOD_DIRECT;
    schedule->threads = 1;
    direct->lone = direct->across_batch = direct->fetches = false;
    direct->b_row = 0;
    if (problem->matrices > 1) schedule_batch(context, problem, schedule, false);
    return true;
}

typedef struct direct_job {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *const *data;
} direct_job;

/* `tile` is the group's, or that with another count. */
MF_INLINE void run_group(const direct_job *job, const mf_tile_group *group, const mf_tile *tile,
                         char *const origins[], const char *b, mf_upcoming *upcoming) {
    const mf_problem *problem = job->problem;
    int64_t size = job->schedule->kernels->size;
    const char *a = origins[problem->left] + group->row * tile->a_row;
    char *c = origins[MF_OUT] + group->row * tile->c_row;
    int64_t b_column = job->schedule->direct.b_column;
    for (int64_t call = 0, column = group->column; call < group->calls;
         call++, column += group->call_columns) {
        if (!problem->stage_count) {
            if (upcoming)
                group->kernel.fetching(tile, a, b + column * b_column, c + column * size, NULL,
                                       upcoming);
            else
                group->kernel.plain(tile, a, b + column * b_column, c + column * size);
            continue;
        }
        mf_tile_extras extras;
        extras.start = extras.total = NULL;
        extras.prefetch.runs_left = 0;
        mf_region corner = {.origins = origins, .row = group->row, .column = column};
        bool across = job->schedule->direct.across_batch;
        mf_set_register_stages(&extras, problem, problem->stage_count, &corner, 0, NULL,
                               group->next_rows, group->next_columns, across);
        if (upcoming)
            group->kernel.fetching(tile, a, b + column * b_column, c + column * size, &extras,
                                   upcoming);
        else
            group->kernel.full(tile, a, b + column * b_column, c + column * size, &extras);
    }
}

static MF_NOINLINE void run_dots(const direct_job *job, char *const origins[]) {
    const mf_problem *problem = job->problem;
    const mf_region whole = {.origins = origins};
    mf_matrix a = mf_region_of(problem, problem->left, &whole);
    mf_matrix b = mf_region_of(problem, problem->right, &whole);
    mf_matrix c = mf_region_of(problem, MF_OUT, &whole);
    job->schedule->dots(&a, &b, &c, problem->m, problem->n, problem->k);
}

MF_INLINE void run_matrix(const direct_job *job, char *const origins[], const char *b,
                          mf_upcoming *upcoming) {
    const mf_direct *direct = &job->schedule->direct;
    if (job->schedule->dots) {
        run_dots(job, origins);
        return;
    }
    for (int i = 0; i < direct->group_count; i++)
        run_group(job, &direct->groups[i], &direct->groups[i].tile, origins, b, upcoming);
}

static MF_NOINLINE void copy_and_run_matrix(const direct_job *job, char *const origins[],
                                            mf_upcoming *upcoming) {
    const mf_problem *problem = job->problem;
    const mf_operand *b = &problem->operands[problem->right];
    _Alignas(MF_CACHE_LINE) char copy[DIRECT_B_BYTES];
    mf_matrix to = mf_dense_matrix(copy, job->schedule->direct.b_row, b->dtype);
    mf_copy_bits(job->schedule->set, &to,
                 &(mf_matrix){origins[problem->right], b->row, b->column, b->dtype, 0}, problem->k,
                 problem->n);
    run_matrix(job, origins, copy, upcoming);
}

/* Runs `count` matrices that follow each other on the last batch axis. */
static void run_along_batch(const direct_job *job, int64_t matrix, int64_t count) {
    const mf_problem *problem = job->problem;
    const mf_direct *direct = &job->schedule->direct;
    char *origins[MF_MAX_OPERANDS] = {0};
    mf_find_origins(problem, job->data, matrix, origins);
    if (direct->across_batch) {
        mf_tile tile = direct->groups[0].tile;
        tile.count = count;
        run_group(job, direct->groups, &tile, origins, origins[problem->right], NULL);
        return;
    }
    int axis = problem->batch_rank - 1;
    mf_upcoming later;
    mf_upcoming *upcoming = direct->fetches ? &later : NULL;
    for (;;) {
        for (int i = 0; upcoming && i < MF_UPCOMING; i++) {
            later.pace[i] = direct->paces[i];
            later.next[i] = (uintptr_t)origins[i] +
                            MATRICES_AHEAD * (uintptr_t)problem->operands[i].batch[axis];
        }
        if (direct->b_row)
            copy_and_run_matrix(job, origins, upcoming);
        else
            run_matrix(job, origins, origins[problem->right], upcoming);
        if (--count == 0) return;
        for (int i = 0; i < problem->operand_count; i++)
            origins[i] += problem->operands[i].batch[axis];
    }
}

static void run_part(void *argument, int64_t index, int member) {
    (void)member;
    const direct_job *job = argument;
    const mf_problem *problem = job->problem;
    int64_t length = problem->batch[problem->batch_rank - 1];
    int64_t end = mf_part_start(problem->matrices, job->schedule->matrix_parts, index + 1);
    for (int64_t matrix = mf_part_start(problem->matrices, job->schedule->matrix_parts, index);
         matrix < end;) {
        int64_t count = mf_min(end - matrix, length - matrix % length);
        run_along_batch(job, matrix, count);
        matrix += count;
    }
}

void mf_run_direct(const mf_context *context, const mf_problem *problem,
                   const mf_schedule *schedule, char *const data[]) {
    direct_job job = {problem, schedule, data};
    if (problem->matrices > 1)
        mf_team_run(&context->executor, schedule->threads, schedule->matrix_parts, run_part, &job);
    else if (schedule->direct.b_row)
        copy_and_run_matrix(&job, data, NULL);
    else
        run_matrix(&job, data, data[problem->right], NULL);
}
