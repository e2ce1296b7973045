/* The kernels' entry points. What a thread does is in kernel/, which compiles for the host too. */
#include "cuda/kernel/items.h"
#include "cuda/kernel/tiles.h"

static_assert(sizeof(mf_launch) <= 4096, "every driver takes this many bytes of arguments");

/* The magnitude only ever rises, so a warp that finds it high enough needs no atomic operation. */
DEVICE void publish_amax(uint32_t *amax, uint32_t bits) {
    for (int distance = 16; distance; distance /= 2)
        bits = max(bits, __shfl_xor_sync(~0U, bits, distance));
    if (threadIdx.x % 32 == 0 && bits > __ldcg(amax)) atomicMax(amax, bits);
}

/* Four blocks on a multiprocessor keep 16 KiB of each input's loads in flight. */
template <mf_cuda_kernel kernel>
static __global__ void __launch_bounds__(MF_BLOCK_THREADS, 4)
    map_items(const __grid_constant__ mf_launch launch) {
    uint32_t amax =
        map_item(&launch, kernel, (uint64_t)blockIdx.x * MF_BLOCK_THREADS + threadIdx.x);
    if (launch.amax) publish_amax(launch.amax, amax);
}

template <int size>
static __global__ void __launch_bounds__(MF_BLOCK_THREADS)
    copy_tiles(const __grid_constant__ mf_launch launch) {
    __shared__ tile shared;
    read_tile(&launch, size, &shared, blockIdx.x, threadIdx.x);
    __syncthreads();
    write_tile(&launch, size, &shared, blockIdx.x, threadIdx.x);
}

typedef void entry_point(mf_launch);

static entry_point *entry_point_of(const mf_launch *launch) {
    switch (launch->kernel) {
    case MF_KERNEL_ELEMENTS: return map_items<MF_KERNEL_ELEMENTS>;
    case MF_KERNEL_ELEMENTS_F32: return map_items<MF_KERNEL_ELEMENTS_F32>;
    case MF_KERNEL_GROUPS_OF_4: return map_items<MF_KERNEL_GROUPS_OF_4>;
    case MF_KERNEL_GROUPS_OF_8: return map_items<MF_KERNEL_GROUPS_OF_8>;
    case MF_KERNEL_DENSE_F32: return map_items<MF_KERNEL_DENSE_F32>;
    case MF_KERNEL_DENSE_F16: return map_items<MF_KERNEL_DENSE_F16>;
    case MF_KERNEL_DENSE_BF16: return map_items<MF_KERNEL_DENSE_BF16>;
    case MF_KERNEL_TILES: break;
    }
    int size = launch->target.part_size;
    return size == 1 ? copy_tiles<1> : size == 2 ? copy_tiles<2> : copy_tiles<4>;
}

cudaError_t mf_cuda_launch(cudaStream_t stream, const mf_launch *launch) {
    void *arguments[] = {const_cast<mf_launch *>(launch)};
    return cudaLaunchKernel(entry_point_of(launch), launch->blocks, MF_BLOCK_THREADS, arguments, 0,
                            stream);
}
