/* The files are those of Linux's Documentation/ABI: sysfs-devices-system-cpu and -node. */
#include "cpu/platform/topology.h"

#include "cpu/platform/files.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
    MASK_BITS = CHAR_BIT * sizeof(mf_cpu_mask),
    MOST_CORES = 1024, /* any more are left out, as no call has threads for them */
    MOST_SIBLINGS = 8,
    MOST_CACHES = 5, /* that one core has */
    UNKNOWN = -1,
};

/* Intel's E cores, in f32: 54 against 147 GFLOPS on an i5-1340P, by pigirons/cpufp. */
enum { ATOM_SPEED = MF_FULL_SPEED * 37 / 100 };

typedef struct core {
    int16_t cpu; /* the lowest that is allowed */
    int16_t speed, node, last_cache;
    int8_t cpus;     /* that are allowed */
    int8_t siblings; /* allowed or not */
    int8_t kind, cluster;
} core;

typedef struct survey {
    const char *root;
    char folder[PATH_MAX]; /* where files are read */
    mf_cpu_mask list;      /* the latest that was read */
    int count;
    core cores[MOST_CORES];
    int16_t core_of[MF_MAX_CPU];
} survey;

static bool has(const mf_cpu_mask mask, int cpu) {
    return CPU_ISSET_S(cpu, sizeof(mf_cpu_mask), mask);
}

MF_PRINTF(2) static void enter(survey *found, const char *format, ...) {
    char below[64];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(below, sizeof below, format, arguments);
    va_end(arguments);
    (void)snprintf(found->folder, sizeof found->folder, "%s/sys/devices/%s", found->root, below);
}

/* Reads a list such as "0-3,8". Returns how many it names, or 0 if it is missing or damaged. */
static int read_list(survey *found, const char *name) {
    char line[4096];
    if (!mf_line_of_file(found->folder, name, line, sizeof line)) return 0;
    CPU_ZERO_S(sizeof found->list, found->list);
    for (char *at = line; isdigit((unsigned char)*at); at++) {
        long first = strtol(at, &at, 10);
        long last = *at == '-' && isdigit((unsigned char)at[1]) ? strtol(at + 1, &at, 10) : first;
        if (last < first || last >= MASK_BITS) break;
        for (long i = first; i <= last; i++) CPU_SET_S(i, sizeof found->list, found->list);
        if (*at == '\n') return CPU_COUNT_S(sizeof found->list, found->list);
        if (*at != ',') break;
    }
    return 0;
}

/* The same for a list of the CPUs that share something with `cpu`, which must name that one too. */
static int read_sharers(survey *found, const char *name, int cpu) {
    int count = read_list(found, name);
    return has(found->list, cpu) ? count : 0;
}

static void find_cores(survey *found, const mf_cpu_mask allowed) {
    mf_cpu_mask left;
    memcpy(left, allowed, sizeof left);
    memset(found->core_of, UNKNOWN, sizeof found->core_of);
    for (int cpu = 0; cpu < MASK_BITS && found->count < MOST_CORES; cpu++) {
        if (!has(left, cpu)) continue;
        enter(found, "system/cpu/cpu%d", cpu);
        /* Its newer name, core_cpus_list, is missing from old kernels. */
        int siblings = read_sharers(found, "topology/thread_siblings_list", cpu);
        if (siblings < 1 || siblings > MOST_SIBLINGS) {
            siblings = 1;
            CPU_ZERO_S(sizeof found->list, found->list);
            CPU_SET_S(cpu, sizeof found->list, found->list);
        }
        long long speed = mf_number_in_file(found->folder, "cpu_capacity", false);
        if (speed < 1 || speed > MF_FULL_SPEED) speed = MF_FULL_SPEED;

        CPU_AND_S(sizeof left, found->list, found->list, left);
        int cpus = CPU_COUNT_S(sizeof found->list, found->list);
        for (int sibling = cpu, taken = 0; taken < cpus; sibling++) {
            if (!has(found->list, sibling)) continue;
            taken++;
            CPU_CLR_S(sibling, sizeof left, left);
            if (sibling < MF_MAX_CPU) found->core_of[sibling] = (int16_t)found->count;
        }
        found->cores[found->count++] = (core){.cpu = (int16_t)cpu,
                                              .speed = (int16_t)speed,
                                              .node = UNKNOWN,
                                              .last_cache = UNKNOWN,
                                              .cpus = (int8_t)cpus,
                                              .siblings = (int8_t)siblings};
    }
}

/* Intel's kinds have their own performance counters. A capacity, if there is one, overrates them,
 * since it leaves out the width of their vector units. */
static void find_atoms(survey *found) {
    static const char *const counters[] = {"cpu_atom", "cpu_lowpower"};
    for (int i = 0; i < MF_COUNT(counters); i++) {
        enter(found, "%s", counters[i]);
        if (!read_list(found, "cpus")) continue;
        for (core *each = found->cores; each < found->cores + found->count; each++)
            if (has(found->list, each->cpu)) each->speed = ATOM_SPEED;
    }
}

/* Numbers the nodes that have an allowed core, and counts them. */
static int find_nodes(survey *found) {
    enter(found, "system/node");
    int left = read_list(found, "online");
    mf_cpu_mask online;
    memcpy(online, found->list, sizeof online);
    int nodes = 0;
    for (int node = 0; left > 0; node++) {
        if (!has(online, node)) continue;
        left--;
        enter(found, "system/node/node%d", node);
        if (!read_list(found, "cpulist")) continue;
        bool used = false;
        for (core *each = found->cores; each < found->cores + found->count; each++) {
            /* Emulated nodes, which only divide memory, repeat the CPUs of the real one. */
            if (each->node != UNKNOWN || !has(found->list, each->cpu)) continue;
            each->node = (int16_t)nodes;
            used = true;
        }
        nodes += used;
    }
    for (core *each = found->cores; each < found->cores + found->count; each++)
        if (each->node == UNKNOWN) each->node = 0;
    return nodes > 0 ? nodes : 1;
}

/* Reads who shares a core's last cache, and returns whether another core does. */
static bool shares_last_cache(survey *found, const core *owner) {
    int sharers = 0;
    for (int index = MOST_CACHES - 1; index >= 0 && !sharers; index--) {
        enter(found, "system/cpu/cpu%d/cache/index%d", owner->cpu, index);
        sharers = read_sharers(found, "shared_cpu_list", owner->cpu);
    }
    return sharers > owner->siblings;
}

/* Numbers the last caches, and counts them. Cores that seem to share none are taken to have one
 * between them, since neither Arm's system caches nor a host's need be reported. */
static int find_last_caches(survey *found) {
    core *end = found->cores + found->count;
    int16_t caches = 0;
    int16_t unreported = UNKNOWN;
    for (core *first = found->cores; first < end; first++) {
        if (first->last_cache != UNKNOWN) continue;
        if (shares_last_cache(found, first)) {
            for (core *each = first; each < end; each++)
                if (each->last_cache == UNKNOWN && has(found->list, each->cpu))
                    each->last_cache = caches;
            caches++;
        } else {
            if (unreported == UNKNOWN) unreported = caches++;
            first->last_cache = unreported;
        }
    }
    return caches;
}

/* A kind is the fastest core that is left, and those with at least `tenths` of its speed. Returns
 * how many kinds that makes. */
static int sort_into_kinds(survey *found, int tenths) {
    core *end = found->cores + found->count;
    int limit = INT_MAX; /* cores of this speed or more have their kind */
    for (int kind = 0;; kind++) {
        int fastest = 0;
        for (core *each = found->cores; each < end; each++) {
            if (each->speed >= limit) continue;
            each->kind = (int8_t)kind;
            if (each->speed > fastest) fastest = each->speed;
        }
        if (fastest == 0) return kind;
        limit = fastest * tenths / 10;
    }
}

/* A kind's speed is the mean of its cores', over that of the fastest kind. */
static void rate_kinds(const survey *found, mf_topology *topology) {
    mf_core_kind *kinds = topology->kinds;
    int64_t totals[MF_MAX_KINDS] = {0};
    const core *each = found->cores;
    do {
        kinds[each->kind].cores++;
        totals[each->kind] += each->speed;
    } while (++each < found->cores + found->count);
    for (int i = 0; i < topology->kind_count; i++) {
        topology->speeds[i] =
            (int)(totals[i] * kinds[0].cores * MF_FULL_SPEED / (totals[0] * kinds[i].cores));
        kinds[i].speed = (float)topology->speeds[i] / MF_FULL_SPEED;
    }
}

/* Reads the caches of a kind's first core. A size that no such cache has is left at 0. */
static void measure_caches(survey *found, int kind, mf_core_kind *caches) {
    const core *first = found->cores;
    while (first->kind != kind) first++;
    caches->l2_cores = 1;
    for (int index = 0; index < MOST_CACHES; index++) {
        enter(found, "system/cpu/cpu%d/cache/index%d", first->cpu, index);
        char type[16];
        if (!mf_line_of_file(found->folder, "type", type, sizeof type)) continue;
        if (strcmp(type, "Instruction\n") == 0) continue;
        long long level = mf_number_in_file(found->folder, "level", false);
        long long kib = mf_number_in_file(found->folder, "size", false);
        if (level == 1 && kib >= 8 && kib <= 1 << 10) caches->l1_bytes = kib << 10;
        if (level == 3 && kib >= 256 && kib <= 4 << 20) caches->l3_bytes = kib << 10;
        if (level == 2 && kib >= 64 && kib <= 64 << 10) {
            caches->l2_bytes = kib << 10;
            int cores = read_sharers(found, "shared_cpu_list", first->cpu) / first->siblings;
            if (cores > 1) caches->l2_cores = cores;
        }
    }
}

/* Adds a core to the cluster, from `first` on, that has its cache, or else to a new one. */
static bool join_cluster(core *member, int first, int cache_shift, mf_topology *topology) {
    mf_cluster *clusters = topology->clusters;
    int i = first;
    while (i < topology->cluster_count &&
           clusters[i].last_cache >> cache_shift != member->last_cache >> cache_shift)
        i++;
    if (i == MF_MAX_CLUSTERS) return false;
    if (i == topology->cluster_count)
        clusters[topology->cluster_count++] = (mf_cluster){
            .kind = member->kind, .node = member->node, .last_cache = member->last_cache};
    clusters[i].cores++;
    clusters[i].cpus += member->cpus;
    member->cluster = (int8_t)i;
    return true;
}

/* Caches, and nodes, count as one if their numbers are equal once they are shifted. Returns whether
 * there was room for every cluster. */
static bool form_clusters(survey *found, int cache_shift, int node_shift, mf_topology *topology) {
    topology->cluster_count = 0;
    for (int kind = 0; kind < topology->kind_count; kind++) {
        for (int node = 0; node << node_shift < topology->nodes; node++) {
            int first = topology->cluster_count;
            for (core *each = found->cores; each < found->cores + found->count; each++)
                if (each->kind == kind && each->node >> node_shift == node &&
                    !join_cluster(each, first, cache_shift, topology))
                    return false;
        }
    }
    return true;
}

void mf_topology_detect(mf_topology *topology, const char *root, const mf_cpu_mask allowed) {
    survey found = {.root = root};
    find_cores(&found, allowed);
    find_atoms(&found);
    *topology = (mf_topology){.cores = found.count};
    topology->nodes = find_nodes(&found);
    topology->last_caches = find_last_caches(&found);

    /* Like cores differ by up to a tenth in their highest clock rates. */
    int tenths = 9;
    do topology->kind_count = sort_into_kinds(&found, tenths--);
    while (topology->kind_count > MF_MAX_KINDS);
    rate_kinds(&found, topology);
    for (int kind = 0; kind < topology->kind_count; kind++)
        measure_caches(&found, kind, &topology->kinds[kind]);

    int cache_shift = 0;
    int node_shift = 0;
    while (!form_clusters(&found, cache_shift, node_shift, topology)) {
        if (1 << cache_shift < topology->last_caches)
            cache_shift++;
        else
            node_shift++;
    }
    for (int i = 0; i < topology->cluster_count; i++) topology->cpus += topology->clusters[i].cpus;
    for (int cpu = 0; cpu < MF_MAX_CPU; cpu++) {
        int owner = found.core_of[cpu];
        topology->cluster_of[cpu] = (int8_t)(owner == UNKNOWN ? -1 : found.cores[owner].cluster);
    }
}
