/* Packs a weight for good. */
#include "cpu/convert.h"
#include "cpu/factors.h"
#include "cpu/product.h"
#include "cpu/quantize.h"
#include "cpu/scratch.h"
#include "cpu/team.h"

#include <string.h>

typedef struct pack_job {
    const mf_kernel_set *set;
    const mf_kernels *kernels;
    const mf_packed *packed;
    mf_matrix weight;     /* as b: k rows of n */
    int64_t panel, width; /* a panel's columns, and the bytes of one step */
    char *scratch;        /* one block of words for each thread */
} pack_job;

/* Makes the words of one block of a panel, with zeros for the columns that the weight lacks. */
static mf_weight_block read_block(const pack_job *job, char *words, int64_t k, int64_t depth,
                                  int64_t column) {
    int64_t columns = mf_min(job->panel, job->packed->n - column);
    int64_t steps = mf_steps(job->kernels, depth);
    mf_matrix from = mf_matrix_at(job->weight, k, column);
    if (columns < job->panel) memset(words, 0, (size_t)(steps * job->width));
    mf_copy_panels(job->set, job->kernels, words, 0, &from, depth, columns);
    return (mf_weight_block){(const float *)words, steps, job->panel};
}

static void pack_panel(void *argument, int64_t index, int member) {
    const pack_job *job = argument;
    const mf_kernels *kernels = job->kernels;
    const mf_packed *packed = job->packed;
    char *words = job->scratch + member * job->width * MF_TILE_BLOCK;
    int64_t column = index * job->panel;
    mf_panels panel =
        mf_find_panels(kernels, packed, (const char *)packed, 0, packed->k, column, 1);
    int64_t size = mf_types[kernels->factor].size;
    int64_t length = panel.block * kernels->word / size;

    float largest[MF_MAX_TILE_BYTES / sizeof(float)] = {0};
    for (int64_t k = 0; k < packed->k && packed->quantize == MF_QUANTIZE_INT8; k += length)
        mf_find_largest(read_block(job, words, k, mf_min(length, packed->k - k), column), largest);

    char *to = (char *)panel.data;
    for (int64_t k = 0; k < packed->k; k += length) {
        mf_weight_block block = read_block(job, words, k, mf_min(length, packed->k - k), column);
        if (packed->quantize == MF_QUANTIZE_INT8) {
            mf_quantize_int8(block, largest, to);
        } else if (packed->quantize == MF_QUANTIZE_INT4) {
            mf_quantize_int4(block, to);
        } else {
            mf_matrix target = mf_dense_matrix(to, 0, panel.dtype);
            mf_matrix source = mf_dense_matrix(words, 0, kernels->factor);
            mf_convert(job->set, &target, &source, 1, block.steps * job->width / size);
        }
        to += mf_packed_bytes(&panel, kernels->factor, job->width, block.steps);
    }
}

mf_status mf_cpu_pack(const mf_context *context, const mf_tensor *weight,
                      const mf_pack_options *options, mf_packed **packed) {
    const mf_kernel_set *set = mf_cpu_kernel_set(context, MF_ISA_BEST);
    int64_t n = weight->sizes[0];
    int64_t k = weight->sizes[1];
    mf_packed header = {MF_PACKED_MARK,     n, k, weight->dtype, set->isa, options->quantize,
                        options->group_size};
    const mf_kernels *kernels = mf_cpu_kernels(set, weight->dtype, &header);
    int64_t size = mf_types[weight->dtype].size;
    pack_job job = {
        .set = set,
        .kernels = kernels,
        .weight = {weight->data, mf_stride(weight, 1) * size, mf_stride(weight, 0) * size,
                   weight->dtype, mf_factor_flags(weight)},
        .panel = (int64_t)kernels->tile_vectors * kernels->lanes,
    };
    job.width = job.panel * kernels->size;
    if (k && (double)mf_round_up(n, job.panel) * (double)k > (double)MF_MAX_ELEMENTS)
        return MF_FAIL(MF_ERROR_LIMIT, "pack",
                       "weight has shape %s, which is past the limit of 2^56 elements once packed",
                       mf_format_shape(weight).text);
    mf_panels all = mf_find_panels(kernels, &header, NULL, 0, n ? k : 0, 0, k ? n : 0);
    int threads = mf_team_size(context, (double)n * (double)k);

    void *memory = NULL;
    MF_TRY(mf_take_scratch("pack", context, threads * job.width * MF_TILE_BLOCK, &job.scratch));
    /* Loads of int4 reach a few bytes past their vector. */
    mf_status status =
        mf_allocate_large("pack", "the packed weight", context,
                          all.count * all.next + 2 * (int64_t)MF_CACHE_LINE, &memory);
    if (status == MF_OK) {
        job.packed = *packed = memory;
        **packed = header;
        mf_team_run(&context->executor, threads, all.count, pack_panel, &job);
    }
    mf_return_scratch(context, job.scratch);
    return status;
}
