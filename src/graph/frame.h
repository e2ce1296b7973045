/* All that one run of a graph writes. A graph keeps its frames, so a steady state allocates
 * nothing. */
#pragma once

#include "graph/graph.h"

/* One value. */
typedef struct mf_slot {
    mf_tensor tensor;
    int last_use;   /* the last node that reads it or a view of it; -1 if none does */
    int root;       /* the node whose memory it is in; itself, unless it is a view */
    int output;     /* the output whose memory a root has, or -1 */
    int64_t offset; /* of a root in the arena, or of a view from its root */
} mf_slot;

/* One output. */
typedef struct mf_delivery {
    mf_tensor tensor;
    int64_t stop; /* where in the arena it rests on the way to that tensor, or -1 */
} mf_delivery;

/* A part of the arena that is in use. */
typedef struct mf_lease {
    int64_t start, end;
    int last_use;
} mf_lease;

typedef struct mf_frame {
    mf_slot *slots;
    mf_delivery *deliveries;
    int64_t *values;  /* of the terms */
    mf_lease *leases; /* in the order of their addresses */
    int lease_count;
    int64_t needed, capacity; /* the arena's bytes */
    char *arena;
    /* Working memory for the operators, where it would come from the host's allocator each time: */
    const mf_context *memory;
    char *spare;
    size_t spare_bytes;
    bool spare_is_lent;
} mf_frame;

mf_status mf_take_frame(const char *function, const mf_graph *graph, mf_frame **frame);
void mf_return_frame(const mf_graph *graph, mf_frame *frame);

/* Before a graph changes. */
void mf_drop_frames(mf_graph *graph);

/* Finds the lowest place in the arena that is free from node `now` to node `last_use`, or -1 if the
 * arena would be too large. Calls come in the order of `now`. */
int64_t mf_lease_bytes(mf_frame *frame, int64_t bytes, int now, int last_use);

/* Makes the arena as large as the leases need. */
mf_status mf_fit_arena(const char *function, mf_frame *frame);

/* An allocator that lends the frame's spare block. */
mf_allocator mf_frame_allocator(mf_frame *frame);
