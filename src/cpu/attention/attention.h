/* Attention on the CPU. */
#pragma once

#include "core/attention.h"

/* The result is not empty, and overlaps no input. The last two are for the log. */
mf_status mf_cpu_attention(const mf_context *context, const mf_attention_problem *problem,
                           char *const data[], const char **method, int *threads);
