#include "testing.h"

#include "guarded.h"
#include "random.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct allocation {
    struct allocation *earlier;
    max_align_t memory[];
} allocation;

typedef struct property_call {
    void (*property)(const void *argument);
    const void *argument;
} property_call;

static allocation *latest;
static char seed_line[96];
static char notes[8192];
static bool verbose;

void prepare_tests(void) {
    const char *text = getenv("MATFUSE_TEST_VERBOSE");
    verbose = text && strcmp(text, "1") == 0;
    cmocka_set_test_filter(getenv("MATFUSE_TEST_FILTER"));
}

static bool is_in_word(char c) { return isalnum((unsigned char)c) || c == '_'; }

static bool has_phrase(const char *text, const char *phrase) {
    for (const char *at = strstr(text, phrase); at; at = strstr(at + 1, phrase))
        if ((at == text || !is_in_word(at[-1])) && !is_in_word(at[strlen(phrase)])) return true;
    return false;
}

void check_refusal(mf_status actual, mf_status expected, const char *const *phrases, int line) {
    const char *message = actual == MF_OK ? "" : mf_error_message();
    size_t length = strlen(phrases[0]);
    if (actual != expected)
        fail_msg("line %d: %s gives status %d, not %d: \"%s\"", line, phrases[0], (int)actual,
                 (int)expected, message);
    if (strncmp(message, phrases[0], length) != 0 || message[length] != ':')
        fail_msg("line %d: \"%s\" does not begin with %s", line, message, phrases[0]);
    for (const char *const *phrase = phrases + 1; *phrase; phrase++)
        if (!has_phrase(message + length, *phrase))
            fail_msg("line %d: \"%s\" lacks \"%s\"", line, message, *phrase);
    /* Otherwise a later call that leaves no message could pass on this one. */
    assert_int_equal(mf_set_num_threads(-1), MF_ERROR_VALUE);
}

void *temporary(int64_t count, size_t size) {
    allocation *next = calloc(1, sizeof *next + (size_t)count * size);
    if (!next) abort();
    next->earlier = latest;
    latest = next;
    return next->memory;
}

void note(const char *format, ...) {
    size_t used = strlen(notes);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(notes + used, sizeof notes - used, format, arguments);
    va_end(arguments);
    if (verbose) (void)fputs(notes + used, stderr);
}

void clear_notes(void) { notes[0] = 0; }

/* Safe in a signal handler. */
static bool print_case(void) {
    return write(STDERR_FILENO, seed_line, strlen(seed_line)) >= 0 &&
           write(STDERR_FILENO, notes, strlen(notes)) >= 0;
}

void finish_case(void) {
    seed_line[0] = 0;
    clear_notes();
    guarded_release_all();
    while (latest) {
        allocation *earlier = latest->earlier;
        free(latest);
        latest = earlier;
    }
}

int finish_test(void **state) {
    (void)state;
    print_case();
    finish_case();
    return 0;
}

/* cmocka's own handler jumps out of the test, which only the test's thread can do. This one is
 * reset as it runs, so the fault comes again and ends the program. */
static void report_crash(int signal_number) {
    (void)signal_number;
    print_case();
}

static void run_property(const void *argument) {
    const property_call *call = argument;
    (void)snprintf(seed_line, sizeof seed_line,
                   "To repeat this case: MATFUSE_TEST_SEED=%" PRIu64 " MATFUSE_TEST_SCALE=0\n",
                   current_seed());
    if (verbose) print_case();
    call->property(call->argument);
    finish_case();
}

void check_property(int count, void (*property)(const void *argument), const void *argument) {
    struct sigaction action = {.sa_handler = report_crash, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGSEGV, &action, NULL);
    for_each_case(count, run_property, &(property_call){property, argument});
}
