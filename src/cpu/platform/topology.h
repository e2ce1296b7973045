/* The cores that the process may run on, and what they share. */
#pragma once

#include "core/compiler.h"
#include "cpu/platform/places.h"
#include "matfuse.h"

#include <stdint.h>

enum {
    MF_MAX_CLUSTERS = 64,
    MF_MAX_KINDS = 4,
    MF_MAX_CPU = 1024,    /* CPUs with higher numbers are counted, but are not in `cluster_of` */
    MF_FULL_SPEED = 1024, /* that of the fastest kind, as Linux states capacities */
};

/* Cores of one kind that share their last cache and their NUMA node. If that would make too many
 * clusters, neighbouring caches count as one, and then neighbouring nodes. */
typedef struct mf_cluster {
    int cores; /* physical */
    int cpus;  /* with each core's hyperthreads */
    int kind;
    int node;       /* below `nodes`, so not always Linux's number for it */
    int last_cache; /* below `last_caches` */
} mf_cluster;

/* It has at least one core. */
typedef struct mf_topology {
    int cores, cpus; /* of all the clusters */
    int nodes, last_caches;
    int kind_count;
    int speeds[MF_MAX_KINDS]; /* of one core of each kind, falling from MF_FULL_SPEED */
    mf_core_kind kinds[MF_MAX_KINDS];
    int cluster_count;
    mf_cluster clusters[MF_MAX_CLUSTERS]; /* by kind, then by node, then by lowest CPU */
    int8_t cluster_of[MF_MAX_CPU];        /* for each CPU, or -1 */
} mf_topology;

/* Describes the CPUs in `allowed`, which has at least one. `root` is as for mf_cgroup_quota. Where
 * Linux says nothing that makes sense, each CPU is a core, and all are in one cluster. */
MF_COLD void mf_topology_detect(mf_topology *topology, const char *root, const mf_cpu_mask allowed);
