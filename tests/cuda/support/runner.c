#include "runner.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

static jmp_buf failure;
static const char *filter;

void cmocka_set_test_filter(const char *pattern) { filter = pattern; }

void fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fprintf(stderr, "%s:%d: ", file, line);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    longjmp(failure, 1);
}

void check_range(int64_t actual, int64_t low, int64_t high, const char *text, const char *file,
                 int line) {
    if (actual >= low && actual <= high) return;
    if (low == high) fail_at(file, line, "%s is %" PRId64 ", not %" PRId64, text, actual, low);
    fail_at(file, line, "%s is %" PRId64 ", not from %" PRId64 " to %" PRId64, text, actual, low,
            high);
}

void check_text(const char *actual, const char *expected, const char *file, int line) {
    if (strcmp(actual, expected) != 0)
        fail_at(file, line, "\"%s\" is not \"%s\"", actual, expected);
}

static bool passes(const struct CMUnitTest *test, void **state) {
    if (setjmp(failure)) return false;
    if (test->setup && test->setup(state)) return false;
    test->run(state);
    return true;
}

int run_tests(const struct CMUnitTest *tests, int count) {
    int run = 0, failed = 0;
    for (const struct CMUnitTest *test = tests; test < tests + count; test++) {
        if (filter && fnmatch(filter, test->name, 0) != 0) continue;
        void *state = test->state;
        bool passed = passes(test, &state);
        if (test->teardown && test->teardown(&state)) passed = false;
        (void)fprintf(stderr, "%s %s\n", passed ? "passed" : "FAILED", test->name);
        run++;
        failed += !passed;
    }
    (void)fprintf(stderr, "%d of %d passed\n", run - failed, run);
    return failed || !run;
}
