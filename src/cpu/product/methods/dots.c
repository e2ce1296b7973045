/* A few rows against a weight that is stored by output. Vectors run along k, so the weight is read
 * once, where it lies. */
#include "cpu/product/methods/dots.h"

#include "cpu/product/few_rows.h"

/* A real tile of one element is quicker to start, but has one chain. */
enum { LONE_DOT_DEPTH = 16 };

/* Whether so few rows repay dots. A long k hides each result's sum across lanes. */
static bool dots_repay(const mf_family *family, int64_t rows, int64_t k) {
    return rows <= MF_MAX_DOT_ROWS &&
           mf_steps(family, k) >= rows * mf_over(family->size, family->word) * family->lanes;
}

/* Whether so many columns use three quarters of their vectors' lanes. */
static bool fills_vectors(const mf_family *family, int64_t columns) {
    return 4 * columns >= 3 * mf_vector_count(family, columns) * family->lanes;
}

static bool suits_lone_dot(const mf_problem *problem, const mf_family *family) {
    return problem->m == 1 && problem->n == 1 && family->lone_dot && !problem->packed.isa &&
           problem->operands[MF_A].dtype == family->factor &&
           problem->operands[MF_B].dtype == family->factor &&
           problem->k >= (mf_is_complex(family->factor) ? 1 : LONE_DOT_DEPTH);
}

/* Whether dots beat transposing b into panels, for `rows` rows against b's columns. */
static bool suits_dots(const mf_family *family, int64_t rows, int64_t columns, int64_t k,
                       const mf_operand *b, int64_t b_step) {
    return b_step == mf_types[b->dtype].size && b->dtype != MF_U16 && !(b->flags & MF_NEGATE) &&
           rows <= columns && dots_repay(family, rows, k);
}

/* Whether the rows, which dots would first transpose, lie side by side and nearly fill a tile's
 * vectors, and meet too few columns to repay that copy. */
static bool fills_tiles(const mf_family *family, int64_t rows, int64_t columns,
                        const mf_operand *factor, int64_t row_stride) {
    return row_stride == family->size && factor->dtype == family->sum && columns < 8 * rows &&
           fills_vectors(family, rows);
}

/* Whether the many rows of a, as they lie, meet columns enough for tiles of two vectors. Those need
 * no sums across lanes, and are twice as fast on Ice Lake if the rows are not aligned. */
static bool suits_tall_tiles(const mf_problem *problem, const mf_family *family) {
    return problem->operands[problem->left].dtype == family->sum && problem->n > family->lanes &&
           fills_vectors(family, problem->n) && problem->m >= 4 * problem->n;
}

static MF_NOINLINE bool take_either_way(mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    const mf_operand *a = &problem->operands[problem->left];
    const mf_operand *b = &problem->operands[problem->right];
    const mf_family *ahead = mf_find_family(schedule->set, b->dtype, true);
    const mf_family *turned =
        a->dtype == b->dtype ? ahead : mf_find_family(schedule->set, a->dtype, true);
    bool straight = suits_dots(ahead, problem->m, problem->n, problem->k, b, b->row);
    bool turns = !straight && suits_dots(turned, problem->n, problem->m, problem->k, a, a->column);
    /* A weight that is packed for dots takes them with any rows, so each row has the same bits. */
    if (problem->packed.isa)
        straight = !turns;
    else if (straight ? fills_tiles(family, problem->m, problem->n, a, a->row)
                      : !turns || suits_tall_tiles(problem, family) ||
                            fills_tiles(family, problem->n, problem->m, b, b->column))
        return false;
    if (!straight) mf_transpose_problem(problem);
    schedule->family = straight ? ahead : turned;
    schedule->dots = schedule->family->dots;
    return true;
}

/* One row by one column gets the family's lone dot, which has more chains. */
bool mf_sum_in_lanes(mf_problem *problem, mf_schedule *schedule, bool reproducible) {
    const mf_family *family = schedule->family;
    /* Integers have the same sums in any order. */
    if (reproducible && !mf_is_integer(family->sum)) return false;
    if (suits_lone_dot(problem, family)) {
        schedule->dots = family->lone_dot;
        return true;
    }
    /* Small products cannot afford the time to weigh a choice that is plain. */
    bool may_repay = problem->k >> family->lane_shift >= mf_min(problem->m, problem->n);
    return (may_repay || problem->packed.isa) && take_either_way(problem, schedule);
}

/* A few columns would leave most lanes of a tile idle. They stay contiguous along k, for dots,
 * which reproducible mode does not have. */
bool mf_wants_panels(const mf_context *context, const mf_packed *header) {
    const mf_family *family = mf_family_of_packed(mf_cpu_kernel_set(context, header->isa), header);
    return context->reproducible || header->format || mf_is_complex(header->dtype) ||
           header->dtype == MF_U16 || !header->n || !dots_repay(family, header->n, header->k) ||
           fills_vectors(family, header->n);
}

static void plan(const mf_problem *problem, mf_schedule *schedule) {
    schedule->partition = (mf_partition){
        .rows = mf_min(problem->m, MF_MAX_DOT_ROWS),
        .columns = mf_over(mf_tuning_get()->strip_bytes, schedule->family->size),
        .copy_a = !mf_dots_read_a(problem, schedule),
        .keeps_rows = true,
    };
    mf_plan_few_rows(problem, schedule, MF_DOT_BLOCK);
}

static void scratch(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]) {
    mf_few_rows_scratch(problem, schedule, sizes);
    if (mf_is_complex(schedule->family->factor)) sizes[MF_AREA_A] *= 2;
}

/* Two real rows for each complex one, whose dots with b are the real and the imaginary part. */
static mf_matrix pack_complex_rows(const mf_part *part, const mf_sweep *sweep, bool conjugate_b) {
    const mf_schedule *schedule = part->schedule;
    int64_t rows = part->region.rows;
    mf_matrix a = mf_share_of_a(part, sweep, 0);
    mf_matrix both = mf_room_for_a(part, sweep, 0);
    mf_matrix even = mf_dense_matrix(both.data, 2 * both.row, a.dtype);
    mf_matrix odd = mf_dense_matrix(both.data + both.row, even.row, a.dtype);
    if (!conjugate_b) a.flags ^= MF_CONJUGATE;
    mf_convert(schedule->set, &even, &a, rows, sweep->depth);
    schedule->family->times_i(&odd, &even, rows, sweep->depth);
    if (conjugate_b) mf_flip(&odd, MF_NEGATE, rows, sweep->depth);
    return both;
}

static void run_sweep(const mf_part *part, mf_sweep *sweep) {
    const mf_problem *problem = part->problem;
    const mf_schedule *schedule = part->schedule;
    const mf_region *region = &part->region;
    mf_matrix b = mf_share_of_b(problem, region, sweep->term, sweep->k);
    b.flags |= mf_fetch_of(problem->n, problem->k, b.dtype);
    if (sweep->depth * b.row < mf_tuning_get()->long_column_bytes)
        b.flags &= ~(uint32_t)MF_FETCH_MANY;

    mf_matrix sums = mf_place_for_sums(part, sweep);
    if (mf_is_complex(b.dtype) && schedule->partition.copy_a) {
        mf_matrix a = pack_complex_rows(part, sweep, b.flags & MF_CONJUGATE);
        schedule->dots(&a, &b, &sums, 2 * region->rows, region->columns, 2 * sweep->depth);
    } else {
        mf_matrix a;
        int64_t rows = mf_find_rows(part, sweep, &a);
        schedule->dots(&a, &b, &sums, rows, region->columns, sweep->depth);
    }
    mf_deliver_sums(part, sweep, &sums);
}

const mf_method mf_method_dots = {
    .name = "dots",
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = scratch,
    .sweep = run_sweep,
};
