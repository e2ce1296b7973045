/* Cuts a product into parts for the caches and the threads. No choice here changes a sum. */
#include "cpu/product/driver.h"
#include "cpu/threads/seating.h"

#include <math.h>

/* These weigh one grid against another. They are judged, and have not been timed on many cores. */
enum { LATENESS = 64 }; /* a late thread costs a quarter of a task, in 256ths */
/* Threads that wait for more than this much of the time are lost to other callers. */
static const double MOST_IDLE = 0.125;
static const double IDLE_PENALTY = 1.25;

typedef struct grid {
    int64_t down, across; /* parts */
    int64_t grain;        /* columns that stay together */
    int threads;
    double time; /* of the busiest, counted in elements of the result */
    bool idles;
} grid;

static int64_t most_row_parts(const mf_problem *problem, const mf_partition *partition) {
    return partition->keeps_rows ? partition->row_parts
                                 : mf_max(problem->m / MF_MAX_TILE_ROWS, partition->row_parts);
}

/* The most columns that so many consecutive parts have between them. */
static int64_t columns_in(const mf_problem *problem, const mf_schedule *schedule, grid cut,
                          int64_t parts) {
    int64_t grains = mf_divide_up(problem->n, cut.grain);
    int64_t widest = mf_min(mf_divide_up(grains, cut.across) * cut.grain, problem->n);
    if (schedule->partition.by_columns) return parts * widest;
    return parts / cut.across * problem->n + mf_min(parts % cut.across * widest, problem->n);
}

/* Returns the grid with its time. */
static grid timed(const mf_problem *problem, const mf_schedule *schedule, const mf_seating *seating,
                  grid cut) {
    const mf_tuning *tuning = mf_tuning_get();
    const mf_partition *partition = &schedule->partition;
    int64_t tasks = problem->matrices * cut.down * cut.across;
    int64_t rows = mf_divide_up(problem->m, cut.down);
    int64_t steps = mf_clamp(mf_steps(schedule->family, problem->k), 1, MF_CHAIN_BLOCK);
    /* Narrow parts read a again and short ones read b again. With a short k, writes count most, and
     * those want long rows. */
    int64_t reading_rows = rows < tuning->short_k_rows * steps ? tuning->reading_rows : 0;
    /* A cycle is two vectors of multiply-adds. */
    int64_t start = (int64_t)MF_SWEEP_CYCLES * 2 * schedule->family->lanes / steps;

    mf_deal deal = mf_deal_tasks(seating, tasks);
    double time = 0;
    double busiest = 0; /* in arithmetic alone */
    int64_t speed = 0;  /* of all that have a task */
    for (int kind = 0; kind < seating->topology->kind_count; kind++) {
        int64_t working = deal.each[kind] ? seating->seats[kind] : deal.extra[kind];
        if (!working) continue;
        int64_t parts = deal.each[kind] + (deal.extra[kind] > 0);
        double columns = (double)columns_in(problem, schedule, cut, parts);
        double work =
            (double)(rows + reading_rows) * (columns + (double)(parts * tuning->reading_columns)) +
            (double)(parts * start);
        time = fmax(time, work * mf_slowness(seating, kind));
        busiest = fmax(busiest, (double)rows * columns * mf_slowness(seating, kind));
        speed += working * seating->topology->speeds[kind];
    }

    /* Threads with too few tasks to help each other wait for any that is late. Short sweeps need
     * long rows more than they need help. */
    int64_t each = tasks / seating->size;
    int64_t lateness = LATENESS / mf_max(each, 1);
    if (each < schedule->tasks_per_thread && schedule->tasks_per_thread > 1 &&
        partition->depth == partition->block)
        time *= (double)(256 + lateness) / 256;
    double all = (double)problem->matrices * (double)problem->m * (double)problem->n;
    cut.idles = busiest * (double)speed > (1 + MOST_IDLE) * all * MF_FULL_SPEED * MF_FULL_SPEED;
    cut.time = cut.idles ? IDLE_PENALTY * time : time;
    return cut;
}

/* Parts may be half a panel wide, if that is a cache line and b is not in panels already. */
static int64_t least_grain(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    if (mf_has_panels(problem) || schedule->partition.adds_blocks) return family->panel;
    return mf_max(family->panel / 2, MF_CACHE_LINE / family->size);
}

/* The next narrower parts: a grain less, or else one grain that is a vector less. Returns false if
 * there are none. */
static bool narrow(const mf_problem *problem, const mf_schedule *schedule, grid *cut) {
    int64_t grains = mf_divide_up(mf_divide_up(problem->n, cut->grain), cut->across) - 1;
    int64_t grain = grains ? cut->grain : cut->grain - schedule->family->lanes;
    if (!grains && grain < least_grain(problem, schedule)) return false;
    cut->grain = grain;
    cut->across = (problem->n - 1) / (grain * mf_max(grains, 1)) + 1;
    return true;
}

/* Tries each width of part, with the heights that give the threads a whole number of tasks each. */
static void try_grids(const mf_problem *problem, const mf_schedule *schedule,
                      const mf_seating *seating, grid *best) {
    const mf_partition *partition = &schedule->partition;
    grid cut = {partition->row_parts, partition->column_parts, partition->grain,
                .threads = seating->size};
    int64_t strips = problem->matrices * partition->row_parts;
    int64_t fewest = mf_divide_up(strips * cut.across, cut.threads);
    int64_t most = fewest + 2 * (int64_t)(mf_is_mixed(seating) ? MF_TASKS_PER_THREAD
                                                               : schedule->tasks_per_thread);
    while (strips * cut.across <= most * cut.threads) {
        cut.down = 0;
        for (int64_t each = fewest; each <= most; each++) {
            int64_t down = mf_clamp(each * cut.threads / (problem->matrices * cut.across),
                                    partition->row_parts, most_row_parts(problem, partition));
            if (down == cut.down) continue;
            cut.down = down;
            cut = timed(problem, schedule, seating, cut);
            if (cut.time < best->time) *best = cut;
        }
        if (!narrow(problem, schedule, &cut)) return;
    }
}

static void cut_for_threads(const mf_problem *problem, mf_schedule *schedule) {
    mf_partition *partition = &schedule->partition;
    const mf_topology *topology = &mf_machine_get()->topology;
    /* Each last cache then holds its own share of the larger factor. */
    partition->by_columns =
        topology->last_caches > 1 && problem->n >= problem->m && !partition->keep_a;
    if (problem->matrices * partition->row_parts * partition->column_parts >=
        (int64_t)MF_AMPLE_TASKS * schedule->threads)
        return;

    /* If slow cores hold up the fast ones, fewer of them are tried. */
    grid best = {partition->row_parts, partition->column_parts, partition->grain, schedule->threads,
                 .time = INFINITY};
    mf_seating seating = mf_seat_team(topology, schedule->threads);
    try_grids(problem, schedule, &seating, &best);
    for (int slow = seating.size - seating.seats[0]; slow > 0 && best.idles;) {
        slow = slow * 2 / 3;
        seating = mf_seat_team(topology, seating.seats[0] + slow);
        try_grids(problem, schedule, &seating, &best);
    }
    partition->row_parts = best.down;
    partition->column_parts = best.across;
    partition->grain = best.grain;
    seating = mf_seat_team(topology, best.threads);
    schedule->threads = mf_fewest_members(&seating, problem->matrices * best.down * best.across);
}

/* A small result with a long k has too few parts, so there the threads share out the blocks. */
static bool splits_k(const mf_problem *problem, const mf_schedule *schedule) {
    const mf_partition *partition = &schedule->partition;
    if (schedule->threads == 1 || schedule->forbids_phases || partition->adds_blocks ||
        partition->row_parts > 1 ||
        problem->m * problem->n > mf_tuning_get()->split_k_bytes / schedule->family->size)
        return false;
    int64_t enough = (int64_t)schedule->threads * MF_TASKS_PER_THREAD;
    int64_t blocks = mf_block_count(problem, partition);
    if (problem->matrices * partition->column_parts >= enough) return false;
    if (problem->matrices > 1) return blocks >= enough; /* since each takes a phase */
    int64_t most_parts =
        most_row_parts(problem, partition) * mf_panel_count(schedule->family, problem->n);
    return blocks >= mf_clamp(2 * most_parts, (int64_t)2 * MF_TASKS_PER_THREAD, enough);
}

void mf_cut_into_parts(const mf_problem *problem, mf_schedule *schedule) {
    const mf_family *family = schedule->family;
    mf_partition *partition = &schedule->partition;
    partition->row_parts = mf_max(mf_divide_up(problem->m, partition->rows), 1);
    partition->column_parts = mf_max(mf_divide_up(problem->n, partition->columns), 1);
    partition->grain = family->panel;
    if (splits_k(problem, schedule)) {
        partition->keep_a = false;
        int64_t fit = schedule->threads * mf_tuning_get()->round_bytes /
                      (problem->m * problem->n * family->size);
        partition->round_blocks = mf_min(mf_block_count(problem, partition), fit);
    } else if (schedule->threads > 1) {
        cut_for_threads(problem, schedule);
    }
    bool whole = partition->row_parts == 1 && partition->column_parts == 1;
    int64_t threads = schedule->threads;
    int64_t runs = threads == 1 ? 1 : 4 * threads * schedule->tasks_per_thread;
    partition->matrix_parts = whole ? mf_min(problem->matrices, runs) : problem->matrices;

    partition->rows = mf_part_start(problem->m, partition->row_parts, 1);
    partition->columns =
        mf_divide_up(mf_panel_count(family, problem->n), partition->column_parts) * family->panel;
    partition->sums_row = partition->columns * family->size;
}

void mf_lay_out_scratch(const mf_problem *problem, mf_schedule *schedule) {
    const mf_partition *partition = &schedule->partition;
    int64_t sizes[MF_AREA_COUNT] = {[MF_AREA_KEPT] = partition->keep_a ? sizeof(int64_t) : 0};
    schedule->method->scratch(problem, schedule, sizes);
    if (problem->operand_count > MF_FIRST_EXTRA || problem->math != schedule->family->sum)
        sizes[MF_AREA_GATHERED] = sizes[MF_AREA_STRIP];
    if (mf_block_count(problem, partition) > 1 && !partition->adds_blocks)
        sizes[MF_AREA_TOTAL] = partition->rows * partition->sums_row;
    schedule->scratch_bytes = 0;
    for (int area = 0; area < MF_AREA_COUNT; area++) {
        schedule->areas[area] = schedule->scratch_bytes;
        schedule->scratch_bytes += (sizes[area] + MF_CACHE_LINE - 1) & -MF_CACHE_LINE;
    }
}
