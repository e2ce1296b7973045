/* All divisions are of integers, so that none raises the caller's "inexact" flag. */
#include "cpu/threads/seating.h"

#include "core/arithmetic.h"

mf_seating mf_seat_team(const mf_topology *topology, int size) {
    mf_seating seating = {topology, size, {0}};
    int left = size;
    for (int kind = 0, cores_left = topology->cores; kind < topology->kind_count; kind++) {
        int cores = topology->kinds[kind].cores;
        seating.seats[kind] =
            (int)(left <= cores_left ? mf_min(left, cores) : left * cores / cores_left);
        left -= seating.seats[kind];
        cores_left -= cores;
    }
    return seating;
}

mf_seats mf_seats_near(const mf_seating *seating, int cpu) {
    const mf_topology *topology = seating->topology;
    const mf_seats all = {0, seating->size};
    if (cpu < 0 || cpu >= MF_MAX_CPU || topology->cluster_of[cpu] < 0 ||
        seating->size < 2 * topology->cluster_count)
        return all;
    const mf_cluster *own = &topology->clusters[topology->cluster_of[cpu]];
    int before = 0; /* cores of its kind */
    for (const mf_cluster *other = topology->clusters; other < own; other++)
        if (other->kind == own->kind) before += other->cores;
    int seats = seating->seats[own->kind];
    int cores = topology->kinds[own->kind].cores;
    mf_seats near = {seats * before / cores, 0};
    near.count = seats * (before + own->cores) / cores - near.first;
    for (int kind = 0; kind < own->kind; kind++) near.first += seating->seats[kind];
    return near.count ? near : all;
}

static double time_of(const mf_seating *seating, int kind, int64_t tasks) {
    return (double)tasks * mf_slowness(seating, kind);
}

mf_deal mf_deal_tasks(const mf_seating *seating, int64_t count) {
    const mf_topology *topology = seating->topology;
    if (!mf_is_mixed(seating)) return (mf_deal){{count / seating->size}, {count % seating->size}};
    int64_t all = (int64_t)seating->seats[0] * MF_FULL_SPEED;
    for (int kind = 1; kind < topology->kind_count; kind++)
        all += (int64_t)seating->seats[kind] * topology->speeds[kind];
    mf_deal deal = {{0}, {0}};
    int64_t left = count;
    for (int kind = 0; kind < topology->kind_count; kind++) {
        int64_t speed = topology->speeds[kind];
        deal.each[kind] = count / all * speed + count % all * speed / all;
        left -= deal.each[kind] * seating->seats[kind];
    }
    /* What was rounded off goes to whichever kind would finish one more soonest. */
    while (left > 0) {
        int best = 0;
        for (int kind = 1; kind < topology->kind_count; kind++)
            if (seating->seats[kind] && time_of(seating, kind, deal.each[kind] + 1) <
                                            time_of(seating, best, deal.each[best] + 1))
                best = kind;
        if (left < seating->seats[best])
            deal.extra[best] = left;
        else
            deal.each[best]++;
        left -= seating->seats[best];
    }
    return deal;
}

static double finish_time(const mf_seating *seating, int64_t count) {
    mf_deal deal = mf_deal_tasks(seating, count);
    double latest = 0;
    for (int kind = 0; kind < seating->topology->kind_count && seating->seats[kind]; kind++) {
        double time = time_of(seating, kind, deal.each[kind] + (deal.extra[kind] > 0));
        if (time > latest) latest = time;
    }
    return latest;
}

int mf_fewest_members(const mf_seating *seating, int64_t count) {
    double time = finish_time(seating, count);
    int enough = seating->size;
    for (int too_few = 0; enough - too_few > 1;) {
        mf_seating fewer = mf_seat_team(seating->topology, (too_few + enough) / 2);
        if (finish_time(&fewer, count) <= time)
            enough = fewer.size;
        else
            too_few = fewer.size;
    }
    return enough;
}
