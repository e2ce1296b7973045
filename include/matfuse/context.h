/* How a call runs: its threads, its memory and its numeric mode. */
#ifndef MATFUSE_CONTEXT_H
#define MATFUSE_CONTEXT_H

#include "tensor.h"

/* The most threads that one call uses. */
#define MF_MAX_THREADS 256

#ifdef __cplusplus
extern "C" {
#endif

/* An instruction set that the kernels are built for. As a cap, one of another architecture leaves
 * only the portable kernels. */
typedef enum mf_isa {
    MF_ISA_BEST = 0, /* the widest that the CPU and MATFUSE_ISA allow */
    MF_ISA_PORTABLE = 1,
    MF_ISA_AVX2 = 2,
    MF_ISA_AVX512 = 3,
    MF_ISA_NEON = 4,
} mf_isa;

/* The host's threads, in place of the library's pool. `run` calls task(argument, i) once for each i
 * below `count` and returns when all have returned. It may run them in any order, at the same time
 * or one after another: no task waits for another. */
typedef struct mf_executor {
    void (*run)(void *user, int count, void (*task)(void *argument, int index), void *argument);
    void *user;
} mf_executor;

/* The host's CPU memory, for results, packed weights, plans and working space. Set both functions
 * or neither. `allocate` returns memory aligned to `alignment`, or NULL, and is called only on the
 * calling thread. `user` must outlive all that was allocated. */
typedef struct mf_allocator {
    void *(*allocate)(void *user, size_t bytes, size_t alignment);
    void (*release)(void *user, void *memory);
    void *user;
} mf_allocator;

/* Lets a framework make an operator's result as one of its own arrays. `make` gets a dense
 * tensor with all but `data` filled in (a product's is row-major, and a pointwise one has its
 * inputs' order), sets `data` to memory on that tensor's device, and returns whether it could. It
 * is called at most once per call, on the calling thread, after the arguments have been checked.
 * The memory stays the host's: the result has no owner. */
typedef struct mf_result_maker {
    bool (*make)(void *user, mf_tensor *result);
    void *user;
} mf_result_maker;

/* The first argument of every operator. It is plain data, in which zero means the default, so
 * &(mf_context){.threads = 4} is a context, and so is NULL. Threads may share one.
 *
 * With `reproducible`, a row of a product on the CPU has the same bits in any batch, and in f32 and
 * f64 also for any layout and instruction set. The bits of the row operators and of attention still
 * depend on the instruction set. docs/numerics.md has the promises in full. */
struct mf_context {
    int32_t threads;        /* at most this many; by default mf_get_num_threads() */
    mf_isa isa;             /* use no wider instruction set than this */
    bool reproducible;      /* a product's rows do not depend on the batch; see below */
    bool flush_denormal;    /* f32 and f64 arithmetic takes subnormal numbers as zero */
    bool allow_tf32;        /* on a GPU, f32 and c64 factors may be rounded to TF32 */
    bool allow_narrow_sums; /* on a GPU, parts of a sum may be added in a 16-bit result's type */
    void *stream;           /* the cudaStream_t that GPU work goes on; by default the legacy one */
    mf_executor executor;   /* by default the library's pool */
    mf_allocator allocator;
    mf_result_maker result_maker; /* by default results come from the allocator */
    uint64_t reserved[8];         /* must be zero */
};

/* Sets the process's default thread count, from 1 to MF_MAX_THREADS. 0 restores the first default:
 * MATFUSE_NUM_THREADS, or else OMP_NUM_THREADS, or else one for each physical core. Those last two
 * are held to the affinity mask and the cgroup's quota. */
MF_API mf_status mf_set_num_threads(int threads);

/* The process's default thread count. */
MF_API int mf_get_num_threads(void);

/* Gives back, at once, the blocks of working memory over 4 MiB that are kept between calls. Later
 * calls that do not need them do the same, so this is for a program that goes idle. Any thread may
 * call it at any time. It leaves what came from a context's allocator. */
MF_API void mf_trim_memory(void);

/* Cores of about one speed, such as the P or the E cores of a hybrid processor. */
typedef struct mf_core_kind {
    int32_t cores;    /* physical ones in the affinity mask */
    float speed;      /* of one, as a fraction of the fastest kind's */
    int64_t l1_bytes; /* each of its data caches, whole, or 0 if Linux reports none */
    int64_t l2_bytes;
    int64_t l3_bytes;
    int32_t l2_cores; /* physical cores that share one L2, in the mask or not */
    uint64_t reserved[3];
} mf_core_kind;

/* The machine, as the library sees it. Its pointers last as long as the library is loaded. */
typedef struct mf_info {
    const char *cpu;      /* the processor's name */
    const char *features; /* those that the kernels can use, with spaces between */
    const char *kernels;  /* the name of the kernel set in use, such as "avx512" */
    mf_isa isa;           /* its instruction set */
    int32_t threads;      /* the most that a call would use */
    int32_t affinity;     /* CPUs in the affinity mask */
    int32_t quota;        /* whole CPUs that the cgroup allows, or 0 if it sets no limit */
    int64_t l1_bytes;     /* the data caches that one thread's blocks are sized for */
    int64_t l2_bytes;
    int32_t cores;       /* physical cores in the affinity mask */
    int32_t last_caches; /* the last-level caches that those cores share */
    int32_t nodes;       /* the NUMA nodes that they are in */
    int32_t kind_count;
    const mf_core_kind *kinds; /* the fastest first */
    uint64_t reserved[5];
} mf_info;

/* Describes how calls with this context would run. */
MF_API mf_status mf_get_info(const mf_context *context, mf_info *info);

#ifdef __cplusplus
}
#endif
#endif
