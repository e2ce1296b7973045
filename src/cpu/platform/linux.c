#include "cpu/platform/linux.h"

#include "cpu/platform/places.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool read_process_mask(mf_cpu_mask mask) {
    mf_cpu_mask main_thread;
    if (sched_getaffinity(0, sizeof(mf_cpu_mask), mask) != 0) return false;
    if (sched_getaffinity(getpid(), sizeof main_thread, main_thread) != 0) return true;
    CPU_OR_S(sizeof(mf_cpu_mask), mask, mask, main_thread);
    mf_add_openmp_places(main_thread, mask);
    return true;
}

int mf_affinity_count(void) {
    mf_cpu_mask mask;
    long count =
        read_process_mask(mask) ? CPU_COUNT_S(sizeof mask, mask) : sysconf(_SC_NPROCESSORS_ONLN);
    return count > 1 ? (int)count : 1;
}

#if defined(__aarch64__)
bool mf_has_dot_product(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

int mf_current_cpu(void) { return sched_getcpu(); }

void mf_thread_prepare(pthread_t thread, const char *name) {
    mf_cpu_mask mask;
    if (read_process_mask(mask)) pthread_setaffinity_np(thread, sizeof mask, mask);
    pthread_setname_np(thread, name);
}

/* From <linux/futex.h>, which is not installed with every C library. */
enum { WAIT_PRIVATE = 128, WAKE_PRIVATE = 129 };

void mf_futex_wait(atomic_uint *word, unsigned value) {
    syscall(SYS_futex, word, WAIT_PRIVATE, value, NULL, NULL, 0);
}

void mf_futex_wake(atomic_uint *word) { syscall(SYS_futex, word, WAKE_PRIVATE, 1, NULL, NULL, 0); }

/* The scheduler tends to put a woken thread on the waker's CPU, where it waits for a whole time
 * slice. The choice is made inside the wake call, so the mask need be narrow only during that. */
void mf_futex_wake_elsewhere(atomic_uint *word, pthread_t thread) {
    mf_cpu_mask mask;
    int cpu = sched_getcpu();
    bool narrowed = cpu >= 0 && pthread_getaffinity_np(thread, sizeof mask, mask) == 0 &&
                    CPU_ISSET_S(cpu, sizeof mask, mask);
    if (narrowed) {
        CPU_CLR_S(cpu, sizeof mask, mask);
        narrowed = pthread_setaffinity_np(thread, sizeof mask, mask) == 0; /* not if it is empty */
    }
    mf_futex_wake(word);
    if (narrowed) {
        CPU_SET_S(cpu, sizeof mask, mask);
        pthread_setaffinity_np(thread, sizeof mask, mask);
    }
}

static void advise_whole_pages(void *memory, size_t bytes, size_t page, int advice) {
    size_t skipped = -(uintptr_t)memory % page;
    if (bytes < skipped + page) return;
    madvise((char *)memory + skipped, (bytes - skipped) / page * page, advice);
}

void mf_advise_huge_pages(void *memory, size_t bytes) {
    advise_whole_pages(memory, bytes, MF_HUGE_PAGE, MADV_HUGEPAGE);
}

void mf_discard_pages(void *memory, size_t bytes) {
    advise_whole_pages(memory, bytes, (size_t)sysconf(_SC_PAGESIZE), MADV_DONTNEED);
}

/* The smaller of two quotas, where 0 means no limit. */
static int tighter(int quota, int other) {
    return quota == 0 || (other != 0 && other < quota) ? other : quota;
}

static FILE *open_under(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && length < PATH_MAX ? fopen(path, "re") : NULL;
}

/* The number in a file's first or second word, or 0 if there is none. */
static long long read_number(const char *folder, const char *name, bool second) {
    FILE *file = open_under(folder, name);
    if (!file) return 0;
    char line[64];
    const char *word = fgets(line, sizeof line, file);
    (void)fclose(file);
    if (word && second) word = strchr(word, ' ');
    return word ? strtoll(word, NULL, 10) : 0;
}

/* One group's own limit. A group without one holds "max" in version 2, and -1 in version 1. */
static int group_quota(const char *folder, bool version2) {
    long long time = read_number(folder, version2 ? "cpu.max" : "cpu.cfs_quota_us", false);
    if (time <= 0) return 0;
    long long period = read_number(folder, version2 ? "cpu.max" : "cpu.cfs_period_us", version2);
    if (period <= 0) return 0;
    if (time < period) return 1;
    return time / period < INT_MAX ? (int)(time / period) : INT_MAX;
}

/* Whether a list with commas between its items names the CPU controller. */
static bool lists_cpu(char *list) {
    while (list)
        if (strcmp(strsep(&list, ","), "cpu") == 0) return true;
    return false;
}

/* Undoes the \040 with which mountinfo writes a space, and the like, in place. */
static char *unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from; to++) {
        if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return text;
}

typedef struct cgroup {
    const char *root; /* as for mf_cgroup_quota */
    const char *name;
    bool version2;
} cgroup;

/* The tightest of the quotas that the lines of a file lead to. */
static int tightest_of_lines(const char *path, int (*quota_of)(char *, cgroup), cgroup group) {
    FILE *file = open_under(group.root, path);
    if (!file) return 0;
    int quota = 0;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) > 0) quota = tighter(quota, quota_of(line, group));
    free(line);
    (void)fclose(file);
    return quota;
}

/* The tightest limit of a group and of those of its ancestors that a mount shows. `top` is the
 * group that is mounted, which in a container is often not the root, and `point` is its folder. */
static int quota_in_mount(cgroup group, const char *top, const char *point) {
    size_t hidden = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (strncmp(group.name, top, hidden) != 0) return 0;
    const char *below = group.name + hidden;
    if (*below != '/' && *below != '\0') return 0;
    /* This is how a group outside the process's cgroup namespace is written. */
    if (strcmp(below, "/..") == 0 || strncmp(below, "/../", strlen("/../")) == 0) return 0;

    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s%s%s", group.root, point, below);
    if (length < 0 || length >= PATH_MAX) return 0;
    char *groups = folder + length - strlen(below);
    int quota = group_quota(folder, group.version2);
    for (char *slash = strrchr(groups, '/'); slash; slash = strrchr(groups, '/')) {
        *slash = '\0';
        quota = tighter(quota, group_quota(folder, group.version2));
    }
    return quota;
}

/* A line is "id parent device top point options [tags] - type source controllers". */
static int quota_of_mount_line(char *line, cgroup group) {
    const char *type = group.version2 ? " - cgroup2 " : " - cgroup ";
    char *tail = strstr(line, " - ");
    if (!tail || strncmp(tail, type, strlen(type)) != 0) return 0;
    *tail = '\0';
    tail += strlen(type);
    if (!group.version2 && !(strsep(&tail, " ") && lists_cpu(strsep(&tail, "\n")))) return 0;

    char *fields[5];
    for (int i = 0; i < 5; i++) fields[i] = strsep(&line, " ");
    return fields[4] ? quota_in_mount(group, unescape(fields[3]), unescape(fields[4])) : 0;
}

/* A line is "number:controllers:group", and that of version 2 has no controllers. */
static int quota_of_group_line(char *line, cgroup group) {
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    group.name = strsep(&line, "\n");
    if (!group.name) return 0;
    group.version2 = *controllers == '\0';
    if (!group.version2 && !lists_cpu(controllers)) return 0;
    return tightest_of_lines("proc/self/mountinfo", quota_of_mount_line, group);
}

int mf_cgroup_quota(const char *root) {
    return tightest_of_lines("proc/self/cgroup", quota_of_group_line, (cgroup){.root = root});
}
