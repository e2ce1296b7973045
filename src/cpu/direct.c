/* Small matrices, alone or in batches. The tiles that cover one are listed once, so all that is
 * left for each matrix is a few kernel calls. */
#include "cpu/epilogue.h"
#include "cpu/schedule.h"
#include "cpu/team.h"

/* The most that b may take, so that it stays in any first-level cache beside a's rows. */
enum { DIRECT_B_BYTES = 20 << 10 };

/* Past this a lone matrix is worth cutting up for threads. */
static const double DIRECT_CYCLES = 24000;

MF_INLINE void add_group(const mf_problem *problem, mf_schedule *schedule, mf_tile_group group,
                         int64_t height, int64_t count) {
    const mf_kernels *kernels = schedule->kernels;
    const mf_operand *a = &problem->operands[problem->left];
    mf_direct *direct = &schedule->direct;
    int64_t c_row = problem->operands[MF_OUT].row;
    group.height = height;
    group.kernel = kernels->tiles[mf_vector_count(kernels, group.strip_columns) - 1][height - 1];
    group.tile = (mf_tile){
        .depth = problem->k,
        .a_row = a->row,
        .a_step = a->column,
        .b_step = direct->b_row ? direct->b_row : problem->operands[problem->right].row,
        .c_row = c_row,
        .last_lanes = mf_last_lanes(kernels, group.strip_columns),
        .count = count,
        .a_next = height * a->row,
        .c_next = height * c_row,
    };
    direct->groups[direct->group_count++] = group;
}

MF_INLINE void add_strips(const mf_problem *problem, mf_schedule *schedule, int64_t column,
                          int64_t strips, int64_t columns) {
    const mf_kernels *kernels = schedule->kernels;
    mf_heights cut =
        mf_cut_rows(problem->m, kernels->tile_rows[mf_vector_count(kernels, columns) - 1]);
    mf_tile_group group = {.column = column, .strips = strips, .strip_columns = columns};
    if (cut.taller) add_group(problem, schedule, group, cut.height + 1, cut.taller);
    group.row = cut.taller * (cut.height + 1);
    add_group(problem, schedule, group, cut.height, cut.count - cut.taller);
}

static void list_tiles(const mf_problem *problem, mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    int64_t vectors = mf_vector_count(kernels, problem->n);
    int width = kernels->tile_vectors;
    schedule->direct.group_count = 0;
    /* With few rows, only a wider tile has chains enough. */
    if (problem->m <= kernels->tile_rows[MF_MAX_TILE_VECTORS - 1]) width = MF_MAX_TILE_VECTORS;
    if (vectors <= width) {
        add_strips(problem, schedule, 0, 1, problem->n);
        return;
    }
    int64_t columns = (int64_t)width * kernels->lanes;
    int64_t strips = problem->n / columns;
    /* One vector left over joins the last strip, if there is a kernel that wide. */
    if (vectors - strips * width == 1 && width < MF_MAX_TILE_VECTORS) strips--;
    if (strips) add_strips(problem, schedule, 0, strips, columns);
    if (strips * columns < problem->n)
        add_strips(problem, schedule, strips * columns, 1, problem->n - strips * columns);
}

bool mf_schedule_direct(const mf_context *context, const mf_problem *problem,
                        mf_schedule *schedule) {
    const mf_kernels *kernels = schedule->kernels;
    mf_direct *direct = &schedule->direct;
    int64_t b_row = mf_vector_count(kernels, problem->n) * kernels->lanes * kernels->size;
    if (problem->packed_isa || problem->terms != 1 || problem->k == 0 ||
        problem->k > MF_TILE_BLOCK || b_row > DIRECT_B_BYTES ||
        b_row * problem->k > DIRECT_B_BYTES || schedule->register_stages < problem->stage_count ||
        !mf_is_dense(problem->operands[MF_OUT].column, problem->n, kernels->size))
        return false;
    double cycles = mf_estimate_cycles(problem, kernels);
    if (cycles > DIRECT_CYCLES * (double)problem->matrices) return false;

    schedule->method = MF_METHOD_DIRECT;
    schedule->threads = mf_team_size(context, cycles);
    schedule->matrix_parts =
        schedule->threads == 1
            ? 1
            : mf_min(problem->matrices, (int64_t)schedule->threads * MF_TASKS_PER_THREAD);
    direct->b_row = mf_is_dense(problem->operands[problem->right].column, problem->n, kernels->size)
                        ? 0
                        : b_row;
    list_tiles(problem, schedule);

    mf_tile_group *first = direct->groups;
    bool one_call = direct->group_count == 1 && first->strips == 1 && !direct->b_row;
    direct->lone = one_call && problem->matrices == 1 && !problem->stage_count;
    direct->across_batch = one_call && problem->matrices > 1 && first->tile.count == 1;
    if (direct->across_batch) {
        int axis = problem->batch_rank - 1;
        first->tile.a_next = problem->operands[problem->left].batch[axis];
        first->tile.b_next = problem->operands[problem->right].batch[axis];
        first->tile.c_next = problem->operands[MF_OUT].batch[axis];
    }
    return true;
}

typedef struct direct_job {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *const *data;
} direct_job;

/* `tile` is the group's, or that with another count. */
MF_INLINE void run_group(const direct_job *job, const mf_tile_group *group, const mf_tile *tile,
                         char *const origins[], const char *b) {
    const mf_problem *problem = job->problem;
    int64_t size = job->schedule->kernels->size;
    const char *a = origins[problem->left] + group->row * tile->a_row;
    char *c = origins[MF_OUT] + group->row * tile->c_row;
    for (int64_t strip = 0, column = group->column; strip < group->strips;
         strip++, column += group->strip_columns) {
        if (!problem->stage_count) {
            group->kernel(tile, a, b + column * size, c + column * size, NULL);
            continue;
        }
        mf_tile_extras extras;
        extras.start = extras.total = NULL;
        extras.prefetch.lines_left = 0;
        mf_region corner = {.origins = origins, .row = group->row, .column = column};
        bool across = job->schedule->direct.across_batch;
        mf_set_register_stages(&extras, problem, problem->stage_count, &corner,
                               across ? 0 : group->height, 0, across);
        group->kernel(tile, a, b + column * size, c + column * size, &extras);
    }
}

MF_INLINE void run_matrix(const direct_job *job, char *const origins[], const char *b) {
    const mf_direct *direct = &job->schedule->direct;
    for (int i = 0; i < direct->group_count; i++)
        run_group(job, &direct->groups[i], &direct->groups[i].tile, origins, b);
}

static MF_NOINLINE void copy_and_run_matrix(const direct_job *job, char *const origins[]) {
    const mf_problem *problem = job->problem;
    const mf_kernels *kernels = job->schedule->kernels;
    const mf_operand *b = &problem->operands[problem->right];
    _Alignas(MF_CACHE_LINE) char copy[DIRECT_B_BYTES];
    kernels->copy(&(mf_matrix){copy, job->schedule->direct.b_row, kernels->size},
                  &(mf_matrix){origins[problem->right], b->row, b->column}, problem->k, problem->n);
    run_matrix(job, origins, copy);
}

/* Runs `count` matrices that follow each other on the last batch axis. */
static void run_along_batch(const direct_job *job, int64_t matrix, int64_t count) {
    const mf_problem *problem = job->problem;
    const mf_direct *direct = &job->schedule->direct;
    char *origins[MF_MAX_OPERANDS];
    mf_find_origins(problem, job->data, matrix, origins);
    if (direct->across_batch) {
        mf_tile tile = direct->groups[0].tile;
        tile.count = count;
        run_group(job, direct->groups, &tile, origins, origins[problem->right]);
        return;
    }
    for (;;) {
        if (direct->b_row)
            copy_and_run_matrix(job, origins);
        else
            run_matrix(job, origins, origins[problem->right]);
        if (--count == 0) return;
        for (int i = 0; i < problem->operand_count; i++)
            origins[i] += problem->operands[i].batch[problem->batch_rank - 1];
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
        copy_and_run_matrix(&job, data);
    else
        run_matrix(&job, data, data[problem->right]);
}
