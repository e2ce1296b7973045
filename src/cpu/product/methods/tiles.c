/* Any product, in blocks for the caches. A strip of a stays in L1 while a block of b passes from
 * L2, where the next block is arriving. */
#include "cpu/product/sharing.h"
#include "cpu/product/strips.h"

/* These two bound a thread's scratch memory. */
enum {
    MOST_TOTAL_BYTES = 4 << 20, /* of a part's sums */
    MOST_KEPT_BYTES = 8 << 20,  /* of its copy of a */
};

static void plan_b(const mf_problem *problem, const mf_family *family, mf_partition *partition) {
    partition->copy_b = mf_must_copy_b(problem, family);
    if (mf_has_panels(problem)) return;
    int64_t row = mf_abs(problem->operands[problem->right].row);
    bool dense = mf_has_dense_b(problem, family);
    /* A small b with short rows needs no copy if those are whole cache lines: 6% on Ice Lake. */
    partition->aligned_b_stays = dense && row % MF_CACHE_LINE == 0 &&
                                 family->panel * family->size >= 4 * MF_CACHE_LINE &&
                                 row <= mf_small_b_bytes() / mf_max(problem->k, 1) &&
                                 row <= mf_tuning_get()->strip_bytes / 2;
}

/* A small result is taken to be in L2, where a prefetch only costs time. */
static void list_wanted(const mf_problem *problem, mf_partition *partition) {
    if (!mf_is_far(problem->matrices * problem->m, problem->n, problem->math)) return;
    for (int i = MF_OUT; i < problem->operand_count; i++) {
        const mf_operand *operand = &problem->operands[i];
        if (i != MF_A && i != MF_B && operand->row &&
            operand->column == mf_types[operand->dtype].size &&
            partition->wanted_count < MF_MAX_TILE_WANTED)
            partition->wanted[partition->wanted_count++] = i;
    }
}

static void size_parts(const mf_problem *problem, const mf_family *family, bool far_a,
                       mf_partition *partition) {
    const mf_machine *machine = mf_machine_get();
    int64_t blocks = mf_min(mf_block_count(problem, partition), MOST_KEPT_BYTES);
    /* Fewer rows in a part mean more copies of b, so they must still be many. */
    int64_t row_of_a = blocks * mf_words_row(family, mf_min(problem->k, partition->block));
    bool can_keep = partition->copy_a && row_of_a * mf_min(problem->m, 128) <= MOST_KEPT_BYTES;

    /* Wider blocks mean fewer passes over an a that is far away, or is packed for each. */
    int64_t block_bytes = machine->l2_bytes / (far_a || (partition->copy_a && !can_keep) ? 2 : 4);
    int64_t row_bytes = mf_min(
        block_bytes / mf_clamp(mf_steps(family, problem->k), 1, MF_CHAIN_BLOCK),
        partition->buffered ? machine->tuning.strip_bytes : machine->tuning.unbuffered_bytes);
    partition->columns =
        mf_max(mf_over(row_bytes, family->size * family->panel), 1) * family->panel;
    partition->keep_a = can_keep && problem->n > partition->columns;
    partition->rows =
        partition->keep_a ? mf_min(problem->m, MOST_KEPT_BYTES / row_of_a) : problem->m;
    /* A part's sums are kept while k has more blocks to come. Measured on Zen 3 and Ice Lake. */
    if (blocks > 1)
        partition->rows = mf_min(partition->rows, mf_min(2 * machine->l2_bytes, MOST_TOTAL_BYTES) /
                                                      (partition->columns * family->size));
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    mf_partition *partition = &schedule->partition;
    mf_begin_plan_of_bands(problem, schedule);
    plan_b(problem, schedule->family, partition);
    double a_bytes = (double)problem->m * (double)problem->k *
                     mf_types[problem->operands[problem->left].dtype].size;
    partition->prefetch_a = partition->copy_a || a_bytes * (double)problem->matrices >
                                                     (double)mf_machine_get()->l2_bytes;
    partition->prefetch_b = true;
    list_wanted(problem, partition);
    size_parts(problem, schedule->family, mf_is_in_memory(a_bytes), partition);
    mf_cut_for_bands(problem, schedule);
    if (schedule->threads > MF_MOST_COPIES) mf_plan_sharing(problem, schedule);
    int64_t depth = mf_min(problem->k, partition->depth);
    int64_t widest = mf_max(partition->sums_row, mf_words_row(schedule->family, depth));
    partition->band =
        mf_clamp(mf_tuning_get()->band_bytes / widest, MF_MAX_TILE_ROWS, MF_PACKED_ROWS);
    mf_lay_out_scratch(problem, schedule);
}

const mf_method mf_method_tiles = {
    .name = "tiles",
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = mf_bands_scratch,
    .sweep = mf_sweep_strips,
};
