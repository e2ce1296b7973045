/* Made-up machines, written as the files that Linux would show for them. */
#pragma once

#include "cpu/platform/machine.h"

enum {
    TOPOLOGY_XEON,      /* 2 sockets of 32 cores, with hyperthreads */
    TOPOLOGY_EPYC,      /* 64 cores, 8 to an L3, with hyperthreads */
    TOPOLOGY_HYBRID,    /* 8 P cores with hyperthreads, and 16 E cores, 4 to an L2 */
    TOPOLOGY_GRAVITON,  /* 64 cores */
    TOPOLOGY_CONTAINER, /* 64 CPUs and a quota of 16. Its cache sizes are this processor's own. */
    TOPOLOGY_COUNT,
};

/* What the library detects on one of them, with this processor's features and tuning. Only the
 * first call for each writes files and reads the environment. */
void made_up_machine(int topology, mf_machine *machine);

const char *topology_name(int topology);

/* Cores that are alike. Their CPUs are numbered after those of the run before. */
typedef struct core_run {
    int cores;
    int sibling;  /* how far above a core's first CPU its second is: 1, `cores`, or 0 for none */
    int capacity; /* or 0 if Linux states none */
    bool atom;
    int l1_kib, l2_kib, l2_cores;
} core_run;

typedef struct made_up {
    const char *name;
    core_run runs[8];     /* which end with an empty one */
    int l3_kib, l3_cores; /* 0 if there is no L3 */
    int node_cores;       /* 0 if Linux was built without NUMA */
    int quota;
    bool hidden; /* sysfs says only which CPUs are online */
} made_up;

extern const made_up topologies[TOPOLOGY_COUNT];

/* Writes a machine's files under `root`, and returns how many CPUs it has. */
int put_machine(const char *root, const made_up *machine);

/* What the library detects under `root`, in a process that may use `count` CPUs from `first`. */
mf_machine detect_on_range(const char *root, int first, int count);

/* An empty folder, which stands for the root of the file system. */
char *make_root(void);
void remove_root(char *root);

/* Writes a file under the root, and makes its folders. A `text` of NULL removes the file. */
MF_PRINTF(3) void put_file(const char *root, const char *text, const char *name_format, ...);
