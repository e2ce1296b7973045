/* Packs a weight as codes, a panel at a time. */
#include "core/memory.h"
#include "cpu/elementwise/convert.h"
#include "cpu/threads/store.h"
#include "cpu/threads/team.h"
#include "cpu/weights/pack.h"

typedef struct pack_job {
    const mf_code_source *source;
    const mf_kernel_set *set;
    mf_packed *packed;
    int64_t panels; /* of one weight */
    char *scratch;
    int64_t scratch_bytes; /* of one thread */
    _Atomic int64_t refused;
} pack_job;

/* Rows that are whole pages apart would meet in the same cache sets while they are transposed. */
static int64_t row_room(const mf_source_matrix *from) {
    if (mf_is_ready(&from->matrix, from->read_as, from->columns)) return 0;
    return mf_round_up(from->columns * mf_types[from->read_as].size, MF_CACHE_LINE) + MF_CACHE_LINE;
}

static void note_refusal(pack_job *job, int64_t output) {
    int64_t known = job->refused;
    while (output < known && !atomic_compare_exchange_weak(&job->refused, &known, output)) continue;
}

static void pack_panel(void *argument, int64_t index, int member) {
    pack_job *job = argument;
    const mf_code_source *source = job->source;
    int64_t width = job->set->code_panel;
    int64_t place = index / job->panels; /* in a stack */
    mf_packed *packed = mf_weight_at(job->packed, place);
    int64_t first = index % job->panels * width;
    int64_t count = mf_min(width, packed->n - first);
    if (count < width)
        memset(mf_find_column(packed, first).row, 0, (size_t)(width * packed->column));

    mf_matrix ready[MF_COUNT(source->matrices)];
    char *room = job->scratch + member * job->scratch_bytes;
    for (int i = 0; i < source->count; i++) {
        const mf_source_matrix *from = &source->matrices[i];
        int64_t row = first >> from->row_shift;
        int64_t rows = ((first + count - 1) >> from->row_shift) - row + 1;
        mf_matrix share = mf_matrix_at(mf_source_at(from, place), row, 0);
        ready[i] = mf_read_into(job->set, mf_dense_matrix(room, row_room(from), from->read_as),
                                &share, rows, from->columns);
        room += rows * row_room(from);
    }
    for (int64_t output = first; output < first + count; output++) {
        mf_column_source column = {packed, output, .argument = source->argument};
        for (int i = 0; i < source->count; i++) {
            int shift = source->matrices[i].row_shift;
            column.rows[i] = mf_row_of(&ready[i], (output >> shift) - (first >> shift));
        }
        if (!source->pack(&column, mf_find_column(packed, output)))
            note_refusal(job, place * packed->n + output);
    }
    const mf_weight_format *format = mf_formats[packed->format];
    if (format->is_unusual && format->is_unusual(packed, mf_find_column(packed, first)))
        __atomic_store_n(&packed->is_unusual, true, __ATOMIC_RELAXED);
}

mf_status mf_pack_columns(const char *function, const mf_context *context,
                          const mf_code_source *source, mf_packed header, mf_packed **packed,
                          int64_t *refused) {
    pack_job job = {source, mf_cpu_kernel_set(context, header.isa), .refused = INT64_MAX};
    int64_t width = job.set->code_panel;
    MF_TRY(mf_check_packed_size(function, &header, width));
    int64_t panels = job.panels = header.k ? mf_divide_up(header.n, width) : 0;
    header.in_panels = true;
    header.row = (int64_t)job.set->f32->panel * job.set->f32->size;
    header.column = panels ? mf_coded_bytes(&header.coding, mf_blocks_in(header.k)) : 0;
    header.bytes = panels * width * header.column;
    MF_TRY(mf_allocate_packed(function, context, &header, &job.packed));

    for (int i = 0; panels && i < source->count; i++)
        job.scratch_bytes += mf_min(width, header.n) * row_room(&source->matrices[i]);
    int64_t tasks = header.count * panels;
    double weights = (double)header.count * (double)header.n * (double)header.k;
    int threads = (int)mf_clamp(tasks, 1, mf_team_size(context, weights));
    mf_status status =
        mf_take_scratch(function, context, threads * job.scratch_bytes + 1, &job.scratch);
    if (status == MF_OK) {
        mf_team_run(&context->executor, threads, tasks, pack_panel, &job);
        mf_return_scratch(context, job.scratch);
    }
    *refused = job.refused == INT64_MAX ? -1 : job.refused;
    if (status == MF_OK && *refused < 0)
        *packed = job.packed;
    else
        mf_release(job.packed);
    return status;
}
