/* The data of a problem, and the check of its result. */
#ifndef BENCH_OPERANDS_H
#define BENCH_OPERANDS_H

#include "contender.h"

/* Allocates and fills every array of a problem whose other members are set. */
void make_operands(problem *p);

void free_operands(problem *p);

/* A new array with the values of b. */
void *copy_weight(const problem *p);

/* Gives a, and b unless it is constant, new values in place, and spoils c. */
void change_live_operands(const problem *p);

/* Compares a sample of c with float64 sums. */
bool result_is_right(const problem *p);

#endif
