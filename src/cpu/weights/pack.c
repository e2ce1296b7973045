/* Packs a weight for good, a panel at a time. */
#include "cpu/elementwise/convert.h"
#include "cpu/threads/store.h"
#include "cpu/threads/team.h"
#include "cpu/weights/format.h"

typedef struct pack_job {
    mf_panel_source whole; /* its words are one block for each thread */
    const mf_packed *packed;
} pack_job;

static int64_t block_room(const mf_family *family) {
    return (int64_t)MF_CHAIN_BLOCK * family->panel * family->size;
}

static void pack_panel(void *argument, int64_t index, int member) {
    const pack_job *job = argument;
    const mf_packed *packed = job->packed;
    mf_panel_source source = job->whole;
    int64_t column = index * source.family->panel;
    source.weight = mf_matrix_at(source.weight, 0, column);
    source.columns = mf_min(source.family->panel, packed->n - column);
    source.words += member * block_room(source.family);
    mf_panels panel = mf_find_panels(source.family, packed, (const char *)packed + MF_CACHE_LINE, 0,
                                     packed->k, column, 1);
    mf_formats[packed->format]->pack(&source, &panel);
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

static mf_status pack_columns(const mf_context *context, const mf_panel_source *whole,
                              mf_packed *header, mf_packed **packed) {
    header->row = mf_types[header->dtype].size;
    header->column = mf_round_up(header->k * header->row, MF_CACHE_LINE);
    MF_TRY(allocate_packed(context, header, header->n * header->column, packed));
    mf_matrix to = mf_dense_matrix((char *)*packed + MF_CACHE_LINE, header->column, header->dtype);
    mf_matrix from = mf_transposed(whole->weight);
    mf_convert(whole->set, &to, &from, header->n, header->k);
    return MF_OK;
}

/* Panels that are whole pages apart would meet in the same cache sets when they are streamed. */
static int64_t panel_stride(const mf_family *family, const mf_packed *header) {
    enum { PAGE = 4096, SKEW = 512 };
    int64_t bytes = mf_panel_bytes(family, header, header->n ? mf_steps(family, header->k) : 0);
    bool far = mf_is_far(header->n, header->k, mf_stored_type(family, header));
    return bytes + (far && bytes % PAGE == 0 ? SKEW : 0);
}

static mf_status pack_panels(const mf_context *context, pack_job *job, mf_packed *header,
                             mf_packed **packed) {
    int64_t n = header->n;
    int64_t k = header->k;
    /* A lone panel is only as wide as it must be, unless it is for the streaming kernel alone. */
    bool narrows = mf_formats[header->format]->expand;
    if (narrows) mf_fit_to_columns(&job->whole.set, &job->whole.family, n);
    const mf_family *family = job->whole.family;
    int64_t columns = narrows ? mf_clamp(n, 1, family->panel) : family->panel;
    header->isa = job->whole.set->isa; /* the half set, if its products are to take that */
    header->row = mf_round_up(columns, family->lanes) * family->size;
    header->column = mf_divide_up(panel_stride(family, header), family->panel);
    int64_t count = k ? mf_divide_up(n, family->panel) : 0;
    int threads = mf_team_size(context, (double)n * (double)k);
    MF_TRY(mf_take_scratch("pack", context, threads * block_room(family), &job->whole.words));
    mf_status status =
        allocate_packed(context, header, count * family->panel * header->column, packed);
    if (status == MF_OK) {
        job->packed = *packed;
        mf_team_run(&context->executor, threads, count, pack_panel, job);
        if (family->unflushed)
            (*packed)->least_exponent = (int16_t)family->least_exponent(
                (const char *)*packed + MF_CACHE_LINE, family->panel * header->column, count,
                mf_steps(family, k) * header->row);
    }
    mf_return_scratch(context, job->whole.words);
    return status;
}

mf_status mf_cpu_pack(const mf_context *context, const mf_tensor *weight, mf_packed header,
                      mf_packed **packed) {
    const mf_kernel_set *set = mf_cpu_kernel_set(context, header.isa);
    const mf_family *family = mf_family_of_packed(set, &header);
    if (header.k &&
        (double)mf_round_up(header.n, family->panel) * (double)header.k > (double)MF_MAX_ELEMENTS)
        return MF_FAIL(MF_ERROR_LIMIT, "pack",
                       "weight has shape %s, which is past the limit of 2^56 elements once packed",
                       mf_format_shape(weight).text);
    int64_t size = mf_types[weight->dtype].size;
    mf_matrix as_b = {weight->data, mf_stride(weight, 1) * size, mf_stride(weight, 0) * size,
                      weight->dtype, mf_factor_flags(weight)};
    pack_job job = {.whole = {.set = set, .family = family, .weight = as_b, .k = header.k}};
    return header.in_panels ? pack_panels(context, &job, &header, packed)
                            : pack_columns(context, &job.whole, &header, packed);
}
