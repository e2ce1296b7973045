/* DLPack's capsules. */
#pragma once

#include "view.h"

/* The capsule is borrowed, not consumed, so it is its own destructor that calls the deleter. */
bool read_capsule(PyObject *capsule, site where, mf_tensor *tensor);
