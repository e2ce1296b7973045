#include "cpu/block.h"

#include "cpu/pass.h"

/* Sums one block that starts at `k`, adds `total` if there is one, and stores that at `to`. */
static void sum_block(const mf_block_work *work, int64_t term, int64_t k, const char *total,
                      mf_matrix to) {
    const mf_blocking *blocking = &work->schedule->blocking;
    int64_t end = mf_min(k + blocking->block, work->problem->k);
    mf_sum_pass pass = {.term = term, .k = k, .kernels = work->schedule->kernels};
    do {
        pass.depth = mf_min(end - pass.k, blocking->depth);
        bool ends = pass.k + pass.depth == end;
        pass.total = ends ? total : NULL;
        pass.to = ends ? to : mf_scratch_sums(work, blocking->scratch.chain);
        if (work->schedule->method == MF_METHOD_DOTS)
            mf_pass_of_dots(work, &pass);
        else if (work->schedule->method == MF_METHOD_STREAM)
            mf_pass_of_stream(work, &pass);
        else if (work->schedule->method == MF_METHOD_SPLIT)
            mf_pass_of_split(work, &pass);
        else
            mf_pass_of_tiles(work, &pass);
        pass.start = pass.to.data;
        pass.k += pass.depth;
    } while (pass.k < end);
}

void mf_compute_region(const mf_block_work *work) {
    const mf_problem *problem = work->problem;
    int64_t block = work->schedule->blocking.block;
    mf_matrix total = mf_scratch_sums(work, work->schedule->blocking.scratch.total);
    for (int64_t term = 0; term < problem->terms; term++) {
        for (int64_t k = 0; k == 0 || k < problem->k; k += block) {
            bool last = term == problem->terms - 1 && k + block >= problem->k;
            sum_block(work, term, k, term || k ? total.data : NULL, last ? (mf_matrix){0} : total);
        }
    }
}

void mf_compute_block(const mf_block_work *work, int64_t block, const mf_matrix *sums) {
    int64_t length = work->schedule->blocking.block;
    int64_t per_term = (work->problem->k - 1) / length + 1;
    sum_block(work, block / per_term, block % per_term * length, NULL, *sums);
}
