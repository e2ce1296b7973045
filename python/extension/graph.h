/* The handles of graphs and weights, under matfuse.Graph and matfuse.Weight. */
#pragma once

#include "support.h"

bool add_graphs(PyObject *module);
