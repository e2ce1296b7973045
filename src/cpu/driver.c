/* Hands the parts of a blocked product to the threads. */
#include "cpu/block.h"
#include "cpu/scratch.h"
#include "cpu/team.h"

typedef struct blocked_job {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *const *data;
    char *scratch;
    /* While the threads share out k: */
    char *const *origins;
    int64_t first_block;
    char *partials;
} blocked_job;

static mf_block_work begin_work(const blocked_job *job, int member) {
    return (mf_block_work){.problem = job->problem,
                           .schedule = job->schedule,
                           .scratch =
                               job->scratch + member * job->schedule->blocking.scratch.bytes};
}

/* Which row of parts a thread has a copy of a for, or -1. */
static int64_t *kept_rows(const blocked_job *job, int member) {
    return (int64_t *)(begin_work(job, member).scratch + job->schedule->blocking.scratch.kept);
}

/* Parts are counted along the rows of parts, so that a thread's next one has the same rows of a. */
static mf_region find_part(const blocked_job *job, char *const origins[], int64_t part) {
    const mf_problem *problem = job->problem;
    const mf_blocking *blocking = &job->schedule->blocking;
    if (blocking->row_parts == 1 && blocking->column_parts == 1)
        return (mf_region){origins, 0, problem->m, 0, problem->n};
    int64_t panel = job->schedule->kernels->panel;
    int64_t down = part / blocking->column_parts;
    int64_t across = part % blocking->column_parts;
    int64_t panels = mf_divide_up(problem->n, panel);
    int64_t row = mf_part_start(problem->m, blocking->row_parts, down);
    int64_t column = mf_part_start(panels, blocking->column_parts, across) * panel;
    int64_t end =
        mf_min(mf_part_start(panels, blocking->column_parts, across + 1) * panel, problem->n);
    return (mf_region){origins, row, mf_part_start(problem->m, blocking->row_parts, down + 1) - row,
                       column, end - column};
}

static void compute_part(void *argument, int64_t index, int member) {
    const blocked_job *job = argument;
    const mf_problem *problem = job->problem;
    const mf_schedule *schedule = job->schedule;
    int64_t parts = schedule->blocking.row_parts * schedule->blocking.column_parts;
    int64_t part = index % parts;
    int64_t matrix = mf_part_start(problem->matrices, schedule->matrix_parts, index / parts);
    int64_t end = mf_part_start(problem->matrices, schedule->matrix_parts, index / parts + 1);
    mf_block_work work = begin_work(job, member);
    if (schedule->blocking.keep_a) {
        int64_t rows = index / schedule->blocking.column_parts;
        work.a_is_kept = *kept_rows(job, member) == rows;
        *kept_rows(job, member) = rows;
    }
    char *origins[2][MF_MAX_OPERANDS];
    mf_find_origins(problem, job->data, matrix, origins[matrix & 1]);
    for (; matrix < end; matrix++) {
        work.region = find_part(job, origins[matrix & 1], part);
        mf_region next;
        work.next = NULL;
        if (part + 1 < parts) {
            next = find_part(job, origins[matrix & 1], part + 1);
            if (next.column != work.region.column) work.next = &next;
        } else if (matrix + 1 < problem->matrices) {
            mf_find_origins(problem, job->data, matrix + 1, origins[~matrix & 1]);
            next = find_part(job, origins[~matrix & 1], 0);
            work.next = &next;
        }
        mf_compute_region(&work);
    }
}

/* The sums of one block, for the whole matrix. Place 0 is kept for the total. */
static mf_matrix partial(const blocked_job *job, int64_t place, const mf_region *region) {
    int64_t size = job->schedule->kernels->size;
    int64_t row = job->problem->n * size;
    return mf_dense_matrix(job->partials + (place * job->problem->m + region->row) * row +
                               region->column * size,
                           row, job->schedule->kernels->sum);
}

static void compute_partial(void *argument, int64_t index, int member) {
    const blocked_job *job = argument;
    mf_block_work work = begin_work(job, member);
    for (int64_t part = 0; part < job->schedule->blocking.column_parts; part++) {
        work.region = find_part(job, job->origins, part);
        mf_matrix sums = partial(job, index + (job->first_block > 0), &work.region);
        mf_compute_block(&work, job->first_block + index, &sums);
    }
}

/* The blocks are summed by any thread and added in order by this one, so the bits are as ever. */
static void compute_by_blocks(const mf_context *context, blocked_job *job) {
    const mf_problem *problem = job->problem;
    const mf_schedule *schedule = job->schedule;
    const mf_blocking *blocking = &schedule->blocking;
    int64_t blocks = problem->terms * mf_divide_up(problem->k, blocking->block);
    mf_region whole = {job->origins, 0, problem->m, 0, problem->n};
    mf_matrix total = partial(job, 0, &whole);
    for (job->first_block = 0; job->first_block < blocks;
         job->first_block += blocking->round_blocks) {
        int64_t count = mf_min(blocks - job->first_block, blocking->round_blocks);
        mf_team_run(&context->executor, schedule->threads, count, compute_partial, job);
        for (int64_t place = 1; place < count + (job->first_block > 0); place++) {
            mf_matrix later = partial(job, place, &whole);
            mf_add_sums(schedule->set, &total, &total, &later, 1, problem->m * problem->n);
        }
    }
    mf_finish_region(problem, schedule->set, 0, &whole, &total, partial(job, 1, &whole).data);
}

static void compute(const mf_context *context, blocked_job *job) {
    const mf_schedule *schedule = job->schedule;
    const mf_blocking *blocking = &schedule->blocking;
    if (!blocking->round_blocks) {
        for (int member = 0; blocking->keep_a && member < schedule->threads; member++)
            *kept_rows(job, member) = -1;
        mf_team_run(&context->executor, schedule->threads,
                    schedule->matrix_parts * blocking->row_parts * blocking->column_parts,
                    compute_part, job);
        return;
    }
    char *origins[MF_MAX_OPERANDS];
    job->origins = origins;
    job->partials = job->scratch + schedule->threads * blocking->scratch.bytes;
    for (int64_t matrix = 0; matrix < job->problem->matrices; matrix++) {
        mf_find_origins(job->problem, job->data, matrix, origins);
        compute_by_blocks(context, job);
    }
    job->origins = NULL;
}

/* Small products share nothing with other callers, not even the cache of working memory. */
enum { STACK_SCRATCH_BYTES = 32 << 10 };

static MF_NOINLINE void compute_on_stack(const mf_context *context, blocked_job job) {
    _Alignas(MF_CACHE_LINE) char scratch[STACK_SCRATCH_BYTES];
    job.scratch = scratch;
    compute(context, &job);
}

mf_status mf_run_blocked(const mf_context *context, const mf_problem *problem,
                         const mf_schedule *schedule, char *const data[]) {
    const mf_blocking *blocking = &schedule->blocking;
    blocked_job job = {.problem = problem, .schedule = schedule, .data = data};
    int64_t bytes = schedule->threads * blocking->scratch.bytes;
    if (blocking->round_blocks)
        bytes += (blocking->round_blocks + 1) * problem->m * problem->n * schedule->kernels->size;
    if (bytes <= STACK_SCRATCH_BYTES) {
        compute_on_stack(context, job);
        return MF_OK;
    }
    MF_TRY(mf_take_scratch(problem->function, context, bytes, &job.scratch));
    compute(context, &job);
    mf_return_scratch(context, job.scratch);
    return MF_OK;
}
