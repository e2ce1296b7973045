/* What the processor, the system and the environment allow. */
#pragma once

#include "matfuse.h"

typedef struct mf_machine {
    const char *cpu;           /* the processor's name */
    const char *feature_names; /* `features` in words */
    uint32_t features;         /* MF_FEATURE_ bits that both the CPU and the system support */
    int64_t l1_bytes;          /* a core's data caches; a cautious guess if unknown */
    int64_t l2_bytes;
    int affinity;
    int quota;         /* 0 if there is none */
    int threads;       /* MATFUSE_NUM_THREADS, or what affinity and quota allow */
    mf_isa isa;        /* the cap that MATFUSE_ISA sets, or MF_ISA_BEST */
    bool verbose;      /* MATFUSE_VERBOSE */
    const char *fault; /* what is wrong with one of those variables, or NULL */
} mf_machine;

/* Looks once. Later calls cost one atomic load. */
const mf_machine *mf_machine_get(void);

/* Seconds on a clock that never goes back. */
double mf_seconds(void);
