/* Packs a weight for good. */
#include "cpu/quantize.h"
#include "cpu/schedule.h"
#include "cpu/scratch.h"
#include "cpu/team.h"

#include <string.h>

typedef struct pack_job {
    const mf_kernel_set *set;
    const mf_kernels *kernels;
    const mf_packed *packed;
    mf_matrix weight; /* as b: k rows of n */
    int64_t width;    /* the bytes of one step of a whole panel */
    char *scratch;    /* one block of words for each thread */
} pack_job;

/* Makes the words of one block of a panel, with zeros for the columns that the weight lacks. */
static mf_weight_block read_block(const pack_job *job, char *words, int64_t k, int64_t depth,
                                  int64_t column) {
    int64_t panel = job->kernels->panel;
    int64_t columns = mf_min(panel, job->packed->n - column);
    int64_t steps = mf_steps(job->kernels, depth);
    mf_matrix from = mf_matrix_at(job->weight, k, column);
    if (columns < panel) memset(words, 0, (size_t)(steps * job->width));
    mf_copy_panels(job->set, job->kernels, words, 0, &from, depth, columns);
    return (mf_weight_block){(const float *)words, steps, panel};
}

static void pack_panel(void *argument, int64_t index, int member) {
    const pack_job *job = argument;
    const mf_kernels *kernels = job->kernels;
    const mf_packed *packed = job->packed;
    char *words = job->scratch + member * job->width * MF_TILE_BLOCK;
    int64_t column = index * kernels->panel;
    mf_panels panel = mf_find_panels(kernels, packed, (const char *)packed + MF_CACHE_LINE, 0,
                                     packed->k, column, 1);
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
            int64_t count = packed->row / size;
            mf_matrix target = mf_dense_matrix(to, count * mf_types[panel.dtype].size, panel.dtype);
            mf_matrix source = mf_dense_matrix(words, job->width, kernels->factor);
            mf_convert(job->set, &target, &source, block.steps, count);
        }
        to += mf_packed_bytes(&panel, kernels->factor, packed->row, block.steps);
    }
}

/* A few columns would leave most lanes of a tile idle. They stay contiguous along k, for dots. */
static bool suits_panels(const mf_kernel_set *set, const mf_kernels *kernels,
                         const mf_packed *header) {
    const mf_kernels *dots = mf_cpu_dot_kernels(set, kernels, header->dtype);
    return header->quantize || mf_is_complex(header->dtype) || header->dtype == MF_U16 ||
           !header->n || !mf_dots_repay(dots, header->n, header->k) ||
           mf_fills_vectors(kernels, header->n);
}

static mf_status allocate_packed(const mf_context *context, const mf_packed *header, int64_t bytes,
                                 mf_packed **packed) {
    void *memory = NULL;
    /* Loads of int4 reach a few bytes past their vector. */
    MF_TRY(mf_allocate_large("pack", "the packed weight", context,
                             bytes + 2 * (int64_t)MF_CACHE_LINE, &memory));
    *packed = memory;
    **packed = *header;
    return MF_OK;
}

static mf_status pack_columns(const mf_context *context, const pack_job *job, mf_packed *header,
                              mf_packed **packed) {
    header->row = mf_types[header->dtype].size;
    header->column = mf_round_up(header->k * header->row, MF_CACHE_LINE);
    MF_TRY(allocate_packed(context, header, header->n * header->column, packed));
    mf_matrix to = mf_dense_matrix((char *)*packed + MF_CACHE_LINE, header->column, header->dtype);
    mf_matrix from = mf_transposed(job->weight);
    mf_convert(job->set, &to, &from, header->n, header->k);
    return MF_OK;
}

/* Panels that are whole pages apart would meet in the same cache sets when they are streamed. */
static int64_t panel_bytes(const mf_kernels *kernels, const mf_packed *header) {
    enum { PAGE = 4096, SKEW = 512 };
    mf_panels one = mf_describe_panels(kernels, header, header->n ? header->k : 0, 1);
    int64_t bytes =
        one.depth / one.block * mf_packed_bytes(&one, kernels->factor, header->row, one.block);
    if (one.depth % one.block)
        bytes += mf_packed_bytes(&one, kernels->factor, header->row, one.depth % one.block);
    return bytes + (one.fetch && bytes % PAGE == 0 ? SKEW : 0);
}

static mf_status pack_panels(const mf_context *context, pack_job *job, mf_packed *header,
                             mf_packed **packed) {
    int64_t n = header->n;
    int64_t k = header->k;
    /* A lone panel is only as wide as it must be, unless it is for the streaming kernel alone. */
    int64_t columns = job->kernels->panel;
    if (header->quantize < MF_QUANTIZE_INT8) {
        job->set = mf_cpu_fitting_set(job->set, job->kernels, n);
        job->kernels = job->set->kernels[job->kernels->arithmetic];
        columns = mf_round_up(mf_clamp(n, 1, job->kernels->panel), job->kernels->lanes);
    }
    const mf_kernels *kernels = job->kernels;
    job->width = (int64_t)kernels->panel * kernels->size;
    header->isa = job->set->isa; /* the half set, if its products are to take that */
    header->in_panels = true;
    header->row = columns * kernels->size;
    header->column = mf_divide_up(panel_bytes(kernels, header), kernels->panel);
    int64_t count = k ? mf_divide_up(n, kernels->panel) : 0;
    int threads = mf_team_size(context, (double)n * (double)k);
    MF_TRY(mf_take_scratch("pack", context, threads * job->width * MF_TILE_BLOCK, &job->scratch));
    mf_status status =
        allocate_packed(context, header, count * kernels->panel * header->column, packed);
    if (status == MF_OK) {
        job->packed = *packed;
        mf_team_run(&context->executor, threads, count, pack_panel, job);
        if (kernels->unflushed)
            (*packed)->least_exponent = (int16_t)kernels->least_exponent(
                (const char *)*packed + MF_CACHE_LINE, kernels->panel * header->column, count,
                mf_steps(kernels, k) * header->row);
    }
    mf_return_scratch(context, job->scratch);
    return status;
}

mf_status mf_cpu_pack(const mf_context *context, const mf_tensor *weight,
                      const mf_pack_options *options, mf_packed **packed) {
    const mf_kernel_set *set = mf_cpu_kernel_set(context, MF_ISA_BEST);
    mf_packed header = {.mark = MF_PACKED_MARK,
                        .n = weight->sizes[0],
                        .k = weight->sizes[1],
                        .dtype = weight->dtype,
                        .isa = set->isa,
                        .quantize = options->quantize,
                        .group_size = options->group_size};
    const mf_kernels *kernels = mf_cpu_kernels(set, weight->dtype, &header);
    if (header.k &&
        (double)mf_round_up(header.n, kernels->panel) * (double)header.k > (double)MF_MAX_ELEMENTS)
        return MF_FAIL(MF_ERROR_LIMIT, "pack",
                       "weight has shape %s, which is past the limit of 2^56 elements once packed",
                       mf_format_shape(weight).text);
    int64_t size = mf_types[weight->dtype].size;
    pack_job job = {.set = set,
                    .kernels = kernels,
                    .weight = {weight->data, mf_stride(weight, 1) * size,
                               mf_stride(weight, 0) * size, weight->dtype,
                               mf_factor_flags(weight)}};
    /* Reproducible mode has no dots. */
    return context->reproducible || suits_panels(set, kernels, &header)
               ? pack_panels(context, &job, &header, packed)
               : pack_columns(context, &job, &header, packed);
}
