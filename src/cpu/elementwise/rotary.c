/* The rotary embedding. Rows that its kernel cannot use where they lie are converted first. */
#include "cpu/elementwise/box.h"
#include "cpu/elementwise/elementwise.h"
#include "cpu/threads/store.h"

enum {
    ROOMS = MF_ROTARY_OPERANDS - 1, /* for each thread; out shares the input's */
    SHORT_ROW = 32,                 /* on Zen 5, shorter rows are worth putting end to end */
};

typedef struct rotary_job {
    const mf_kernel_set *set;
    const mf_rotary *problem;
    int64_t lengths[MF_ROTARY_OPERANDS]; /* of a row */
    char *scratch;                       /* NULL if every operand is ready */
    int64_t room_bytes;
} rotary_job;

static mf_matrix room_for(const rotary_job *job, int operand, int member) {
    int64_t offset = (member * ROOMS + operand - MF_SOURCE) * job->room_bytes;
    mf_dtype math = job->problem->math;
    return mf_dense_matrix(job->scratch ? job->scratch + offset : NULL,
                           job->lengths[operand] * mf_types[math].size, math);
}

/* A row that the heads share is converted once for them all. */
static mf_matrix read_table(const rotary_job *job, const mf_chunk *chunk, int operand, int member) {
    const mf_matrix *table = &chunk->operands[operand];
    mf_matrix room = room_for(job, operand, member);
    if (!table->row) room.row = 0;
    return mf_read_into(job->set, room, table, chunk->rows, job->lengths[operand]);
}

static void turn(const rotary_job *job, const mf_rotary_work *work) {
    (job->problem->math == MF_F32 ? job->set->rotary_32 : job->set->rotary_64)(work);
}

static void visit_rectangles(void *argument, mf_cursor *cursor, int member) {
    const rotary_job *job = argument;
    const mf_rotary *problem = job->problem;
    mf_matrix room = room_for(job, MF_SOURCE, member);
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        const mf_matrix *out = &chunk.operands[MF_TARGET];
        bool stores = mf_is_ready(out, problem->math, chunk.columns);
        mf_rotary_work work = {
            .to = stores ? *out : room,
            .from =
                mf_read_into(job->set, room, &chunk.operands[MF_SOURCE], chunk.rows, chunk.columns),
            .cos = read_table(job, &chunk, MF_COSINES, member),
            .sin = read_table(job, &chunk, MF_SINES, member),
            .rows = chunk.rows,
            .columns = chunk.columns,
            .interleaved = problem->interleaved,
            .by_pair = problem->by_pair,
        };
        turn(job, &work);
        if (!stores) mf_convert(job->set, out, &room, chunk.rows, chunk.columns);
    }
}

/* A box is one long row. So if pairs are not neighbours, all the first halves come first. */
static void find_box(mf_box *box, const rotary_job *job, const mf_chunk *chunk, int operand) {
    const mf_iteration *iteration = &job->problem->iteration;
    const mf_matrix *corner = &chunk->operands[operand];
    int64_t run = job->problem->interleaved ? job->lengths[operand] : chunk->columns / 2;
    mf_begin_box(box, corner);
    if (run < job->lengths[operand]) mf_add_axis(box, 2, run * corner->column);
    mf_add_axes(box, iteration, chunk, operand, iteration->rank - 1);
    mf_add_axis(box, run, corner->column);
}

static void visit_boxes(void *argument, mf_cursor *cursor, int member) {
    const rotary_job *job = argument;
    const mf_rotary *problem = job->problem;
    mf_matrix room = room_for(job, MF_SOURCE, member);
    mf_rotary_work work = {room,
                           room,
                           room_for(job, MF_COSINES, member),
                           room_for(job, MF_SINES, member),
                           .rows = 1,
                           .interleaved = problem->interleaved,
                           .by_pair = problem->by_pair};
    mf_chunk chunk;
    const char *read[MF_ROTARY_OPERANDS] = {0};
    for (uint32_t edges = 0; mf_next_chunk(cursor, &chunk); edges = chunk.edges) {
        mf_box box;
        for (int i = MF_SOURCE; i < MF_ROTARY_OPERANDS; i++) {
            /* A table's room may still have what the last box read. */
            if (i != MF_SOURCE && read[i] == chunk.operands[i].data && edges == chunk.edges)
                continue;
            read[i] = chunk.operands[i].data;
            find_box(&box, job, &chunk, i);
            mf_read_box(job->set, room_for(job, i, member).data, problem->math, &box);
        }
        find_box(&box, job, &chunk, MF_TARGET);
        work.columns = box.count;
        turn(job, &work);
        mf_write_box(job->set, &box, room.data, problem->math);
    }
}

/* mf_simplify for all but the last axis, which must stay whole and last. */
static void simplify_rows(mf_iteration *iteration) {
    int last = --iteration->rank;
    int64_t length = iteration->sizes[last];
    int64_t strides[MF_ROTARY_OPERANDS];
    for (int i = 0; i < MF_ROTARY_OPERANDS; i++) strides[i] = iteration->operands[i].strides[last];
    mf_simplify(iteration, 1);
    last = iteration->rank++;
    iteration->sizes[last] = length;
    for (int i = 0; i < MF_ROTARY_OPERANDS; i++) iteration->operands[i].strides[last] = strides[i];
}

mf_status mf_cpu_rotary(const mf_context *context, mf_rotary *problem, char *const data[],
                        int *threads) {
    const mf_tuning *tuning = mf_tuning_get();
    mf_iteration *iteration = &problem->iteration;
    simplify_rows(iteration);
    int64_t length = iteration->sizes[iteration->rank - 1];
    int64_t size = mf_types[problem->math].size;
    problem->interleaved |= length == 2;
    rotary_job job = {mf_cpu_kernel_set(context, MF_ISA_BEST), .problem = problem};
    bool all_ready = true;
    int64_t cycles = 0;
    for (int i = 0; i < MF_ROTARY_OPERANDS; i++) {
        job.lengths[i] = i >= MF_COSINES && problem->by_pair ? length / 2 : length;
        mf_matrix operand = mf_last_axes(iteration, i, data[i]);
        bool ready = mf_is_ready(&operand, problem->math, job.lengths[i]);
        cycles += ready ? tuning->bare_cycles : tuning->buffered_cycles;
        all_ready &= ready;
    }
    int64_t count = 1;
    for (int axis = 0; axis < iteration->rank - 1; axis++) count *= iteration->sizes[axis];
    *threads = (int)mf_min(mf_team_for_bytes(context, iteration, size, cycles), count);
    int64_t rows = mf_max(tuning->row_chunk_bytes / (length * size), 1);
    int64_t extents[MF_MAX_RANK];
    mf_iterator iterator = {iteration, data, rows, length, visit_rectangles, .argument = &job};
    if ((length < SHORT_ROW && count > 1) || mf_runs_across(iteration, MF_SOURCE)) {
        rows = mf_shape_boxes(iteration, iteration->rank - 1, rows, extents);
        iterator.extents = extents;
        iterator.visit = visit_boxes;
    } else {
        rows = iterator.rows = mf_min(rows, iteration->sizes[iteration->rank - 2]);
    }
    if (!all_ready || iterator.extents) {
        job.room_bytes = mf_round_up(rows * length * size, MF_CACHE_LINE);
        MF_TRY(mf_take_scratch(problem->function, context, job.room_bytes * ROOMS * *threads,
                               &job.scratch));
    }
    mf_iterate(&context->executor, *threads, &iterator);
    if (job.scratch) mf_return_scratch(context, job.scratch);
    return MF_OK;
}
