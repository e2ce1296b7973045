/* Random products as models have them: dense, aligned, and with the epilogues that cuBLASLt has.
 * random_case seldom draws one, since any oddity sends a product down another path. */
#pragma once

#include "support/cases.h"

enum { GPU_NEEDS = CASE_UNPACKED | CASE_FLOATING_OR_I8 };

product_case random_layer(void);
