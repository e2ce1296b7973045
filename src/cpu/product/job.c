/* The tasks of all the products are numbered in one run. A schedule is large, and is quickly made
 * again, so only each thread's current one is kept. */
#include "cpu/product/job.h"

#include "core/memory.h"
#include "cpu/product/schedule.h"
#include "cpu/threads/store.h"
#include "cpu/threads/team.h"

/* The product that a thread is at. The thread's scratch memory follows. */
typedef struct worker {
    _Alignas(MF_CACHE_LINE) int64_t index;
    mf_problem problem;
    mf_schedule schedule;
    char *data[MF_MAX_OPERANDS];
} worker;

typedef struct running_job {
    const mf_context *context;
    const mf_job *job;
    int threads;
    double cycles;   /* of all the products */
    int64_t *firsts; /* each product's first task, and then the count of all */
    char *workers;
    int64_t worker_bytes;
} running_job;

/* Returns the product's cycles, or 0 if it has nothing to do. */
static double choose_method(const running_job *run, int64_t index, worker *at) {
    at->index = index;
    if (!run->job->describe(run->job->argument, index, &at->problem, at->data)) return 0;
    return mf_choose_method(run->context, &at->problem, &at->schedule);
}

/* A product that is a small part of one thread's work is cut for the caches alone. Any other is cut
 * for its share of the threads. */
static int share_of_threads(const running_job *run, double cycles) {
    double weighted = run->threads * cycles;
    if (run->threads == 1 || 2 * MF_TASKS_PER_THREAD * weighted <= run->cycles) return 1;
    /* A division would raise the caller's "inexact" flag. */
    int share = 2;
    while (share * run->cycles < weighted) share++;
    return share;
}

static mf_division divide(worker *at, int threads) {
    const mf_method *method = at->schedule.method;
    at->schedule.threads = method->whole_matrices ? 1 : threads;
    if (method->plan) method->plan(&at->problem, &at->schedule);
    if (method->whole_matrices) return (mf_division){.tasks = 1};
    return method->tasks->divide(&at->problem, &at->schedule);
}

static mf_division plan_product(const running_job *run, int64_t index, worker *at) {
    double cycles = choose_method(run, index, at);
    if (cycles == 0) return (mf_division){0};
    /* Only a product of more than one thread's work repays phases. */
    at->schedule.forbids_phases = run->threads * cycles <= run->cycles;
    mf_division division = divide(at, share_of_threads(run, cycles));
    if (division.tasks) return division;

    /* It will run by itself, so it may as well have all the threads that it repays. Those come from
     * the job's count, since the process's default may change between one plan and the next. */
    int repaid = mf_team_size(&(mf_context){.threads = run->threads}, cycles);
    return divide(at, (int)mf_max(repaid, at->schedule.threads));
}

static int64_t product_of_task(const running_job *run, int64_t task) {
    int64_t low = 0;
    for (int64_t high = run->job->count; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        if (run->firsts[middle] <= task)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static worker *worker_of(const running_job *run, int member) {
    return (worker *)(run->workers + member * run->worker_bytes);
}

static void run_task(void *argument, int64_t task, int member) {
    const running_job *run = argument;
    worker *at = worker_of(run, member);
    int64_t index = product_of_task(run, task);
    bool resumes = index == at->index;
    if (!resumes) plan_product(run, index, at);
    const mf_method *method = at->schedule.method;
    if (method->whole_matrices) /* which needs no memory, and so cannot fail */
        (void)mf_cpu_run(run->context, &at->problem, &at->schedule, at->data);
    else
        method->tasks->run(&at->problem, &at->schedule, at->data, (char *)(at + 1),
                           task - run->firsts[index], resumes);
}

static MF_NOINLINE void plan_job(running_job *run) {
    worker at;
    for (int64_t i = 0; i < run->job->count; i++) run->cycles += choose_method(run, i, &at);
    run->threads = mf_product_threads(run->context, run->cycles);
    int64_t scratch_bytes = 0;
    run->firsts[0] = 0;
    for (int64_t i = 0; i < run->job->count; i++) {
        mf_division division = plan_product(run, i, &at);
        run->firsts[i + 1] = run->firsts[i] + division.tasks;
        scratch_bytes = mf_max(scratch_bytes, division.scratch_bytes);
    }
    run->worker_bytes = (int64_t)sizeof(worker) + mf_round_up(scratch_bytes, MF_CACHE_LINE);
}

/* A product with no tasks either has nothing to do, or has phases and so scratch memory. */
static MF_NOINLINE void run_those_in_phases(const running_job *run) {
    worker at;
    for (int64_t i = 0; i < run->job->count; i++)
        if (run->firsts[i] == run->firsts[i + 1] && plan_product(run, i, &at).scratch_bytes)
            at.schedule.method->tasks->run_alone(run->context, &at.problem, &at.schedule, at.data,
                                                 run->workers);
}

mf_status mf_run_job(const mf_context *context, const mf_job *job, int *threads) {
    void *firsts = NULL;
    MF_TRY(mf_allocate(job->function, "a list of the products", context,
                       (job->count + 1) * (int64_t)sizeof(int64_t), &firsts));
    running_job run = {context, job, .firsts = firsts};
    plan_job(&run);
    *threads = run.threads;
    mf_status status =
        mf_take_scratch(job->function, context, run.threads * run.worker_bytes, &run.workers);
    if (status == MF_OK) {
        for (int member = 0; member < run.threads; member++) worker_of(&run, member)->index = -1;
        mf_team_run_job(&context->executor, run.threads, run.firsts[job->count], run_task, &run,
                        mf_is_brief(run.cycles));
        run_those_in_phases(&run);
        mf_return_scratch(context, run.workers);
    }
    mf_release(firsts);
    return status;
}
