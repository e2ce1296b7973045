/* All that one run of a graph writes. A graph keeps its frames, so a steady state allocates
 * nothing, but a frame has its arena only during a run. */
#pragma once

#include "graph/graph.h"

/* A part of the arena. */
typedef struct mf_extent {
    int64_t start, end;
} mf_extent;

/* One value. */
typedef struct mf_slot {
    mf_tensor tensor;
    int64_t bytes;  /* if it were dense; 0 if it is given, or nothing reads it */
    int last_use;   /* the last node that reads it or a view of it; -1 if none does */
    int root;       /* the node whose memory it is in; itself, unless it is a view */
    int output;     /* the output whose memory a root has, or -1 */
    int64_t offset; /* of a root in the arena, or of a view from its root */
    /* The roots in the arena that this node is the last to use, as a list. */
    const struct mf_slot *first_ending, *next_ending;
} mf_slot;

/* One output. */
typedef struct mf_delivery {
    mf_tensor tensor;
    int64_t stop; /* where in the arena it rests on the way to that tensor, or -1 */
} mf_delivery;

typedef struct mf_frame {
    mf_slot *slots;
    mf_delivery *deliveries;
    int64_t *values; /* of the terms */
    mf_extent *gaps; /* what is free, in the order of its addresses */
    int gap_count;
    int64_t needed; /* the arena's bytes */
    char *arena;
} mf_frame;

/* All of its arena is free. */
mf_status mf_take_frame(const char *function, const mf_graph *graph, mf_frame **frame);

/* Returns its arena too. */
void mf_return_frame(const mf_graph *graph, mf_frame *frame);

/* Before a graph changes. */
void mf_drop_frames(mf_graph *graph);

/* Finds the lowest place in the arena that is free. */
mf_status mf_lease(const char *function, mf_frame *frame, int64_t bytes, int64_t *offset);

/* Frees the place of a root. */
void mf_end_lease(mf_frame *frame, const mf_slot *root);

/* Borrows the arena that the leases need from the graph's store. */
mf_status mf_take_arena(const char *function, const mf_graph *graph, mf_frame *frame);
