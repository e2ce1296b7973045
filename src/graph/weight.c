#include "graph/weight.h"

#include "core/context.h"
#include "core/lock.h"
#include "core/memory.h"
#include "ops/packed.h"

#include <string.h>

static _Atomic uint64_t serials;

/* The process's packed weights, by key. The largest graph puts a few in each bucket. The lock
 * guards these, and every weight's count and links. */
static mf_weight *buckets[1 << 15];

static mf_weight **bucket_of(const mf_pack_key *key) {
    uint64_t hash = 0;
    for (int i = 0; i < MF_MAX_NODE_INPUTS && key->sources[i].serial; i++) {
        const mf_pack_source *source = &key->sources[i];
        hash = mf_mix(mf_mix(hash, source->serial), (uintptr_t)source->data);
        for (int axis = 0; axis < MF_COUNT(source->sizes); axis++)
            hash = mf_mix(mf_mix(hash, (uint64_t)source->sizes[axis]),
                          (uint64_t)source->strides[axis]);
    }
    return &buckets[hash % MF_COUNT(buckets)];
}

mf_status mf_adopt_tensor(const char *function, const mf_context *context, const mf_tensor *tensor,
                          const mf_pack_key *key, mf_weight **weight) {
    void *memory = NULL;
    size_t bytes = sizeof **weight + (key ? sizeof *key : 0);
    mf_status status = mf_allocate(function, "a constant", context, (int64_t)bytes, &memory);
    if (status != MF_OK) {
        mf_release(tensor->owner);
        return status;
    }
    *weight = memory;
    **weight =
        (mf_weight){.tensor = *tensor, .serial = ++serials, .users = 1, .has_key = key != NULL};
    if (!key) return MF_OK;
    *(*weight)->key = *key;
    mf_weight **bucket = bucket_of(key);
    mf_lock();
    (*weight)->next = *bucket;
    *bucket = *weight;
    mf_unlock();
    return MF_OK;
}

mf_status mf_check_constant(const char *function, const mf_tensor *tensor) {
    MF_TRY(mf_check_tensor(function, "the tensor", tensor, MF_WEIGHT_FLAGS, &(mf_span){0}));
    return tensor->flags & MF_PACKED ? mf_check_packed(function, tensor, &(const mf_packed *){NULL})
                                     : MF_OK;
}

mf_status mf_weight_create(const mf_context *context, mf_weight **weight, const mf_tensor *tensor) {
    static const char function[] = "weight_create";
    MF_TRY(mf_check_context(function, &context));
    if (!weight) return MF_FAIL(MF_ERROR_VALUE, function, "weight is NULL");
    MF_TRY(mf_check_constant(function, tensor));
    mf_tensor view = *tensor;
    view.owner = NULL;
    return mf_adopt_tensor(function, context, &view, NULL, weight);
}

void mf_hold_weight(mf_weight *weight) {
    mf_lock();
    weight->users++;
    mf_unlock();
}

static void unlink_weight(mf_weight *weight) {
    mf_weight **link = bucket_of(weight->key);
    while (*link != weight) link = &(*link)->next;
    *link = weight->next;
}

void mf_weight_free(mf_weight *weight) {
    if (!weight) return;
    mf_lock();
    bool last = --weight->users == 0;
    if (last && weight->has_key) unlink_weight(weight);
    mf_unlock();
    if (!last) return;
    mf_free(&weight->tensor);
    mf_release(weight);
}

mf_weight *mf_find_packed(const mf_pack_key *key) {
    mf_lock();
    mf_weight *packed = *bucket_of(key);
    while (packed && memcmp(packed->key, key, sizeof *key) != 0) packed = packed->next;
    if (packed) packed->users++;
    mf_unlock();
    return packed;
}
