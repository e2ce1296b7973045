/* Weights that keep their own type, or are rounded to bf16. A step is its words' elements. */
#include "cpu/elementwise/convert.h"
#include "cpu/weights/format.h"

static void pack(const mf_panel_source *source, const mf_panels *panel) {
    const mf_family *family = source->family;
    mf_matrix words =
        mf_dense_matrix(source->words, (int64_t)family->panel * family->size, family->factor);
    mf_matrix to = mf_dense_matrix((char *)panel->data, panel->step_bytes, panel->dtype);
    for (int64_t step = 0; step < panel->depth; step += panel->block, to.data += panel->block_bytes)
        mf_convert(source->set, &to, &words, mf_read_block(source, panel, step),
                   to.row / to.column);
}

static void expand(const mf_kernel_set *set, const mf_family *family, char *to, int64_t row,
                   const mf_panels *from) {
    mf_matrix words = mf_dense_matrix(to, from->depth * row, family->factor);
    mf_matrix stored = mf_dense_matrix((char *)from->data, from->next, from->dtype);
    mf_convert(set, &words, &stored, from->count, words.row / words.column);
}

const mf_weight_format mf_format_plain = {.pack = pack, .expand = expand};

const mf_weight_format mf_format_bf16 = {
    .stored = MF_BF16, .input = MF_F32, .pack = pack, .expand = expand};
