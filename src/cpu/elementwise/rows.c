/* Rows that the kernels cannot use where they lie are converted, a few at a time. */
#include "cpu/elementwise/box.h"
#include "cpu/elementwise/elementwise.h"
#include "cpu/threads/store.h"

/* Measured on Zen 5. */
enum {
    SIDE_BY_SIDE = 64, /* rows in a box, to use whole lines of an operand that runs across them */
    SHORT_ROW_VECTORS = 2,      /* a shorter row is worth transposing, to have a lane of its own */
    MOST_STREAMS = 8,           /* elements of rows that are read side by side where they lie */
    LONG_ROW_BYTES = 256 << 10, /* with its weight, bias and residual, a longer row outgrows L2 */
    MOST_BOX_BYTES = 4 << 20,
    SMALL_SCRATCH = 2048, /* which comes from the stack */
};

/* Each thread has these. The last is only for the kernels that work across rows. */
enum { ROWS_ROOM, RESIDUAL_ROOM, RESULT_ROOM, ROOMS };

typedef struct rows_job {
    const mf_context *context;
    const mf_kernel_set *set;
    const mf_iteration *iteration;
    mf_row_work work; /* what the chunks have in common */
    mf_dtype math;
    const mf_matrix *operands; /* their first rows, as they lie */
    int64_t lanes;
    bool across;  /* whether a box of at least `lanes` rows takes a lane for each */
    bool is_long; /* whether rows go one by one through visit_long_rows */
    char *scratch;
    int64_t room_bytes;
    int rooms;
} rows_job;

/* With no scratch memory, every operand is ready and no room is used. */
static mf_matrix room_at(const rows_job *job, int64_t offset) {
    return mf_dense_matrix(job->scratch ? job->scratch + offset : NULL,
                           job->work.columns * mf_types[job->math].size, job->math);
}

static mf_matrix room_for(const rows_job *job, int member, int room) {
    return room_at(job, (member * job->rooms + room) * job->room_bytes);
}

static bool has_residual(const rows_job *job) {
    return job->iteration->operand_count > MF_RESIDUAL;
}

static void run_along(const rows_job *job, const mf_row_work *work) {
    (job->math == MF_F32 ? job->set->rows_32 : job->set->rows_64)(work);
}

static void visit_rectangles(void *argument, mf_cursor *cursor, int member) {
    const rows_job *job = argument;
    mf_row_work work = job->work;
    mf_matrix room = room_for(job, member, ROWS_ROOM);
    mf_matrix beside = room_for(job, member, RESIDUAL_ROOM);
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        const mf_matrix *out = &chunk.operands[MF_TARGET];
        work.rows = chunk.rows;
        work.from =
            mf_read_into(job->set, room, &chunk.operands[MF_SOURCE], work.rows, work.columns);
        if (has_residual(job))
            work.residual = mf_read_into(job->set, beside, &chunk.operands[MF_RESIDUAL], work.rows,
                                         work.columns);
        bool stores = mf_is_ready(out, job->math, work.columns);
        work.to = stores ? *out : room;
        run_along(job, &work);
        if (!stores) mf_convert(job->set, out, &room, work.rows, work.columns);
    }
}

/* rows[0] = stage(rows[1], ...), or a copy if there is no operand. It converts in small pieces. */
static void run_stage(const rows_job *job, mf_stage_kind kind, const mf_matrix *const rows[4]) {
    int count = rows[3] ? 4 : rows[2] ? 3 : 2;
    mf_context alone = *job->context;
    alone.threads = 1;
    mf_pointwise problem;
    problem.math = job->math;
    problem.stage_count = count > 2;
    problem.stages[0] =
        (mf_stage){kind, .operand = 2, .second = count > 3 ? 3 : 0, .factor = mf_whole_number(1)};
    problem.iteration.rank = 1;
    problem.iteration.sizes[0] = job->work.columns;
    problem.iteration.operand_count = count;
    char *data[4];
    for (int i = 0; i < count; i++) {
        /* With no span, nothing is written past the caches. */
        problem.iteration.operands[i] =
            (mf_layout){rows[i]->dtype, rows[i]->flags, .strides = {rows[i]->column}};
        data[i] = rows[i]->data;
    }
    mf_cpu_pointwise(&alone, &problem, data);
}

/* A row that outgrows the caches has the only room. Its residual joins it on the way in, and its
 * weight and bias on the way out, with the same roundings as in the kernel. */
static void visit_long_rows(void *argument, mf_cursor *cursor, int member) {
    const rows_job *job = argument;
    const mf_matrix room = room_for(job, member, ROWS_ROOM);
    const mf_matrix *weight = &job->operands[MF_WEIGHT], *bias = &job->operands[MF_BIAS];
    mf_row_work work = job->work;
    work.to = work.from = room;
    work.rows = 1;
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        const mf_matrix *in = chunk.operands, *out = &in[MF_TARGET];
        const mf_matrix *residual = has_residual(job) ? &in[MF_RESIDUAL] : NULL;
        run_stage(job, MF_STAGE_ADD, (const mf_matrix *[4]){&room, &in[MF_SOURCE], residual});
        run_along(job, &work);
        if (weight->data && bias->data)
            run_stage(job, MF_STAGE_ADD_PRODUCT, (const mf_matrix *[4]){out, bias, &room, weight});
        else if (weight->data)
            run_stage(job, MF_STAGE_MULTIPLY, (const mf_matrix *[4]){out, &room, weight});
        else
            run_stage(job, MF_STAGE_ADD,
                      (const mf_matrix *[4]){out, &room, bias->data ? bias : NULL});
    }
}

/* Across the rows, their own axis is the room's outermost. */
static void find_box(mf_box *box, const rows_job *job, const mf_chunk *chunk, int operand,
                     bool across) {
    const mf_matrix *corner = &chunk->operands[operand];
    mf_begin_box(box, corner);
    if (across) mf_add_axis(box, chunk->columns, corner->column);
    mf_add_axes(box, job->iteration, chunk, operand, job->iteration->rank - across);
}

static void read_box(const rows_job *job, const mf_chunk *chunk, int operand, bool across,
                     const mf_matrix *room) {
    mf_box box;
    find_box(&box, job, chunk, operand, across);
    mf_read_box(job->set, room->data, job->math, &box);
}

static void write_box(const rows_job *job, const mf_chunk *chunk, bool across,
                      const mf_matrix *room) {
    mf_box box;
    find_box(&box, job, chunk, MF_TARGET, across);
    mf_write_box(job->set, &box, room->data, job->math);
}

static void run_box_along(const rows_job *job, const mf_chunk *chunk, mf_row_work work,
                          int member) {
    work.to = work.from = room_for(job, member, ROWS_ROOM);
    read_box(job, chunk, MF_SOURCE, false, &work.from);
    if (has_residual(job)) {
        work.residual = room_for(job, member, RESIDUAL_ROOM);
        read_box(job, chunk, MF_RESIDUAL, false, &work.residual);
    }
    run_along(job, &work);
    write_box(job, chunk, false, &work.to);
}

/* Whether the kernel can have the rows where they lie: side by side, and with so few elements that
 * each is prefetched as a stream. */
static bool lies_across(const rows_job *job, const mf_chunk *chunk, int operand) {
    if (chunk->columns > MOST_STREAMS) return false;
    mf_box box;
    mf_begin_box(&box, &chunk->operands[operand]);
    mf_add_axes(&box, job->iteration, chunk, operand, job->iteration->rank - 1);
    return mf_is_dense_box(&box, job->math);
}

static mf_matrix room_across(const rows_job *job, int64_t rows, int member, int room) {
    return mf_transposed(mf_dense_matrix(room_for(job, member, room).data,
                                         rows * mf_types[job->math].size, job->math));
}

static mf_matrix read_across(const rows_job *job, const mf_chunk *chunk, int operand,
                             mf_matrix room) {
    if (lies_across(job, chunk, operand)) return chunk->operands[operand];
    read_box(job, chunk, operand, true, &room);
    return room;
}

/* Returns false, with the inputs as they were, if the kernel cannot do these rows. */
static bool run_box_across(const rows_job *job, const mf_chunk *chunk, mf_row_work work,
                           int member) {
    const mf_matrix *out = &chunk->operands[MF_TARGET];
    bool stores = lies_across(job, chunk, MF_TARGET);
    for (int i = MF_SOURCE; i < job->iteration->operand_count; i++)
        stores &= chunk->operands[i].data != out->data;
    work.to = stores ? *out : room_across(job, work.rows, member, RESULT_ROOM);
    work.from = read_across(job, chunk, MF_SOURCE, room_across(job, work.rows, member, ROWS_ROOM));
    if (has_residual(job))
        work.residual = read_across(job, chunk, MF_RESIDUAL,
                                    room_across(job, work.rows, member, RESIDUAL_ROOM));
    if (!(job->math == MF_F32 ? job->set->across_32 : job->set->across_64)(&work)) return false;
    if (!stores) write_box(job, chunk, true, &work.to);
    return true;
}

static void visit_boxes(void *argument, mf_cursor *cursor, int member) {
    const rows_job *job = argument;
    mf_chunk chunk;
    mf_row_work work = job->work;
    while (mf_next_chunk(cursor, &chunk)) {
        work.rows = 1;
        for (int axis = 0; axis < job->iteration->rank - 1; axis++) work.rows *= chunk.sizes[axis];
        if (!job->across || work.rows < job->lanes || !run_box_across(job, &chunk, work, member))
            run_box_along(job, &chunk, work, member);
    }
}

/* Chooses the chunks, of which `share` rows are one thread's. Returns the most rows in one. */
static int64_t plan_chunks(rows_job *job, mf_iterator *iterator, int64_t share,
                           int64_t extents[MF_MAX_RANK]) {
    const mf_iteration *iteration = job->iteration;
    int last = iteration->rank - 1;
    int64_t length = iteration->sizes[last];
    int64_t row_bytes = length * mf_types[job->math].size;
    int64_t rows = mf_max(mf_tuning_get()->row_chunk_bytes / row_bytes, 1);
    bool is_short = length < SHORT_ROW_VECTORS * job->lanes && share >= job->lanes;
    int crossing = 0;
    for (int i = 0; i < iteration->operand_count; i++) crossing += mf_runs_across(iteration, i);
    if (is_short || crossing) rows = mf_max(rows, mf_min(SIDE_BY_SIDE, MOST_BOX_BYTES / row_bytes));
    rows = mf_min(rows, share);
    if (!is_short && (!crossing || (last == 1 && share < job->lanes)))
        return iterator->rows = mf_min(rows, iteration->sizes[last - 1]);

    rows = mf_shape_boxes(iteration, last, rows, extents);
    job->across = rows >= job->lanes && (is_short || 2 * crossing > iteration->operand_count);
    iterator->extents = extents;
    iterator->visit = visit_boxes;
    return rows;
}

static int count_threads(const mf_context *context, const mf_rows *problem, int64_t count) {
    const mf_tuning *tuning = mf_tuning_get();
    int64_t pace = problem->kind == MF_ROW_SOFTMAX ? tuning->function_cycles : tuning->norm_cycles;
    double row_bytes = (double)(problem->length * mf_types[problem->math].size);
    /* A short row shares its fixed cost with those in the other lanes. */
    double row_cycles = (double)mf_min(tuning->row_cycles, 2 * problem->length);
    double cycles = (double)count * (row_cycles + row_bytes * (double)pace / 1024);
    return (int)mf_min(mf_team_size(context, cycles), count);
}

/* The weight or the bias as the kernels take it. If it must be converted, that is at `offset`. */
static const char *read_term(const rows_job *job, int operand, int64_t offset) {
    const mf_matrix *term = &job->operands[operand];
    if (!term->data || job->is_long) return NULL;
    return mf_read_into(job->set, room_at(job, offset), term, 1, job->work.columns).data;
}

mf_status mf_cpu_rows(const mf_context *context, mf_rows *problem, char *const data[],
                      int *threads) {
    mf_iteration *iteration = &problem->iteration;
    iteration->operand_count = data[MF_RESIDUAL] ? MF_RESIDUAL + 1 : MF_RESIDUAL;
    mf_simplify(iteration, 1);
    int last = iteration->rank++; /* the row becomes the last axis */
    iteration->sizes[last] = problem->length;
    mf_matrix operands[MF_ROW_OPERANDS];
    bool all_ready = true;
    for (int i = 0; i < MF_ROW_OPERANDS; i++) {
        mf_layout *layout = &iteration->operands[i];
        layout->strides[last] =
            problem->length > 1 ? problem->strides[i] : mf_types[layout->dtype].size;
        operands[i] = mf_last_axes(iteration, i, data[i]);
        all_ready &= !data[i] || mf_is_ready(&operands[i], problem->math, problem->length);
    }
    int64_t size = mf_types[problem->math].size;
    int64_t row_bytes = problem->length * size;
    int64_t count = 1;
    for (int axis = 0; axis < last; axis++) count *= iteration->sizes[axis];

    const mf_kernel_set *set = mf_cpu_kernel_set(context, MF_ISA_BEST);
    rows_job job = {context,
                    set,
                    iteration,
                    {problem->kind, problem->eps, problem->divides, .columns = problem->length},
                    problem->math,
                    operands,
                    .lanes = size == 4 ? set->f32->lanes : set->f32->lanes / 2};
    *threads = count_threads(context, problem, count);
    mf_iterator iterator = {iteration,       data, 1, problem->length, visit_rectangles,
                            .argument = &job};
    int64_t extents[MF_MAX_RANK];
    int64_t rows = plan_chunks(&job, &iterator, mf_divide_up(count, *threads), extents);

    job.is_long = !all_ready && row_bytes > LONG_ROW_BYTES && rows == 1 && !iterator.extents;
    if (job.is_long) iterator.visit = visit_long_rows;
    job.rooms = job.across ? ROOMS : job.is_long ? 1 : RESULT_ROOM;
    job.room_bytes = mf_round_up(rows * row_bytes, MF_CACHE_LINE);
    if ((double)job.room_bytes * *threads > (double)MF_MAX_ELEMENTS) *threads = 1;
    int64_t rooms_bytes = job.room_bytes * job.rooms * *threads;
    int64_t bytes = rooms_bytes + (job.is_long ? 0 : 2 * row_bytes);
    _Alignas(MF_CACHE_LINE) char small[SMALL_SCRATCH];
    bool borrows = (!all_ready || iterator.extents) && bytes > SMALL_SCRATCH;
    if (bytes <= SMALL_SCRATCH) job.scratch = small;
    if (borrows) MF_TRY(mf_take_scratch(problem->function, context, bytes, &job.scratch));
    job.work.weight = read_term(&job, MF_WEIGHT, rooms_bytes);
    job.work.bias = read_term(&job, MF_BIAS, rooms_bytes + row_bytes);
    mf_iterate(&context->executor, *threads, &iterator);
    if (borrows) mf_return_scratch(context, job.scratch);
    return MF_OK;
}
