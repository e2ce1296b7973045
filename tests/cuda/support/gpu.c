#include "gpu.h"

#include "support/mirror.h"
#include "support/random.h"

#include <stdlib.h>
#include <string.h>

enum { ARENA_BYTES = 256 << 20, ALIGNMENT = 256, GAP = 512, MOST_BLOCKS = 64 };

typedef struct mirrored {
    char *low, *high;
    size_t offset; /* in the arena */
} mirrored;

int gpu_index;
mf_context gpu_context;

/* One allocation holds all of a test's tensors, since a real one takes longer than most cases. */
static char *arena;
static size_t used;

static mirrored blocks[MOST_BLOCKS];
static int block_count;
static char *image;   /* of the arena */
static int bystander; /* the current device during a mirrored call: another, if there is one */
static bool numbers_stay;

#if ON_DOUBLE
void (*inspect_call)(void);
static int64_t left_over; /* the allocations of earlier tests, which failed */

static void check_double(void) {
    assert_string_equal(double_first_refusal(), "");
    assert_int_equal(double_live_allocations(), left_over);
}
#endif

static void start(void) {
    const char *text = getenv("MATFUSE_TEST_GPU");
    gpu_index = text ? (int)strtol(text, NULL, 10) : 0;
    int count = 0;
    assert_cuda(cudaGetDeviceCount(&count));
    assert_cuda(cudaSetDevice(gpu_index));
    bystander = (gpu_index + 1) % count;
    used = 0;
    if (arena) return;
    cudaStream_t stream = NULL;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    gpu_context.stream = stream;
    assert_cuda(cudaMalloc((void **)&arena, ARENA_BYTES));
}

void run_on_gpu(void **state) {
    const gpu_check *check = *state;
    for (const element_type *type = element_types; type < element_types + TYPE_COUNT; type++) {
        if (!is_in(type->dtype, check->types)) continue;
        active_mirror = NULL;
        random_seed(first_seed());
        note("%s\n", mf_dtype_name(type->dtype));
#if ON_DOUBLE
        double_reset();
        double_set(DOUBLE_STRICT, 1);
        inspect_call = NULL;
        left_over = double_live_allocations();
        start();
        double_expect_stream(gpu_context.stream);
        check->run(type->dtype);
        check_double();
#else
        start();
        check->run(type->dtype);
        assert_cuda(cudaStreamSynchronize(gpu_context.stream));
#endif
        finish_case();
    }
}

/* Room in the arena that is `remainder` past a multiple of the alignment. */
static size_t reserve(size_t bytes, size_t remainder) {
    size_t offset = (used + GAP + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + remainder;
    used = offset + bytes;
    assert_true(used + GAP <= ARENA_BYTES);
    return offset;
}

static void copy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind direction) {
    assert_cuda(cudaMemcpyAsync(to, from, bytes, direction, gpu_context.stream));
    assert_cuda(cudaStreamSynchronize(gpu_context.stream));
}

static mf_tensor moved(const mf_tensor *tensor, char *lowest, enum cudaMemcpyKind direction) {
    bool to_gpu = direction == cudaMemcpyHostToDevice;
    mf_tensor result = *tensor;
    result.owner = NULL;
    result.device = to_gpu ? MF_DEVICE_CUDA : MF_DEVICE_CPU;
    result.device_index = to_gpu ? gpu_index : 0;
    place_at(&result, lowest);
    if (span_bytes(tensor))
        copy(lowest, (char *)tensor->data - ((char *)result.data - lowest),
             (size_t)span_bytes(tensor), direction);
    return result;
}

mf_tensor on_gpu(mf_tensor host) {
    return moved(&host, arena + reserve((size_t)span_bytes(&host), 0), cudaMemcpyHostToDevice);
}

mf_tensor on_host(const mf_tensor *tensor) {
    assert_int_equal(tensor->device, MF_DEVICE_CUDA);
    assert_int_equal(tensor->device_index, gpu_index);
    return moved(tensor, temporary(span_bytes(tensor), 1), cudaMemcpyDeviceToHost);
}

void assert_gpu_values(const mf_tensor *tensor, int count, const double *values) {
    mf_tensor host = on_host(tensor);
    assert_values(&host, count, values);
}

void assert_gpu_all(const mf_tensor *tensor, double value) {
    mf_tensor host = on_host(tensor);
    assert_all(&host, value);
}

/* The mirror. */

static void list_block(char *low, char *high) {
    assert_true(block_count < MOST_BLOCKS);
    blocks[block_count++] =
        (mirrored){low, high, reserve((size_t)(high - low), (uintptr_t)low % ALIGNMENT)};
}

static void send(mf_context *context) {
    used = 0;
    block_count = 0;
    guarded_visit(list_block);
    image = temporary((int64_t)used + GAP, 1);
    memset(image, NAN_BYTE, used + GAP);
    for (const mirrored *b = blocks; b < blocks + block_count; b++)
        memcpy(image + b->offset, b->low, (size_t)(b->high - b->low));
    assert_cuda(cudaSetDevice(gpu_index));
    copy(arena, image, used + GAP, cudaMemcpyHostToDevice);
    assert_cuda(cudaSetDevice(bystander));
    context->stream = gpu_context.stream;
    numbers_stay = current_seed() % 3 == 0;
    note("on cuda:%d%s\n", gpu_index, numbers_stay ? ", but for inputs of rank 0" : "");
#if ON_DOUBLE
    double_forget_calls();
#endif
}

static void redirect(mf_tensor *tensor, bool is_input) {
    if (tensor->flags & MF_NUMBER || (is_input && numbers_stay && tensor->rank == 0)) return;
    tensor->device = MF_DEVICE_CUDA;
    tensor->device_index = gpu_index;
    if (!tensor->data) return;
    for (const mirrored *b = blocks; b < blocks + block_count; b++) {
        size_t place = (uintptr_t)tensor->data - (uintptr_t)b->low;
        if (place > (size_t)(b->high - b->low)) continue;
        tensor->data = arena + b->offset + place;
        return;
    }
    fail_msg("%p is not in guarded memory", tensor->data);
}

static void fetch_blocks(void) {
    copy(image, arena, used + GAP, cudaMemcpyDeviceToHost);
    for (const mirrored *b = blocks; b < blocks + block_count; b++) {
        memcpy(b->low, image + b->offset, (size_t)(b->high - b->low));
        memset(image + b->offset, NAN_BYTE, (size_t)(b->high - b->low));
    }
    if ((unsigned char)image[0] != NAN_BYTE || memcmp(image, image + 1, used + GAP - 1) != 0)
        fail_msg("%s", "the call wrote between the blocks");
}

static void fetch(mf_tensor *made) {
    int current = -1;
    assert_cuda(cudaGetDevice(&current));
    assert_int_equal(current, bystander);
    assert_cuda(cudaSetDevice(gpu_index));
#if ON_DOUBLE
    assert_int_equal(double_count(DOUBLE_WAIT), 0);
    if (inspect_call) inspect_call();
#endif
    fetch_blocks();
    if (made->device) {
        mf_tensor host = on_host(made);
        mf_free(made);
        *made = host;
    }
#if ON_DOUBLE
    check_double();
#endif
}

void mirror_calls(void) {
    static const mirror to_gpu = {send, redirect, fetch};
    active_mirror = &to_gpu;
}
