/* A method is one way to compute a product. It plans a schedule, which may then be run on any
 * addresses. schedule.c has the table of methods, and methods/ a file for each. */
#pragma once

#include "core/problem.h"
#include "cpu/platform/caches.h"
#include "cpu/platform/sets.h"
#include "cpu/product/walker.h"
#include "cpu/threads/team.h"

/* What the driver takes to start on a part, on Zen 5. */
enum { MF_SWEEP_CYCLES = 400 };

/* The plan for small matrices, each of which one thread does whole. */
typedef struct mf_direct {
    bool fetches;  /* the batch is so large that its tiles prefetch a later matrix */
    int64_t b_row; /* of b's copy on the stack, or 0 if b is read in place */
    int64_t paces[MF_UPCOMING];
    mf_cover cover;
} mf_direct;

/* Where the converted copies of a factor's matrices lie. */
typedef struct mf_copies {
    int64_t rows, columns; /* of each */
    int64_t row, next;     /* in bytes; `next` is 0 if one copy serves all */
    enum { MF_APART, MF_BELOW, MF_BESIDE } joined; /* how the factor's own make one matrix */
} mf_copies;

/* The plan for small matrices that are converted to the type of the sums. */
typedef struct mf_widened {
    int64_t count; /* that are taken at once */
    mf_copies a, b;
    bool buffered;   /* their sums wait for the epilogue */
    bool joins_rows; /* which takes them as one tall matrix */
    mf_cover cover;
} mf_widened;

/* The plan for a product that is cut into parts of the result, and blocks of k. */
typedef struct mf_partition {
    int64_t block;         /* the length of k that one sum covers */
    int64_t depth;         /* the length of k that one sweep covers; it divides `block` */
    int64_t rows, columns; /* of the largest part, in whole panels */
    bool copy_a, copy_b;
    bool keep_a;     /* a thread keeps its copy of a, for all of k, for the next part in its rows */
    bool keeps_rows; /* threads do not cut the rows further */
    bool adds_blocks;        /* the kernel adds up the blocks itself */
    bool shares_a, shares_b; /* the threads first make one copy of all of it, together */

    /* mf_cut_into_parts fills in these. */
    int64_t matrix_parts, row_parts, column_parts;
    int64_t grain;        /* parts start at multiples of so many columns: a panel, or less */
    bool by_columns;      /* parts are counted down each column of them, and not along each row */
    int64_t round_blocks; /* if threads share out k: how many blocks are summed at a time */
    int64_t sums_row;     /* the stride of sums in the scratch memory */

    /* The rest is for sweeps of tiles. */
    int register_stages;  /* how many of the first stages the microkernels do */
    int converted_row;    /* the operand of one of those that must be converted first, or 0 */
    bool buffered;        /* the last sums go to the scratch memory, to be finished from there */
    bool narrows;         /* or else the microkernels round them to out's 16 bits */
    bool goes_down;       /* a band's tiles go down a strip of b, and not across it */
    bool aligned_b_stays; /* b needs no copy if it starts at a cache line */
    bool prefetch_a, prefetch_b; /* the next strip of a, and the next block of b */
    /* The operands that are shaped like out, and are so large that the last tiles prefetch them. */
    int wanted_count, wanted[MF_MAX_TILE_WANTED];
    int64_t band; /* the rows that are copied and finished at once */
} mf_partition;

/* The plan for inputs that are rounded to int8. */
typedef struct mf_blocks {
    const mf_block_family *family;
    int64_t input_bytes;   /* of one block of one row */
    int64_t rows, columns; /* of the sums that are finished at once */
    int64_t round_rows;    /* that are rounded at once */
} mf_blocks;

/* The areas of one thread's scratch memory. */
typedef enum mf_area {
    MF_AREA_KEPT, /* which rows of a the thread has kept */
    MF_AREA_B,
    MF_AREA_A,
    MF_AREA_COMPENSATION, /* a row of sums, for an a that its packer shifts */
    MF_AREA_ROW,          /* the converted row of the epilogue */
    MF_AREA_STRIP,        /* sums that wait for the epilogue */
    MF_AREA_GATHERED,     /* an operand of the epilogue, or the sums in its type */
    MF_AREA_CHAIN,        /* sums within a block */
    MF_AREA_TOTAL,        /* sums of the earlier blocks */
    MF_AREA_COUNT,
} mf_area;

typedef struct mf_schedule {
    const struct mf_method *method;
    const mf_kernel_set *set;
    const mf_family *family;
    mf_dot_kernel *dots; /* NULL unless the sums are dot products */
    int threads, tasks_per_thread;
    bool is_brief;       /* it does not repay waking a thread */
    bool forbids_phases; /* since it runs in one job with other products */
    bool one_call;       /* one call of a microkernel, from direct.cover, does it all */
    int64_t areas[MF_AREA_COUNT], scratch_bytes; /* where each starts, and where they end */
    union {
        mf_direct direct;
        mf_widened widened;
        mf_partition partition;
        mf_blocks blocks;
        int64_t lanes; /* for `across`: the matrices that are taken at once */
    };
} mf_schedule;

/* An order of summation, as docs/numerics.md describes them. It returns whether it takes a problem.
 * If it does, it may transpose that, and change the schedule's kernels. This is the one choice that
 * changes a result's bits, so it never looks at threads, caches or addresses. */
typedef bool mf_order(mf_problem *problem, mf_schedule *schedule, bool reproducible);

mf_order mf_sum_in_chains; /* in chains.c; it takes any problem */
mf_order mf_sum_in_lanes;  /* in methods/dots.c; it sets the schedule's dots */
mf_order mf_sum_across;    /* in methods/across.c */
mf_order mf_sum_widened;   /* in methods/widened.c; they are chains too */
mf_order mf_sum_split;     /* in methods/split.c */
mf_order mf_sum_in_blocks; /* in methods/blocks.c */
mf_order mf_sum_by_scales; /* in methods/scaled.c */
mf_order mf_sum_in_i64;    /* in methods/long_sums.c */

/* mf_team_size, but for one thread a core at most if their speeds differ. Tasks are dealt by speed,
 * which would mean nothing to threads that took turns on the cores. */
MF_INLINE int mf_product_threads(const mf_context *context, double cycles) {
    const mf_topology *topology = &mf_machine_get()->topology;
    int threads = mf_team_size(context, cycles);
    return threads > 1 && topology->kind_count > 1 ? (int)mf_min(threads, topology->cores)
                                                   : threads;
}

/* mf_team_run, on a schedule's threads. */
static inline void mf_run_tasks(const mf_context *context, const mf_schedule *schedule,
                                int64_t count, mf_task *task, void *argument) {
    mf_team_run_job(&context->executor, schedule->threads, count, task, argument,
                    schedule->is_brief);
}

MF_INLINE bool mf_is_row_major(const mf_problem *problem, int64_t size) {
    const mf_operand *operands = problem->operands;
    return operands[MF_A].column == size && operands[MF_B].column == size &&
           operands[MF_OUT].column == size;
}

typedef struct mf_division {
    int64_t tasks;         /* 0 if the threads are to work in phases */
    int64_t scratch_bytes; /* of each thread */
} mf_division;

/* A product of single matrices as tasks that need nothing from each other, so that a job can hold
 * several. A task `resumes` if its scratch memory is as another of the same product left it. */
typedef struct mf_tasks {
    mf_division (*divide)(const mf_problem *problem, const mf_schedule *schedule);
    void (*run)(const mf_problem *problem, const mf_schedule *schedule, char *const data[],
                char *scratch, int64_t index, bool resumes);
    /* For a product that has no tasks. `scratch` is that of all its threads. */
    void (*run_alone)(const mf_context *context, const mf_problem *problem,
                      const mf_schedule *schedule, char *const data[], char *scratch);
} mf_tasks;

struct mf_part;
struct mf_sweep;

typedef struct mf_method {
    const char *name;
    /* NULL if it accepts all that its order takes. Methods of one order give the same bits, so this
     * may look at the caches. */
    bool (*accepts)(const mf_problem *problem, const mf_schedule *schedule);
    bool whole_matrices; /* threads cannot share one */
    /* Roughly how long it takes on one core; NULL if that is as long as tiles take. */
    double (*cycles)(const mf_problem *problem, const mf_schedule *schedule);
    void (*plan)(const mf_problem *problem, mf_schedule *schedule); /* for its threads; or NULL */
    /* Out must not overlap an input, unless it is an epilogue's operand element for element. */
    mf_status (*run)(const mf_context *context, const mf_problem *problem,
                     const mf_schedule *schedule, char *const data[]);
    const mf_tasks *tasks; /* NULL if it takes whole matrices, or only integers */

    /* For a method whose plan is a partition, and whose run is mf_run_parts: the sizes of the areas
     * that it needs, apart from those that the driver does, and its work along a stretch of k. */
    void (*scratch)(const mf_problem *problem, const mf_schedule *schedule, int64_t sizes[]);
    void (*sweep)(const struct mf_part *part, struct mf_sweep *sweep);
} mf_method;
