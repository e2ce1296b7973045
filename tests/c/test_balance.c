/* Counts the work and the packing that products give to each thread of made-up large machines. The
 * driver runs as ever, but each member does just the tasks that it starts with, and the kernels and
 * packers do nothing. */
#include "cpu/product/batch.h"
#include "cpu/product/driver.h"
#include "cpu/threads/seating.h"
#include "cpu/weights/format.h"
#include "ops/run.h"
#include "support/testing.h"
#include "support/topologies.h"

#include <sys/mman.h>

typedef struct product {
    mf_dtype dtype;
    int batch, m, n, k;
    enum { NN, NT, TN, PACKED } layout;
} product;

/* The benchmark suite, without its single small products and its batch of 96 rows. On the hybrid
 * desktop, whole matrices of that one cannot be shared out better than 1.16. */
static const product suite[] = {
    {MF_F32, 1, 256, 256, 256, NN},       {MF_F32, 1, 1024, 1024, 1024, NN},
    {MF_F32, 1, 2048, 2048, 2048, NN},    {MF_F32, 1, 777, 333, 555, NT},
    {MF_F64, 1, 512, 512, 512, NN},       {MF_F64, 1, 1500, 1500, 1500, NN},
    {MF_BF16, 1, 1024, 1024, 1024, NN},   {MF_F16, 1, 512, 512, 512, NT},
    {MF_I8, 1, 1024, 1024, 1024, NT},     {MF_F32, 1, 32, 1536, 384, PACKED},
    {MF_F32, 1, 128, 2304, 768, PACKED},  {MF_F32, 1, 128, 3072, 768, PACKED},
    {MF_F32, 1, 128, 768, 3072, PACKED},  {MF_F32, 1, 197, 768, 768, NT},
    {MF_F32, 1, 1024, 1536, 384, NT},     {MF_F32, 1, 2048, 64, 64, NT},
    {MF_BF16, 1, 128, 3072, 768, PACKED}, {MF_BF16, 1, 512, 768, 3072, PACKED},
    {MF_BF16, 1, 197, 768, 768, NT},      {MF_I8, 1, 128, 3072, 768, PACKED},
    {MF_F32, 1, 1, 3072, 768, NT},        {MF_F32, 1, 1, 4096, 4096, PACKED},
    {MF_F32, 1, 4, 3072, 768, NT},        {MF_F32, 1, 16, 2048, 2048, PACKED},
    {MF_BF16, 1, 1, 4096, 4096, NT},      {MF_BF16, 1, 8, 4096, 4096, PACKED},
    {MF_F16, 1, 1, 2048, 2048, NT},       {MF_I8, 1, 1, 4096, 4096, PACKED},
    {MF_I8, 1, 16, 4096, 4096, NT},       {MF_F32, 48, 128, 128, 64, NT},
    {MF_F32, 48, 128, 64, 128, NN},       {MF_F32, 12, 197, 197, 64, NT},
    {MF_BF16, 48, 128, 128, 64, NT},      {MF_F32, 1024, 32, 32, 32, NN},
    {MF_F32, 4096, 8, 8, 8, NN},          {MF_F32, 16384, 4, 4, 4, NN},
    {MF_F64, 10000, 3, 3, 3, NN},         {MF_F64, 1000, 23, 23, 23, NN},
};

static const int thread_counts[] = {16, 64, 128};

static struct {
    int repaid;                  /* the threads that the product has work for */
    int members, member;         /* in the team that computes, and the one that is at work */
    int speeds[MF_MAX_THREADS];  /* of their cores */
    double work[MF_MAX_THREADS]; /* in multiply-adds */
    double packed_bytes, scratch_bytes;
    void (*sweep)(const mf_part *part, mf_sweep *sweep); /* the method's own, if it is to run */
} tally;

/* Other jobs pack a weight ahead, of which only the header is ever read. */
static bool is_counting;

static void count_sweep(const mf_part *part, mf_sweep *sweep) {
    tally.work[tally.member] += (double)(part->region.rows * part->region.columns * sweep->depth);
    if (tally.sweep) tally.sweep(part, sweep);
}

static void count_matrices(const mf_problem *problem, const mf_schedule *schedule, char *origins[],
                           int64_t count) {
    (void)schedule, (void)origins;
    tally.work[tally.member] += (double)(count * problem->m * problem->n * problem->k);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__typeof__(mf_team_run_job) __wrap_mf_team_run_job;
__typeof__(mf_run_batch) __real_mf_run_batch, __wrap_mf_run_batch;
__typeof__(mf_pack_rows) __wrap_mf_pack_rows;
__typeof__(mf_pack_panels) __wrap_mf_pack_panels;

void __wrap_mf_team_run_job(const mf_executor *executor, int size, int64_t count, mf_task *task,
                            void *argument, bool is_brief) {
    (void)executor, (void)is_brief;
    if (!is_counting) return;
    const mf_topology *topology = &mf_machine_get()->topology;
    mf_seating seating = mf_seat_team(topology, (int)mf_min(size, count));
    mf_deal deal = mf_deal_tasks(&seating, count);
    tally.members = seating.size;
    tally.member = 0;
    int64_t index = 0;
    for (int kind = 0; kind < topology->kind_count; kind++) {
        for (int seat = 0; seat < seating.seats[kind]; seat++, tally.member++) {
            tally.speeds[tally.member] = topology->speeds[kind];
            for (int64_t left = deal.each[kind] + (seat < deal.extra[kind]); left; left--)
                task(argument, index++, tally.member);
        }
    }
    assert_int_equal(index, count);
}

void __wrap_mf_run_batch(const mf_context *context, const mf_problem *problem,
                         const mf_schedule *schedule, char *const data[], mf_batch_run *run) {
    (void)run;
    __real_mf_run_batch(context, problem, schedule, data, count_matrices);
}

void __wrap_mf_pack_rows(const mf_kernel_set *set, const mf_family *family, const mf_matrix *to,
                         const mf_matrix *from, int64_t rows, int64_t depth) {
    (void)set, (void)to, (void)from;
    tally.packed_bytes += (double)(rows * mf_steps(family, depth) * family->word);
}

void __wrap_mf_pack_panels(const mf_kernel_set *set, const mf_family *family, char *to,
                           int64_t panel_bytes, const mf_matrix *from, int64_t depth,
                           int64_t columns) {
    (void)set, (void)to, (void)panel_bytes, (void)from;
    tally.packed_bytes += (double)(columns * mf_steps(family, depth) * family->size);
}
// NOLINTEND(bugprone-reserved-identifier)

static void skip_plain(const mf_tile_run *run, const char *a, const char *b, char *c) {
    (void)run, (void)a, (void)b, (void)c;
}

static void skip_full(const mf_tile_run *run, const char *a, const char *b, char *c,
                      mf_tile_extras *extras) {
    (void)run, (void)a, (void)b, (void)c, (void)extras;
}

static mf_family idle_family(const mf_family *real) {
    static mf_microkernel kernels[MF_MAX_TILE_VECTORS][MF_MAX_TILE_ROWS];
    for (int i = 0; i < MF_MAX_TILE_VECTORS; i++)
        for (int j = 0; j < MF_MAX_TILE_ROWS; j++)
            kernels[i][j] = (mf_microkernel){.plain = skip_plain, .full = skip_full};
    mf_family idle = *real;
    idle.microkernels = kernels;
    idle.unflushed = NULL;
    return idle;
}

/* Addresses for a, b, out, a packed b and the scratch memory. Hardly any is touched. */
enum { AREA_BYTES = 1 << 28, AREAS = 12 };
static char *areas;

static void *lend(void *user, size_t bytes, size_t alignment) {
    (void)alignment;
    tally.scratch_bytes = (double)bytes;
    return bytes <= (size_t)(areas + (size_t)AREAS * AREA_BYTES - (char *)user) ? user : NULL;
}

static void take_back(void *user, void *memory) { (void)user, (void)memory; }

static mf_allocator allocator_from(size_t area) {
    return (mf_allocator){lend, take_back, areas + area * AREA_BYTES};
}

static mf_tensor matrices(size_t area, mf_dtype dtype, int count, int rows, int columns,
                          bool by_columns) {
    char *data = areas + area * AREA_BYTES;
    if (!by_columns) return mf_wrap(data, dtype, MF_SHAPE(count, rows, columns));
    mf_tensor stored = mf_wrap(data, dtype, MF_SHAPE(count, columns, rows));
    return mf_transpose(&stored, 1, 2);
}

static mf_tensor right_factor(const product *p, mf_isa isa) {
    if (p->layout != PACKED) return matrices(1, p->dtype, p->batch, p->k, p->n, p->layout == NT);
    mf_tensor weight = mf_wrap(areas + AREA_BYTES, p->dtype, MF_SHAPE(p->n, p->k));
    mf_tensor packed = {0};
    assert_ok(
        mf_pack(&(mf_context){1, isa, .allocator = allocator_from(3)}, &packed, &weight, NULL));
    return mf_transpose(&packed, 0, 1);
}

/* Each made-up machine, with the tuning of each maker's cores in turn. */
enum { TUNINGS = 3, MACHINES = TOPOLOGY_COUNT * TUNINGS };

static void move_to(int index) {
    static const uint32_t zen_families[TUNINGS] = {0, 0x17, 0x1a};
    static mf_machine machine;
    made_up_machine(index % TOPOLOGY_COUNT, &machine);
    machine.tuning = mf_find_tuning("AuthenticAMD", zen_families[index / TOPOLOGY_COUNT % TUNINGS]);
    if (!machine.tuning.fast_bf16) machine.features &= ~(uint32_t)MF_FEATURE_FAST_BF16;
    if (index % TOPOLOGY_COUNT == TOPOLOGY_CONTAINER) { /* whose caches are this processor's */
        machine.l1_bytes = 32 << 10;
        machine.l2_bytes = 512 << 10;
    }
    mf_machine_known = &machine;
}

static void count(const product *p, const mf_tensor *b, int threads, mf_isa isa, bool packs) {
    static const mf_operator op = MF_GENERAL_PRODUCT("product");
    mf_dtype result = p->dtype == MF_I8 ? MF_I32 : p->dtype == MF_F64 ? MF_F64 : MF_F32;
    mf_tensor a = matrices(0, p->dtype, p->batch, p->m, p->k, p->layout == TN);
    mf_tensor out = matrices(2, result, p->batch, p->m, p->n, false);
    mf_context context = {threads, isa, .allocator = allocator_from(4)};
    mf_call call;
    mf_schedule schedule;
    assert_ok(mf_describe_product(&op, &out, &a, b, &(mf_product_options){0}, &call));
    mf_problem copy = call.problem;
    int repaid = mf_product_threads(&context, mf_choose_method(&context, &copy, &schedule));
    mf_cpu_schedule(&context, &call.problem, &schedule);

    mf_method method = *schedule.method;
    mf_family family = idle_family(schedule.family);
    tally = (__typeof__(tally)){repaid, 1, .speeds = {MF_FULL_SPEED},
                                .sweep = packs ? method.sweep : NULL};
    if (method.sweep) method.sweep = count_sweep;
    schedule.method = &method;
    schedule.family = &family;
    is_counting = true;
    assert_ok(mf_cpu_run(&context, &call.problem, &schedule, call.data));
    is_counting = false;
}

/* The busiest member's work over its speed, as a multiple of all the work over all the speeds. */
static double imbalance(const product *p) {
    double work = 0;
    double speed = 0;
    double longest = 0;
    for (int i = 0; i < tally.members; i++) {
        work += tally.work[i];
        speed += tally.speeds[i];
        if (tally.work[i] > longest * tally.speeds[i]) longest = tally.work[i] / tally.speeds[i];
    }
    assert_true(work == (double)p->batch * p->m * p->n * p->k);
    return longest * speed / work;
}

/* The widest set and AVX2, whose panels differ. */
static const mf_isa caps[] = {MF_ISA_BEST, MF_ISA_AVX2};

static void test_the_busiest_thread_is_near_the_mean(void **state) {
    (void)state;
    int wrong = 0;
    for (int i = 0; i < MF_COUNT(suite) * MF_COUNT(caps); i++) {
        const product *p = &suite[i / MF_COUNT(caps)];
        mf_isa isa = caps[i % MF_COUNT(caps)];
        mf_tensor b;
        for (int j = 0; j < MACHINES * MF_COUNT(thread_counts); j++) {
            int threads = thread_counts[j / MACHINES];
            move_to(j);
            if (j % TOPOLOGY_COUNT == 0) b = right_factor(p, isa); /* for this tuning's family */
            count(p, &b, threads, isa, false);
            /* Few panels, or slow cores, may leave many of those out, but a third must work. */
            if (imbalance(p) <= 1.15 && 3L * tally.members >= mf_min(tally.repaid, 64)) continue;
            print_message("%d x %d x %d x %d, isa %d, on %d of %d threads of %s: %.2f\n", p->batch,
                          p->m, p->n, p->k, isa, tally.members, threads,
                          topology_name(j % TOPOLOGY_COUNT), imbalance(p));
            wrong++;
        }
    }
    assert_int_equal(wrong, 0);
}

static void test_4096_cubed_takes_all_threads_and_packs_little(void **state) {
    (void)state;
    enum { SIDE = 4096 };
    static const product cubes[] = {
        {MF_F32, 1, SIDE, SIDE, SIDE, TN}, {MF_F32, 1, SIDE, SIDE, SIDE, NN},
        {MF_F64, 1, SIDE, SIDE, SIDE, NT}, {MF_BF16, 1, SIDE, SIDE, SIDE, NT},
        {MF_F16, 1, SIDE, SIDE, SIDE, NN}, {MF_I8, 1, SIDE, SIDE, SIDE, NT},
    };
    for (int i = 0; i < (INSTRUMENTED || EMULATED ? 1 : MF_COUNT(cubes)); i++) {
        const product *p = &cubes[i];
        mf_tensor b = right_factor(p, MF_ISA_BEST);
        double operand_bytes = 2.0 * SIDE * SIDE * (double)mf_dtype_size(p->dtype);
        for (int j = 0; j < MACHINES * MF_COUNT(thread_counts); j++) {
            int threads = thread_counts[j / MACHINES];
            move_to(j);
            count(p, &b, threads, MF_ISA_BEST, true);
            note("type %d on %d of %d threads of %s: %.2f, and packs %.2f times\n", p->dtype,
                 tally.members, threads, topology_name(j % TOPOLOGY_COUNT), imbalance(p),
                 tally.packed_bytes / operand_bytes);
            assert_true(tally.members >=
                        0.9 * (j % TOPOLOGY_COUNT == TOPOLOGY_HYBRID ? 16 : threads));
            assert_true(imbalance(p) <= 1.15);
            assert_true(tally.packed_bytes >= operand_bytes / 2);
            assert_true(tally.packed_bytes <= 4 * operand_bytes);
            assert_true(tally.scratch_bytes < tally.members * 16.0 * (1 << 20));
            clear_notes();
        }
    }
}

int main(void) {
    prepare_tests();
    areas = mmap(NULL, (size_t)AREAS * AREA_BYTES, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (areas == MAP_FAILED) return 1;
    const struct CMUnitTest tests[] = {
        TEST(test_the_busiest_thread_is_near_the_mean),
        TEST(test_4096_cubed_takes_all_threads_and_packs_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
