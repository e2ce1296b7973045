/* What the library learns from cgroups, the affinity mask, the environment and the processor. */
#include "cpu/platform/machine.h"
#include "cpu/platform/quota.h"
#include "kernels/features.h"
#include "support/topologies.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <cmocka.h>

/* An empty folder for each test, which stands for the root of the file system. */
static char *root;
static cpu_set_t first_mask;

static int set_up(void **state) {
    (void)state;
    unsetenv("OMP_NUM_THREADS");
    unsetenv("MATFUSE_NUM_THREADS");
    unsetenv("MATFUSE_ISA");
    unsetenv("MATFUSE_VERBOSE");
    root = make_root();
    return sched_getaffinity(0, sizeof first_mask, &first_mask);
}

static int tear_down(void **state) {
    (void)state;
    remove_root(root);
    return sched_setaffinity(0, sizeof first_mask, &first_mask);
}

static void put(const char *name, const char *text) { put_file(root, text, "%s", name); }

static mf_machine detect(void) {
    mf_machine machine;
    mf_machine_detect(&machine, root);
    return machine;
}

static void join_version2_group(const char *line) {
    put("proc/self/mountinfo", "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
                               "30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put("proc/self/cgroup", line);
}

static void test_version2_quota_is_whole_cpus(void **state) {
    (void)state;
    static const struct {
        const char *limit;
        int cpus;
    } limits[] = {
        {"200000 100000\n", 2}, {"250000 100000\n", 2},
        {"1000 100000\n", 1},   {"200000 50000\n", 4},
        {"max 100000\n", 0},    {"", 0},
        {"200000\n", 0},        {"200000 0\n", 0},
        {"two cpus\n", 0},      {"99999999999999999999 1\n", INT_MAX},
    };
    join_version2_group("0::/\n");
    for (int i = 0; i < MF_COUNT(limits); i++) {
        put("cg/cpu.max", limits[i].limit);
        assert_int_equal(mf_cgroup_quota(root), limits[i].cpus);
    }
}

static void test_the_tightest_ancestor_counts(void **state) {
    (void)state;
    join_version2_group("0::/pods/pod:7/app\n");
    put("cg/pods/other/cpu.max", "100000 100000\n");
    put("cg/pods/pod:7/app/cpu.max", "max 100000\n");
    assert_int_equal(mf_cgroup_quota(root), 0);
    put("cg/pods/cpu.max", "600000 100000\n");
    assert_int_equal(mf_cgroup_quota(root), 6);
    put("cg/pods/pod:7/app/cpu.max", "400000 100000\n");
    assert_int_equal(mf_cgroup_quota(root), 4);
    put("cg/pods/pod:7/cpu.max", "200000 100000\n");
    assert_int_equal(mf_cgroup_quota(root), 2);
}

/* A container's view: its own group is mounted as the top, beside other controllers and version 2.
 */
static void test_version1_quota(void **state) {
    (void)state;
    put("proc/self/cgroup", "5:cpuset:/box/a\n4:cpu,cpuacct:/box/a\n1:name=systemd:/\n0::/\n");
    put("proc/self/mountinfo",
        "31 30 0:27 / /unified rw - cgroup2 cgroup2 rw\n"
        "32 30 0:28 /box/a /cpuset ro - cgroup cgroup rw,cpuset\n"
        "33 30 0:29 /box/a /c\\040pu ro master:9 - cgroup x rw,cpu,cpuacct\n");
    put("cpuset/cpu.cfs_quota_us", "100000\n");
    put("cpuset/cpu.cfs_period_us", "100000\n");
    put("c pu/cpu.cfs_period_us", "100000\n");
    put("c pu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(mf_cgroup_quota(root), 0);
    put("c pu/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(mf_cgroup_quota(root), 2);

    /* That mount does not show a group whose name merely starts alike. */
    put("proc/self/cgroup", "4:cpu,cpuacct:/box/ab\n");
    assert_int_equal(mf_cgroup_quota(root), 0);
}

static void test_what_cannot_be_read_sets_no_limit(void **state) {
    (void)state;
    assert_int_equal(mf_cgroup_quota(root), 0);
    put("cg/cpu.max", "200000 100000\n");
    put("proc/self/cgroup", "0::/\n");
    assert_int_equal(mf_cgroup_quota(root), 0);
    put("proc/self/mountinfo",
        "\n - \n1 2 - cgroup2 x\n - cgroup\n1 2 3 / /cg - cgroup \n - cgroup");
    assert_int_equal(mf_cgroup_quota(root), 0);
    join_version2_group("\n0\n0:\n::");
    assert_int_equal(mf_cgroup_quota(root), 2); /* the last line names the top group */
    join_version2_group("0::/../outside\n");
    assert_int_equal(mf_cgroup_quota(root), 0);
}

static void test_threads_are_the_smaller_of_mask_and_quota(void **state) {
    (void)state;
    int cpus = CPU_COUNT(&first_mask);
    int most = cpus < MF_MAX_THREADS ? cpus : MF_MAX_THREADS;
    assert_int_equal(detect().affinity, cpus);
    assert_int_equal(detect().threads, most);
    join_version2_group("0::/\n");
    for (int quota = 1; quota <= cpus + 1; quota++) {
        char limit[32];
        (void)snprintf(limit, sizeof limit, "%d00000 100000\n", quota);
        put("cg/cpu.max", limit);
        assert_int_equal(detect().quota, quota);
        assert_int_equal(detect().threads, quota < most ? quota : most);
    }
}

static int pin_this_thread(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one);
}

static void *count_while_pinned(void *count) {
    if (pin_this_thread() == 0) *(int *)count = detect().affinity;
    return NULL;
}

static void test_a_pinned_process_gets_one_thread_but_a_pinned_thread_all(void **state) {
    (void)state;
    int count = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, count_while_pinned, &count), 0);
    pthread_join(thread, NULL);
    assert_int_equal(count, CPU_COUNT(&first_mask));
    assert_int_equal(pin_this_thread(), 0);
    assert_int_equal(detect().threads, 1);
}

static mf_machine detect_with(const char *name, const char *value) {
    assert_int_equal(setenv(name, value, true), 0);
    mf_machine machine = detect();
    unsetenv(name);
    return machine;
}

static void test_environment_variables(void **state) {
    (void)state;
    join_version2_group("0::/\n");
    put("cg/cpu.max", "100000 100000\n");
    assert_null(detect().fault);
    assert_int_equal(detect_with("MATFUSE_NUM_THREADS", "256").threads, 256);
    assert_int_equal(detect_with("MATFUSE_NUM_THREADS", "").threads, 1);
    assert_null(detect_with("MATFUSE_NUM_THREADS", "").fault);
    assert_int_equal(detect().isa, MF_ISA_BEST);
    assert_int_equal(detect_with("MATFUSE_ISA", "portable").isa, MF_ISA_PORTABLE);
    assert_int_equal(detect_with("MATFUSE_ISA", "avx2").isa, MF_ISA_AVX2);
    assert_int_equal(detect_with("MATFUSE_ISA", "avx512").isa, MF_ISA_AVX512);
    assert_int_equal(detect_with("MATFUSE_ISA", "neon").isa, MF_ISA_NEON);
    assert_true(detect_with("MATFUSE_VERBOSE", "1").verbose);
    assert_false(detect_with("MATFUSE_VERBOSE", "0").verbose);
    assert_null(detect_with("MATFUSE_VERBOSE", "0").fault);
}

static void test_variables_are_read_as_people_type_them(void **state) {
    (void)state;
    assert_int_equal(detect_with("MATFUSE_NUM_THREADS", "77 ").threads, 77);
    assert_int_equal(detect_with("MATFUSE_NUM_THREADS", "\t+77\r\n").threads, 77);
    assert_null(detect_with("MATFUSE_NUM_THREADS", " ").fault);
    assert_int_equal(detect_with("MATFUSE_ISA", "AVX2").isa, MF_ISA_AVX2);
    assert_int_equal(detect_with("MATFUSE_ISA", " AVX-512 ").isa, MF_ISA_AVX512);
    assert_int_equal(detect_with("MATFUSE_ISA", "Portable\r").isa, MF_ISA_PORTABLE);
    static const char *const pairs[][2] = {
        {"0 ", " 1"},  {"false", "true"}, {"False", "True"},
        {"OFF", "ON"}, {"no", "yes"},     {"N", "Y"},
    };
    for (int i = 0; i < MF_COUNT(pairs); i++) {
        for (int on = 0; on < 2; on++) {
            assert_null(detect_with("MATFUSE_VERBOSE", pairs[i][on]).fault);
            assert_int_equal(detect_with("MATFUSE_VERBOSE", pairs[i][on]).verbose, on);
            assert_int_equal(detect_with("MATFUSE_DISABLE_CUBLASLT", pairs[i][on]).plain_cublas,
                             on);
        }
    }
}

static void test_the_count_of_openmp_holds_unless_ours_is_set(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int threads; /* 0 if it changes nothing */
    } counts[] = {
        {"1", 1}, {"1,2", 1}, {" 1 , 2 ", 1}, {"1000", 0}, {"", 0},
        {"0", 0}, {"-1", 0},  {"many", 0},    {"1.5", 0},
    };
    for (int i = 0; i < MF_COUNT(counts); i++) {
        mf_machine machine = detect_with("OMP_NUM_THREADS", counts[i].text);
        assert_null(machine.fault);
        assert_int_equal(machine.threads, counts[i].threads ? counts[i].threads : detect().threads);
    }
    assert_int_equal(setenv("OMP_NUM_THREADS", "1", true), 0);
    assert_int_equal(detect_with("MATFUSE_NUM_THREADS", "77").threads, 77);
}

static void test_a_bad_variable_is_named_with_its_value(void **state) {
    (void)state;
    static const char *const bad[][2] = {
        {"MATFUSE_NUM_THREADS", "0"},    {"MATFUSE_NUM_THREADS", "-3"},
        {"MATFUSE_NUM_THREADS", "257"},  {"MATFUSE_NUM_THREADS", "2.5"},
        {"MATFUSE_NUM_THREADS", "many"}, {"MATFUSE_NUM_THREADS", "4294967298"},
        {"MATFUSE_ISA", "sse2"},         {"MATFUSE_VERBOSE", "loud"},
        {"MATFUSE_ISA", "avx"},          {"MATFUSE_ISA", "avx22"},
        {"MATFUSE_VERBOSE", "-"},        {"MATFUSE_VERBOSE", "-1"},
        {"MATFUSE_NUM_THREADS", "4 4"},
    };
    for (int i = 0; i < MF_COUNT(bad); i++) {
        char quoted[32];
        (void)snprintf(quoted, sizeof quoted, "\"%s\"", bad[i][1]);
        mf_machine machine = detect_with(bad[i][0], bad[i][1]);
        assert_non_null(machine.fault);
        assert_non_null(strstr(machine.fault_text, bad[i][0]));
        assert_non_null(strstr(machine.fault_text, quoted));
        assert_int_equal(machine.threads, detect().threads);
    }
}

/* The library looks once, so no other test here may call the public API. */
static void test_a_bad_variable_fails_every_call(void **state) {
    (void)state;
    assert_int_equal(setenv("MATFUSE_NUM_THREADS", "many", true), 0);
    mf_info info;
    assert_int_equal(mf_get_info(NULL, &info), MF_ERROR_VALUE);
    float x = 3;
    float y = -1;
    mf_tensor a = mf_wrap(&x, MF_F32, MF_SHAPE(1, 1));
    mf_tensor out = mf_wrap(&y, MF_F32, MF_SHAPE(1, 1));
    assert_int_equal(mf_mm(NULL, &out, &a, &a), MF_ERROR_VALUE);
    assert_non_null(strstr(mf_error_message(), "MATFUSE_NUM_THREADS"));
    assert_true(y == -1);
}

#if defined(__x86_64__) && defined(__clang__)
/* Clang 14 has no name for it. */
static bool has_avx_vnni(void) { return mf_machine_get()->features & MF_FEATURE_AVX_VNNI; }
#elif defined(__x86_64__)
static bool has_avx_vnni(void) { return __builtin_cpu_supports("avxvnni"); }
#endif

static void test_the_processor_is_as_the_compiler_sees_it(void **state) {
    (void)state;
    uint32_t features = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        features |= MF_FEATURE_AVX2;
    if (has_avx_vnni()) features |= MF_FEATURE_AVX_VNNI;
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw")) {
        features |= MF_FEATURE_AVX512;
        if (__builtin_cpu_supports("avx512vnni")) features |= MF_FEATURE_VNNI;
        if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd"))
            features |= MF_FEATURE_FAST_BF16;
    }
#else
    features = MF_FEATURE_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? MF_FEATURE_DOT_PRODUCT : 0);
    if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) features |= MF_FEATURE_I8MM;
#endif
    mf_machine machine = detect();
    assert_int_equal(machine.features, features);
    assert_int_equal(strstr(machine.feature_names, "avx2") != NULL, features & MF_FEATURE_AVX2);
    assert_in_range(machine.l1_bytes, 8 << 10, machine.l2_bytes);
}

#define IN_EMPTY_ROOT(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_EMPTY_ROOT(test_version2_quota_is_whole_cpus),
        IN_EMPTY_ROOT(test_the_tightest_ancestor_counts),
        IN_EMPTY_ROOT(test_version1_quota),
        IN_EMPTY_ROOT(test_what_cannot_be_read_sets_no_limit),
        IN_EMPTY_ROOT(test_threads_are_the_smaller_of_mask_and_quota),
        IN_EMPTY_ROOT(test_a_pinned_process_gets_one_thread_but_a_pinned_thread_all),
        IN_EMPTY_ROOT(test_environment_variables),
        IN_EMPTY_ROOT(test_variables_are_read_as_people_type_them),
        IN_EMPTY_ROOT(test_the_count_of_openmp_holds_unless_ours_is_set),
        IN_EMPTY_ROOT(test_a_bad_variable_is_named_with_its_value),
        IN_EMPTY_ROOT(test_a_bad_variable_fails_every_call),
        IN_EMPTY_ROOT(test_the_processor_is_as_the_compiler_sees_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
