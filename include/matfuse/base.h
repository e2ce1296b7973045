/* Version, status codes and scalars. */
#ifndef MATFUSE_BASE_H
#define MATFUSE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MF_VERSION_MAJOR 0
#define MF_VERSION_MINOR 2
#define MF_VERSION_PATCH 0

/* Marks what the shared library exports. */
#define MF_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is running, such as "0.2.0". */
MF_API const char *mf_version(void);

/* What a function that can fail returns. A call that fails has changed none of its arguments. */
typedef enum mf_status {
    MF_OK = 0,
    MF_ERROR_VALUE = 1,   /* a null pointer, an unknown enum value, a bad flag or option */
    MF_ERROR_SHAPE = 2,   /* ranks or sizes that do not go together */
    MF_ERROR_TYPE = 3,    /* types that do not go together */
    MF_ERROR_OVERLAP = 4, /* an output whose elements share memory */
    MF_ERROR_LIMIT = 5,   /* past a stated limit, or too large to address */
    MF_ERROR_MEMORY = 6,  /* an allocation failed */
    MF_ERROR_DEVICE = 7,  /* a tensor on the wrong device, or a GPU that is missing or failed */
} mf_status;

/* Why this thread's latest failed call failed: the operator, the argument and the values. The text
 * is empty before any failure, and stays until the thread's next one. */
MF_API const char *mf_error_message(void);

/* Which members of an mf_scalar hold its value. */
typedef enum mf_scalar_kind {
    MF_SCALAR_NONE = 0, /* not given: the default applies */
    MF_SCALAR_INTEGER = 1,
    MF_SCALAR_REAL = 2,
    MF_SCALAR_COMPLEX = 3,
} mf_scalar_kind;

/* A number, held exactly. All zeros means "not given", which is not the same as mf_real(0). */
typedef struct mf_scalar {
    mf_scalar_kind kind;
    union {
        int64_t integer;
        double real;
    };
    double imaginary;
} mf_scalar;

/* A scalar of each kind. */
MF_API mf_scalar mf_integer(int64_t value);
MF_API mf_scalar mf_real(double value);
MF_API mf_scalar mf_complex(double real, double imaginary);

#ifdef __cplusplus
}
#endif
#endif
