/* cmocka, and what the tests add to it: memory that lasts for one case, and reports of failures. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

#include <setjmp.h>
#include <stdarg.h>

#ifdef PLAIN_RUNNER
#include "support/runner.h"
#else
#include <cmocka.h>
#endif

/* An entry of a table of tests. */
#define TEST(function) cmocka_unit_test_teardown(function, finish_test)

/* Fails with the library's message unless a call succeeds. */
#define assert_ok(call) assert_string_equal((call) == MF_OK ? "" : mf_error_message(), "")

/* Fails unless a call returns `status`, with a message that has each of the phrases. */
#define assert_refused(call, status, ...) \
    check_refusal(call, status, (const char *const[]){__VA_ARGS__, NULL}, __LINE__)

/* Fails unless a view is invalid, with a message that has each of the phrases. */
#define assert_invalid(view, ...)                                                             \
    assert_refused((view).dtype == MF_DTYPE_INVALID ? MF_ERROR_VALUE : MF_OK, MF_ERROR_VALUE, \
                   __VA_ARGS__)

/* The first phrase is the function's name, with which the message must begin. The others must
 * stand as whole words. */
void check_refusal(mf_status actual, mf_status expected, const char *const *phrases, int line);

/* Call this first. MATFUSE_TEST_FILTER picks tests by name, with * and ? as wildcards. */
void prepare_tests(void);

/* Releases the guarded and the temporary memory, and drops the notes. */
void finish_case(void);

/* The teardown of every test. It prints the notes of a case that did not finish. */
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
