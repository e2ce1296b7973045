/* A few rows against a weight that is stored by output. Vectors run along k, so the weight is read
 * once, where it lies. */
#include "cpu/product/methods/dots.h"

#include "cpu/product/few_rows.h"

/* A real tile of one element is quicker to start, but has one chain. */
enum { LONE_DOT_DEPTH = 16 };

/* Dots need at least so many elements of k for each of their few rows. */
enum { LEAST_DEPTH = 4 };

/* The rows that a weight is taken to meet, when its layout is chosen. */
enum { USUAL_ROWS = 64 };

/* A product as dots see it: a few lines along k meet many, which are contiguous. */
typedef struct dot_shape {
    int64_t few, many, k;
    mf_dtype dtype; /* of the few */
    enum { FEW_ALONG_K, FEW_ACROSS_K, FEW_PACKED } layout;
    bool few_are_rows;
} dot_shape;

/* The two times below are in eighths of a cycle, so a vector of multiply-adds takes 4. The other
 * numbers are fitted to 3,000 random thin products on Zen 5, with AVX-512 and with AVX2. */

/* Dots pay for a sum across lanes at each result, and for transposing the few. */
static int64_t time_of_dots(const mf_family *family, dot_shape shape) {
    int64_t steps = mf_steps(family, shape.k);
    int parts = family->size / family->word;
    int64_t results = shape.many * (shape.few * parts + (shape.dtype == family->shifted));
    int64_t time = 800 + results * (4 * mf_vector_count(family, mf_over(steps, parts)) + 22);
    if (shape.layout != FEW_ACROSS_K) return time;
    return time + 1400 + shape.few * parts * steps * (shape.dtype == MF_F32 ? 2 : 4);
}

/* Tiles pay for converting the many, and for transposing b or else leaving lanes idle. */
static int64_t time_of_tiles(const mf_family *family, dot_shape shape) {
    int64_t steps = mf_steps(family, shape.k);
    int64_t time = mf_types[shape.dtype].size < family->word ? 1200 + 16 * shape.many : 0;
    if (shape.few_are_rows)
        return time + mf_vector_count(family, shape.many) *
                          (4 * shape.few * steps + 26 * mf_round_up(steps, family->lanes));
    int64_t vectors = mf_vector_count(family, shape.few);
    /* Fewer than 6 rows wait on their chains, and a tile of one vector on its loads. */
    time += mf_max(shape.many, 6) * steps * (4 * vectors + (vectors == 1));
    if (family->times_i) return time + 1200 + 24 * steps * vectors; /* b is always packed */
    return time + (shape.layout == FEW_ALONG_K ? 8 * steps * vectors : 0);
}

static bool dots_repay(const mf_family *family, dot_shape shape) {
    if (shape.few > MF_MAX_DOT_ROWS || shape.k < LEAST_DEPTH * shape.few) return false;
    /* Larger sizes would not change the answer, and could overflow. */
    shape.many = mf_min(shape.many, 1 << 16);
    shape.k = mf_min(shape.k, 1 << 16);
    return time_of_dots(family, shape) < time_of_tiles(family, shape);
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

/* Whether dots can take `rows` rows against b's columns. */
static bool allows_dots(int64_t rows, int64_t columns, const mf_operand *b, int64_t b_step) {
    return b_step == mf_types[b->dtype].size && b->dtype != MF_U16 && !(b->flags & MF_NEGATE) &&
           rows <= mf_min(columns, MF_MAX_DOT_ROWS);
}

/* Whether the many rows of a, as they lie, meet columns that fill the vectors of tiles. Those
 * need no sums across lanes, and are twice as fast on Ice Lake if the rows are not aligned. */
static bool suits_tall_tiles(const mf_problem *problem, const mf_family *family) {
    return problem->operands[problem->left].dtype == family->sum && problem->n >= family->lanes &&
           fills_vectors(family, problem->n) && problem->m >= 4 * problem->n;
}

static MF_NOINLINE bool take_either_way(mf_problem *problem, mf_schedule *schedule) {
    const mf_operand *a = &problem->operands[problem->left];
    const mf_operand *b = &problem->operands[problem->right];
    bool straight = allows_dots(problem->m, problem->n, b, b->row);
    bool turns = !straight && allows_dots(problem->n, problem->m, a, a->column);
    const mf_family *family = mf_find_family(schedule->set, (turns ? a : b)->dtype, true);
    mf_dtype dtype = (turns ? b : a)->dtype;
    bool along_k = (turns ? b->row : a->column) == mf_types[dtype].size;
    dot_shape shape = {.few = mf_min(problem->m, problem->n),
                       .many = mf_max(problem->m, problem->n),
                       .k = problem->k,
                       .dtype = dtype,
                       .layout = along_k ? FEW_ALONG_K : FEW_ACROSS_K,
                       .few_are_rows = straight && problem->m < problem->n};
    /* A weight that is packed for dots takes them with any rows, so each row has the same bits. */
    if (!problem->packed.isa && (!(straight || turns) || !dots_repay(family, shape) ||
                                 (turns && suits_tall_tiles(problem, schedule->family))))
        return false;
    if (turns) mf_transpose_problem(problem);
    schedule->family = family;
    schedule->dots = family->dots;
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
    bool may_repay = problem->k / LEAST_DEPTH >= mf_min(problem->m, problem->n);
    return (may_repay || problem->packed.isa) && take_either_way(problem, schedule);
}

/* A few columns would leave most lanes of a tile idle. They stay contiguous along k, for dots,
 * which reproducible mode does not have. */
bool mf_wants_panels(const mf_context *context, const mf_packed *header) {
    const mf_family *family = mf_family_of_packed(mf_cpu_kernel_set(context, header->isa), header);
    dot_shape shape = {header->n, USUAL_ROWS, header->k, header->dtype, FEW_PACKED, false};
    return context->reproducible || header->format || mf_is_complex(header->dtype) ||
           header->dtype == MF_U16 || !header->n || !dots_repay(family, shape) ||
           fills_vectors(family, header->n);
}

/* A sum across lanes takes about 3 cycles, and a vector of either factor 2. */
double mf_dot_cycles(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    int parts = family->size / family->word;
    double m = (double)problem->m * parts;
    double n = (double)problem->n;
    double vectors = (double)mf_vector_count(family, mf_over(mf_steps(family, problem->k), parts));
    return (double)problem->matrices * (double)problem->terms *
           (m * n * (0.5 * vectors + 3) + 2 * (m + n) * vectors);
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
    .cycles = mf_dot_cycles,
    .plan = plan,
    .run = mf_run_parts,
    .tasks = &mf_parts_as_tasks,
    .scratch = scratch,
    .sweep = run_sweep,
};
