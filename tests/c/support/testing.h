/* cmocka, and what the tests add to it: memory that lasts for one case, and reports of failures. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* An entry of a table of tests. */
#define TEST(function) cmocka_unit_test_teardown(function, finish_test)

/* Fails with the library's message unless a call succeeds. */
#define assert_ok(call) assert_string_equal((call) == MF_OK ? "" : mf_error_message(), "")

/* Call this first. MATFUSE_TEST_FILTER picks tests by name, with * and ? as wildcards. */
void prepare_tests(void);

/* The teardown of every test. */
int finish_test(void **state);

/* Zeroed memory that is released when the case or the test ends. */
void *temporary(int64_t count, size_t size);

/* for_each_case, with each case's memory released after it. A failure or a crash prints the seed
 * and the notes. A sanitizer's report does not, so MATFUSE_TEST_VERBOSE=1 prints them as they come.
 */
void check_property(int count, void (*property)(const void *argument), const void *argument);

/* Adds to what a failure prints. */
MF_PRINTF(1) void note(const char *format, ...);

/* Drops the notes so far. */
void clear_notes(void);
