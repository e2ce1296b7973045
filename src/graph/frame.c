#include "graph/frame.h"

#include "core/memory.h"
#include "cpu/threads/store.h"
#include "graph/operator.h"

#include <stdatomic.h>
#include <string.h>

/* A reshape may turn out to be a copy, and then its input lives longer than it had to. */
static void find_last_uses(const mf_graph *graph, mf_slot *slots) {
    for (int i = 0; i < graph->count; i++) slots[i].last_use = -1;
    for (int i = 0; i < graph->outputs.count; i++)
        slots[graph->outputs.items[i] - 1].last_use = graph->count;
    for (int i = graph->count - 1; i >= 0; i--) {
        const mf_node *node = graph->nodes[i];
        for (int j = 0; slots[i].last_use >= 0 && j < node->input_count; j++) {
            if (!node->inputs[j]) continue;
            int *last_use = &slots[node->inputs[j]->index].last_use;
            *last_use =
                (int)mf_max(*last_use, j == 0 && mf_is_view(node->op) ? slots[i].last_use : i);
        }
    }
}

static mf_status make_frame(const char *function, const mf_graph *graph, mf_frame **made) {
    size_t slots = (size_t)graph->count;
    size_t outputs = (size_t)graph->outputs.count;
    size_t terms = (size_t)graph->sizes.count;
    size_t bytes = sizeof(mf_frame) + slots * sizeof(mf_slot) + outputs * sizeof(mf_delivery) +
                   terms * sizeof(int64_t) + (slots + 1) * sizeof(mf_extent);
    void *memory = NULL;
    MF_TRY(mf_allocate(function, "a run's tensors", &graph->memory, (int64_t)bytes, &memory));
    mf_frame *frame = *made = memory;
    *frame = (mf_frame){.slots = (mf_slot *)(frame + 1)};
    frame->deliveries = (mf_delivery *)(frame->slots + slots);
    frame->values = (int64_t *)(frame->deliveries + outputs);
    frame->gaps = (mf_extent *)(frame->values + terms);
    find_last_uses(graph, frame->slots);
    return MF_OK;
}

/* A frame is owned by whoever swapped it out, so there is no lock, and none for fork to strand. */
static _Atomic(mf_frame *) *kept_frames(const mf_graph *graph) {
    return ((mf_graph *)graph)->frames;
}

mf_status mf_take_frame(const char *function, const mf_graph *graph, mf_frame **frame) {
    *frame = NULL;
    for (int i = 0; i < MF_KEPT_FRAMES && !*frame; i++)
        if (atomic_load_explicit(&kept_frames(graph)[i], memory_order_relaxed))
            *frame = atomic_exchange(&kept_frames(graph)[i], NULL);
    if (!*frame) MF_TRY(make_frame(function, graph, frame));
    (*frame)->gaps[0] = (mf_extent){0, MF_MAX_ELEMENTS};
    (*frame)->gap_count = 1;
    (*frame)->needed = 0;
    return MF_OK;
}

void mf_return_frame(const mf_graph *graph, mf_frame *frame) {
    if (frame->arena) mf_return_slab(graph->store, MF_FOR_GRAPH, frame->arena);
    frame->arena = NULL;
    for (int i = 0; i < MF_KEPT_FRAMES; i++) {
        mf_frame *empty = NULL;
        if (atomic_compare_exchange_strong(&kept_frames(graph)[i], &empty, frame)) return;
    }
    mf_release(frame);
}

void mf_drop_frames(mf_graph *graph) {
    for (int i = 0; i < MF_KEPT_FRAMES; i++)
        if (atomic_load(&graph->frames[i])) mf_release(atomic_exchange(&graph->frames[i], NULL));
}

void mf_end_lease(mf_frame *frame, const mf_slot *root) {
    mf_extent gap = {root->offset, root->offset + mf_round_up(root->bytes, MF_CACHE_LINE)};
    mf_extent *gaps = frame->gaps;
    int first = 0;
    while (first < frame->gap_count && gaps[first].end < gap.start) first++;
    int end = first;
    for (; end < frame->gap_count && gaps[end].start <= gap.end; end++)
        gap = (mf_extent){mf_min(gap.start, gaps[end].start), mf_max(gap.end, gaps[end].end)};
    memmove(&gaps[first + 1], &gaps[end], (size_t)(frame->gap_count - end) * sizeof gap);
    gaps[first] = gap;
    frame->gap_count += 1 - (end - first);
}

mf_status mf_lease(const char *function, mf_frame *frame, int64_t bytes, int64_t *offset) {
    bytes = mf_round_up(bytes, MF_CACHE_LINE);
    mf_extent *gap = frame->gaps;
    mf_extent *end = gap + frame->gap_count;
    while (gap < end && gap->end - gap->start < bytes) gap++;
    if (gap == end)
        return MF_FAIL(MF_ERROR_LIMIT, function,
                       "the graph's buffers would be past the limit of 2^56 bytes");
    *offset = gap->start;
    gap->start += bytes;
    if (gap->start == gap->end) {
        memmove(gap, gap + 1, (size_t)(end - gap - 1) * sizeof *gap);
        frame->gap_count--;
    }
    frame->needed = mf_max(frame->needed, *offset + bytes);
    return MF_OK;
}

mf_status mf_take_arena(const char *function, const mf_graph *graph, mf_frame *frame) {
    if (frame->needed > MF_LARGEST_SMALL) ((mf_graph *)graph)->ran_large = true;
    if (frame->needed)
        MF_TRY(mf_take_slab(function, graph->store, MF_FOR_GRAPH, frame->needed, &frame->arena));
    /* Every call counts in the default store. A host's allocator is called only for its graphs. */
    if (graph->store != &mf_default_store) mf_age_store(graph->store, 1);
    return MF_OK;
}
