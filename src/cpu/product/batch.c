#include "cpu/product/batch.h"

#include "cpu/product/epilogue.h"
#include "cpu/threads/team.h"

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
    int64_t end = mf_part_start(problem->matrices, job->tasks, index + 1);
    for (int64_t matrix = mf_part_start(problem->matrices, job->tasks, index); matrix < end;) {
        int64_t count = mf_min(end - matrix, length - matrix % length);
        char *origins[MF_MAX_OPERANDS];
        mf_find_origins(problem, job->data, matrix, origins);
        job->run(problem, job->schedule, origins, count);
        matrix += count;
    }
}

void mf_run_batch(const mf_context *context, const mf_problem *problem, const mf_schedule *schedule,
                  char *const data[], mf_batch_run *run) {
    int64_t threads = schedule->threads;
    batch_job job = {
        problem, schedule, data, run,
        threads == 1 ? 1 : mf_min(problem->matrices, threads * schedule->tasks_per_thread)};
    mf_team_run(&context->executor, schedule->threads, job.tasks, run_task, &job);
}
