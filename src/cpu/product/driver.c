#include "cpu/product/driver.h"

#include "cpu/product/sharing.h"
#include "cpu/threads/store.h"

/* Sums one block that starts at `k`, adds `total` if there is one, and stores that at `to`. */
static void sum_block(const mf_part *part, int64_t term, int64_t k, char *total, mf_matrix to) {
    const mf_schedule *schedule = part->schedule;
    int64_t end = mf_min(k + schedule->partition.block, part->problem->k);
    mf_sweep sweep = {.term = term, .k = k, .family = schedule->family};
    do {
        sweep.depth = mf_min(end - sweep.k, schedule->partition.depth);
        bool ends = sweep.k + sweep.depth == end;
        sweep.total = ends ? total : NULL;
        sweep.to = ends ? to : mf_scratch_sums(part, MF_AREA_CHAIN);
        schedule->method->sweep(part, &sweep);
        sweep.start = sweep.to.data;
        sweep.k += sweep.depth;
    } while (sweep.k < end);
}

/* Computes the part's region, epilogue and all. */
MF_INLINE void compute_region(const mf_part *part) {
    const mf_problem *problem = part->problem;
    int64_t block = part->schedule->partition.block;
    if (problem->terms == 1 && problem->k <= part->schedule->partition.depth) {
        mf_sweep whole = {.depth = problem->k, .family = part->schedule->family};
        part->schedule->method->sweep(part, &whole);
        return;
    }
    mf_matrix total = mf_scratch_sums(part, MF_AREA_TOTAL);
    for (int64_t term = 0; term < problem->terms; term++) {
        for (int64_t k = 0; k == 0 || k < problem->k; k += block) {
            bool last = term == problem->terms - 1 && k + block >= problem->k;
            sum_block(part, term, k, term || k ? total.data : NULL, last ? (mf_matrix){0} : total);
        }
    }
}

typedef struct parts_job {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *const *data;
    char *scratch;
    char *common; /* to all threads: the shared copies, or else each block's sums */
    /* While the threads share out k: */
    char *const *origins;
    int64_t first_block;
} parts_job;

static mf_part begin_part(const parts_job *job, int member, mf_last_cover *tiles) {
    tiles->family = NULL;
    return (mf_part){.problem = job->problem,
                     .schedule = job->schedule,
                     .scratch = job->scratch + member * job->schedule->scratch_bytes,
                     .tiles = tiles};
}

/* Which row of parts a thread has a copy of a for, or -1. */
static int64_t *kept_rows(const parts_job *job, int member) {
    return (int64_t *)(job->scratch + member * job->schedule->scratch_bytes +
                       job->schedule->areas[MF_AREA_KEPT]);
}

MF_INLINE bool has_one_part(const mf_partition *partition) {
    return partition->row_parts == 1 && partition->column_parts == 1;
}

/* Parts are mostly counted along the rows, so that a thread's next one has the same rows of a. */
MF_INLINE mf_region find_region(const parts_job *job, char *const origins[], int64_t place) {
    const mf_problem *problem = job->problem;
    const mf_partition *partition = &job->schedule->partition;
    if (has_one_part(partition)) return (mf_region){origins, 0, problem->m, 0, problem->n};
    int64_t grain = partition->grain;
    int64_t length = partition->by_columns ? partition->row_parts : partition->column_parts;
    int64_t down = place / length;
    int64_t across = place % length;
    if (partition->by_columns) mf_swap(&down, &across);
    int64_t grains = mf_divide_up(problem->n, grain);
    int64_t row = mf_part_start(problem->m, partition->row_parts, down);
    int64_t column = mf_part_start(grains, partition->column_parts, across) * grain;
    int64_t end =
        mf_min(mf_part_start(grains, partition->column_parts, across + 1) * grain, problem->n);
    return (mf_region){origins, row,
                       mf_part_start(problem->m, partition->row_parts, down + 1) - row, column,
                       end - column};
}

static void compute_part(void *argument, int64_t index, int member) {
    const parts_job *job = argument;
    const mf_problem *problem = job->problem;
    const mf_partition *partition = &job->schedule->partition;
    int64_t parts = partition->row_parts * partition->column_parts;
    int64_t run = parts == 1 ? index : index / parts; /* of matrices */
    int64_t place = index - run * parts;
    int64_t matrix = mf_spread_start(problem->matrices, partition->matrix_parts, run);
    int64_t end = mf_spread_start(problem->matrices, partition->matrix_parts, run + 1);
    mf_last_cover tiles;
    mf_part part = begin_part(job, member, &tiles);
    if (partition->keep_a) {
        int64_t rows = index / partition->column_parts;
        part.a_is_kept = *kept_rows(job, member) == rows;
        *kept_rows(job, member) = rows;
    }
    char *origins[2][MF_MAX_OPERANDS];
    mf_find_origins(problem, job->data, matrix, origins[matrix & 1]);
    for (; matrix < end; matrix++) {
        part.region = find_region(job, origins[matrix & 1], place);
        if (mf_shares_copies(partition)) mf_find_shared(&part, job->common, matrix);
        mf_region next;
        part.next = NULL;
        if (place + 1 < parts) {
            next = find_region(job, origins[matrix & 1], place + 1);
            if (next.column != part.region.column) part.next = &next;
        } else if (matrix + 1 < problem->matrices && !partition->shares_b) {
            mf_find_origins(problem, job->data, matrix + 1, origins[~matrix & 1]);
            next = find_region(job, origins[~matrix & 1], 0);
            part.next = &next;
        }
        compute_region(&part);
    }
}

/* The sums of one block, for the whole matrix. Place 0 is kept for the total. */
static mf_matrix partial(const parts_job *job, int64_t place, const mf_region *region) {
    int64_t size = job->schedule->family->size;
    int64_t row = job->problem->n * size;
    return mf_dense_matrix(job->common + (place * job->problem->m + region->row) * row +
                               region->column * size,
                           row, job->schedule->family->sum);
}

static void compute_partial(void *argument, int64_t index, int member) {
    const parts_job *job = argument;
    mf_last_cover tiles;
    mf_part part = begin_part(job, member, &tiles);
    mf_sweep block = mf_sweep_of_block(&part, job->first_block + index);
    for (int64_t place = 0; place < job->schedule->partition.column_parts; place++) {
        part.region = find_region(job, job->origins, place);
        mf_matrix sums = partial(job, index + (job->first_block > 0), &part.region);
        sum_block(&part, block.term, block.k, NULL, sums);
    }
}

/* The blocks are summed by any thread and added in order by this one, so the bits are as ever. */
static void compute_by_blocks(const mf_context *context, parts_job *job) {
    const mf_problem *problem = job->problem;
    const mf_schedule *schedule = job->schedule;
    const mf_partition *partition = &schedule->partition;
    int64_t blocks = mf_block_count(problem, partition);
    mf_region whole = {job->origins, 0, problem->m, 0, problem->n};
    mf_matrix total = partial(job, 0, &whole);
    for (job->first_block = 0; job->first_block < blocks;
         job->first_block += partition->round_blocks) {
        int64_t count = mf_min(blocks - job->first_block, partition->round_blocks);
        mf_run_tasks(context, schedule, count, compute_partial, job);
        for (int64_t place = 1; place < count + (job->first_block > 0); place++) {
            mf_matrix later = partial(job, place, &whole);
            mf_add_sums(schedule->set, &total, &total, &later, 1, problem->m * problem->n);
        }
    }
    mf_finish_region(problem, schedule->set, 0, &whole, &total, partial(job, 1, &whole).data);
}

static void compute(const mf_context *context, const mf_problem *problem,
                    const mf_schedule *schedule, char *const data[], char *scratch) {
    const mf_partition *partition = &schedule->partition;
    parts_job job = {problem, schedule, data, .scratch = scratch};
    if (schedule->threads == 1 && problem->matrices == 1 && has_one_part(partition)) {
        mf_last_cover tiles;
        mf_part part = begin_part(&job, 0, &tiles);
        part.region = (mf_region){data, 0, problem->m, 0, problem->n};
        compute_region(&part);
        return;
    }
    job.common = scratch + schedule->threads * schedule->scratch_bytes;
    if (!partition->round_blocks) {
        if (mf_shares_copies(partition))
            mf_pack_shared(context, problem, schedule, data, job.common);
        for (int member = 0; partition->keep_a && member < schedule->threads; member++)
            *kept_rows(&job, member) = -1;
        mf_run_tasks(context, schedule,
                     partition->matrix_parts * partition->row_parts * partition->column_parts,
                     compute_part, &job);
        return;
    }
    char *origins[MF_MAX_OPERANDS];
    job.origins = origins;
    for (int64_t matrix = 0; matrix < problem->matrices; matrix++) {
        mf_find_origins(problem, data, matrix, origins);
        compute_by_blocks(context, &job);
    }
}

/* Small products share nothing with other callers, not even the store of scratch memory. */
enum { STACK_SCRATCH_BYTES = 32 << 10 };

static MF_NOINLINE void compute_on_stack(const mf_context *context, const mf_problem *problem,
                                         const mf_schedule *schedule, char *const data[]) {
    _Alignas(MF_CACHE_LINE) char scratch[STACK_SCRATCH_BYTES];
    compute(context, problem, schedule, data, scratch);
}

/* Of all the threads. */
MF_INLINE int64_t scratch_bytes(const mf_problem *problem, const mf_schedule *schedule) {
    int64_t blocks = schedule->partition.round_blocks;
    int64_t common = blocks ? (blocks + 1) * problem->m * problem->n * schedule->family->size : 0;
    if (mf_shares_copies(&schedule->partition)) common = mf_shared_bytes(problem, schedule);
    return schedule->threads * schedule->scratch_bytes + common;
}

mf_status mf_run_parts(const mf_context *context, const mf_problem *problem,
                       const mf_schedule *schedule, char *const data[]) {
    int64_t bytes = scratch_bytes(problem, schedule);
    if (bytes <= STACK_SCRATCH_BYTES) {
        compute_on_stack(context, problem, schedule, data);
        return MF_OK;
    }
    char *scratch = NULL;
    MF_TRY(mf_take_scratch(problem->function, context, bytes, &scratch));
    compute(context, problem, schedule, data, scratch);
    mf_return_scratch(context, scratch);
    return MF_OK;
}

static mf_division divide(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_partition *partition = &schedule->partition;
    bool has_phases = partition->round_blocks || mf_shares_copies(partition);
    return (mf_division){has_phases ? 0 : partition->row_parts * partition->column_parts,
                         mf_divide_up(scratch_bytes(problem, schedule), schedule->threads)};
}

static void run_task(const mf_problem *problem, const mf_schedule *schedule, char *const data[],
                     char *scratch, int64_t index, bool resumes) {
    parts_job job = {problem, schedule, data, .scratch = scratch};
    if (schedule->partition.keep_a && !resumes) *kept_rows(&job, 0) = -1;
    compute_part(&job, index, 0);
}

const mf_tasks mf_parts_as_tasks = {divide, run_task, compute};
