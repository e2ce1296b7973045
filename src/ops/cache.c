/* The caches are static, and a thread has one from its first product until it exits. So nothing is
 * allocated or locked, and nothing is left behind if the library is unloaded first. */
#include "ops/cache.h"

#include "ops/key.h"
#include "ops/run.h"

#include <pthread.h>

/* The most entries with one tag. */
enum { MOST_NAMESAKES = 4 };

typedef struct entry {
    _Alignas(
        MF_CACHE_LINE) uint64_t key[MF_KEY_WORDS]; /* it starts with 0 if the entry is vacant */
    mf_schedule schedule;
    mf_call call;
} entry;

typedef struct cache {
    bool is_busy; /* so that a call from an allocator or an executor leaves it alone */
    unsigned oldest;
    entry *latest;
    uint32_t tags[MF_CACHED_PLANS];
    entry entries[MF_CACHED_PLANS];
} cache;

/* The system gives memory only to the pages that are used, and the first free cache is taken. */
static cache caches[MF_PLAN_CACHES];
static atomic_bool is_taken[MF_PLAN_CACHES];

static _Thread_local cache *own_cache;
static _Thread_local bool has_asked;

static pthread_key_t exit_key;
static atomic_bool has_exit_key;

static void give_back(void *own) {
    own_cache = NULL;
    atomic_store(&is_taken[(cache *)own - caches], false);
}

__attribute__((constructor)) static void watch_exits(void) {
    has_exit_key = pthread_key_create(&exit_key, give_back) == 0;
}

__attribute__((destructor)) static void stop_watching_exits(void) {
    if (atomic_exchange(&has_exit_key, false)) (void)pthread_key_delete(exit_key);
}

/* The entries of the last owner stay good, since they depend on nothing but their keys. */
static MF_NOINLINE cache *take_cache(void) {
    if (has_asked) return NULL;
    has_asked = true;
    for (int i = 0; i < MF_PLAN_CACHES && has_exit_key; i++) {
        if (atomic_exchange(&is_taken[i], true)) continue;
        own_cache = &caches[i];
        own_cache->is_busy = false;
        own_cache->latest = own_cache->entries;
        if (pthread_setspecific(exit_key, own_cache)) give_back(own_cache);
        break;
    }
    return own_cache;
}

MF_INLINE uint64_t tag_of_tensor(const mf_tensor *tensor) {
    if (!tensor || (uint32_t)tensor->rank - 1 >= MF_KEYED_RANK) return 0;
    return (uint64_t)tensor->sizes[0] * 1021 + (uint64_t)tensor->sizes[tensor->rank - 1] +
           ((uint64_t)tensor->strides[0] << 20) + ((uint64_t)tensor->dtype << 56);
}

MF_INLINE uint64_t tag_of_scalar(const mf_scalar *scalar) {
    return scalar->kind ? (uint64_t)scalar->integer : 0;
}

/* A hash of what changes most from one call to the next, so that few keys are compared. */
MF_INLINE uint32_t tag_of(const mf_arguments *given) {
    const mf_product_options *options = given->options;
    uint64_t tag = tag_of_tensor(given->a) * 65521 + tag_of_tensor(given->b);
    if (options)
        tag += tag_of_scalar(&options->alpha) * 3 + tag_of_scalar(&options->beta) +
               ((uint64_t)options->step_count << 48) + ((uint64_t)!options->bias << 47);
    return (uint32_t)((tag + (uintptr_t)given->op->name) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

/* As bytes, since padding that differs costs only a miss. */
MF_INLINE bool has_header(const mf_tensor *b, const mf_packed *kept) {
    const mf_packed *packed = b->data;
    return mf_is_address(packed, MF_CACHE_LINE) && packed->mark == MF_PACKED_MARK &&
           !memcmp(b->data, (const char *)kept, sizeof *kept);
}

/* Gives the entry the call's addresses, if it is one for this call. */
MF_INLINE bool take_over(entry *kept, const mf_arguments *given) {
    char *epilogue[MF_OPTION_TENSORS];
    mf_call *call = &kept->call;
    const mf_problem *problem = &call->problem;
    if (!mf_key_call((mf_key_walk){false, kept->key, epilogue}, given) ||
        (given->b->flags & MF_PACKED && !has_header(given->b, &problem->packed)))
        return false;
    call->data[MF_OUT] = given->out->data;
    if (problem->k) {
        call->data[MF_A] = given->a->data;
        call->data[MF_B] = mf_elements_of_b(problem, given->b->data);
    }
    for (int i = MF_FIRST_EXTRA; i < problem->operand_count; i++)
        call->data[i] = epilogue[call->places[i]];
    return true;
}

MF_INLINE mf_status prepare(const mf_arguments *given, mf_call *call, mf_schedule *schedule) {
    MF_TRY(mf_describe_product(given->op, given->out, given->a, given->b, given->options, call));
    mf_schedule_call(given->context, call, schedule);
    return MF_OK;
}

static MF_NOINLINE mf_status call_without_cache(const mf_arguments *given) {
    mf_call call;
    mf_schedule schedule;
    MF_TRY(prepare(given, &call, &schedule));
    return mf_run_call(given->context, &call, &schedule, given->out);
}

MF_INLINE mf_status run_entry(cache *own, entry *kept, const mf_arguments *given) {
    own->is_busy = true;
    mf_status status = mf_run_call(given->context, &kept->call, &kept->schedule, given->out);
    own->is_busy = false;
    return status;
}

/* The entry stays vacant if the call is refused or has no key. */
MF_INLINE mf_status fill(entry *vacant, const mf_arguments *given) {
    char *epilogue[MF_OPTION_TENSORS];
    int threads = mf_cpu_threads(given->context); /* which another thread may change meanwhile */
    MF_TRY(prepare(given, &vacant->call, &vacant->schedule));
    if (!mf_key_call((mf_key_walk){true, vacant->key, epilogue}, given) ||
        threads != mf_cpu_threads(given->context))
        vacant->key[0] = 0;
    return MF_OK;
}

/* The first call of a kind only gives the oldest entry its tag, and the second fills that in. So a
 * caller whose shapes always change writes and compares no keys. */
static MF_NOINLINE mf_status call_another(cache *own, const mf_arguments *given) {
    uint32_t tag = tag_of(given);
    int namesakes = 0;
    MF_NO_UNROLL /* so that it is vectorised */
        for (int i = 0; i < MF_CACHED_PLANS; i++) namesakes += own->tags[i] == tag;
    entry *vacant = NULL;
    for (int i = 0, left = namesakes; left; i++) {
        if (own->tags[i] != tag) continue;
        left--;
        entry *kept = own->latest = &own->entries[i];
        if (take_over(kept, given)) return run_entry(own, kept, given);
        if (!kept->key[0]) vacant = kept;
    }
    if (vacant) {
        MF_TRY(fill(vacant, given));
        return run_entry(own, own->latest = vacant, given);
    }
    /* With so many, they all make way, or a call that always differs would meet every key. */
    for (int i = 0; namesakes >= MOST_NAMESAKES && i < MF_CACHED_PLANS; i++)
        own->tags[i] += own->tags[i] == tag;
    own->tags[own->oldest] = tag;
    own->entries[own->oldest].key[0] = 0;
    own->oldest = (own->oldest + 1) % MF_CACHED_PLANS;
    return call_without_cache(given);
}

mf_status mf_call_operator(const mf_operator *op, const mf_context *context, mf_tensor *out,
                           const mf_tensor *a, const mf_tensor *b,
                           const mf_product_options *options) {
    cache *own = own_cache;
    if (MF_UNLIKELY(!own)) own = take_cache();
    MF_TRY(mf_begin_call(op->name, &context));
    /* A struct for each use, so that those that are inlined stay in registers. */
#define GIVEN (&(mf_arguments){op, context, out, a, b, options})
    if (MF_UNLIKELY(!own || own->is_busy)) return call_without_cache(GIVEN);
    entry *latest = own->latest;
    return take_over(latest, GIVEN) ? run_entry(own, latest, GIVEN) : call_another(own, GIVEN);
#undef GIVEN
}
