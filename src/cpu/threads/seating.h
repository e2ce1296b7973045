/* Where a team's members are taken to run, and so how many tasks each starts with. No thread is
 * pinned. Instead each takes a seat that suits the core that it finds itself on. */
#pragma once

#include "cpu/platform/topology.h"

/* The seats go kind by kind, and within a kind cluster by cluster. So neighbours, whose tasks are
 * neighbours too, share a cache. */
typedef struct mf_seating {
    const mf_topology *topology;
    int size;
    int seats[MF_MAX_KINDS]; /* of each kind */
} mf_seating;

/* The fastest cores are taken first. Members past the last core share all of them evenly. */
mf_seating mf_seat_team(const mf_topology *topology, int size);

/* Whether it has cores of several speeds. Those need finer tasks to end together. */
static inline bool mf_is_mixed(const mf_seating *seating) {
    return seating->seats[0] < seating->size;
}

/* How long a kind takes for work that takes MF_FULL_SPEED on the fastest. It is a whole number,
 * since a fraction would raise the "inexact" flag. */
static inline double mf_slowness(const mf_seating *seating, int kind) {
    int time = MF_FULL_SPEED * MF_FULL_SPEED / seating->topology->speeds[kind];
    return time;
}

typedef struct mf_seats {
    int first, count;
} mf_seats;

/* Those of a CPU's cluster. They are all of them if it has none, or if the team is so small that
 * its members seldom share a cache. */
mf_seats mf_seats_near(const mf_seating *seating, int cpu);

/* Each seat of a kind has `each` tasks, and its first `extra` seats have one more. */
typedef struct mf_deal {
    int64_t each[MF_MAX_KINDS], extra[MF_MAX_KINDS];
} mf_deal;

/* Deals out equal tasks so that the last ends as soon as it can. */
mf_deal mf_deal_tasks(const mf_seating *seating, int64_t count);

/* The smallest team that finishes them as soon. */
int mf_fewest_members(const mf_seating *seating, int64_t count);
