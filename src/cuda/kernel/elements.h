/* The work of a thread that has one element. */
#pragma once

#include "cuda/kernel/index.h"
#include "cuda/kernel/stages.h"

DEVICE uint64_t load_part(const char *from, int size) {
    uint32_t words[2] = {0, 0};
    if (size == 8)
        load_words(words, from, 8);
    else
        load_words(words, from, size & 7);
    return words[0] | (uint64_t)words[1] << 32;
}

DEVICE void store_part(char *to, int size, uint64_t bits) {
    uint32_t words[2] = {(uint32_t)bits, (uint32_t)(bits >> 32)};
    if (size == 8)
        store_words(to, words, 8);
    else
        store_words(to, words, size & 7);
}

/* A complex number is aligned only as its parts are, so they are read one by one. */
DEVICE mf_element load_element(const mf_launch_operand *input, int64_t offset) {
    if (!input->data) return input->constant;
    const char *from = input->data + offset;
    mf_element value = {load_part(from, input->part_size), 0};
    if (mf_is_complex(input->dtype))
        value.second = load_part(from + input->part_size, input->part_size);
    return value;
}

DEVICE void store_element(const mf_launch_operand *target, int64_t offset, mf_element value) {
    char *to = target->data + offset;
    store_part(to, target->part_size, value.first);
    if (mf_is_complex(target->dtype))
        store_part(to + target->part_size, target->part_size, value.second);
}

DEVICE mf_element read_source(const mf_launch *launch, mf_dtype math, uint32_t flags, position at) {
    const mf_launch_operand *source = &launch->inputs[0];
    int64_t offset = offset_of(launch, source, at);
    mf_element sum = {0, 0};
    DEVICE_NO_UNROLL
    for (int64_t i = 0; i < launch->term_count; i++, offset += launch->term_stride) {
        mf_element term = load_element(source, offset);
        sum.first = i ? add_parts(source->dtype, sum.first, term.first) : term.first;
        sum.second = i ? add_parts(source->dtype, sum.second, term.second) : term.second;
    }
    return convert(math, flags, source->dtype, source->flags, sum);
}

/* Returns the bits of the magnitude that MF_STAGE_AMAX saw, or 0. */
DEVICE uint32_t map_element(const mf_launch *launch, mf_dtype math, position at) {
    const mf_launch_operand *target = &launch->target;
    /* Of a plain cast's conversions, the one to the target's type takes the target's flags. */
    bool casts = !launch->stage_count && launch->term_count == 1 && math == target->dtype;
    uint32_t cast_flags = casts ? target->flags : 0;
    mf_element t = read_source(launch, math, cast_flags, at);
    uint32_t amax = 0;
    for (int s = 0; s < launch->stage_count; s++) {
        const mf_launch_stage *stage = &launch->stages[s];
        mf_element x = {0, 0};
        mf_element y = {0, 0};
        DEVICE_NO_UNROLL
        for (int i = mf_stage_operands(stage->kind); i > 0; i--) {
            const mf_launch_operand *input =
                &launch->inputs[i == 2 ? stage->second : stage->operand];
            y = x;
            x = convert(math, 0, input->dtype, input->flags,
                        load_element(input, offset_of(launch, input, at)));
        }
        if (stage->kind == MF_STAGE_AMAX)
            amax = raise_amax(amax, (uint32_t)t.first);
        else
            t = apply_stage(math, stage, t, x, y);
    }
    store_element(target, offset_of(launch, target, at),
                  convert(target->dtype, target->flags ^ cast_flags, math, 0, t));
    return amax;
}
