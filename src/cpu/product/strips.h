/* The sweep of the method `tiles`: strips of a, one after another, against panels of
 * b, while the next of both are prefetched. Strips with little work go in bands. */
#pragma once

#include "cpu/product/bands.h"

void mf_sweep_strips(const mf_part *part, mf_sweep *sweep);
