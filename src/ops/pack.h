#pragma once

#include "matfuse.h"

/* Checks the options for a weight of this type, and fills in their defaults. */
mf_status mf_complete_pack_options(const char *function, mf_pack_options *options, mf_dtype dtype);
