#include "cpu/elementwise/iterator.h"

/* How far one chunk reaches along an axis. */
static int64_t extent(const mf_iterator *iterator, int axis) {
    if (iterator->extents) return iterator->extents[axis];
    int from_last = iterator->iteration->rank - 1 - axis;
    return from_last == 0 ? iterator->columns : from_last == 1 ? iterator->rows : 1;
}

bool mf_next_chunk(mf_cursor *cursor, mf_chunk *chunk) {
    if (cursor->left-- <= 0) return false;
    const mf_iterator *iterator = cursor->iterator;
    const mf_iteration *iteration = iterator->iteration;
    int last = iteration->rank - 1;
    int64_t *indices = cursor->indices;
    for (int i = 0; i < iteration->operand_count; i++) {
        int64_t offset = 0;
        for (int axis = 0; axis <= last; axis++)
            offset += indices[axis] * iteration->operands[i].strides[axis];
        chunk->operands[i] = mf_last_axes(iteration, i, iterator->data[i] + offset);
    }
    chunk->edges = 0;
    bool carries = true;
    for (int axis = last; axis >= 0; axis--) {
        int64_t most = extent(iterator, axis);
        int64_t left = iteration->sizes[axis] - indices[axis];
        chunk->sizes[axis] = mf_min(most, left);
        chunk->edges |= (uint32_t)(left < most) << axis;
        if (carries) indices[axis] = left > most ? indices[axis] + most : 0;
        carries &= left <= most;
    }
    chunk->rows = chunk->sizes[last - 1];
    chunk->columns = chunk->sizes[last];
    return true;
}

typedef struct runs {
    const mf_iterator *iterator;
    int64_t chunks, count;
} runs;

static void visit_run(void *argument, int64_t index, int member) {
    const runs *all = argument;
    const mf_iterator *iterator = all->iterator;
    int64_t first = mf_part_start(all->chunks, all->count, index);
    mf_cursor cursor = {iterator, mf_part_start(all->chunks, all->count, index + 1) - first, {0}};
    for (int axis = iterator->iteration->rank - 1; first > 0; axis--) {
        int64_t along = (iterator->iteration->sizes[axis] - 1) / extent(iterator, axis) + 1;
        cursor.indices[axis] = first % along * extent(iterator, axis);
        first /= along;
    }
    iterator->visit(iterator->argument, &cursor, member);
}

void mf_iterate(const mf_executor *executor, int threads, const mf_iterator *iterator) {
    runs all = {iterator, 1, 1};
    for (int axis = 0; axis < iterator->iteration->rank; axis++)
        all.chunks *= mf_divide_up(iterator->iteration->sizes[axis], extent(iterator, axis));
    if (threads > 1) all.count = mf_min(all.chunks, (int64_t)threads * MF_TASKS_PER_THREAD);
    mf_team_run(executor, threads, all.count, visit_run, &all);
}
