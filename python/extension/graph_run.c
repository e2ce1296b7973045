#include "graph_run.h"

#include "arrays.h"
#include "numpy.h"
#include "openmp.h"
#include "settings.h"
#include "torch.h"

static const char function[] = "run";

/* What a run keeps of an array, beside its tensor. */
typedef struct hold {
    const array_kind *kind;
    PyObject *keeper;
} hold;

typedef struct run {
    const mf_graph *graph;
    mf_graph_info info;
    PyObject *inputs;       /* borrowed: a tuple */
    PyObject *results;      /* a list, with None for each array that is yet to be made */
    mf_tensor *tensors;     /* the inputs, and then the outputs */
    hold *holds;            /* likewise, with no kind for an output that is not given */
    double *seconds;        /* NULL unless the run is timed */
    const array_kind *kind; /* of new results */
    int next, missing;      /* where to look for the next result to make, and how many are left */
    int threads;            /* 0 for the package's setting */
    void *parallel;         /* OpenMP's way to start a team, or NULL for the library's pool */
    PyThreadState *thread;  /* set while the GIL is released */
} run;

static bool take(run *self, array_reader *read, int place, PyObject *object, const char *name) {
    array view;
    if (!read_cpu_array(read, object, (site){function, name}, &view)) return false;
    self->tensors[place] = view.tensor;
    self->holds[place] = (hold){view.kind, view.keeper};
    return true;
}

static bool take_arrays(run *self) {
    for (int i = 0; i < self->info.input_count; i++) {
        mf_value_info input = {0};
        (void)mf_graph_get_value(self->graph, self->info.inputs[i], &input);
        if (!take(self, read_array, i, PyTuple_GET_ITEM(self->inputs, i), input.name)) return false;
    }
    self->kind = self->info.input_count ? self->holds[0].kind : &numpy_kind;
    for (int i = 0; i < self->info.output_count; i++) {
        PyObject *out = PyList_GET_ITEM(self->results, i);
        self->missing += out == Py_None;
        if (out != Py_None && !take(self, read_out_array, self->info.input_count + i, out, "out"))
            return false;
    }
    return true;
}

/* The library makes every result before it computes, so the GIL is held up to the last. */
static bool make_result(void *user, mf_tensor *result) {
    run *self = user;
    while (PyList_GET_ITEM(self->results, self->next) != Py_None) self->next++;
    /* A model's results may be resized, as its operators' may. */
    PyObject *made = (self->kind == &torch_kind ? make_ordinary_torch : self->kind->make)(result);
    if (!made || PyList_SetItem(self->results, self->next, made) < 0) return false;
    if (!--self->missing) self->thread = PyEval_SaveThread();
    return true;
}

static bool compute(run *self) {
    const mf_graph_info *info = &self->info;
    mf_context context = settings;
    use_openmp(&context, self->threads, self->parallel);
    context.result_maker = (mf_result_maker){make_result, self};
    if (!self->missing) self->thread = PyEval_SaveThread();
    mf_status status =
        mf_graph_run(&context, self->graph, info->output_count, self->tensors + info->input_count,
                     info->input_count, self->tensors, &(mf_run_options){.seconds = self->seconds});
    if (self->thread) PyEval_RestoreThread(self->thread);
    /* Where the framework could not make a result, its own exception stands. */
    if (status != MF_OK && !PyErr_Occurred()) raise_status(status, (site){function, "out"});
    return status == MF_OK;
}

static bool hand_over(run *self) {
    for (int i = 0; i < self->info.output_count; i++) {
        PyObject *result = PyList_GET_ITEM(self->results, i);
        const array_kind *given = self->holds[self->info.input_count + i].kind;
        if (given && given->mark_written && !given->mark_written(result)) return false;
        if (given || !self->kind->convert) continue;
        result = self->kind->convert(result, PyTuple_GET_ITEM(self->inputs, 0));
        if (!result || PyList_SetItem(self->results, i, result) < 0) return false;
    }
    return true;
}

static bool list_seconds(const run *self, PyObject *list) {
    bool listed = true;
    for (int i = 0; self->seconds && listed && i < self->info.value_count; i++) {
        PyObject *item = PyFloat_FromDouble(self->seconds[i]);
        listed = item && PyList_Append(list, item) == 0;
        Py_XDECREF(item);
    }
    return listed;
}

static bool check_count(const char *name, Py_ssize_t count, int wanted) {
    if (count != wanted)
        refuse(PyExc_TypeError, (site){function, "the graph"}, "has %d %s%s, but is given %zd",
               wanted, name, wanted == 1 ? "" : "s", count);
    return count == wanted;
}

static bool prepare(run *self, PyObject *outs, bool timed) {
    const mf_graph_info *info = &self->info;
    self->results = outs == Py_None ? PyList_New(info->output_count) : PySequence_List(outs);
    if (!self->results) return false;
    for (int i = 0; outs == Py_None && i < info->output_count; i++)
        PyList_SET_ITEM(self->results, i, Py_NewRef(Py_None));
    if (!check_count("input", PyTuple_GET_SIZE(self->inputs), info->input_count) ||
        !check_count("output", PyList_GET_SIZE(self->results), info->output_count))
        return false;
    size_t count = (size_t)info->input_count + (size_t)info->output_count;
    self->tensors = PyMem_Calloc(count, sizeof(mf_tensor));
    self->holds = PyMem_Calloc(count, sizeof(hold));
    if (timed) self->seconds = PyMem_Calloc((size_t)info->value_count, sizeof(double));
    return (self->tensors && self->holds && (self->seconds || !timed)) || PyErr_NoMemory();
}

PyObject *run_graph(const mf_graph *graph, PyObject *arguments) {
    run state = {.graph = graph};
    PyObject *outs = NULL;
    PyObject *seconds = NULL;
    PyObject *parallel = NULL;
    if (!PyArg_ParseTuple(arguments, "O!OO(iO)", &PyTuple_Type, &state.inputs, &outs, &seconds,
                          &state.threads, &parallel))
        return NULL;
    state.parallel = PyLong_AsVoidPtr(parallel);
    if (PyErr_Occurred()) return NULL;
    (void)mf_graph_get_info(state.graph, &state.info);
    PyObject *result = NULL;
    if (prepare(&state, outs, seconds != Py_None) && take_arrays(&state) && compute(&state) &&
        hand_over(&state) && list_seconds(&state, seconds))
        result = Py_NewRef(state.results);
    for (int i = 0; state.holds && i < state.info.input_count + state.info.output_count; i++)
        Py_XDECREF(state.holds[i].keeper);
    Py_XDECREF(state.results);
    PyMem_Free(state.tensors);
    PyMem_Free(state.holds);
    PyMem_Free(state.seconds);
    return result;
}
