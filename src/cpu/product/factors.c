#include "cpu/product/factors.h"

#include <string.h>

void mf_pack_b(const mf_part *part, const mf_sweep *sweep) {
    const mf_kernel_set *set = part->schedule->set;
    const mf_family *family = part->schedule->family;
    const mf_region *region = &part->region;
    char *to = mf_room_for_b(part, region, sweep->term, sweep->k);
    if (mf_has_panels(part->problem)) {
        mf_panels panels = mf_share_of_panels(part, region, sweep->k, sweep->depth);
        mf_expand_panels(set, family, to, part->problem->packed.row, &panels);
        return;
    }
    mf_matrix b = mf_share_of_b(part->problem, region, sweep->term, sweep->k);
    mf_pack_panels(set, family, to, mf_steps(family, sweep->depth) * family->panel * family->size,
                   &b, sweep->depth, region->columns);
}

int64_t mf_find_rows(const mf_part *part, const mf_sweep *sweep, mf_matrix *words) {
    int64_t rows = part->region.rows;
    *words = part->schedule->partition.copy_a ? mf_pack_a(part, sweep, 0, rows)
                                              : mf_share_of_a(part, sweep, 0);
    if (!mf_extra_rows(part->problem, part->schedule->family)) return rows;
    memset(words->data + rows * words->row, 0x80, (size_t)words->row);
    return rows + 1;
}

void mf_compensate_sums(const mf_part *part, const mf_matrix *to, const mf_matrix *sums) {
    if (!mf_extra_rows(part->problem, part->schedule->family)) return;
    mf_matrix excess = mf_matrix_at(*sums, part->region.rows, 0);
    excess.row = 0;
    static const mf_stage subtract = {.kind = MF_STAGE_ADD, .factor = {-1, 0, -1}};
    part->schedule->set->stages[MF_I32](&subtract, to, sums, &excess, part->region.rows,
                                        part->region.columns);
}

void mf_compensate_chains(const mf_part *part, const mf_tiling *tiling, const char *b,
                          mf_walk *walk) {
    if (!mf_extra_rows(part->problem, part->schedule->family)) return;
    static const uint32_t shifts = 0x80808080;
    mf_matrix excess = mf_scratch_sums(part, MF_AREA_COMPENSATION);
    mf_tiling one_row = *tiling;
    one_row.rows = 1;
    one_row.a_row = one_row.a_step = excess.row = 0;
    mf_cover cover;
    mf_cover_tiles(part->schedule->family, &one_row, &cover);
    mf_walk bare;
    mf_begin_walk(&bare);
    mf_walk_tiles(&cover, (const char *)&shifts, b, excess.data, &bare);
    mf_flip(&excess, MF_NEGATE, 1, tiling->columns);
    walk->start = excess;
}
