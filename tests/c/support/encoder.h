/* A small transformer as a graph, and the shorthands that build it. */
#pragma once

#include "matfuse.h"

enum { ENCODER_WIDTH = 32 };

/* `y` may be MF_NO_VALUE. */
mf_value add_op(mf_graph *graph, mf_op op, mf_value x, mf_value y);

mf_value with_list(mf_graph *graph, mf_op op, mf_value x, int count, const int64_t *list);

/* A constant in f32. */
mf_value add_random(mf_graph *graph, int rank, const int64_t *sizes);

/* Adds an input of shape (batch, length, ENCODER_WIDTH), the layers, and an output. */
mf_status add_encoder(mf_graph *graph, int layers);
