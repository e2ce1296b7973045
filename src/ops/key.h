/* The key of a call: all that its checks, its description and its schedule depend on, as words. One
 * walk over the arguments writes a key or compares them with one, so the two cannot disagree.
 *
 * The arguments have not been checked. Each count comes before what it counts, and a comparison
 * stops at the first difference, so it reads only what an accepted call had too. */
#pragma once

#include "core/step.h"
#include "cpu/threads/team.h"
#include "ops/describe.h"

#include <string.h>

typedef struct mf_arguments {
    const mf_operator *op;
    const mf_context *context; /* checked */
    mf_tensor *out;
    const mf_tensor *a, *b;
    const mf_product_options *options;
} mf_arguments;

enum {
    MF_KEYED_RANK = 4,                    /* a tensor of more axes has no key */
    MF_OPTION_TENSORS = 6 + MF_MAX_STEPS, /* the most that the options can name */
    MF_SCALAR_WORDS = 3,
    MF_TENSOR_WORDS = 4 + 2 * MF_KEYED_RANK,
    MF_STEP_WORDS = 2 + 2 * MF_SCALAR_WORDS,
    MF_KEY_WORDS = 5 + 2 * MF_SCALAR_WORDS + MF_MAX_STEPS * MF_STEP_WORDS +
                   (MF_FIRST_EXTRA + MF_OPTION_TENSORS) * MF_TENSOR_WORDS,
};

typedef struct mf_key_walk {
    bool writes;
    uint64_t *word;
    char **address; /* takes those of the options' tensors, in the order of mf_plan_run */
} mf_key_walk;

/* Each of these returns false if the key differs, or if the argument can have none. */

MF_INLINE bool mf_key_word(mf_key_walk *walk, uint64_t word) {
    if (walk->writes) *walk->word = word;
    return __builtin_expect(*walk->word++ == word, true);
}

MF_INLINE bool mf_key_pair(mf_key_walk *walk, uint32_t low, uint32_t high) {
    return mf_key_word(walk, low | (uint64_t)high << 32);
}

MF_INLINE bool mf_are_zeros(const uint64_t *words, int count) {
    uint64_t bits = 0;
    for (int i = 0; i < count; i++) bits |= words[i];
    return !bits;
}

/* Of its address, only whether that is NULL. One that is not aligned has no key. */
MF_INLINE bool mf_key_tensor(mf_key_walk *walk, const mf_tensor *tensor) {
    if (!tensor) return false;
    if (walk->writes) {
        if ((uint32_t)tensor->dtype >= MF_TYPE_COUNT || (uint32_t)tensor->rank > MF_KEYED_RANK)
            return false;
        *walk->word = (uint64_t)mf_types[tensor->dtype].alignment - 1;
    }
    uint64_t misaligned = *walk->word++ & (uintptr_t)tensor->data;
    /* Neighbours would be paired in one load, which stalls if they have just been stored apart. */
    if (misaligned | tensor->reserved[0] | tensor->reserved[1] | tensor->reserved[2] ||
        !mf_key_pair(walk, (uint32_t)tensor->dtype, tensor->flags) ||
        !mf_key_pair(walk, (uint32_t)tensor->rank, tensor->device) ||
        !mf_key_word(walk, 2 * (uint64_t)(uint32_t)tensor->device_index + !tensor->data))
        return false;
    MF_UNROLL
    for (int axis = 0; axis < MF_KEYED_RANK; axis++) {
        if (axis == tensor->rank) break;
        if (!mf_key_word(walk, (uint64_t)tensor->sizes[axis]) ||
            !mf_key_word(walk, (uint64_t)tensor->strides[axis]))
            return false;
    }
    return true;
}

MF_INLINE bool mf_key_double(mf_key_walk *walk, const double *value) {
    uint64_t bits = 0;
    memcpy(&bits, value, sizeof bits);
    bool is_subnormal = bits << 1 && !(bits << 1 >> 53);
    return !(walk->writes && is_subnormal) && mf_key_word(walk, bits);
}

/* A number has no key if its value depends on the thread's floating-point mode: if it could be
 * flushed to zero, or is an integer that a double must round. */
MF_INLINE bool mf_key_scalar(mf_key_walk *walk, const mf_scalar *scalar) {
    if (!mf_key_word(walk, scalar->kind)) return false;
    if (scalar->kind == MF_SCALAR_NONE) return true;
    if (scalar->kind == MF_SCALAR_INTEGER)
        return mf_clamp(scalar->integer, -(INT64_C(1) << 53), INT64_C(1) << 53) ==
                   scalar->integer &&
               mf_key_word(walk, (uint64_t)scalar->integer);
    return mf_key_double(walk, &scalar->real) &&
           (scalar->kind != MF_SCALAR_COMPLEX || mf_key_double(walk, &scalar->imaginary));
}

/* All of it but its tensor. */
MF_INLINE bool mf_key_step(mf_key_walk *walk, const mf_step *step) {
    if (!mf_key_word(walk, step->kind) || !mf_are_zeros(step->reserved, MF_COUNT(step->reserved)))
        return false;
    if (step->kind == MF_STEP_SCALE) return mf_key_scalar(walk, &step->scale);
    return step->kind != MF_STEP_ACTIVATION ||
           (mf_key_word(walk, step->activation) &&
            mf_key_scalar(walk, &step->activation_parameters[0]) &&
            mf_key_scalar(walk, &step->activation_parameters[1]));
}

MF_INLINE bool mf_key_options(mf_key_walk *walk, const mf_product_options *options) {
    const mf_tensor *tensors[MF_OPTION_TENSORS];
    int count = 0;
    uint32_t given = options->sum_batch | options->use_fast_accum << 1;
#define LIST(tensor, bit) (tensor) ? (tensors[count++] = (tensor), given |= (bit)) : 0
    LIST(options->scale_a, 4);
    LIST(options->scale_b, 8);
    LIST(options->addend, 16);
    LIST(options->bias, 32);
    if ((uint32_t)options->step_count > MF_MAX_STEPS || (options->step_count && !options->steps) ||
        !mf_key_word(walk, (uint64_t)options->step_count) ||
        !mf_are_zeros(options->reserved, MF_COUNT(options->reserved)) ||
        !mf_key_scalar(walk, &options->alpha) || !mf_key_scalar(walk, &options->beta))
        return false;
    for (int i = 0; i < options->step_count; i++) {
        const mf_step *step = &options->steps[i];
        if (!mf_key_step(walk, step)) return false;
        if (mf_step_has_tensor(step)) tensors[count++] = step->tensor;
    }
    LIST(options->amax, 64);
    LIST(options->scale_result, 128);
#undef LIST
    if (!mf_key_word(walk, given)) return false;
    for (int i = 0; i < count; i++) {
        if (!mf_key_tensor(walk, tensors[i])) return false;
        walk->address[i] = tensors[i]->data;
    }
    return true;
}

/* A packed weight's header is no part of it, since only a b that has been checked can be followed
 * there. An operator's name stands for all of the operator. */
MF_INLINE bool mf_key_call(mf_key_walk walk, const mf_arguments *given) {
    const mf_context *context = given->context;
    return mf_key_word(&walk, (uintptr_t)given->op->name) &&
           mf_key_word(&walk, (uintptr_t)mf_machine_get()) &&
           mf_key_pair(&walk, (uint32_t)mf_cpu_threads(context),
                       context->isa << 2 | context->reproducible << 1 | !given->options) &&
           mf_key_tensor(&walk, given->a) && mf_key_tensor(&walk, given->b) &&
           mf_key_tensor(&walk, given->out) &&
           (!given->options || mf_key_options(&walk, given->options));
}
