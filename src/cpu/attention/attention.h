/* Attention on the CPU. */
#pragma once

#include "core/attention.h"

/* What MATFUSE_VERBOSE tells of a call. */
typedef struct mf_attention_report {
    const char *method;
    int threads;
} mf_attention_report;

/* `data` has each operand's address. The result is not empty, and overlaps no input. */
mf_status mf_cpu_attention(const mf_context *context, const mf_attention_problem *problem,
                           char *const data[], mf_attention_report *report);
