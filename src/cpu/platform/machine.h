/* What the processor, the system and the environment allow. */
#pragma once

#include "core/compiler.h"
#include "cpu/platform/topology.h"
#include "cpu/platform/tuning.h"
#include "matfuse.h"

#include <stdatomic.h>

typedef struct mf_machine {
    int64_t l1_bytes; /* the least that any core has of each cache; a guess if unknown */
    int64_t l2_bytes;
    uint32_t features; /* MF_FEATURE_ bits that both the CPU and the system support */
    int affinity;
    int quota;         /* 0 if there is none */
    int threads;       /* what a variable asks for, or one for each core, within the quota */
    mf_isa isa;        /* the cap that MATFUSE_ISA sets, or MF_ISA_BEST */
    bool verbose;      /* MATFUSE_VERBOSE */
    bool plain_cublas; /* MATFUSE_DISABLE_CUBLASLT */
    const char *fault; /* what is wrong with one of those variables, or NULL */
    mf_tuning tuning;
    char cpu[64];           /* the processor's name */
    char feature_names[96]; /* `features` in words */
    char fault_text[160];   /* where `fault` points */
    mf_topology topology;
} mf_machine;

/* Looks afresh. `root` is as for mf_cgroup_quota. */
void mf_machine_detect(mf_machine *machine, const char *root);

/* The same, for a process that may run on the CPUs in `allowed`, which has at least one. */
void mf_machine_detect_on(mf_machine *machine, const char *root, const mf_cpu_mask allowed);

/* The two halves of mf_machine_get. */
extern MF_HIDDEN _Atomic(const mf_machine *) mf_machine_known;
MF_COLD const mf_machine *mf_machine_first_look(void);

/* Looks once. Later calls cost one atomic load. */
static inline const mf_machine *mf_machine_get(void) {
    const mf_machine *machine = atomic_load_explicit(&mf_machine_known, memory_order_acquire);
    return MF_UNLIKELY(!machine) ? mf_machine_first_look() : machine;
}

static inline const mf_tuning *mf_tuning_get(void) { return &mf_machine_get()->tuning; }

/* The time on a clock that never goes back. Reading it in seconds raises the "inexact" flag. */
int64_t mf_nanoseconds(void);
double mf_seconds(void);
