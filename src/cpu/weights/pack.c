/* Packs a weight as the words of its family, a panel at a time. */
#include "cpu/weights/pack.h"

#include "cpu/elementwise/convert.h"
#include "cpu/threads/store.h"
#include "cpu/threads/team.h"
#include "cpu/weights/panels.h"

typedef struct pack_job {
    const char *function;
    const mf_kernel_set *set;
    const mf_family *family;
    const mf_source_matrix *weight;
    char *scratch; /* a block of words for each thread */
    const mf_packed *packed;
} pack_job;

mf_status mf_check_packed_size(const char *function, const mf_packed *header, int64_t width) {
    double outputs = (double)mf_max(header->count, 1) * (double)mf_round_up(header->n, width);
    if (outputs * (double)header->k <= (double)MF_MAX_ELEMENTS) return MF_OK;
    const int64_t sizes[] = {header->count, header->n, header->k};
    return MF_FAIL(MF_ERROR_LIMIT, function,
                   "weight has shape %s, which is past the limit of 2^56 elements once packed",
                   mf_format_list(2 + header->is_stack, sizes + !header->is_stack).text);
}

mf_status mf_allocate_packed(const char *function, const mf_context *context,
                             const mf_packed *header, mf_packed **packed) {
    void *memory = NULL;
    MF_TRY(mf_allocate_large(function, "the packed weight", context, mf_packed_bytes(header),
                             &memory));
    *packed = memory;
    **packed = *header;
    for (int64_t i = 0; header->is_stack && i < header->count; i++) {
        mf_packed *weight = mf_weight_at(*packed, i);
        *weight = *header;
        weight->is_stack = false;
        weight->count = 1;
    }
    return MF_OK;
}

static int64_t block_room(const mf_family *family) {
    return (int64_t)MF_CHAIN_BLOCK * family->panel * family->size;
}

/* Each block is made into words, with zeros for the columns that the weight lacks, and then stored
 * in the format's type. */
static void pack_panel(void *argument, int64_t index, int member) {
    const pack_job *job = argument;
    const mf_family *family = job->family;
    int64_t panels = mf_panel_count(family, job->packed->n);
    const mf_packed *packed = mf_weight_at(job->packed, index / panels);
    mf_matrix b = mf_transposed(mf_source_at(job->weight, index / panels));
    int64_t column = index % panels * family->panel;
    int64_t columns = mf_min(family->panel, packed->n - column);
    mf_matrix words = mf_dense_matrix(job->scratch + member * block_room(family),
                                      (int64_t)family->panel * family->size, family->factor);
    mf_matrix panel =
        mf_dense_matrix((char *)packed + MF_PACKED_HEADER + column * packed->column,
                        mf_step_bytes(family, packed), mf_stored_type(family, packed));
    int64_t block = mf_length_of(family, MF_CHAIN_BLOCK);
    for (int64_t k = 0; k < packed->k; k += block) {
        int64_t depth = mf_min(block, packed->k - k);
        int64_t steps = mf_steps(family, depth);
        mf_matrix from = mf_matrix_at(b, k, column);
        if (columns < family->panel) memset(words.data, 0, (size_t)(steps * words.row));
        mf_pack_panels(job->set, family, words.data, 0, &from, depth, columns);
        mf_matrix to = mf_matrix_at(panel, mf_steps(family, k), 0);
        mf_convert(job->set, &to, &words, steps, to.row / to.column);
    }
}

static mf_status pack_plainly(const mf_context *context, pack_job *job, mf_packed *header,
                              mf_packed **packed) {
    header->row = mf_types[header->dtype].size;
    header->column = mf_round_up(header->k * header->row, MF_CACHE_LINE);
    header->bytes = header->n * header->column;
    MF_TRY(mf_allocate_packed(job->function, context, header, packed));
    for (int64_t i = 0; i < header->count; i++) {
        mf_matrix to = mf_dense_matrix((char *)mf_weight_at(*packed, i) + MF_PACKED_HEADER,
                                       header->column, header->dtype);
        mf_matrix from = mf_source_at(job->weight, i);
        mf_convert(job->set, &to, &from, header->n, header->k);
    }
    return MF_OK;
}

/* Panels that are whole pages apart would meet in the same cache sets when they are streamed. A
 * plan takes any weight of its shape, so this may not look at the rest of a stack. */
static int64_t panel_stride(const mf_family *family, const mf_packed *header) {
    enum { PAGE = 4096, SKEW = 512 };
    int64_t bytes = (header->n ? mf_steps(family, header->k) : 0) * mf_step_bytes(family, header);
    bool far = mf_is_far(header->n, header->k, mf_stored_type(family, header));
    return bytes + (far && bytes % PAGE == 0 ? SKEW : 0);
}

static mf_status pack_panels(const mf_context *context, pack_job *job, mf_packed *header,
                             mf_packed **packed) {
    int64_t n = header->n;
    int64_t k = header->k;
    /* A lone panel is only as wide as it must be. */
    mf_fit_to_columns(&job->set, &job->family, n);
    const mf_family *family = job->family;
    header->isa = job->set->isa; /* the half set, if its products are to take that */
    header->row = mf_round_up(mf_clamp(n, 1, family->panel), family->lanes) * family->size;
    header->column = mf_divide_up(panel_stride(family, header), family->panel);
    int64_t count = k ? mf_divide_up(n, family->panel) : 0;
    header->bytes = count * family->panel * header->column;
    int threads = mf_team_size(context, (double)header->count * (double)n * (double)k);
    MF_TRY(mf_take_scratch(job->function, context, threads * block_room(family), &job->scratch));
    mf_status status = mf_allocate_packed(job->function, context, header, packed);
    if (status == MF_OK) {
        job->packed = *packed;
        mf_team_run(&context->executor, threads, header->count * count, pack_panel, job);
        for (int64_t i = 0; family->unflushed && i < header->count; i++) {
            mf_packed *weight = mf_weight_at(*packed, i);
            weight->least_exponent = (int16_t)family->least_exponent(
                (const char *)weight + MF_PACKED_HEADER, family->panel * header->column, count,
                mf_steps(family, k) * header->row);
        }
    }
    mf_return_scratch(context, job->scratch);
    return status;
}

mf_status mf_pack_words(const char *function, const mf_context *context,
                        const mf_source_matrix *weight, mf_packed header, mf_packed **packed) {
    const mf_kernel_set *set = mf_cpu_kernel_set(context, header.isa);
    pack_job job = {function, set, mf_family_of_packed(set, &header), .weight = weight};
    MF_TRY(mf_check_packed_size(function, &header, job.family->panel));
    return (header.in_panels ? pack_panels : pack_plainly)(context, &job, &header, packed);
}
