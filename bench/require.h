/* Ends a benchmark if something failed. */
#ifndef BENCH_REQUIRE_H
#define BENCH_REQUIRE_H

#include <matfuse.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool passed, const char *message) {
    if (passed) return;
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static inline void check(mf_status status) { require(status == MF_OK, mf_error_message()); }

/* Reads an argument that must be from 1 to `most`. */
static inline int require_count(const char *name, const char *text, int most) {
    char *end = NULL;
    long count = strtol(text, &end, 10);
    if (!*end && count >= 1 && count <= most) return (int)count;
    fprintf(stderr, "%s must be from 1 to %d\n", name, most);
    exit(EXIT_FAILURE);
}

#endif
