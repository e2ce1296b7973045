#include "cpu/product/batch.h"

#include "cpu/product/epilogue.h"
#include "cpu/threads/seating.h"

typedef struct batch_job {
    const mf_problem *problem;
    const mf_schedule *schedule;
    char *const *data;
    mf_batch_run *run;
    int64_t tasks;
} batch_job;

static void run_task(void *argument, int64_t index, int member) {
    (void)member;
    const batch_job *job = argument;
    const mf_problem *problem = job->problem;
    int64_t length = problem->batch[problem->batch_rank - 1];
    int64_t end = mf_spread_start(problem->matrices, job->tasks, index + 1);
    for (int64_t matrix = mf_spread_start(problem->matrices, job->tasks, index); matrix < end;) {
        int64_t count = mf_min(end - matrix, length - matrix % length);
        char *origins[MF_MAX_OPERANDS];
        mf_find_origins(problem, job->data, matrix, origins);
        job->run(problem, job->schedule, origins, count);
        matrix += count;
    }
}

void mf_run_batch(const mf_context *context, const mf_problem *problem, const mf_schedule *schedule,
                  char *const data[], mf_batch_run *run) {
    batch_job job = {problem, schedule, data, run, 1};
    int threads = schedule->threads;
    if (threads > 1) {
        mf_seating seating = mf_seat_team(&mf_machine_get()->topology, threads);
        threads = mf_fewest_members(&seating, problem->matrices);
        int64_t each = mf_is_mixed(&seating) ? MF_AMPLE_TASKS : schedule->tasks_per_thread;
        job.tasks = mf_min(problem->matrices, threads * each);
    }
    mf_team_run_job(&context->executor, threads, job.tasks, run_task, &job, schedule->is_brief);
}
