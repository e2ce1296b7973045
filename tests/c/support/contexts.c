#include "contexts.h"

#include "mirror.h"
#include "random.h"
#include "testing.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct job {
    pthread_t thread;
    void (*task)(void *argument, int index);
    void *argument;
    int index;
} job;

static _Atomic int64_t uses;

const mirror *active_mirror;

static mf_info info_of(mf_isa isa) {
    mf_info info = {0};
    assert_ok(mf_get_info(&(mf_context){.isa = isa}, &info));
    return info;
}

static bool is_model(mf_isa isa) { return strstr(info_of(isa).kernels, "model") != NULL; }

bool is_model_build(void) { return is_model(MF_ISA_AVX512); }

set_list available_sets(void) {
    set_list sets = {0};
    for (mf_isa isa = MF_ISA_PORTABLE; isa <= MF_ISA_NEON; isa++)
        if (info_of(isa).isa == isa) sets.isas[sets.count++] = isa;
    assert_true(sets.count > 0);
    return sets;
}

set_list sets_under_test(void) {
    if (active_mirror) return (set_list){1, {MF_ISA_BEST}};
    return is_model_build() ? (set_list){1, {MF_ISA_AVX512}} : available_sets();
}

set_list byte_sets_under_test(void) {
    set_list sets = sets_under_test();
    if (is_model_build() && info_of(MF_ISA_AVX2).isa == MF_ISA_AVX2)
        sets.isas[sets.count++] = MF_ISA_AVX2;
    return sets;
}

void print_sets(void) {
    static const char *const names[] = {[MF_ISA_PORTABLE] = "portable",
                                        [MF_ISA_AVX2] = "avx2",
                                        [MF_ISA_AVX512] = "avx512",
                                        [MF_ISA_NEON] = "neon"};
    set_list sets = sets_under_test();
    for (mf_isa isa = MF_ISA_PORTABLE; isa <= MF_ISA_NEON; isa++) {
        const char *how = "not run";
        for (int i = 0; i < sets.count; i++)
            if (sets.isas[i] == isa)
                how = is_model(isa) ? "run as a plain C model" : "run for real";
        print_message("Instruction set %s: %s\n", names[isa], how);
    }
}

static void run_serially(void *user, int count, void (*task)(void *, int), void *argument) {
    (void)user;
    uses += count > 1;
    for (int index = count - 1; index >= 0; index--) task(argument, index);
}

static void *run_job(void *argument) {
    const job *own = argument;
    own->task(own->argument, own->index);
    return NULL;
}

pthread_t start_on_small_stack(void *(*function)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_t thread;
    /* A large frame could step over a guard of one page. */
    if (pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, 128 << 10) ||
        pthread_attr_setguardsize(&attributes, 1 << 20) ||
        pthread_create(&thread, &attributes, function, argument))
        abort();
    pthread_attr_destroy(&attributes);
    return thread;
}

static void run_on_threads(void *user, int count, void (*task)(void *, int), void *argument) {
    (void)user;
    uses += count > 1;
    job jobs[MF_MAX_THREADS];
    assert_in_range(count, 1, MF_MAX_THREADS);
    for (int i = 0; i < count; i++) {
        jobs[i] = (job){.task = task, .argument = argument, .index = i};
        jobs[i].thread = start_on_small_stack(run_job, &jobs[i]);
    }
    for (int i = 0; i < count; i++) pthread_join(jobs[i].thread, NULL);
}

const mf_executor serial_executor = {.run = run_serially};
const mf_executor threaded_executor = {.run = run_on_threads};

int64_t executor_uses(void) { return uses; }

void randomize_threads(mf_context *context) {
    static const int counts[] = {1, 1, 2, 2, 3, 4, 6, 7};
    context->threads = counts[random_index(MF_COUNT(counts))];
    context->executor = (mf_executor){0};
    if (random_one_in(6)) {
        context->executor = threaded_executor;
    } else if (random_one_in(4)) {
        /* This executor makes the splits of a large machine cheap to try. */
        context->executor = serial_executor;
        context->threads = (int)random_between(2, random_one_in(4) ? MF_MAX_THREADS : 32);
    }
}

const char *executor_name(const mf_context *context) {
    if (!context->executor.run) return "the pool";
    return context->executor.run == run_serially ? "a serial executor" : "a threaded executor";
}

void run_in_each_type_and_set(void **state) {
    const typed_check *check = *state;
    set_list sets = sets_under_test();
    for (int type = 0; type < TYPE_COUNT; type++)
        for (int set = 0; set < sets.count; set++) {
            mf_dtype dtype = element_types[type].dtype;
            if (!is_in(dtype, check->types)) continue;
            note("%s, isa %d\n", mf_dtype_name(dtype), (int)sets.isas[set]);
            check->run(dtype, &(mf_context){.isa = sets.isas[set]});
            finish_case();
        }
}
