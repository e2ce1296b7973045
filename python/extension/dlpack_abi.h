/* The parts of DLPack 1.3 that the extension uses, declared from the specification.
 * tests/torch/test_dlpack_layout.py compares them with an installed header. */
#pragma once

#include <stdint.h>

enum { DL_MAJOR_VERSION = 1 };

/* Device types. The third is host memory that CUDA has pinned. */
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };

/* Type codes. */
enum {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_COMPLEX = 5,
    DL_BOOL = 6,
    DL_FLOAT8_E4M3FN = 10,
    DL_FLOAT8_E5M2 = 12,
};

/* The bits of dl_versioned.flags. */
enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

typedef struct dl_version {
    uint32_t major;
    uint32_t minor;
} dl_version;

typedef struct dl_device {
    int32_t device_type;
    int32_t device_id;
} dl_device;

typedef struct dl_type {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} dl_type;

/* A "dltensor" capsule points to a struct that begins with one of these. */
typedef struct dl_view {
    void *data;
    dl_device device;
    int32_t ndim;
    dl_type dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL means dense and row-major */
    uint64_t byte_offset;
} dl_view;

/* What a "dltensor_versioned" capsule points to. */
typedef struct dl_versioned {
    dl_version version;
    void *manager_ctx;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_view dl_tensor;
} dl_versioned;

typedef struct dl_exchange_header {
    dl_version version;
    struct dl_exchange_header *prev_api;
} dl_exchange_header;

/* What a "dlpack_exchange_api" capsule points to. Each function returns 0 for success. */
typedef struct dl_exchange {
    dl_exchange_header header;
    int (*managed_tensor_allocator)(dl_view *prototype, dl_versioned **out, void *user,
                                    void (*fail)(void *user, const char *kind, const char *text));
    int (*managed_tensor_from_py_object_no_sync)(void *object, dl_versioned **out);
    int (*managed_tensor_to_py_object_no_sync)(dl_versioned *tensor, void **object);
    int (*dltensor_from_py_object_no_sync)(void *object, dl_view *out);
    int (*current_work_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange;
