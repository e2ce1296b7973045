/* Memory between inaccessible pages, so that a stray read or write faults. */
#pragma once

#include "matfuse.h"

#include <pthread.h>

/* Bytes that make a NaN in every floating-point type, and bytes that make an ordinary number. */
enum { NAN_BYTE = 0xff, NUMBER_BYTE = 0xa5 };

typedef enum placement {
    AT_END,     /* the block ends at an inaccessible page, as nearly as its alignment allows */
    AT_START,   /* it begins at one */
    NEAR_START, /* it begins a random few elements after one */
    PLACEMENT_COUNT,
} placement;

/* A block that is filled with `byte`, as are the margins round it. It lasts until the case ends. */
char *guarded_allocate(int64_t bytes, size_t alignment, placement where, int byte);

void guarded_release_all(void);

/* A hash of every block and its margins. */
uint64_t guarded_digest(void);

/* Calls `visit` with each block and its margins. */
void guarded_visit(void (*visit)(char *low, char *high));

/* The record of an allocator whose blocks are guarded and full of NaN. */
typedef struct ledger {
    int64_t requests;
    int64_t refused_request; /* counted from 1; 0 refuses none */
    int64_t live_bytes, peak_bytes;
    pthread_t caller;
} ledger;

/* Fails the test if it is called on another thread, or if a block's margins are written. */
mf_allocator ledger_allocator(ledger *record);
