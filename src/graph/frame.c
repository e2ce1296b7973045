#include "graph/frame.h"

#include "core/memory.h"
#include "cpu/scratch.h"

#include <stdatomic.h>
#include <string.h>

static void free_frame(mf_frame *frame) {
    if (!frame) return;
    mf_release(frame->arena);
    mf_release(frame->spare);
    mf_release(frame);
}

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
                   terms * sizeof(int64_t) + (slots + outputs) * sizeof(mf_lease);
    void *memory = NULL;
    MF_TRY(mf_allocate(function, "a run's tensors", &graph->memory, (int64_t)bytes, MF_CACHE_LINE,
                       &memory));
    mf_frame *frame = *made = memory;
    *frame = (mf_frame){.slots = (mf_slot *)(frame + 1), .memory = &graph->memory};
    frame->deliveries = (mf_delivery *)(frame->slots + slots);
    frame->values = (int64_t *)(frame->deliveries + outputs);
    frame->leases = (mf_lease *)(frame->values + terms);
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
    (*frame)->lease_count = 0;
    (*frame)->needed = 0;
    return MF_OK;
}

void mf_return_frame(const mf_graph *graph, mf_frame *frame) {
    for (int i = 0; i < MF_KEPT_FRAMES; i++) {
        mf_frame *empty = NULL;
        if (atomic_compare_exchange_strong(&kept_frames(graph)[i], &empty, frame)) return;
    }
    free_frame(frame);
}

void mf_drop_frames(mf_graph *graph) {
    for (int i = 0; i < MF_KEPT_FRAMES; i++)
        if (atomic_load(&graph->frames[i])) free_frame(atomic_exchange(&graph->frames[i], NULL));
}

int64_t mf_lease_bytes(mf_frame *frame, int64_t bytes, int now, int last_use) {
    mf_lease *leases = frame->leases;
    int kept = 0;
    for (int i = 0; i < frame->lease_count; i++)
        if (leases[i].last_use >= now) leases[kept++] = leases[i];
    frame->lease_count = kept;
    bytes = mf_round_up(bytes, MF_CACHE_LINE);
    int place = 0;
    int64_t start = 0;
    for (; place < kept && leases[place].start - start < bytes; place++) start = leases[place].end;
    if (start > MF_MAX_ELEMENTS) return -1;
    memmove(&leases[place + 1], &leases[place], (size_t)(kept - place) * sizeof *leases);
    leases[place] = (mf_lease){start, start + bytes, last_use};
    frame->lease_count++;
    frame->needed = mf_max(frame->needed, start + bytes);
    return start;
}

/* An arena that has had to grow once will again, as a cache gets longer, so it gets some room. */
mf_status mf_fit_arena(const char *function, mf_frame *frame) {
    if (frame->arena && frame->needed <= frame->capacity) return MF_OK;
    int64_t bytes = frame->needed + (frame->arena ? frame->needed / 4 : 0);
    void *memory = NULL;
    mf_release(frame->arena);
    frame->arena = NULL;
    MF_TRY(mf_allocate_large(function, "the graph's buffers", frame->memory, bytes, &memory));
    frame->arena = memory;
    frame->capacity = bytes;
    return MF_OK;
}

static void *lend(void *user, size_t bytes, size_t alignment) {
    mf_frame *frame = user;
    bool reusable = !frame->spare_is_lent;
    void *memory = reusable && bytes <= frame->spare_bytes ? frame->spare : NULL;
    if (alignment > MF_CACHE_LINE ||
        (!memory && mf_allocate("graph_run", "working memory", frame->memory, (int64_t)bytes,
                                MF_CACHE_LINE, &memory)))
        return NULL;
    if (reusable && memory != frame->spare) {
        mf_release(frame->spare);
        frame->spare = memory;
        frame->spare_bytes = bytes;
    }
    frame->spare_is_lent = true;
    return memory;
}

static void take_back(void *user, void *memory) {
    mf_frame *frame = user;
    if (memory == frame->spare)
        frame->spare_is_lent = false;
    else
        mf_release(memory);
}

mf_allocator mf_frame_allocator(mf_frame *frame) { return (mf_allocator){lend, take_back, frame}; }
