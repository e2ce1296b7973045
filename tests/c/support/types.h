/* The element types. Tests reach elements only through this table. */
#pragma once

#include "matfuse.h"

typedef struct element_type {
    mf_dtype dtype;
    int size;
    double roundoff; /* the relative error of one operation in the type of the sums */
    double smallest_normal;
    double (*load)(const void *element);
    void (*store)(void *element, double value);
} element_type;

enum { TYPE_COUNT = 2 };

extern const element_type element_types[TYPE_COUNT];

const element_type *type_of(mf_dtype dtype);
