#include "guarded.h"

#include "random.h"
#include "testing.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* The guard is a multiple of every page size. The margin is wider than any tile's row. */
enum { GUARD = 1 << 16, MARGIN = 512, MOST_BLOCKS = 512 };

/* Mappings are kept between cases, since making one costs more than a small case does. */
typedef struct block {
    char *mapping;
    int64_t capacity;
    char *low, *data, *end, *high; /* the margins are [low, data) and [end, high) */
} block;

static block blocks[MOST_BLOCKS];

static void grow(block *b, int64_t bytes) {
    if (b->mapping) munmap(b->mapping - GUARD, (size_t)(b->capacity + GUARD + GUARD));
    b->capacity = (bytes + bytes / 2) / GUARD * GUARD + GUARD;
    char *start = mmap(NULL, (size_t)(b->capacity + GUARD + GUARD), PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) abort();
    b->mapping = start + GUARD;
    if (mprotect(b->mapping, (size_t)b->capacity, PROT_READ | PROT_WRITE)) abort();
}

char *guarded_allocate(int64_t bytes, size_t alignment, placement where, int byte) {
    block *b = blocks;
    while (b->data)
        if (++b == blocks + MOST_BLOCKS) abort();
    int64_t step = (int64_t)alignment;
    int64_t offset = where == NEAR_START ? random_between(1, 15) * step : 0;
    int64_t needed = offset + bytes + step + MARGIN;
    if (b->capacity < needed) grow(b, needed);
    if (where == AT_END) offset = (b->capacity - bytes) / step * step;
    b->data = b->mapping + offset;
    b->end = b->data + bytes;
    b->low = where == AT_END ? b->data - MARGIN : b->mapping;
    b->high = where == AT_END ? b->mapping + b->capacity : b->end + MARGIN;
    memset(b->low, byte, (size_t)(b->high - b->low));
    return b->data;
}

void guarded_release_all(void) {
    for (int i = 0; i < MOST_BLOCKS; i++) blocks[i].data = NULL;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    return ((hash << 5 | hash >> 59) ^ word) * 0x9e3779b97f4a7c15;
}

uint64_t guarded_digest(void) {
    uint64_t hash = 0;
    for (const block *b = blocks; b < blocks + MOST_BLOCKS && b->mapping; b++) {
        if (!b->data) continue;
        const char *at = b->low;
        for (uint64_t word = 0; b->high - at >= 8; at += 8) {
            memcpy(&word, at, sizeof word);
            hash = mix(hash, word);
        }
        for (; at < b->high; at++) hash = mix(hash, (unsigned char)*at);
    }
    return hash;
}

void guarded_visit(void (*visit)(char *low, char *high)) {
    for (const block *b = blocks; b < blocks + MOST_BLOCKS && b->mapping; b++)
        if (b->data) visit(b->low, b->high);
}

static void *ledger_allocate(void *user, size_t bytes, size_t alignment) {
    ledger *record = user;
    assert_true(pthread_equal(record->caller, pthread_self()));
    if (++record->requests == record->refused_request) return NULL;
    record->live_bytes += (int64_t)bytes;
    if (record->live_bytes > record->peak_bytes) record->peak_bytes = record->live_bytes;
    return guarded_allocate((int64_t)bytes, alignment, AT_END, NAN_BYTE);
}

static bool is_untouched(const char *from, const char *to) {
    for (; from < to; from++)
        if ((unsigned char)*from != NAN_BYTE) return false;
    return true;
}

static void ledger_release(void *user, void *memory) {
    ledger *record = user;
    for (block *b = blocks; memory && b < blocks + MOST_BLOCKS; b++) {
        if (b->data != memory) continue;
        assert_true(is_untouched(b->low, b->data) && is_untouched(b->end, b->high));
        record->live_bytes -= b->end - b->data;
        b->data = NULL;
        return;
    }
    fail_msg("%p is released, but is not allocated", memory);
}

mf_allocator ledger_allocator(ledger *record) {
    record->caller = pthread_self();
    return (mf_allocator){ledger_allocate, ledger_release, record};
}
