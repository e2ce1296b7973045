/* The work of a thread that has a group of neighbours in a row, in f32. `lanes` is a constant, and
 * every array is indexed by constants alone, so that it lives in registers. Types and stages are
 * told apart once for a group, by branches that all threads take alike. */
#pragma once

#include "cuda/kernel/elements.h"

enum { MOST_LANES = 8 };

/* As it lies in memory. */
typedef struct stored_group {
    uint32_t words[MOST_LANES];
} stored_group;

typedef struct group {
    float lanes[MOST_LANES];
} group;

/* Nothing here uses what it loads, so it does not wait for memory. */
DEVICE void load_group(const mf_launch *launch, int lanes, const mf_launch_operand *input,
                       position at, stored_group *stored) {
    if (!input->data) {
        stored->words[0] = (uint32_t)input->constant.first;
        return;
    }
    const char *from = input->data + offset_of(launch, input, at);
    if (input->strides[0] == 4) {
        load_words(stored->words, from, 16);
        if (lanes == 8) load_words(stored->words + 4, from + 16, 16);
    } else if (input->strides[0] == 2) {
        load_words(stored->words, from, 2 * lanes);
    } else if (input->strides[0] == 1) {
        load_words(stored->words, from, lanes);
    } else {
        load_words(stored->words, from, input->part_size & 7);
    }
}

DEVICE float lane_of(mf_dtype dtype, const stored_group *stored, int lane) {
    if (dtype == MF_F32) return from_bitsf(stored->words[lane]);
    if (dtype == MF_I32) return (float)(int32_t)stored->words[lane];
    return widen(dtype, mf_is_fp8(dtype) ? stored->words[lane / 4] >> lane % 4 * 8
                                         : stored->words[lane / 2] >> lane % 2 * 16);
}

DEVICE group lanes_of(int lanes, mf_dtype dtype, const stored_group *stored) {
    group result = {{0}};
    DEVICE_UNROLL
    for (int lane = 0; lane < lanes; lane++) result.lanes[lane] = lane_of(dtype, stored, lane);
    return result;
}

DEVICE group widen_group(int lanes, const mf_launch_operand *input, const stored_group *stored) {
    mf_dtype dtype = input->dtype;
    if (!input->strides[0]) {
        float same = lane_of(dtype, stored, 0);
        group result = {{same, same, same, same, same, same, same, same}};
        return result;
    }
    if (dtype == MF_F32) return lanes_of(lanes, MF_F32, stored);
    if (dtype == MF_BF16) return lanes_of(lanes, MF_BF16, stored);
    if (dtype == MF_F16) return lanes_of(lanes, MF_F16, stored);
    if (dtype == MF_I32) return lanes_of(lanes, MF_I32, stored);
    if (dtype == MF_F8_E5M2) return lanes_of(lanes, MF_F8_E5M2, stored);
    return lanes_of(lanes, MF_F8_E4M3FN, stored);
}

DEVICE group read_group(const mf_launch *launch, int lanes, int place, position at,
                        const stored_group early[MF_EARLY_INPUTS]) {
    stored_group stored = early[0];
    if (place == launch->early[1])
        stored = early[1];
    else if (place != launch->early[0])
        load_group(launch, lanes, &launch->inputs[place], at, &stored);
    return widen_group(lanes, &launch->inputs[place], &stored);
}

/* The first `bytes` bytes of a group, as f32, f16 or bf16. */
DEVICE void store_lanes(char *to, mf_dtype dtype, const group *t, int bytes) {
    uint32_t words[4];
    DEVICE_UNROLL
    for (int i = 0, lane = 0; i < 4; i++, lane += 2)
        words[i] = dtype == MF_F32 ? to_bitsf(t->lanes[i])
                                   : narrow_pair(dtype, t->lanes[lane], t->lanes[lane + 1]);
    store_words(to, words, bytes);
}

/* An f32 target has groups of 4, and a narrower one has groups of 8. */
DEVICE void store_group(int lanes, const mf_launch_operand *target, int64_t offset,
                        const group *t) {
    char *to = target->data + offset;
    if (lanes == 4) {
        store_lanes(to, MF_F32, t, 16);
    } else if (target->dtype == MF_BF16) {
        store_lanes(to, MF_BF16, t, 16);
    } else if (target->dtype == MF_F16) {
        store_lanes(to, MF_F16, t, 16);
    } else {
        uint32_t words[2] = {0};
        mf_dtype dtype = target->dtype == MF_F8_E5M2 ? MF_F8_E5M2 : MF_F8_E4M3FN;
        DEVICE_UNROLL
        for (int lane = 0; lane < 8; lane++)
            words[lane / 4] |= narrow(dtype, t->lanes[lane], target->flags & MF_SATURATE)
                               << lane % 4 * 8;
        store_words(to, words, 8);
    }
}

/* A loop of its own for each activation, and for each kind of stage. A switch would take up to
 * seven more registers on sm_90. */
#define ACTIVATE_LANES(wanted)                                          \
    if (stage->activation == (wanted)) {                                \
        DEVICE_UNROLL                                                   \
        for (int lane = 0; lane < lanes; lane++)                        \
            t->lanes[lane] = activatef(wanted, t->lanes[lane], p0, p1); \
    }
#define COMBINE_LANES(wanted)                                                             \
    if (stage->kind == (wanted)) {                                                        \
        DEVICE_UNROLL                                                                     \
        for (int lane = 0; lane < lanes; lane++)                                          \
            t->lanes[lane] =                                                              \
                combinef(wanted, factor, t->lanes[lane], x->lanes[lane], y->lanes[lane]); \
    }

DEVICE void activate_group(int lanes, const mf_launch_stage *stage, group *t) {
    float p0 = from_bitsf(stage->constant.first);
    float p1 = from_bitsf(stage->constant.second);
    MF_EACH_ACTIVATION(ACTIVATE_LANES)
}

DEVICE void combine_groups(int lanes, const mf_launch_stage *stage, group *t, const group *x,
                           const group *y) {
    float factor = from_bitsf(stage->constant.first);
    MF_EACH_ARITHMETIC(COMBINE_LANES)
}

/* Returns what map_element does. */
DEVICE uint32_t map_group(const mf_launch *launch, int lanes, position at) {
    stored_group source = {{0}};
    stored_group early[MF_EARLY_INPUTS] = {{{0}}};
    load_group(launch, lanes, &launch->inputs[0], at, &source);
    DEVICE_UNROLL
    for (int i = 0; i < MF_EARLY_INPUTS; i++)
        if (launch->early[i])
            load_group(launch, lanes, &launch->inputs[launch->early[i]], at, &early[i]);

    group t = widen_group(lanes, &launch->inputs[0], &source);
    uint32_t amax = 0;
    for (int s = 0; s < launch->stage_count; s++) {
        const mf_launch_stage *stage = &launch->stages[s];
        if (stage->kind == MF_STAGE_ACTIVATION) {
            activate_group(lanes, stage, &t);
        } else if (stage->kind == MF_STAGE_AMAX) {
            DEVICE_UNROLL
            for (int lane = 0; lane < lanes; lane++)
                amax = raise_amax(amax, to_bitsf(t.lanes[lane]));
        } else {
            group x = {{0}};
            group y = {{0}};
            if (stage->operand) x = read_group(launch, lanes, stage->operand, at, early);
            if (stage->second) y = read_group(launch, lanes, stage->second, at, early);
            combine_groups(lanes, stage, &t, &x, &y);
        }
    }
    store_group(lanes, &launch->target, offset_of(launch, &launch->target, at), &t);
    return amax;
}

/* In each row the whole groups come first, and then the columns that are left over. */
DEVICE uint32_t map_group_or_element(const mf_launch *launch, int lanes, position at) {
    if (at.column >= launch->groups) {
        at.column += launch->groups * (lanes - 1);
        return map_element(launch, MF_F32, at);
    }
    at.column = (int64_t)(uint32_t)at.column * lanes; /* with more bits, registers would spill */
    return map_group(launch, lanes, at);
}
