#include "types.h"

#include <float.h>
#include <stdlib.h>

static double load_f32(const void *element) { return *(const float *)element; }
static double load_f64(const void *element) { return *(const double *)element; }
static void store_f32(void *element, double value) { *(float *)element = (float)value; }
static void store_f64(void *element, double value) { *(double *)element = value; }

const element_type element_types[TYPE_COUNT] = {
    {MF_F32, sizeof(float), FLT_EPSILON / 2, FLT_MIN, load_f32, store_f32},
    {MF_F64, sizeof(double), DBL_EPSILON / 2, DBL_MIN, load_f64, store_f64},
};

const element_type *type_of(mf_dtype dtype) {
    for (int i = 0; i < TYPE_COUNT; i++)
        if (element_types[i].dtype == dtype) return &element_types[i];
    abort();
}
