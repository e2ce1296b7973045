/* The ways to run a product: instruction sets, thread counts and executors. */
#pragma once

#include "kernels/features.h"
#include "types.h"

#include <pthread.h>

typedef struct set_list {
    int count;
    mf_isa isas[MF_ISA_NEON];
} set_list;

/* Whether the library has plain C in the place of its AVX-512 kernels. */
bool is_model_build(void);

/* Every instruction set that this machine and this build can run. */
set_list available_sets(void);

/* The same, but the build with the AVX-512 model leaves the real sets to the real build. */
set_list sets_under_test(void);

/* For products of bytes. That build also has a model of AVX-VNNI, so this adds its AVX2. */
set_list byte_sets_under_test(void);

/* All the features that a family for bytes may need. */
enum {
    BYTE_FEATURES = MF_FEATURE_VNNI | MF_FEATURE_AVX_VNNI | MF_FEATURE_DOT_PRODUCT | MF_FEATURE_I8MM
};

/* Prints which sets run for real, which as a model, and which not at all. */
void print_sets(void);

/* Runs the tasks on the calling thread, last first. */
extern const mf_executor serial_executor;

/* Starts a thread with the 128 KiB of stack that every call must fit in. */
pthread_t start_on_small_stack(void *(*function)(void *), void *argument);

/* Runs each task on such a thread. */
extern const mf_executor threaded_executor;

/* How often the two have been given more than one task. */
int64_t executor_uses(void);

/* Draws a thread count, and sometimes an executor. */
void randomize_threads(mf_context *context);

/* The name of a context's executor. */
const char *executor_name(const mf_context *context);

typedef struct typed_check {
    void (*run)(mf_dtype dtype, mf_context *context);
    unsigned types;
} typed_check;

/* An entry of a table of tests, which runs a function in each of some types and on every set. */
#define TYPED_TEST(function, types)                                                                \
    {                                                                                              \
#function, run_in_each_type_and_set, NULL, finish_test, &(typed_check) { function, types } \
    }

void run_in_each_type_and_set(void **state);
