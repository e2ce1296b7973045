#include "cpu/platform/quota.h"

#include "cpu/platform/files.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The smaller of two quotas, where 0 means no limit. */
static int tighter(int quota, int other) {
    return quota == 0 || (other != 0 && other < quota) ? other : quota;
}

/* One group's own limit. A group without one holds "max" in version 2, and -1 in version 1. */
static int group_quota(const char *folder, bool version2) {
    long long time = mf_number_in_file(folder, version2 ? "cpu.max" : "cpu.cfs_quota_us", false);
    if (time <= 0) return 0;
    long long period =
        mf_number_in_file(folder, version2 ? "cpu.max" : "cpu.cfs_period_us", version2);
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
    FILE *file = mf_open_under(group.root, path);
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
