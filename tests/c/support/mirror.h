/* A way to make the random calls on another device, which holds a copy of the guarded memory. */
#pragma once

#include "matfuse.h"

typedef struct mirror {
    /* Copies every guarded block there, with its margins and its alignment. */
    void (*send)(mf_context *context);

    /* Points a tensor at that copy. An input of rank 0 may be left where it is. */
    void (*redirect)(mf_tensor *tensor, bool is_input);

    /* Copies the blocks back. If the call made a result there, `made` becomes a copy of that. */
    void (*fetch)(mf_tensor *made);
} mirror;

/* NULL, unless a test has set it. */
extern const mirror *active_mirror;
