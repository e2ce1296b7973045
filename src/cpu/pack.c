/* Lays b out in panels, for one block or for good. */
#include "cpu/schedule.h"
#include "cpu/scratch.h"
#include "cpu/team.h"

void mf_copy_panels(const mf_kernels *kernels, char *to, int64_t panel_bytes, mf_matrix from,
                    int64_t depth, int64_t columns) {
    int64_t panel = (int64_t)kernels->tile_vectors * kernels->lanes;
    /* Contiguous rows are read a few at a time, right across, as the hardware prefetches them. */
    int64_t rows = from.column == kernels->size ? 16 : depth;
    for (int64_t k = 0; k < depth; k += rows) {
        mf_matrix target = {to + k * panel * kernels->size, panel * kernels->size, kernels->size};
        for (int64_t column = 0; column < columns; column += panel, target.data += panel_bytes) {
            mf_matrix source = {from.data + k * from.row + column * from.column, from.row,
                                from.column};
            kernels->copy(&target, &source, mf_min(rows, depth - k),
                          mf_min(panel, columns - column));
        }
    }
}

typedef struct pack_job {
    const mf_kernels *kernels;
    mf_packed *packed;
    mf_matrix weight; /* as b: k rows of n */
    int64_t panel;
} pack_job;

static void pack_panel(void *argument, int64_t index, int member) {
    (void)member;
    const pack_job *job = argument;
    const mf_packed *packed = job->packed;
    int64_t column = index * job->panel;
    mf_matrix from = job->weight;
    from.data += column * from.column;
    char *to = (char *)job->packed + mf_packed_offset(job->kernels, packed->k, 0, column);
    mf_copy_panels(job->kernels, to, 0, from, packed->k, mf_min(job->panel, packed->n - column));
}

mf_status mf_cpu_pack(const mf_context *context, const mf_tensor *weight, mf_packed **packed) {
    const mf_kernels *kernels = mf_cpu_kernels(context, MF_ISA_BEST, weight->dtype);
    int64_t n = weight->sizes[0];
    int64_t k = weight->sizes[1];
    pack_job job = {
        .kernels = kernels,
        .weight = {weight->data, mf_stride(weight, 1) * kernels->size,
                   mf_stride(weight, 0) * kernels->size},
        .panel = (int64_t)kernels->tile_vectors * kernels->lanes,
    };
    int64_t panels = k ? mf_divide_up(n, job.panel) : 0;
    if ((double)panels * (double)job.panel * (double)k > (double)MF_MAX_ELEMENTS)
        return MF_FAIL(MF_ERROR_LIMIT, "pack",
                       "weight has shape %s, which is past the limit of 2^56 elements once packed",
                       mf_format_shape(weight).text);
    void *memory = NULL;
    MF_TRY(mf_allocate_large("pack", "the packed weight", context,
                             mf_packed_offset(kernels, k, 0, panels * job.panel), &memory));
    *packed = job.packed = memory;
    **packed = (mf_packed){MF_PACKED_MARK, weight->dtype, kernels->isa, n, k};
    mf_team_run(&context->executor, mf_team_size(context, (double)n * (double)k), panels,
                pack_panel, &job);
    return MF_OK;
}
