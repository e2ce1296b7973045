/* The work of one thread of any kernel but MF_KERNEL_TILES. */
#pragma once

#include "cuda/kernel/groups.h"

/* One stage of arithmetic on dense tensors of one type, at `bytes` bytes from `offset`. With no
 * index arithmetic or choice of types, it takes a fraction of map_group's instructions. */
DEVICE void map_dense_bytes(const mf_launch *launch, mf_dtype dtype, int64_t offset, int bytes) {
    const mf_launch_stage *stage = &launch->stages[0];
    const int lanes = dtype == MF_F32 ? bytes / 4 : bytes / 2;
    stored_group stored[3] = {{{0}}};
    load_words(stored[0].words, launch->inputs[0].data + offset, bytes);
    if (stage->operand)
        load_words(stored[1].words, launch->inputs[stage->operand].data + offset, bytes);
    if (stage->second)
        load_words(stored[2].words, launch->inputs[stage->second].data + offset, bytes);
    group t = lanes_of(lanes, dtype, &stored[0]);
    group x = lanes_of(lanes, dtype, &stored[1]);
    group y = lanes_of(lanes, dtype, &stored[2]);
    combine_groups(lanes, stage, &t, &x, &y);
    store_lanes(launch->target.data + offset, dtype, &t, bytes);
}

DEVICE void map_dense(const mf_launch *launch, mf_dtype dtype, int64_t item) {
    const int size = dtype == MF_F32 ? 4 : 2;
    if (item < launch->groups)
        map_dense_bytes(launch, dtype, item * 16, 16);
    else
        map_dense_bytes(launch, dtype, launch->groups * 16 + (item - launch->groups) * size, size);
}

/* `kernel` is a constant. Returns the bits of the magnitude that MF_STAGE_AMAX saw, or 0. */
DEVICE uint32_t map_item(const mf_launch *launch, mf_cuda_kernel kernel, uint64_t item) {
    if (item >= launch->items) return 0;
    position at = position_of(launch, item);
    switch (kernel) {
    case MF_KERNEL_ELEMENTS: return map_element(launch, launch->math, at);
    case MF_KERNEL_ELEMENTS_F32: return map_element(launch, MF_F32, at);
    case MF_KERNEL_GROUPS_OF_4: return map_group_or_element(launch, 4, at);
    case MF_KERNEL_GROUPS_OF_8: return map_group_or_element(launch, 8, at);
    case MF_KERNEL_DENSE_F32: map_dense(launch, MF_F32, (int64_t)item); break;
    case MF_KERNEL_DENSE_F16: map_dense(launch, MF_F16, (int64_t)item); break;
    case MF_KERNEL_DENSE_BF16: map_dense(launch, MF_BF16, (int64_t)item); break;
    case MF_KERNEL_TILES: break;
    }
    return 0;
}
