/* Inputs that are rounded to int8 in blocks, against a weight's codes. The rows go in rounds. In
 * each, the threads first round every strip of rows, once, and then share out the result. */
#include "core/tensor.h"
#include "cpu/product/epilogue.h"
#include "cpu/threads/store.h"
#include "cpu/threads/team.h"
#include "cpu/weights/format.h"

#include <math.h>

/* An input that must be converted goes through the stack, so many blocks at a time. */
enum { STRETCH_BLOCKS = 16 };

bool mf_sum_in_blocks(mf_problem *problem, mf_schedule *schedule, bool reproducible) {
    (void)reproducible;
    if (!problem->packed.rounds_input) return false;
    schedule->blocks.family = mf_find_block_family(schedule->set);
    return true;
}

/* On Zen 5, a vector of outputs takes 6 cycles for each block of a row, and 20 to be read. */
static double cycles(const mf_problem *problem, const mf_schedule *schedule) {
    return (double)problem->matrices * (double)problem->terms * (double)mf_blocks_in(problem->k) *
           (double)mf_vector_count(schedule->family, problem->n) * (6 * (double)problem->m + 20);
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    const mf_tuning *tuning = mf_tuning_get();
    mf_blocks *blocks = &schedule->blocks;
    blocks->input_bytes = blocks->family->input_bytes(&problem->packed.coding);
    double row =
        (double)problem->terms * (double)mf_blocks_in(problem->k) * (double)blocks->input_bytes;
    /* Every panel reads all of a strip, which is therefore to stay in L2. */
    double fit = (double)mf_machine_get()->l2_bytes / 2 / row;
    int64_t rows = mf_clamp((int64_t)fit, MF_MAX_BLOCK_ROWS / 4, MF_MAX_BLOCK_ROWS);
    blocks->rows = mf_min(rows & -MF_BLOCK_ROW_STEP, problem->m);
    int64_t strips =
        (int64_t)((double)(schedule->threads * tuning->rounded_bytes) / row) / blocks->rows;
    blocks->round_rows = mf_min(mf_max(strips, 1) * blocks->rows, problem->m);

    int64_t panel = schedule->set->code_panel;
    int64_t columns = tuning->block_sums_bytes / (blocks->rows * (int64_t)sizeof(float));
    blocks->columns = mf_min(mf_max(columns & -panel, panel), mf_round_up(problem->n, panel));
}

typedef struct round_job {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *origins[MF_MAX_OPERANDS];
    int64_t row, rows; /* of the round */
    int64_t strips, column_parts;
    int64_t row_steps; /* in the tallest strip */
    char *inputs;      /* strip after strip, and in each term after term */
    char *scratch;
    int64_t sums_bytes; /* each thread has twice this */
} round_job;

/* The first row of a strip, within its round. Kernels take several rows at a time. */
static int64_t strip_start(const round_job *job, int64_t strip) {
    int64_t steps = mf_divide_up(job->rows, MF_BLOCK_ROW_STEP);
    return mf_min(mf_part_start(steps, job->strips, strip) * MF_BLOCK_ROW_STEP, job->rows);
}

static char *inputs_of(const round_job *job, int64_t first, int64_t rows, int64_t term) {
    return job->inputs + (first * job->problem->terms + term * rows) *
                             mf_blocks_in(job->problem->k) * job->schedule->blocks.input_bytes;
}

static void round_row(const round_job *job, mf_matrix from, char *to, int64_t stride) {
    const mf_problem *problem = job->problem;
    const mf_coding *coding = &problem->packed.coding;
    const mf_block_family *family = job->schedule->blocks.family;
    int64_t done = mf_is_ready(&from, MF_F32, problem->k) ? problem->k / MF_CODE_BLOCK : 0;
    family->round_inputs(coding, to, stride, (const float *)from.data, done);
    for (; done < mf_blocks_in(problem->k); done += STRETCH_BLOCKS) {
        _Alignas(MF_CACHE_LINE) float values[STRETCH_BLOCKS * MF_CODE_BLOCK];
        int64_t count = mf_min(MF_COUNT(values), problem->k - done * MF_CODE_BLOCK);
        mf_matrix room = mf_dense_matrix((char *)values, 0, MF_F32);
        mf_matrix stretch = mf_matrix_at(from, 0, done * MF_CODE_BLOCK);
        mf_convert(job->schedule->set, &room, &stretch, 1, count);
        memset(values + count, 0, (size_t)(-count & (MF_CODE_BLOCK - 1)) * sizeof(float));
        family->round_inputs(coding, to + done * stride, stride, values, mf_blocks_in(count));
    }
}

/* A task is a few rows, whose blocks fill whole cache lines. */
static void round_rows(void *argument, int64_t index, int member) {
    (void)member;
    const round_job *job = argument;
    const mf_operand *a = &job->problem->operands[MF_A];
    int64_t bytes = job->schedule->blocks.input_bytes;
    int64_t first = strip_start(job, index / job->row_steps);
    int64_t rows = strip_start(job, index / job->row_steps + 1) - first;
    int64_t start = index % job->row_steps * MF_BLOCK_ROW_STEP;
    for (int64_t term = 0; term < job->problem->terms; term++) {
        mf_matrix whole = mf_matrix_of(a, job->origins[MF_A] + term * a->term);
        for (int64_t r = start; r < mf_min(start + MF_BLOCK_ROW_STEP, rows); r++)
            round_row(job, mf_matrix_at(whole, job->row + first + r, 0),
                      inputs_of(job, first, rows, term) + r * bytes, rows * bytes);
    }
}

/* A part is some panels of one strip. Its sums are finished a few at a time, from the cache. */
static void compute_part(void *argument, int64_t index, int member) {
    const round_job *job = argument;
    const mf_problem *problem = job->problem;
    const mf_schedule *schedule = job->schedule;
    int64_t panel = schedule->set->code_panel;
    int64_t panels = mf_divide_up(problem->n, panel);
    int64_t strip = index / job->column_parts;
    int64_t across = index % job->column_parts;
    int64_t first = strip_start(job, strip);
    mf_region region = {job->origins, job->row + first, strip_start(job, strip + 1) - first,
                        mf_spread_start(panels, job->column_parts, across) * panel, 0};
    int64_t end =
        mf_min(mf_spread_start(panels, job->column_parts, across + 1) * panel, problem->n);
    mf_matrix sums = mf_dense_matrix(job->scratch + member * (2 * job->sums_bytes),
                                     schedule->blocks.columns * (int64_t)sizeof(float), MF_F32);
    for (; region.column < end; region.column += region.columns) {
        region.columns = mf_min(schedule->blocks.columns, end - region.column);
        mf_panels b =
            mf_find_panels(schedule->set, schedule->family, &problem->packed, job->origins[MF_B], 0,
                           problem->k, region.column, region.columns);
        for (int64_t term = 0; term < problem->terms; term++)
            schedule->blocks.family->multiply(inputs_of(job, first, region.rows, term), &b, &sums,
                                              region.rows, term > 0);
        mf_finish_region(problem, schedule->set, 0, &region, &sums, sums.data + job->sums_bytes);
    }
}

static round_job begin_job(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_blocks *blocks = &schedule->blocks;
    int64_t bytes = blocks->rows * blocks->columns * (int64_t)sizeof(float);
    return (round_job){problem, schedule, .sums_bytes = mf_round_up(bytes, MF_CACHE_LINE)};
}

/* No allocator has the most, and a broadcast input can ask for more than 64 bits count. */
static int64_t bytes_of_inputs(const round_job *job, int64_t rows) {
    double bytes = (double)rows * (double)job->problem->terms *
                   (double)mf_blocks_in(job->problem->k) *
                   (double)job->schedule->blocks.input_bytes;
    return (int64_t)fmin(bytes, (double)MF_MAX_ELEMENTS);
}

static void cut_round(round_job *job, int64_t rows) {
    const mf_schedule *schedule = job->schedule;
    int64_t threads = schedule->threads;
    int64_t tasks = threads == 1 ? 1 : 2 * threads * MF_TASKS_PER_THREAD;
    job->rows = rows;
    job->strips = mf_divide_up(rows, schedule->blocks.rows);
    job->column_parts = mf_min(mf_divide_up(tasks, job->strips),
                               mf_divide_up(job->problem->n, schedule->set->code_panel));
    job->row_steps = mf_divide_up(strip_start(job, 1), MF_BLOCK_ROW_STEP);
}

static void compute_round(const mf_context *context, round_job *job) {
    /* On Zen 5, rounding takes about a cycle for each input. */
    int rounders = mf_team_size(context, (double)job->rows * (double)job->problem->k);
    mf_team_run_job(&context->executor, rounders, job->strips * job->row_steps, round_rows, job,
                    job->schedule->is_brief);
    mf_run_tasks(context, job->schedule, job->strips * job->column_parts, compute_part, job);
}

static mf_status run(const mf_context *context, const mf_problem *problem,
                     const mf_schedule *schedule, char *const data[]) {
    int64_t most_rows = schedule->blocks.round_rows;
    round_job job = begin_job(problem, schedule);
    int64_t own_bytes = schedule->threads * (2 * job.sums_bytes);
    MF_TRY(mf_take_scratch(problem->function, context, own_bytes + bytes_of_inputs(&job, most_rows),
                           &job.scratch));
    job.inputs = job.scratch + own_bytes;
    for (int64_t matrix = 0; matrix < problem->matrices; matrix++) {
        mf_find_origins(problem, data, matrix, job.origins);
        for (job.row = 0; job.row < problem->m; job.row += job.rows) {
            cut_round(&job, mf_min(most_rows, problem->m - job.row));
            compute_round(context, &job);
        }
    }
    mf_return_scratch(context, job.scratch);
    return MF_OK;
}

/* In a job of several products, threads mostly have strips to themselves. So each rounds those that
 * it meets, into its own cache. Its scratch memory starts with the index of the one that it has. */
static mf_division divide(const mf_problem *problem, const mf_schedule *schedule) {
    round_job job = begin_job(problem, schedule);
    cut_round(&job, problem->m);
    return (mf_division){job.strips * job.column_parts,
                         MF_CACHE_LINE + 2 * job.sums_bytes +
                             bytes_of_inputs(&job, schedule->blocks.rows)};
}

static void run_task(const mf_problem *problem, const mf_schedule *schedule, char *const data[],
                     char *scratch, int64_t index, bool resumes) {
    round_job job = begin_job(problem, schedule);
    cut_round(&job, problem->m);
    mf_find_origins(problem, data, 0, job.origins);
    job.scratch = scratch + MF_CACHE_LINE;
    job.inputs = job.scratch + 2 * job.sums_bytes;

    /* The task's strip becomes a round by itself. */
    int64_t strip = index / job.column_parts;
    job.row = strip_start(&job, strip);
    job.rows = strip_start(&job, strip + 1) - job.row;
    job.strips = 1;
    int64_t *kept = (int64_t *)scratch;
    if (!resumes || *kept != strip)
        for (int64_t step = 0; step < job.row_steps; step++) round_rows(&job, step, 0);
    *kept = strip;
    compute_part(&job, index % job.column_parts, 0);
}

const mf_method mf_method_blocks = {
    .name = "blocks",
    .cycles = cycles,
    .plan = plan,
    .run = run,
    .tasks = &(const mf_tasks){.divide = divide, .run = run_task},
};
