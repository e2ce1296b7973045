/* The limit that cgroups set on the process's CPU time. */
#pragma once

/* The whole CPUs that the process's cgroups allow, at least 1, or 0 if they set no limit. `root`
 * goes in front of every path that is read, and is "" outside tests. */
int mf_cgroup_quota(const char *root);
