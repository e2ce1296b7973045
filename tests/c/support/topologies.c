#include "support/topologies.h"

#include "support/testing.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const made_up topologies[TOPOLOGY_COUNT] = {
    [TOPOLOGY_XEON] = {"Xeon",
                       {{64, .sibling = 64, .l1_kib = 48, .l2_kib = 2048, .l2_cores = 1}},
                       .l3_kib = 60 << 10,
                       .l3_cores = 32,
                       .node_cores = 32},
    [TOPOLOGY_EPYC] = {"EPYC",
                       {{64, .sibling = 64, .l1_kib = 32, .l2_kib = 1024, .l2_cores = 1}},
                       .l3_kib = 32 << 10,
                       .l3_cores = 8,
                       .node_cores = 64},
    [TOPOLOGY_HYBRID] = {"hybrid",
                         {{8, .sibling = 1, .l1_kib = 48, .l2_kib = 2048, .l2_cores = 1},
                          {16, .atom = true, .l1_kib = 32, .l2_kib = 4096, .l2_cores = 4}},
                         .l3_kib = 36 << 10,
                         .l3_cores = 24,
                         .node_cores = 24},
    [TOPOLOGY_GRAVITON] = {"Graviton",
                           {{64, .capacity = 1024, .l1_kib = 64, .l2_kib = 1024, .l2_cores = 1}},
                           .l3_kib = 32 << 10,
                           .l3_cores = 64,
                           .node_cores = 64},
    [TOPOLOGY_CONTAINER] = {"container", {{.cores = 64}}, .quota = 16, .hidden = true},
};

const char *topology_name(int topology) { return topologies[topology].name; }

char *make_root(void) {
    const char *folder = getenv("TMPDIR");
    char *root = NULL;
    assert_true(asprintf(&root, "%s/matfuse-XXXXXX", folder ? folder : P_tmpdir) > 0);
    assert_true(mkdtemp(root) != NULL);
    return root;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

void remove_root(char *root) {
    assert_int_equal(nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    free(root);
}

void put_file(const char *root, const char *text, const char *name_format, ...) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/", root);
    va_list arguments;
    va_start(arguments, name_format);
    (void)vsnprintf(path + length, sizeof path - (size_t)length, name_format, arguments);
    va_end(arguments);
    if (!text) {
        assert_int_equal(remove(path), 0);
        return;
    }
    FILE *file = fopen(path, "w");
    if (!file) {
        for (char *slash = strchr(path + length, '/'); slash; slash = strchr(slash + 1, '/')) {
            *slash = '\0';
            mkdir(path, S_IRWXU);
            *slash = '/';
        }
        file = fopen(path, "w");
    }
    assert_true(file != NULL);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

typedef struct line {
    char text[256];
} line;

static line number(int value, const char *unit) {
    line result;
    (void)snprintf(result.text, sizeof result.text, "%d%s\n", value, unit);
    return result;
}

/* Each CPU's core, counted over all the runs. */
typedef struct numbering {
    int cpus, cores;
    int core_of[MF_MAX_CPU];
} numbering;

static numbering number_cpus(const made_up *machine) {
    numbering all = {0};
    for (const core_run *run = machine->runs; run->cores; run++) {
        for (int i = 0; i < run->cores * (run->sibling ? 2 : 1); i++)
            all.core_of[all.cpus++] = all.cores + (run->sibling == 1 ? i / 2 : i % run->cores);
        all.cores += run->cores;
    }
    return all;
}

/* The CPUs of `count` cores from `first`, as Linux lists them. */
static line list_cpus(const numbering *all, int first, int count) {
    line list = {""};
    char *at = list.text;
    for (int cpu = 0; cpu < all->cpus; cpu++) {
        int start = cpu;
        while (cpu < all->cpus && all->core_of[cpu] >= first && all->core_of[cpu] < first + count)
            cpu++;
        if (cpu > start) at += sprintf(at, "%s%d", at > list.text ? "," : "", start);
        if (cpu > start + 1) at += sprintf(at, "-%d", cpu - 1);
    }
    *at = '\n';
    return list;
}

#define CPU_FOLDER "sys/devices/system/cpu/cpu%d/"

static void put_cache(const char *root, int cpu, int index, int kib, line sharers) {
    static const char *const types[] = {"Data\n", "Instruction\n", "Unified\n", "Unified\n"};
    put_file(root, types[index], CPU_FOLDER "cache/index%d/type", cpu, index);
    put_file(root, number(index ? index : 1, "").text, CPU_FOLDER "cache/index%d/level", cpu,
             index);
    put_file(root, number(kib, "K").text, CPU_FOLDER "cache/index%d/size", cpu, index);
    put_file(root, sharers.text, CPU_FOLDER "cache/index%d/shared_cpu_list", cpu, index);
}

static void put_cpu(const char *root, const made_up *machine, const numbering *all, int cpu) {
    int core = all->core_of[cpu];
    int within = core;
    const core_run *run = machine->runs;
    for (; within >= run->cores; run++) within -= run->cores;

    line siblings = list_cpus(all, core, 1);
    put_file(root, siblings.text, CPU_FOLDER "topology/thread_siblings_list", cpu);
    if (run->capacity)
        put_file(root, number(run->capacity, "").text, CPU_FOLDER "cpu_capacity", cpu);
    if (run->atom && within == 0)
        put_file(root, list_cpus(all, core, run->cores).text, "sys/devices/cpu_atom/cpus");
    if (run->l1_kib) {
        put_cache(root, cpu, 0, run->l1_kib, siblings);
        put_cache(root, cpu, 1, 2 * run->l1_kib, siblings);
        put_cache(root, cpu, 2, run->l2_kib,
                  list_cpus(all, core - within % run->l2_cores, run->l2_cores));
    }
    if (machine->l3_cores)
        put_cache(root, cpu, 3, machine->l3_kib,
                  list_cpus(all, core - core % machine->l3_cores, machine->l3_cores));
}

int put_machine(const char *root, const made_up *machine) {
    numbering all = number_cpus(machine);
    put_file(root, list_cpus(&all, 0, all.cores).text, "sys/devices/system/cpu/online");
    if (machine->quota) {
        put_file(root, "0::/\n", "proc/self/cgroup");
        put_file(root, "30 22 0:26 / /cg ro - cgroup2 cgroup2 rw\n", "proc/self/mountinfo");
        put_file(root, number(machine->quota, "00000 100000").text, "cg/cpu.max");
    }
    if (machine->hidden) return all.cpus;

    for (int cpu = 0; cpu < all.cpus; cpu++) put_cpu(root, machine, &all, cpu);
    if (machine->node_cores) {
        int nodes = all.cores / machine->node_cores;
        char online[32] = "0\n";
        if (nodes > 1) (void)snprintf(online, sizeof online, "0-%d\n", nodes - 1);
        put_file(root, online, "sys/devices/system/node/online");
        for (int node = 0; node < nodes; node++)
            put_file(root, list_cpus(&all, node * machine->node_cores, machine->node_cores).text,
                     "sys/devices/system/node/node%d/cpulist", node);
    }
    return all.cpus;
}

mf_machine detect_on_range(const char *root, int first, int count) {
    mf_cpu_mask allowed = {0};
    for (int cpu = first; cpu < first + count; cpu++) CPU_SET_S(cpu, sizeof allowed, allowed);
    mf_machine machine;
    mf_machine_detect_on(&machine, root, allowed);
    return machine;
}

void made_up_machine(int topology, mf_machine *machine) {
    static mf_machine known[TOPOLOGY_COUNT];
    if (!known[topology].affinity) {
        char *root = make_root();
        known[topology] = detect_on_range(root, 0, put_machine(root, &topologies[topology]));
        remove_root(root);
    }
    *machine = known[topology];
}
