/* One run of a graph: view the inputs, make the results, and compute without the GIL. */
#pragma once

#include "support.h"

/* Takes (inputs, outs, seconds, team), and gives a list of the outputs. If `seconds` is a list,
 * each value's time is appended to it. */
PyObject *run_graph(const mf_graph *graph, PyObject *arguments);
