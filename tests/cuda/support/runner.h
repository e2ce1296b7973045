/* The part of cmocka's interface that the tests use, so that a machine with a GPU needs nothing but
 * the compilers, CMake and the toolkit. Only the main thread may fail a test. */
#pragma once

#include "core/compiler.h"

#include <stdint.h>
#include <stdio.h>

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
    int (*setup)(void **state);
    int (*teardown)(void **state);
    void *state;
};

#define cmocka_unit_test_teardown(function, teardown) \
    { #function, function, NULL, teardown, NULL }
#define cmocka_run_group_tests(tests, setup, teardown) run_tests(tests, MF_COUNT(tests))

#define print_message printf
#define fail_msg(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s", #condition))
#define assert_int_equal(actual, expected) assert_in_range(actual, expected, expected)
#define assert_ptr_equal(actual, expected) assert_true((actual) == (expected))
#define assert_in_range(actual, low, high) \
    check_range((int64_t)(actual), (int64_t)(low), (int64_t)(high), #actual, __FILE__, __LINE__)
#define assert_string_equal(actual, expected) check_text(actual, expected, __FILE__, __LINE__)

/* NULL picks every test. */
void cmocka_set_test_filter(const char *pattern);

/* Returns the program's exit status. */
int run_tests(const struct CMUnitTest *tests, int count);

MF_PRINTF(3) _Noreturn void fail_at(const char *file, int line, const char *format, ...);
void check_range(int64_t actual, int64_t low, int64_t high, const char *text, const char *file,
                 int line);
void check_text(const char *actual, const char *expected, const char *file, int line);
