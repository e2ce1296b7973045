#include "cpu/product/sharing.h"

#include "cpu/product/factors.h"

/* For each thread: of the shared copies, and of any rows of a that it keeps. A larger factor has
 * rows or columns enough for threads to have their own. */
enum { MOST_COPIED_BYTES = 10 << 20 };

/* Of one matrix, rounded up so that what follows is aligned. A broadcast factor can have more than
 * 64 bits count. */
static double bytes_of_a(const mf_problem *problem, const mf_schedule *schedule, int64_t rows) {
    const mf_partition *partition = &schedule->partition;
    return (double)mf_block_count(problem, partition) *
           (double)mf_round_up(rows, MF_CACHE_LINE / schedule->family->word) *
           (double)mf_words_row(schedule->family, mf_min(problem->k, partition->block));
}

static double bytes_of_b(const mf_problem *problem, const mf_schedule *schedule) {
    return (double)mf_block_count(problem, &schedule->partition) *
           (double)mf_round_up(problem->n, schedule->family->panel) *
           (double)mf_column_bytes(problem, schedule, 0);
}

/* The phase costs about as much as a thread must be given to repay itself, and packing takes about
 * a cycle for each 16 bytes. */
static bool repays_sharing(const mf_schedule *schedule, double bytes, int64_t copies) {
    return copies > MF_MOST_COPIES &&
           (double)(copies - 1) * bytes >
               (double)(16 * mf_tuning_get()->thread_cycles * schedule->threads);
}

void mf_plan_sharing(const mf_problem *problem, mf_schedule *schedule) {
    mf_partition *partition = &schedule->partition;
    if (schedule->forbids_phases || schedule->is_brief || partition->round_blocks) return;
    int64_t threads = schedule->threads;
    double room = (double)(threads * MOST_COPIED_BYTES);

    /* A thread that keeps its rows packs them again only where it starts among another's. */
    int64_t copies = partition->column_parts;
    if (partition->keep_a)
        copies =
            mf_min(copies, mf_divide_up(threads, problem->matrices * partition->row_parts) + 1);
    double a = (double)problem->matrices * bytes_of_a(problem, schedule, problem->m);
    partition->shares_a = partition->copy_a && a <= room && repays_sharing(schedule, a, copies);
    partition->keep_a &= !partition->shares_a;
    if (partition->shares_a) room -= a;
    if (partition->keep_a) room -= (double)threads * bytes_of_a(problem, schedule, partition->rows);

    double b = (double)problem->matrices * bytes_of_b(problem, schedule);
    partition->shares_b = partition->copy_b && !partition->aligned_b_stays &&
                          partition->grain == schedule->family->panel && b <= room &&
                          repays_sharing(schedule, b, partition->row_parts);
}

/* The copies lie matrix after matrix, and in each a's before b's. */
static int64_t start_of_b(const mf_problem *problem, const mf_schedule *schedule) {
    return schedule->partition.shares_a ? (int64_t)bytes_of_a(problem, schedule, problem->m) : 0;
}

static int64_t matrix_bytes(const mf_problem *problem, const mf_schedule *schedule) {
    return start_of_b(problem, schedule) +
           (schedule->partition.shares_b ? (int64_t)bytes_of_b(problem, schedule) : 0);
}

int64_t mf_shared_bytes(const mf_problem *problem, const mf_schedule *schedule) {
    return problem->matrices * matrix_bytes(problem, schedule);
}

void mf_find_shared(mf_part *part, char *copies, int64_t matrix) {
    const mf_partition *partition = &part->schedule->partition;
    copies += matrix * matrix_bytes(part->problem, part->schedule);
    part->a_is_kept |= partition->shares_a;
    part->shared_a = partition->shares_a ? copies : NULL;
    part->shared_b =
        partition->shares_b ? copies + start_of_b(part->problem, part->schedule) : NULL;
}

/* A factor is packed in pieces, each some rows of a or columns of b along one block. */
typedef struct pieces {
    int64_t lines; /* the rows or columns in one */
    int64_t count; /* in all the matrices */
} pieces;

typedef struct packing_job {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *const *data;
    char *copies;
    int64_t blocks; /* in one matrix */
    pieces of_a, of_b;
    int64_t tasks;
} packing_job;

/* Pieces are counted by matrix, then by their lines, and then by block. That is the order of the
 * parts, so a thread mostly packs what it and its neighbours go on to read. */
static void pack_piece(const packing_job *job, bool of_b, int64_t index) {
    const mf_problem *problem = job->problem;
    int64_t blocks = job->blocks;
    int64_t all = of_b ? problem->n : problem->m;
    int64_t lines = of_b ? job->of_b.lines : job->of_a.lines;
    int64_t per_matrix = blocks * ((all - 1) / lines + 1);
    int64_t first = index % per_matrix / blocks * lines;
    lines = mf_min(lines, all - first);

    char *origins[MF_MAX_OPERANDS];
    mf_find_origins(problem, job->data, index / per_matrix, origins);
    mf_part part = {problem, job->schedule, .region = {origins, first, lines, first, lines}};
    mf_find_shared(&part, job->copies, index / per_matrix);
    mf_sweep sweep = mf_sweep_of_block(&part, index % blocks);
    if (of_b)
        mf_pack_b(&part, &sweep);
    else
        mf_pack_a(&part, &sweep, 0, lines);
}

static void pack_share(void *argument, int64_t task, int member) {
    (void)member;
    const packing_job *job = argument;
    for (int of_b = 0; of_b < 2; of_b++) {
        int64_t count = of_b ? job->of_b.count : job->of_a.count;
        int64_t end = mf_spread_start(count, job->tasks, task + 1);
        for (int64_t index = mf_spread_start(count, job->tasks, task); index < end; index++)
            pack_piece(job, of_b, index);
    }
}

void mf_pack_shared(const mf_context *context, const mf_problem *problem,
                    const mf_schedule *schedule, char *const data[], char *copies) {
    const mf_partition *partition = &schedule->partition;
    const mf_family *family = schedule->family;
    int64_t blocks = problem->matrices * mf_block_count(problem, partition);
    int64_t tasks = (int64_t)schedule->threads * MF_TASKS_PER_THREAD;
    /* Wide pieces read long runs of b's rows, but there must be one for each task. */
    int64_t panels = mf_clamp(blocks * mf_panel_count(family, problem->n) / tasks, 1,
                              mf_over(mf_tuning_get()->strip_bytes, family->panel * family->size));
    packing_job job = {problem,
                       schedule,
                       data,
                       copies,
                       mf_block_count(problem, partition),
                       .of_a.lines = MF_PACKED_ROWS,
                       .of_b.lines = panels * family->panel};
    if (partition->shares_a) job.of_a.count = blocks * mf_divide_up(problem->m, job.of_a.lines);
    if (partition->shares_b) job.of_b.count = blocks * mf_divide_up(problem->n, job.of_b.lines);
    job.tasks = mf_min(tasks, mf_max(job.of_a.count, job.of_b.count));
    mf_run_tasks(context, schedule, job.tasks, pack_share, &job);
}
