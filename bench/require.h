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

#endif
