/* Stands in for src/cuda/kernels.cu: it runs the same threads on the host, one after another. */
#include "double.h"

#include <stdbool.h>
#include <stdint.h>

static _Thread_local bool misaligned;

#define CHECK_ACCESS(address, bytes) (misaligned |= (uintptr_t)(address) % (uintptr_t)(bytes) != 0)

#include "cuda/kernel/items.h"
#include "cuda/kernel/tiles.h"

static void map_items(const mf_launch *launch, uint64_t block) {
    for (int thread = 0; thread < MF_BLOCK_THREADS; thread++) {
        uint32_t bits = map_item(launch, launch->kernel, block * MF_BLOCK_THREADS + thread);
        if (launch->amax && bits > *launch->amax) *launch->amax = bits;
    }
}

static void copy_tile(const mf_launch *launch, uint64_t block) {
    tile shared;
    int size = launch->target.part_size;
    for (int thread = 0; thread < MF_BLOCK_THREADS; thread++)
        read_tile(launch, size, &shared, block, thread);
    for (int thread = 0; thread < MF_BLOCK_THREADS; thread++)
        write_tile(launch, size, &shared, block, thread);
}

cudaError_t mf_cuda_launch(cudaStream_t stream, const mf_launch *launch) {
    cudaError_t error = double_note_launch(stream);
    if (error != cudaSuccess) return error;
    if (launch->blocks == 0 || launch->blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
    misaligned = false;
    /* Backwards, since no kernel may count on the order of its blocks. */
    for (uint64_t block = launch->blocks; block-- > 0;)
        (launch->kernel == MF_KERNEL_TILES ? copy_tile : map_items)(launch, block);
    return misaligned ? cudaErrorMisalignedAddress : cudaSuccess;
}
