/* The handles of graphs and weights, under matfuse.Graph and matfuse.Weight. */
#pragma once

#include "arrays.h"

typedef struct graph_handle {
    PyObject ob_base;
    mf_graph *graph;
    PyObject *weights; /* a list of the weights whose memory it may read */
    int users;         /* the calls that are reading it, and that another thread may interrupt */
} graph_handle;

bool add_graphs(PyObject *module);

/* Reads an array that must be on the CPU. */
bool read_cpu_array(array_reader *read, PyObject *object, site where, array *view);

/* graph_run.c: run(inputs, outs, seconds, team) gives a list of the outputs. If `seconds` is a
 * list, each value's time is appended to it. */
PyObject *run_graph(PyObject *self, PyObject *arguments);
