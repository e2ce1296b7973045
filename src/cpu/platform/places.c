#include "cpu/platform/places.h"

#include "core/compiler.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct search {
    int skipped; /* how many runtimes to pass over */
    char path[PATH_MAX];
} search;

/* A wheel's copy has a suffix, as in libgomp-a34b3233.so.1, and is often in a local scope. */
static int find_runtime(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    static const char *const stems[] = {"libgomp", "libomp", "libiomp"};
    search *state = argument;
    const char *slash = strrchr(library->dlpi_name, '/');
    const char *name = slash ? slash + 1 : library->dlpi_name;
    for (int i = 0; i < MF_COUNT(stems); i++)
        if (strncmp(name, stems[i], strlen(stems[i])) == 0 && state->skipped-- == 0)
            return snprintf(state->path, sizeof state->path, "%s", library->dlpi_name);
    return 0;
}

static void add_places(void *runtime, const mf_cpu_mask main_thread, mf_cpu_mask mask) {
    int (*count_places)(void) = (int (*)(void))dlsym(runtime, "omp_get_num_places");
    int (*count_cpus)(int) = (int (*)(int))dlsym(runtime, "omp_get_place_num_procs");
    void (*list_cpus)(int, int *) = (void (*)(int, int *))dlsym(runtime, "omp_get_place_proc_ids");
    if (!count_places || !count_cpus || !list_cpus) return;
    mf_cpu_mask all = {0};
    bool pinned = false;
    for (int place = 0, places = count_places(); place < places; place++) {
        int cpus[CPU_SETSIZE];
        int count = count_cpus(place);
        if (count > MF_COUNT(cpus)) continue;
        list_cpus(place, cpus);
        int shared = 0;
        for (int i = 0; i < count; i++) {
            CPU_SET_S(cpus[i], sizeof all, all);
            shared += CPU_ISSET_S(cpus[i], sizeof all, main_thread) != 0;
        }
        pinned |= shared == CPU_COUNT_S(sizeof all, main_thread);
    }
    if (pinned) CPU_OR_S(sizeof all, mask, mask, all);
}

/* A question starts LLVM's or Intel's runtime, so none is asked unless it may bind. */
static bool may_bind(void) {
    static const char *const variables[] = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                            "KMP_AFFINITY"};
    for (int i = 0; i < MF_COUNT(variables); i++)
        if (getenv(variables[i])) return true;
    return false;
}

void mf_add_openmp_places(const mf_cpu_mask main_thread, mf_cpu_mask mask) {
    if (!may_bind()) return;
    /* One at a time, since dlopen must not be called from within the walk. */
    for (int found = 0;; found++) {
        search state = {.skipped = found};
        if (dl_iterate_phdr(find_runtime, &state) <= 0) return;
        void *runtime = dlopen(state.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!runtime) continue;
        add_places(runtime, main_thread, mask);
        (void)dlclose(runtime);
    }
}
