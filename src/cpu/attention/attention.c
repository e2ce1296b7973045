/* Cuts attention into strips, and shares them out. A group is the neighbouring heads that have the
 * same keys and values, and a band is some strips of one group. A task takes a band through all the
 * keys or, if the groups are few and small, through some segments of them. Where strips and
 * segments start depends on the shapes alone, so the thread count changes no bit. */
#include "cpu/attention/attention.h"

#include "cpu/attention/strips.h"
#include "cpu/platform/sets.h"
#include "cpu/threads/store.h"
#include "cpu/threads/team.h"

/* With more rows in a group than this, copying the keys into panels is the faster on Zen 3. */
enum { MOST_FEW_ROWS = 8 };

/* The memory, for each thread, of the partials that wait to be merged. More segments than it holds
 * are taken in rounds. */
enum { WAITING_BYTES = 256 << 10 };

/* One of the two axes of a group's queries: their heads, or their places in the sequence. */
typedef struct group_axis {
    int index; /* in the problem */
    int64_t size;
    int64_t sees_more; /* keys, with each step along it */
} group_axis;

/* How many tasks of a band have ended in this round. */
typedef struct band_count {
    _Alignas(MF_CACHE_LINE) _Atomic int64_t ended;
} band_count;

typedef struct attention_job {
    const mf_attention_problem *problem;
    char *const *data;
    mf_attention_plan plan;
    int64_t groups, group_heads;
    group_axis along, across; /* a strip's rows run along the longer */
    int64_t strips_along, strip_rows, group_strips, group_bands;
    int64_t seen; /* the keys that the last query sees by the causal rule */
    int64_t band_tasks;
    bool is_brief;
    char *scratch;

    /* If a band has several tasks. Each group has its own slots, after those of the one before. */
    mf_slots shared;
    band_count *counts;
    mf_key_range round;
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

/* Fills in all of a task but its slots. Returns the place of its first strip in its group. */
MF_INLINE int64_t find_band(const attention_job *job, int64_t band, mf_attention_task *task) {
    mf_matrix operands[MF_ATTENTION_OPERANDS];
    find_group(job, band / job->group_bands, operands);
    int64_t place = band % job->group_bands;
    int64_t first = mf_part_start(job->group_strips, job->group_bands, place);
    task->key = operands[MF_ATTENTION_KEY];
    task->value = operands[MF_ATTENTION_VALUE];
    task->count = mf_part_start(job->group_strips, job->group_bands, place + 1) - first;
    for (int64_t i = 0; i < task->count; i++)
        task->strips[i] = find_strip(job, operands, first + i);
    task->next_key = task->next_value = NULL;
    return first;
}

/* Tells a task that the next one starts at this key of this band. */
MF_INLINE void look_ahead(const attention_job *job, int64_t band, int64_t key,
                          mf_attention_task *task) {
    if (job->plan.few_rows || band == job->groups * job->group_bands) return;
    mf_matrix operands[MF_ATTENTION_OPERANDS];
    find_group(job, band / job->group_bands, operands);
    task->next_key = mf_matrix_at(operands[MF_ATTENTION_KEY], key, 0).data;
    task->next_value = mf_matrix_at(operands[MF_ATTENTION_VALUE], key, 0).data;
}

static void take_all_keys(void *argument, int64_t band, int member) {
    const attention_job *job = argument;
    const mf_attention_scratch *areas = &job->plan.areas;
    char *scratch = job->scratch + member * areas->end;
    mf_attention_task task; /* no initialiser, which would clear every strip */
    find_band(job, band, &task);
    look_ahead(job, band + 1, 0, &task);
    task.slots = (mf_slots){scratch + areas->partials, task.count * areas->partial_bytes, 1};
    mf_attend(&job->plan, &task, scratch);
}

static int64_t count_segments(mf_key_range keys) {
    return mf_divide_up(keys.end - keys.begin, MF_KEY_SEGMENT);
}

/* Where one of a band's tasks starts in this round. */
static int64_t first_key(const attention_job *job, int64_t place) {
    int64_t segment = mf_part_start(count_segments(job->round), job->band_tasks, place);
    return mf_min(job->round.begin + segment * MF_KEY_SEGMENT, job->round.end);
}

/* The last of a band's tasks to end merges the segments of all, so that none waits for another. */
static void take_segments(void *argument, int64_t index, int member) {
    const attention_job *job = argument;
    const mf_attention_plan *plan = &job->plan;
    char *scratch = job->scratch + member * plan->areas.end;
    int64_t band = index / job->band_tasks;
    int64_t place = index % job->band_tasks;
    mf_attention_task task;
    int64_t first = find_band(job, band, &task);
    look_ahead(job, (index + 1) / job->band_tasks, first_key(job, (place + 1) % job->band_tasks),
               &task);
    task.slots = job->shared;
    task.slots.data += band / job->group_bands * (1 + job->shared.spare) * job->shared.bytes +
                       first * plan->areas.partial_bytes;
    mf_sum_segments(plan, &task, scratch,
                    (mf_key_range){first_key(job, place), first_key(job, place + 1)});

    _Atomic int64_t *ended = &job->counts[band].ended;
    if (atomic_fetch_add_explicit(ended, 1, memory_order_acq_rel) + 1 < job->band_tasks) return;
    mf_merge_segments(plan, &task, job->round);
    if (job->round.end == job->seen) mf_finish_segments(plan, &task, scratch);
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
    job->strip_rows = mf_min(job->along.size, MF_STRIP_ROWS);
    job->group_strips = job->strips_along * job->across.size;
    job->groups = problem->iteration.sizes[last - 2] / job->group_heads;
    for (int axis = 0; axis < last - 2; axis++) job->groups *= problem->iteration.sizes[axis];
    job->seen = problem->causal ? mf_clamp(problem->first_sees + places.size - 1, 0, problem->keys)
                                : problem->keys;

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

static double estimate_cycles(const attention_job *job) {
    const mf_attention_plan *plan = &job->plan;
    const mf_tuning *tuning = mf_tuning_get();
    double rows = (double)(job->along.size * job->across.size);
    /* By the causal rule, the first strip stops at the keys of its last row. */
    int64_t fewest = job->problem->causal
                         ? mf_clamp(job->problem->first_sees + MF_STRIP_ROWS - 1, 0, job->seen)
                         : job->seen;
    double keys = (double)(fewest + job->seen) / 2;
    return (double)job->groups * (rows + (double)tuning->fetch_rows) * (keys + 8) *
           (double)(plan->depth + plan->width + 16) / (double)tuning->cycle_multiply_adds;
}

/* A short second segment does not repay a thread. And if each thread can have as many whole strips,
 * on cores of one speed, those are 2% faster on Zen 5. */
static bool should_share_keys(const attention_job *job, int threads) {
    return job->seen >= MF_KEY_SEGMENT * 3 / 2 &&
           job->shared.bytes <= WAITING_BYTES / MF_TASKS_PER_THREAD &&
           (job->group_strips > 1 || job->groups % threads ||
            mf_machine_get()->topology.kind_count > 1);
}

/* Cuts each group into bands, and each band's keys among tasks. Returns how many of the threads
 * then have work. Keys are cut first, since every band of a group packs them again. */
static int choose_tasks(attention_job *job, int threads) {
    job->band_tasks = 1;
    job->group_bands = mf_divide_up(job->group_strips, MF_MAX_STRIPS);
    if (threads == 1) return 1;
    job->shared.bytes = job->group_strips * mf_partial_bytes(&job->plan, job->strip_rows);
    int64_t most_tasks =
        should_share_keys(job, threads) ? count_segments((mf_key_range){0, job->seen}) : 1;
    threads = (int)mf_min(threads, mf_min(job->groups * job->group_strips, threads) * most_tasks);
    int64_t wanted = mf_divide_up((int64_t)threads * MF_TASKS_PER_THREAD, job->groups);
    job->band_tasks = mf_min(wanted, most_tasks);
    job->group_bands =
        mf_clamp(mf_divide_up(wanted, job->band_tasks), job->group_bands, job->group_strips);
    return threads;
}

static mf_status run_whole_bands(const mf_context *context, attention_job *job, int threads) {
    mf_lay_out_attention(&job->plan, mf_divide_up(job->group_strips, job->group_bands),
                         job->strip_rows, job->seen > MF_KEY_SEGMENT ? 2 : 1);
    MF_TRY(mf_take_scratch(job->problem->function, context, threads * job->plan.areas.end,
                           &job->scratch));
    mf_team_run_job(&context->executor, threads, job->groups * job->group_bands, take_all_keys, job,
                    job->is_brief);
    return MF_OK;
}

/* A round has a segment for each spare slot, and the first round also has the first segment. */
static mf_status run_segments(const mf_context *context, attention_job *job, int threads) {
    mf_lay_out_attention(&job->plan, mf_divide_up(job->group_strips, job->group_bands),
                         job->strip_rows, 0);
    int64_t bands = job->groups * job->group_bands;
    int64_t slot_bytes = job->groups * job->shared.bytes;
    job->shared.spare =
        mf_min((job->seen - 1) / MF_KEY_SEGMENT, (int64_t)threads * WAITING_BYTES / slot_bytes);
    int64_t counts = threads * job->plan.areas.end;
    int64_t slots = counts + bands * (int64_t)sizeof(band_count);
    MF_TRY(mf_take_scratch(job->problem->function, context,
                           slots + (1 + job->shared.spare) * slot_bytes, &job->scratch));
    job->counts = (band_count *)(job->scratch + counts);
    job->shared.data = job->scratch + slots;

    job->round = (mf_key_range){0, MF_KEY_SEGMENT};
    for (; job->round.begin < job->seen; job->round.begin = job->round.end) {
        job->round.end = mf_min(job->round.end + job->shared.spare * MF_KEY_SEGMENT, job->seen);
        job->band_tasks = mf_min(job->band_tasks, count_segments(job->round));
        for (int64_t band = 0; band < bands; band++) atomic_init(&job->counts[band].ended, 0);
        mf_team_run_job(&context->executor, threads, bands * job->band_tasks, take_segments, job,
                        job->is_brief);
    }
    return MF_OK;
}

mf_status mf_cpu_attention(const mf_context *context, const mf_attention_problem *problem,
                           char *const data[], const char **method, int *threads) {
    attention_job job;
    job.problem = problem;
    job.data = data;
    choose_strips(context, &job);
    double cycles = estimate_cycles(&job);
    job.is_brief = mf_is_brief(cycles);
    *threads = choose_tasks(&job, mf_team_size(context, cycles));
    MF_TRY(job.band_tasks > 1 ? run_segments(context, &job, *threads)
                              : run_whole_bands(context, &job, *threads));
    mf_return_scratch(context, job.scratch);
    *method = job.plan.few_rows ? "dots" : "tiles";
    return MF_OK;
}
