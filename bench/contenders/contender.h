/* What a C contender supplies. The harness makes the data, checks the result and keeps the time. */
#ifndef BENCH_CONTENDER_H
#define BENCH_CONTENDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { F64, F32, BF16, F16, I8, DTYPE_COUNT } dtype;
typedef enum { NONE, BIAS, BIAS_RELU, BIAS_GELU, BIAS_RESIDUAL, EPILOGUE_COUNT } epilogue;

/* c[batch][m][n] = epilogue(a[batch][m][k] @ b), all row-major and dense. i8 by i8 gives i32. */
typedef struct {
    dtype type;
    int64_t batch, m, n, k;
    bool b_transposed; /* b is stored [n][k], as a linear layer's weight is */
    bool b_constant;   /* b may be repacked before the clock starts */
    bool small;        /* the case is in the group `small` */
    epilogue after;
    void *a, *b, *bias, *residual, *c;
} problem;

/* Untimed set-up. NULL means that this contender cannot do the problem. */
void *prepare(const problem *p);

/* Computes c, from what `prepare` returned. */
void run(void *opaque);

void release(void *opaque);

/* For contenders: memory of the kind that the operands are in, to be released with free. It ends
 * the process if there is none. */
void *allocate(size_t bytes);

/* For contenders: ends the process, which the scoreboard shows as a crash. */
_Noreturn void fail(const char *message);

#endif
