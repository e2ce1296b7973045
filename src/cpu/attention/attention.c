/* Cuts attention into strips, and shares them out. A group is the neighbouring heads that have the
 * same keys and values, and a task is some strips of one group. Where a strip starts depends on the
 * shapes alone, so the thread count changes no bit. */
#include "cpu/attention/attention.h"

#include "cpu/attention/strips.h"
#include "cpu/platform/sets.h"
#include "cpu/threads/store.h"
#include "cpu/threads/team.h"

/* With more rows in a group than this, copying the keys into panels is the faster on Zen 3. */
enum { MOST_FEW_ROWS = 8 };

/* One of the two axes of a group's queries: their heads, or their places in the sequence. */
typedef struct group_axis {
    int index; /* in the problem */
    int64_t size;
    int64_t sees_more; /* keys, with each step along it */
} group_axis;

typedef struct attention_job {
    const mf_attention_problem *problem;
    char *const *data;
    mf_attention_plan plan;
    int64_t group_heads;
    group_axis along, across; /* a strip's rows run along the longer */
    int64_t strips_along, group_strips, group_tasks, tasks;
    char *scratch;
} attention_job;

static int64_t common_divisor(int64_t a, int64_t b) {
    for (; b; mf_swap(&a, &b)) a %= b;
    return a;
}

/* Finds each operand's matrix for a group's first head. */
static void find_group(const attention_job *job, int64_t group, mf_matrix operands[]) {
    const mf_attention_problem *problem = job->problem;
    int head_axis = problem->iteration.rank - 3;
    int64_t indices[MF_MAX_RANK];
    int64_t rest = group * job->group_heads;
    for (int axis = head_axis; axis >= 0; rest /= problem->iteration.sizes[axis--])
        indices[axis] = rest % problem->iteration.sizes[axis];
    for (int i = 0; i < MF_ATTENTION_OPERANDS; i++) {
        const mf_layout *layout = &problem->iteration.operands[i];
        bool shared = i == MF_ATTENTION_KEY || i == MF_ATTENTION_VALUE;
        int64_t head = indices[head_axis];
        if (shared) head /= i == MF_ATTENTION_KEY ? problem->key_group : problem->value_group;
        int64_t offset = head * layout->strides[head_axis];
        for (int axis = 0; axis < head_axis; axis++)
            offset += indices[axis] * layout->strides[axis];
        operands[i] = (mf_matrix){job->data[i] + offset,
                                  layout->strides[shared ? head_axis + 1 : job->along.index],
                                  layout->strides[head_axis + 2], layout->dtype, layout->flags};
    }
}

static mf_matrix strip_part(const attention_job *job, const mf_matrix operands[], int operand,
                            int64_t across, int64_t row) {
    mf_matrix part = mf_matrix_at(operands[operand], row, 0);
    part.data += across * job->problem->iteration.operands[operand].strides[job->across.index];
    return part;
}

static mf_strip find_strip(const attention_job *job, const mf_matrix operands[], int64_t index) {
    const mf_attention_problem *problem = job->problem;
    int64_t across = index / job->strips_along;
    int64_t row = index % job->strips_along * MF_STRIP_ROWS;
    return (mf_strip){
        .out = strip_part(job, operands, MF_ATTENTION_OUT, across, row),
        .query = strip_part(job, operands, MF_ATTENTION_QUERY, across, row),
        .mask = strip_part(job, operands, MF_ATTENTION_MASK, across, row),
        .log_sum_exp = strip_part(job, operands, MF_ATTENTION_LOG_SUM_EXP, across, row),
        .rows = mf_min(job->along.size - row, MF_STRIP_ROWS),
        .first_sees = (problem->causal ? problem->first_sees : problem->keys) +
                      across * job->across.sees_more + row * job->along.sees_more,
    };
}

static void run_task(void *argument, int64_t index, int member) {
    const attention_job *job = argument;
    mf_matrix operands[MF_ATTENTION_OPERANDS];
    find_group(job, index / job->group_tasks, operands);
    int64_t part = index % job->group_tasks;
    int64_t first = mf_part_start(job->group_strips, job->group_tasks, part);
    mf_attention_task task; /* no initialiser, which would clear every strip */
    task.key = operands[MF_ATTENTION_KEY];
    task.value = operands[MF_ATTENTION_VALUE];
    task.count = mf_part_start(job->group_strips, job->group_tasks, part + 1) - first;
    for (int64_t i = 0; i < task.count; i++) task.strips[i] = find_strip(job, operands, first + i);
    task.next_key = task.next_value = NULL;
    if (!job->plan.few_rows && index + 1 < job->tasks) {
        find_group(job, (index + 1) / job->group_tasks, operands);
        task.next_key = operands[MF_ATTENTION_KEY].data;
        task.next_value = operands[MF_ATTENTION_VALUE].data;
    }
    mf_attend(&job->plan, &task, job->scratch + member * job->plan.areas.end);
}

static void choose_strips(const mf_context *context, attention_job *job) {
    const mf_attention_problem *problem = job->problem;
    int last = problem->iteration.rank - 1;
    job->group_heads = common_divisor(problem->key_group, problem->value_group);
    group_axis heads = {last - 2, job->group_heads, 0};
    group_axis places = {last - 1, problem->iteration.sizes[last - 1], problem->causal};
    job->along = heads.size > places.size ? heads : places;
    job->across = heads.size > places.size ? places : heads;
    job->strips_along = mf_divide_up(job->along.size, MF_STRIP_ROWS);
    job->group_strips = job->strips_along * job->across.size;

    const mf_layout *key = &problem->iteration.operands[MF_ATTENTION_KEY];
    mf_attention_plan *plan = &job->plan;
    plan->set = mf_cpu_kernel_set(context, MF_ISA_BEST);
    plan->keys = problem->keys;
    plan->depth = problem->depth;
    plan->width = problem->iteration.sizes[last];
    plan->scale = problem->scale;
    plan->blind = problem->blind;
    plan->sees_more = job->along.sees_more;
    plan->few_rows = heads.size * places.size <= MOST_FEW_ROWS && !context->reproducible &&
                     key->strides[last] == mf_types[key->dtype].size && !key->flags;
}

static double estimate_cycles(const attention_job *job, int64_t groups) {
    const mf_attention_plan *plan = &job->plan;
    const mf_tuning *tuning = mf_tuning_get();
    double rows = (double)(job->along.size * job->across.size);
    return (double)groups * (rows + (double)tuning->fetch_rows) * ((double)plan->keys + 8) *
           (double)(plan->depth + plan->width + 16) / (double)tuning->cycle_multiply_adds;
}

mf_status mf_cpu_attention(const mf_context *context, const mf_attention_problem *problem,
                           char *const data[], const char **method, int *threads) {
    attention_job job;
    job.problem = problem;
    job.data = data;
    choose_strips(context, &job);
    int64_t groups = problem->iteration.sizes[problem->iteration.rank - 3] / job.group_heads;
    for (int axis = 0; axis < problem->iteration.rank - 3; axis++)
        groups *= problem->iteration.sizes[axis];

    *threads = (int)mf_min(mf_team_size(context, estimate_cycles(&job, groups)),
                           groups * job.group_strips);
    int64_t wanted =
        *threads > 1 ? mf_divide_up((int64_t)*threads * MF_TASKS_PER_THREAD, groups) : 1;
    job.group_tasks =
        mf_clamp(wanted, mf_divide_up(job.group_strips, MF_MAX_STRIPS), job.group_strips);
    mf_lay_out_attention(&job.plan, mf_divide_up(job.group_strips, job.group_tasks),
                         mf_min(job.along.size, MF_STRIP_ROWS));
    MF_TRY(
        mf_take_scratch(problem->function, context, *threads * job.plan.areas.end, &job.scratch));
    job.tasks = groups * job.group_tasks;
    mf_team_run(&context->executor, *threads, job.tasks, run_task, &job);
    mf_return_scratch(context, job.scratch);
    *method = job.plan.few_rows ? "dots" : "tiles";
    return MF_OK;
}
