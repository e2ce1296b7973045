/* A use of every operator and of graphs, large enough to want working memory and threads. */
#pragma once

#include "matfuse.h"

/* `x` is a matrix of SCENARIO_SIDE squared. If a scenario fails, it has freed all that it made. */
typedef struct scenario {
    const char *name;
    mf_status (*run)(const mf_context *context, mf_tensor *out, const mf_tensor *x);
    bool keeps_shape; /* so `out` may be a view of x */
    bool draws;       /* from the tests' one random stream, so only one thread may run it */
} scenario;

enum { SCENARIO_SIDE = INSTRUMENTED ? 128 : 320 };

/* The last has no name. */
extern const scenario scenarios[];
