#include "cpu/platform/machine.h"

#include "core/environment.h"
#include "cpu/platform/linux.h"
#include "cpu/platform/quota.h"
#include "kernels/features.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(__x86_64__)
#include <cpuid.h>

typedef struct registers {
    uint32_t eax, ebx, ecx, edx;
} registers;

/* All zeros for a leaf that the processor lacks. */
static registers ask_cpuid(uint32_t leaf, uint32_t subleaf) {
    registers answer = {0};
    __get_cpuid_count(leaf, subleaf, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
    return answer;
}

static bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

/* The registers that the system saves when it switches threads. The others must not be used. */
static uint32_t saved_registers(void) {
    uint32_t low = 0;
    __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
    return low;
}

static uint32_t detect_features(bool fast_bf16) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM_AND_MASKS = 0xe0 };
    const uint32_t avx_vnni = 1 << 4; /* Clang's header has the wrong bit before version 14 */
    const uint32_t avx512 = bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW;

    if (!has_all(ask_cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    uint32_t saved = saved_registers();
    uint32_t extended = ask_cpuid(7, 0).ebx;
    if (!has_all(extended, bit_AVX2) || !has_all(saved, SAVES_YMM)) return 0;
    uint32_t features = MF_FEATURE_AVX2;
    if (has_all(ask_cpuid(7, 1).eax, avx_vnni)) features |= MF_FEATURE_AVX_VNNI;
    if (!has_all(extended, avx512) || !has_all(saved, SAVES_ZMM_AND_MASKS)) return features;
    features |= MF_FEATURE_AVX512;
    if (has_all(ask_cpuid(7, 0).ecx, bit_AVX512VNNI)) features |= MF_FEATURE_VNNI;
    if (fast_bf16 && has_all(ask_cpuid(7, 1).eax, bit_AVX512BF16)) features |= MF_FEATURE_FAST_BF16;
    return features;
}

static void detect_name(mf_machine *machine) {
    char brand[3 * sizeof(registers) + 1] = "";
    for (uint32_t part = 0; part < 3; part++) {
        registers text = ask_cpuid(0x80000002 + part, 0);
        memcpy(brand + part * sizeof text, &text, sizeof text);
    }
    /* Makers pad the name at either end. */
    if (!mf_strip(brand, machine->cpu, sizeof machine->cpu))
        (void)snprintf(machine->cpu, sizeof machine->cpu, "unknown");
}

/* Reads a leaf that lists the caches, one in each subleaf. Returns whether it had any. The sizes
 * stand only where Linux reports none, as in a sandbox. */
static bool detect_caches(mf_machine *machine, uint32_t leaf) {
    enum { END_OF_LIST = 0, INSTRUCTION_CACHE = 2, MOST_CACHES = 8 };
    uint32_t index = 0;
    for (; index < MOST_CACHES; index++) {
        registers cache = ask_cpuid(leaf, index);
        uint32_t type = cache.eax & 0x1f;
        uint32_t level = (cache.eax >> 5) & 0x7;
        if (type == END_OF_LIST) break;
        if (type == INSTRUCTION_CACHE) continue;
        int64_t ways = (cache.ebx >> 22) + 1;
        int64_t partitions = ((cache.ebx >> 12) & 0x3ff) + 1;
        int64_t line_bytes = (cache.ebx & 0xfff) + 1;
        int64_t bytes = ways * partitions * line_bytes * ((int64_t)cache.ecx + 1);
        if (level == 1) machine->l1_bytes = bytes;
        if (level == 2) machine->l2_bytes = bytes;
    }
    return index > 0;
}

static void detect_processor(mf_machine *machine) {
    const uint32_t intel_caches = 4;
    const uint32_t amd_caches = 0x8000001d;
    const uint32_t hybrid = 1 << 15;
    registers name = ask_cpuid(0, 0);
    const uint32_t maker[] = {name.ebx, name.edx, name.ecx, 0};
    uint32_t version = ask_cpuid(1, 0).eax;
    machine->tuning = mf_find_tuning((char *)maker, (version >> 8 & 0xf) + (version >> 20 & 0xff));
    machine->features = detect_features(machine->tuning.fast_bf16);
    detect_name(machine);
    /* On a hybrid, the answer would depend on the core that asks. No E core has less than this. */
    if (has_all(ask_cpuid(7, 0).edx, hybrid))
        machine->l2_bytes = 512 << 10;
    else if (!detect_caches(machine, intel_caches))
        detect_caches(machine, amd_caches);
}

#else

static void detect_processor(mf_machine *machine) {
    machine->tuning = mf_find_tuning("Arm", 8);
    machine->features = MF_FEATURE_NEON | (mf_has_dot_product() ? MF_FEATURE_DOT_PRODUCT : 0) |
                        (mf_has_i8mm() ? MF_FEATURE_I8MM : 0);
    (void)snprintf(machine->cpu, sizeof machine->cpu, "64-bit Arm");
}

#endif

static void name_features(mf_machine *machine) {
    static const struct {
        uint32_t feature;
        const char *words;
    } names[] = {
        {MF_FEATURE_AVX2, "avx2 fma f16c"},
        {MF_FEATURE_AVX_VNNI, "avx_vnni"},
        {MF_FEATURE_AVX512, "avx512f avx512vl avx512dq avx512bw"},
        {MF_FEATURE_VNNI, "avx512_vnni"},
        {MF_FEATURE_FAST_BF16, "avx512_bf16"},
        {MF_FEATURE_NEON, "asimd"},
        {MF_FEATURE_DOT_PRODUCT, "asimddp"},
        {MF_FEATURE_I8MM, "i8mm"},
    };
    for (int i = 0; i < MF_COUNT(names); i++) {
        if (!(machine->features & names[i].feature)) continue;
        size_t used = strlen(machine->feature_names);
        (void)snprintf(machine->feature_names + used, sizeof machine->feature_names - used, "%s%s",
                       used ? " " : "", names[i].words);
    }
}

enum { LONGEST_VALUE = 64 };

static void refuse(mf_machine *machine, const char *name, const char *allowed, const char *text) {
    (void)snprintf(machine->fault_text, sizeof machine->fault_text,
                   "the environment variable %s must be %s, not \"%.40s\"", name, allowed, text);
    machine->fault = machine->fault_text;
}

static void read_threads(mf_machine *machine, const char *name) {
    _Static_assert(MF_MAX_THREADS == 256, "the message below states the limit");
    char text[LONGEST_VALUE];
    if (!mf_strip(getenv(name), text, sizeof text)) return;
    char *end = NULL;
    long threads = strtol(text, &end, 10);
    if (*end || threads < 1 || threads > MF_MAX_THREADS)
        refuse(machine, name, "a whole number from 1 to 256", text);
    else
        machine->threads = (int)threads;
}

/* As many of these threads as the process has CPUs and quota for. */
static int within_limits(const mf_machine *machine, long threads) {
    if (threads > machine->affinity) threads = machine->affinity;
    if (threads > machine->quota && machine->quota > 0) threads = machine->quota;
    return threads < MF_MAX_THREADS ? (int)threads : MF_MAX_THREADS;
}

/* The first of a list is for the outermost level. The variable is not ours, so a bad value is no
 * error, and one that was meant for a larger machine starts no more threads than there are CPUs. */
static void read_openmp_threads(mf_machine *machine) {
    char text[LONGEST_VALUE];
    if (!mf_strip(getenv("OMP_NUM_THREADS"), text, sizeof text)) return;
    char *end = NULL;
    long threads = strtol(text, &end, 10);
    end += strspn(end, " \t");
    if ((!*end || *end == ',') && threads >= 1) machine->threads = within_limits(machine, threads);
}

/* Which of `choices` the variable names, or else 0. Each lists its words, and NULL ends them. */
static int read_choice(mf_machine *machine, const char *name, const char *const choices[],
                       const char *allowed) {
    char text[LONGEST_VALUE];
    if (!mf_strip(getenv(name), text, sizeof text)) return 0;
    for (int i = 0; choices[i]; i++)
        if (mf_is_among(text, choices[i])) return i;
    refuse(machine, name, allowed, text);
    return 0;
}

static bool read_switch(mf_machine *machine, const char *name) {
    static const char *const states[] = {"0 false off no n", "1 true on yes y", NULL};
    return read_choice(machine, name, states, "1, true, on or yes, or 0, false, off or no");
}

static void read_environment(mf_machine *machine) {
    static const char *const sets[] = {
        [MF_ISA_BEST] = "",         [MF_ISA_PORTABLE] = "portable", [MF_ISA_AVX2] = "avx2",
        [MF_ISA_AVX512] = "avx512", [MF_ISA_NEON] = "neon",         NULL};
    read_openmp_threads(machine); /* the next overrides it */
    read_threads(machine, "MATFUSE_NUM_THREADS");
    machine->isa =
        (mf_isa)read_choice(machine, "MATFUSE_ISA", sets, "portable, avx2, avx512 or neon");
    machine->verbose = read_switch(machine, "MATFUSE_VERBOSE");
    machine->plain_cublas = read_switch(machine, "MATFUSE_DISABLE_CUBLASLT");
}

/* Blocks sized for too small a cache lose little, and for too large a one, much. So these are the
 * sizes where none is known, and any thread is planned for as if it had the poorest kind of core.
 */
enum { CAUTIOUS_L1 = 32 << 10, CAUTIOUS_L2 = 256 << 10 };

static void take_reported_caches(mf_machine *machine) {
    int64_t l1 = INT64_MAX;
    int64_t l2 = INT64_MAX;
    for (int i = 0; i < machine->topology.kind_count; i++) {
        const mf_core_kind *kind = &machine->topology.kinds[i];
        /* A hypervisor may say that all its CPUs share one L2, so a share has a floor. */
        int64_t share = kind->l2_bytes / kind->l2_cores;
        if (share < CAUTIOUS_L2)
            share = kind->l2_bytes < CAUTIOUS_L2 ? kind->l2_bytes : CAUTIOUS_L2;
        if (kind->l1_bytes > 0 && kind->l1_bytes < l1) l1 = kind->l1_bytes;
        if (share > 0 && share < l2) l2 = share;
    }
    if (l1 < INT64_MAX) machine->l1_bytes = l1;
    if (l2 < INT64_MAX) machine->l2_bytes = l2;
}

void mf_machine_detect_on(mf_machine *machine, const char *root, const mf_cpu_mask allowed) {
    *machine = (mf_machine){.l1_bytes = CAUTIOUS_L1, .l2_bytes = CAUTIOUS_L2};
    detect_processor(machine);
    name_features(machine);
    mf_topology_detect(&machine->topology, root, allowed);
    take_reported_caches(machine);

    machine->affinity = CPU_COUNT_S(sizeof(mf_cpu_mask), allowed);
    machine->quota = mf_cgroup_quota(root);
    /* Hyperthreads share their core's multipliers and caches. */
    machine->threads = within_limits(machine, machine->topology.cores);
    read_environment(machine);
}

void mf_machine_detect(mf_machine *machine, const char *root) {
    mf_cpu_mask allowed;
    mf_allowed_cpus(allowed);
    mf_machine_detect_on(machine, root, allowed);
}

_Atomic(const mf_machine *) mf_machine_known;

static void detect_this_machine(void) {
    static mf_machine machine;
    mf_machine_detect(&machine, "");
    atomic_store_explicit(&mf_machine_known, &machine, memory_order_release);
}

const mf_machine *mf_machine_first_look(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect_this_machine);
    return atomic_load_explicit(&mf_machine_known, memory_order_acquire);
}

int64_t mf_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

double mf_seconds(void) { return 1e-9 * (double)mf_nanoseconds(); }
