#include "input.h"

#include "core/compiler.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_BLOCKS = 64, MOST_ELEMENTS = 1 << 11, MOST_SPAN = 1 << 14 };
enum { GUARD = 1 << 16, ROOM = 16 * MOST_SPAN + GUARD };

static const uint8_t *next, *end;
static uint8_t *rooms[MOST_BLOCKS];
static int block_count;

void start_input(const uint8_t *data, size_t size) {
    next = data;
    end = data + size;
    block_count = 0;
}

bool has_input(void) { return next < end; }

int choose(int count) { return has_input() ? *next++ % count : 0; }

bool rarely(void) { return choose(32) == 31; }

int64_t extreme(void) {
    static const int powers[] = {0, 1, 4, 24, 27, 28, 31, 32, 48, 55, 56, 57, 61, 62, 63};
    uint64_t value = (UINT64_C(1) << powers[choose(MF_COUNT(powers))]) + (uint64_t)choose(3) - 1;
    return (int64_t)(choose(4) == 3 ? -value : value);
}

int mostly_between(int low, int high) {
    return rarely() ? (int)extreme() : low + choose(high - low + 1);
}

mf_scalar any_scalar(void) {
    static const double reals[] = {0, 1, -0.0, 0.5, -2, 1e-320, 3e9, -1e19, 1e300, INFINITY, NAN};
    mf_scalar scalar = {.kind = (mf_scalar_kind)mostly_between(0, MF_SCALAR_COMPLEX)};
    if (scalar.kind == MF_SCALAR_INTEGER)
        scalar.integer = choose(2) ? extreme() : choose(3);
    else if (scalar.kind)
        scalar.real = reals[choose(MF_COUNT(reals))];
    if (scalar.kind == MF_SCALAR_COMPLEX) scalar.imaginary = reals[choose(MF_COUNT(reals))];
    return scalar;
}

/* In arithmetic of its own, in which nothing overflows. */
typedef struct extent {
    double count, low, high;
    bool negative;
} extent;

static extent measure(const mf_tensor *tensor) {
    extent found = {1, 0, 1, false};
    for (int axis = 0; axis < tensor->rank && axis < MF_MAX_RANK; axis++) {
        double reach = ((double)tensor->sizes[axis] - 1) * (double)tensor->strides[axis];
        found.count *= (double)tensor->sizes[axis];
        found.negative |= tensor->sizes[axis] < 0;
        *(reach < 0 ? &found.low : &found.high) += reach;
    }
    return found;
}

uint8_t *take_block(size_t bytes) {
    require(bytes <= ROOM && block_count < MOST_BLOCKS, "room for a block");
    uint8_t **room = &rooms[block_count++];
    if (!*room) {
        uint8_t *all = mmap(NULL, ROOM + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(all != MAP_FAILED && !mprotect(all + GUARD, ROOM, PROT_READ | PROT_WRITE),
                "memory");
        *room = all + GUARD;
    }
    return choose(4) == 3 ? *room : *room + ROOM - bytes;
}

void give_memory(mf_tensor *tensor) {
    static _Alignas(64) char nothing[1];
    const double past_limit = 0x1p56 + 1024;
    size_t size = mf_dtype_size(tensor->dtype);
    extent found = measure(tensor);
    tensor->data = rarely() ? NULL : nothing;
    if (!size || found.negative || found.count == 0 || found.count > past_limit ||
        found.high > past_limit || found.low < -past_limit)
        return;
    for (int axis = 0; found.count > MOST_ELEMENTS || found.high - found.low > MOST_SPAN; axis++) {
        tensor->sizes[axis] = 1;
        found = measure(tensor);
    }
    if (!tensor->data || block_count == MOST_BLOCKS) {
        tensor->data = NULL;
        return;
    }
    size_t bytes = (size_t)(found.high - found.low) * size;
    uint8_t *memory = take_block(bytes + rarely());
    for (size_t i = 0, step = (size_t)choose(256); i < bytes; i++)
        memory[i] = (uint8_t)(i * step + step / 2);
    tensor->data = memory + (size_t)-found.low * size;
}

static void *allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    void *memory = NULL;
    return bytes > 1 << 20 || posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}

static void release(void *user, void *memory) {
    (void)user;
    free(memory);
}

const mf_allocator small_allocator = {allocate, release, NULL};

void require(bool claim, const char *what) {
    if (claim) return;
    (void)fprintf(stderr, "Expected: %s. The latest message: %s\n", what, mf_error_message());
    abort();
}

mf_status checked(mf_status status) {
    require(status <= MF_ERROR_DEVICE, "a known status");
    require(status == MF_OK || *mf_error_message(), "a message");
    return status;
}
