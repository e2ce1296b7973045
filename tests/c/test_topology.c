/* What the library makes of the cores, caches and nodes of made-up machines. */
#include "support/testing.h"
#include "support/topologies.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CPU_FOLDER "sys/devices/system/cpu/cpu%d/"

static char *root;

static int set_up(void **state) {
    (void)state;
    unsetenv("OMP_NUM_THREADS");
    unsetenv("MATFUSE_NUM_THREADS");
    root = make_root();
    return 0;
}

static int tear_down(void **state) {
    remove_root(root);
    return finish_test(state);
}

static mf_machine detect(const made_up *machine) {
    return detect_on_range(root, 0, put_machine(root, machine));
}

/* What must hold whatever the files say. */
static void assert_consistent(const mf_topology *topology) {
    assert_in_range(topology->cluster_count, 1, MF_MAX_CLUSTERS);
    assert_in_range(topology->kind_count, 1, MF_MAX_KINDS);
    int cores[MF_MAX_KINDS] = {0};
    int cpus = 0;
    for (int i = 0; i < topology->cluster_count; i++) {
        const mf_cluster *cluster = &topology->clusters[i];
        assert_in_range(cluster->cores, 1, cluster->cpus);
        assert_in_range(cluster->kind, i ? cluster[-1].kind : 0, topology->kind_count - 1);
        assert_in_range(cluster->node, 0, topology->nodes - 1);
        assert_in_range(cluster->last_cache, 0, topology->last_caches - 1);
        cores[cluster->kind] += cluster->cores;
        cpus += cluster->cpus;
    }
    assert_int_equal(cpus, topology->cpus);
    assert_int_equal(cores[0] + cores[1] + cores[2] + cores[3], topology->cores);
    assert_int_equal(topology->speeds[0], MF_FULL_SPEED);
    for (int kind = 0; kind < topology->kind_count; kind++) {
        assert_int_equal(topology->kinds[kind].cores, cores[kind]);
        assert_true(topology->kinds[kind].speed * MF_FULL_SPEED == (float)topology->speeds[kind]);
        if (kind > 0) assert_in_range(topology->speeds[kind], 1, topology->speeds[kind - 1] - 1);
    }
}

/* The clusters in words: "2 x 8/16 at 1024 in 0" is two of 8 cores and 16 CPUs, at full speed in
 * node 0. */
static const char *clusters_of(const mf_machine *machine) {
    const mf_topology *topology = &machine->topology;
    assert_consistent(topology);
    char *text = temporary(MF_MAX_CLUSTERS, 64);
    char *at = text;
    const mf_cluster *end = topology->clusters + topology->cluster_count;
    for (const mf_cluster *first = topology->clusters, *next = first; first < end; first = next) {
        while (next < end && memcmp(next, first, offsetof(mf_cluster, last_cache)) == 0) next++;
        at += sprintf(at, "%s%d x %d/%d at %d in %d", at > text ? ", " : "", (int)(next - first),
                      first->cores, first->cpus, topology->speeds[first->kind], first->node);
    }
    return text;
}

#define assert_clusters(machine, words) assert_string_equal(clusters_of(&(machine)), words)

static void test_five_machines(void **state) {
    (void)state;
    static const struct {
        const char *clusters;
        int threads, cpus, nodes, last_caches;
        int l1_kib, l2_kib, l3_mib;
    } expected[TOPOLOGY_COUNT] = {
        {"1 x 32/64 at 1024 in 0, 1 x 32/64 at 1024 in 1", 64, 128, 2, 2, 48, 2048, 60},
        {"8 x 8/16 at 1024 in 0", 64, 128, 1, 8, 32, 1024, 32},
        {"1 x 8/16 at 1024 in 0, 1 x 16/16 at 378 in 0", 24, 32, 1, 1, 32, 1024, 36},
        {"1 x 64/64 at 1024 in 0", 64, 64, 1, 1, 64, 1024, 32},
        {"1 x 64/64 at 1024 in 0", 16, 64, 1, 1, 0, 0, 0},
    };
    mf_machine bare = detect_on_range(root, 0, 1);
    for (int i = 0; i < TOPOLOGY_COUNT; i++) {
        clear_notes();
        note("%s", topology_name(i));
        mf_machine machine;
        made_up_machine(i, &machine);
        assert_clusters(machine, expected[i].clusters);
        assert_int_equal(machine.threads, expected[i].threads);
        assert_int_equal(machine.affinity, expected[i].cpus);
        assert_int_equal(machine.topology.nodes, expected[i].nodes);
        assert_int_equal(machine.topology.last_caches, expected[i].last_caches);
        assert_int_equal(machine.topology.kinds[0].l3_bytes, expected[i].l3_mib << 20);
        bool hidden = i == TOPOLOGY_CONTAINER;
        assert_int_equal(machine.l1_bytes, hidden ? bare.l1_bytes : expected[i].l1_kib << 10);
        assert_int_equal(machine.l2_bytes, hidden ? bare.l2_bytes : expected[i].l2_kib << 10);
        assert_int_equal(machine.features, mf_machine_get()->features);
    }
    clear_notes();
}

static void test_each_cpu_knows_its_cluster(void **state) {
    (void)state;
    mf_machine epyc;
    mf_machine hybrid;
    made_up_machine(TOPOLOGY_EPYC, &epyc);
    made_up_machine(TOPOLOGY_HYBRID, &hybrid);
    for (int cpu = 0; cpu < MF_MAX_CPU; cpu++) {
        assert_int_equal(epyc.topology.cluster_of[cpu], cpu < 128 ? cpu % 64 / 8 : -1);
        assert_int_equal(hybrid.topology.cluster_of[cpu], cpu < 32 ? cpu / 16 : -1);
    }
    for (int i = 0; i < 8; i++) assert_int_equal(epyc.topology.clusters[i].last_cache, i);
}

static void test_only_the_allowed_cpus_count(void **state) {
    (void)state;
    put_machine(root, &topologies[TOPOLOGY_XEON]);
    mf_machine machine = detect_on_range(root, 96, 4); /* second siblings, in the second socket */
    assert_clusters(machine, "1 x 4/4 at 1024 in 0");
    assert_int_equal(machine.topology.nodes, 1);
    assert_int_equal(machine.topology.cluster_of[32], -1);
    assert_int_equal(machine.topology.cluster_of[96], 0);
    assert_int_equal(machine.l2_bytes, 2 << 20);

    machine = detect_on_range(root, 30, 66);
    assert_clusters(machine, "1 x 32/34 at 1024 in 0, 1 x 32/32 at 1024 in 1");
    assert_int_equal(machine.threads, 64);
}

static void test_a_hybrid_is_what_the_mask_leaves_of_it(void **state) {
    (void)state;
    mf_machine machine = detect(&topologies[TOPOLOGY_HYBRID]);
    const mf_core_kind *kinds = machine.topology.kinds;
    assert_true(kinds[0].l1_bytes == 48 << 10 && kinds[0].l2_bytes == 2 << 20);
    assert_true(kinds[1].l1_bytes == 32 << 10 && kinds[1].l2_bytes == 4 << 20);
    assert_true(kinds[0].l2_cores == 1 && kinds[1].l2_cores == 4);

    machine = detect_on_range(root, 0, 16);
    assert_clusters(machine, "1 x 8/16 at 1024 in 0");
    assert_true(machine.l1_bytes == 48 << 10 && machine.l2_bytes == 2 << 20);
    machine = detect_on_range(root, 17, 2);
    assert_clusters(machine, "1 x 2/2 at 1024 in 0");
    assert_int_equal(machine.l2_bytes, 1 << 20); /* other processes may have the other two */

    put_file(root, "16-27\n", "sys/devices/cpu_atom/cpus");
    put_file(root, "28-31\n", "sys/devices/cpu_lowpower/cpus");
    put_file(root, "700\n", CPU_FOLDER "cpu_capacity", 16);
    machine = detect_on_range(root, 0, 32);
    assert_clusters(machine, "1 x 8/16 at 1024 in 0, 1 x 16/16 at 378 in 0");
}

static void test_big_cores_come_before_little_ones(void **state) {
    (void)state;
    mf_machine machine = detect(
        &(made_up){.runs = {{2, .capacity = 485, .l1_kib = 64, .l2_kib = 4096, .l2_cores = 2},
                            {8, .capacity = 1024, .l1_kib = 128, .l2_kib = 12288, .l2_cores = 4}}});
    assert_clusters(machine, "2 x 4/4 at 1024 in 0, 1 x 2/2 at 485 in 0");
    assert_int_equal(machine.topology.last_caches, 3);
    assert_int_equal(machine.topology.cluster_of[0], 2);
    assert_true(machine.l1_bytes == 64 << 10 && machine.l2_bytes == 2 << 20);
}

static void test_favoured_cores_are_no_kind_of_their_own(void **state) {
    (void)state;
    mf_machine machine = detect(
        &(made_up){.runs = {{2, .capacity = 1024}, {2, .capacity = 960}, {4, .capacity = 496}}});
    assert_clusters(machine, "1 x 4/4 at 1024 in 0, 1 x 4/4 at 512 in 0");
}

static void test_the_nearest_of_too_many_kinds_are_merged(void **state) {
    (void)state;
    mf_machine machine = detect(&(made_up){.runs = {{1, .capacity = 1024},
                                                    {1, .capacity = 700},
                                                    {1, .capacity = 600},
                                                    {1, .capacity = 300},
                                                    {1, .capacity = 100}}});
    assert_clusters(machine, "1 x 1/1 at 1024 in 0, 1 x 2/2 at 650 in 0, "
                             "1 x 1/1 at 300 in 0, 1 x 1/1 at 100 in 0");
}

static void test_nodes_may_divide_a_cache(void **state) {
    (void)state;
    mf_machine machine = detect(
        &(made_up){.runs = {{8, .sibling = 8}}, .l3_kib = 1024, .l3_cores = 4, .node_cores = 2});
    assert_clusters(machine, "1 x 2/4 at 1024 in 0, 1 x 2/4 at 1024 in 1, "
                             "1 x 2/4 at 1024 in 2, 1 x 2/4 at 1024 in 3");
    assert_int_equal(machine.topology.last_caches, 2);
    assert_int_equal(machine.topology.clusters[2].last_cache, 1);
}

static void test_only_nodes_with_cores_of_their_own_count(void **state) {
    (void)state;
    put_file(root, "0-2,250\n", "sys/devices/system/node/online");
    put_file(root, "\n", "sys/devices/system/node/node0/cpulist");
    put_file(root, "1,3,5\n", "sys/devices/system/node/node1/cpulist");
    put_file(root, "1,3,5\n", "sys/devices/system/node/node2/cpulist");
    put_file(root, "0,2\n", "sys/devices/system/node/node250/cpulist");
    mf_machine machine = detect_on_range(root, 0, 6);
    assert_clusters(machine, "1 x 4/4 at 1024 in 0, 1 x 2/2 at 1024 in 1");
    assert_int_equal(machine.topology.nodes, 2);
}

static void test_cores_that_seem_to_share_no_cache_are_one_cluster(void **state) {
    (void)state;
    mf_machine machine =
        detect(&(made_up){.runs = {{6, .sibling = 1, .l1_kib = 64, .l2_kib = 128, .l2_cores = 1}}});
    assert_clusters(machine, "1 x 6/12 at 1024 in 0");
    assert_int_equal(machine.l2_bytes, 128 << 10);
}

static void test_a_share_of_l2_has_a_floor(void **state) {
    (void)state;
    mf_machine machine =
        detect(&(made_up){.runs = {{16, .l1_kib = 32, .l2_kib = 1024, .l2_cores = 16}}});
    assert_int_equal(machine.l2_bytes, 256 << 10);
}

static void test_too_many_caches_are_merged_within_their_nodes(void **state) {
    (void)state;
    mf_machine machine = detect(
        &(made_up){.runs = {{.cores = 288}}, .l3_kib = 4096, .l3_cores = 4, .node_cores = 144});
    assert_clusters(machine, "18 x 8/8 at 1024 in 0, 18 x 8/8 at 1024 in 1");
    assert_int_equal(machine.topology.last_caches, 72);
    assert_int_equal(machine.threads, MF_MAX_THREADS);
}

static void test_too_many_nodes_are_merged(void **state) {
    (void)state;
    mf_machine machine = detect(&(made_up){.runs = {{.cores = 66}}, .node_cores = 1});
    assert_consistent(&machine.topology);
    assert_int_equal(machine.topology.nodes, 66);
    for (int cpu = 0; cpu < 66; cpu++) assert_int_equal(machine.topology.cluster_of[cpu], cpu / 2);
}

static void test_cpus_with_high_numbers_are_counted(void **state) {
    (void)state;
    put_file(root, "1023-1024\n", CPU_FOLDER "topology/thread_siblings_list", 1023);
    mf_machine machine = detect_on_range(root, 1022, 4);
    assert_clusters(machine, "1 x 3/4 at 1024 in 0");
    machine = detect_on_range(root, 2000, 3000);
    assert_clusters(machine, "1 x 1024/1024 at 1024 in 0");
    assert_int_equal(machine.affinity, 3000);
}

static void test_damaged_lists_are_ignored(void **state) {
    (void)state;
    static const char *const damaged[] = {
        "",
        "\n",
        "0-1",
        "0-\n",
        "0,\n",
        "1-0\n",
        "-1\n",
        "0 1\n",
        "0-1x\n",
        "0,,1\n",
        "0-1,3-2\n",
        "all\n",
        "0-1:2\n",
        "0--1\n",
        "\xff\n",
        "0-16384\n",
        "0-99999999999999999999\n",
    };
    for (int i = 0; i < MF_COUNT(damaged); i++) {
        clear_notes();
        note("%s", damaged[i]);
        put_file(root, damaged[i], CPU_FOLDER "topology/thread_siblings_list", 0);
        put_file(root, damaged[i], CPU_FOLDER "cache/index3/shared_cpu_list", 0);
        put_file(root, damaged[i], "sys/devices/cpu_atom/cpus");
        put_file(root, "0-1\n", "sys/devices/system/node/online");
        put_file(root, damaged[i], "sys/devices/system/node/node0/cpulist");
        put_file(root, "2-3\n", "sys/devices/system/node/node1/cpulist");
        mf_machine machine = detect_on_range(root, 0, 4);
        assert_clusters(machine, "1 x 4/4 at 1024 in 0");
    }
    clear_notes();
}

static void test_lists_that_cannot_be_true_are_ignored(void **state) {
    (void)state;
    for (int cpu = 0; cpu < 16; cpu++)
        put_file(root, "0-15\n", CPU_FOLDER "topology/thread_siblings_list", cpu);
    put_file(root, "1-2\n", CPU_FOLDER "topology/thread_siblings_list", 0);
    put_file(root, "1-2\n", CPU_FOLDER "cache/index3/shared_cpu_list", 0);
    put_file(root, "2-3\n", CPU_FOLDER "topology/thread_siblings_list", 3); /* but 2 denies it */
    mf_machine machine = detect_on_range(root, 0, 16);
    assert_clusters(machine, "1 x 16/16 at 1024 in 0");
}

static void test_damaged_numbers_are_ignored(void **state) {
    (void)state;
    static const char *const damaged[] = {
        NULL, "", "512", "0\n", "-512\n", "big\n", "4294967808\n", "99999999999999999999\n",
    };
    mf_machine bare = detect_on_range(root, 0, 2);
    put_machine(root, &(made_up){.runs = {{2, .capacity = 1024, .l1_kib = 8, .l2_kib = 64,
                                           .l2_cores = 1}}});
    for (int i = 0; i < MF_COUNT(damaged); i++) {
        put_file(root, damaged[i], CPU_FOLDER "cpu_capacity", 0);
        put_file(root, damaged[i], CPU_FOLDER "cache/index0/size", 0);
        put_file(root, damaged[i], CPU_FOLDER "cache/index2/size", 0);
        mf_machine machine = detect_on_range(root, 0, 2);
        assert_clusters(machine, "1 x 2/2 at 1024 in 0");
        assert_true(machine.l1_bytes == bare.l1_bytes && machine.l2_bytes == bare.l2_bytes);
    }
}

static void test_a_variable_may_ask_for_hyperthreads(void **state) {
    (void)state;
    made_up machine = {.runs = {{4, .sibling = 4}}};
    assert_int_equal(detect(&machine).threads, 4);
    assert_int_equal(setenv("OMP_NUM_THREADS", "7", true), 0);
    assert_int_equal(detect(&machine).threads, 7);
    assert_int_equal(setenv("OMP_NUM_THREADS", "9", true), 0);
    assert_int_equal(detect(&machine).threads, 8);
    machine.quota = 6;
    assert_int_equal(detect(&machine).threads, 6);
    unsetenv("OMP_NUM_THREADS");
    assert_int_equal(detect(&machine).threads, 4);
    assert_int_equal(setenv("MATFUSE_NUM_THREADS", "9", true), 0);
    assert_int_equal(detect(&machine).threads, 9);
}

static void test_info_reports_the_topology(void **state) {
    (void)state;
    mf_machine machine = detect(&(made_up){.runs = {{8, .sibling = 1}, {4, .atom = true}},
                                           .l3_kib = 1024,
                                           .l3_cores = 3,
                                           .node_cores = 4});
    const mf_machine *own = mf_machine_get();
    atomic_store(&mf_machine_known, &machine);
    mf_info info;
    mf_status status = mf_get_info(NULL, &info);
    atomic_store(&mf_machine_known, own);
    assert_ok(status);
    assert_true(info.threads == 12 && info.cores == 12 && info.affinity == 20);
    assert_true(info.last_caches == 4 && info.nodes == 3 && info.kind_count == 2);
    assert_true(info.kinds[0].cores == 8 && info.kinds[1].cores == 4);
}

#define IN_EMPTY_ROOT(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    prepare_tests();
    const struct CMUnitTest tests[] = {
        IN_EMPTY_ROOT(test_five_machines),
        IN_EMPTY_ROOT(test_each_cpu_knows_its_cluster),
        IN_EMPTY_ROOT(test_only_the_allowed_cpus_count),
        IN_EMPTY_ROOT(test_a_hybrid_is_what_the_mask_leaves_of_it),
        IN_EMPTY_ROOT(test_big_cores_come_before_little_ones),
        IN_EMPTY_ROOT(test_favoured_cores_are_no_kind_of_their_own),
        IN_EMPTY_ROOT(test_the_nearest_of_too_many_kinds_are_merged),
        IN_EMPTY_ROOT(test_nodes_may_divide_a_cache),
        IN_EMPTY_ROOT(test_only_nodes_with_cores_of_their_own_count),
        IN_EMPTY_ROOT(test_cores_that_seem_to_share_no_cache_are_one_cluster),
        IN_EMPTY_ROOT(test_a_share_of_l2_has_a_floor),
        IN_EMPTY_ROOT(test_too_many_caches_are_merged_within_their_nodes),
        IN_EMPTY_ROOT(test_too_many_nodes_are_merged),
        IN_EMPTY_ROOT(test_cpus_with_high_numbers_are_counted),
        IN_EMPTY_ROOT(test_damaged_lists_are_ignored),
        IN_EMPTY_ROOT(test_lists_that_cannot_be_true_are_ignored),
        IN_EMPTY_ROOT(test_damaged_numbers_are_ignored),
        IN_EMPTY_ROOT(test_a_variable_may_ask_for_hyperthreads),
        IN_EMPTY_ROOT(test_info_reports_the_topology),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
