/* Values and sizes are the library's integers here. matfuse.graph wraps them. */
#include "graph.h"

#include "arrays.h"
#include "graph_run.h"
#include "settings.h"
#include "torch.h"
#include "values.h"

typedef struct graph_handle {
    PyObject ob_base;
    mf_graph *graph;
    PyObject *weights; /* a list of the weights whose memory it may read */
    int users;         /* the calls that are reading it, and that another thread may interrupt */
} graph_handle;

typedef struct weight_handle {
    PyObject ob_base;
    mf_weight *weight;
    PyObject *memory; /* what keeps its tensor valid */
} weight_handle;

static PyTypeObject graph_type;

static bool succeeded(mf_status status, const char *function) {
    if (status != MF_OK) raise_status(status, (site){function, "out"});
    return status == MF_OK;
}

static PyObject *new_weight(PyTypeObject *type, PyObject *arguments,
                            PyObject *Py_UNUSED(keywords)) {
    PyObject *object = NULL;
    array view;
    if (!PyArg_ParseTuple(arguments, "O", &object) ||
        !read_cpu_array(read_out_array, object, (site){"Weight", "array"}, &view))
        return NULL;
    /* A parameter's `data` may be replaced, which would free the memory that was viewed. */
    PyObject *memory = view.kind == &torch_kind ? PyObject_CallMethod(object, "detach", NULL)
                                                : Py_NewRef(view.keeper ? view.keeper : object);
    release_array(&view);
    weight_handle *self = memory ? (weight_handle *)type->tp_alloc(type, 0) : NULL;
    if (self) self->memory = Py_NewRef(memory);
    Py_XDECREF(memory);
    if (self && !succeeded(mf_weight_create(&settings, &self->weight, &view.tensor), "Weight"))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy_weight(PyObject *self) {
    mf_weight_free(((weight_handle *)self)->weight);
    Py_XDECREF(((weight_handle *)self)->memory);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject weight_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "matfuse._native.WeightHandle",
    .tp_basicsize = sizeof(weight_handle),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = new_weight,
    .tp_dealloc = destroy_weight,
};

static mf_graph *graph_of(PyObject *self) { return ((graph_handle *)self)->graph; }

/* No Python code may run between this and the change, or another thread could start a run. */
static bool may_change(PyObject *self) {
    if (!((graph_handle *)self)->users) return true;
    PyErr_SetString(PyExc_RuntimeError,
                    "Graph: it cannot be changed while it is being run or optimised");
    return false;
}

/* Takes over the list, which may be NULL after an error. */
static graph_handle *make_handle(PyObject *weights) {
    graph_handle *self = weights ? (graph_handle *)PyType_GenericAlloc(&graph_type, 0) : NULL;
    if (self) self->weights = Py_NewRef(weights);
    Py_XDECREF(weights);
    return self;
}

static PyObject *new_graph(PyTypeObject *Py_UNUSED(type), PyObject *Py_UNUSED(arguments),
                           PyObject *Py_UNUSED(keywords)) {
    graph_handle *self = make_handle(PyList_New(0));
    if (self && !succeeded(mf_graph_create(&settings, &self->graph), "Graph")) Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy_graph(PyObject *self) {
    mf_graph_free(graph_of(self));
    Py_XDECREF(((graph_handle *)self)->weights);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *give_value(mf_value value) {
    return value > 0 || succeeded((mf_status)-value, "Graph") ? PyLong_FromLong(value) : NULL;
}

/* Copies a tuple of integers to an array of at most MF_MAX_RANK. */
static bool read_list(PyObject *tuple, site where, int64_t *list, int32_t *count) {
    if (PyTuple_GET_SIZE(tuple) > MF_MAX_RANK) {
        refuse(PyExc_ValueError, where, "has %zd axes, but the most is %d", PyTuple_GET_SIZE(tuple),
               MF_MAX_RANK);
        return false;
    }
    for (*count = 0; *count < PyTuple_GET_SIZE(tuple); ++*count) {
        list[*count] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, *count));
        if (PyErr_Occurred()) return false;
    }
    return true;
}

static PyObject *add_size(PyObject *self, PyObject *arguments) {
    const char *name = NULL;
    mf_size size = 0;
    bool done = PyArg_ParseTuple(arguments, "s:size", &name) && may_change(self) &&
                succeeded(mf_graph_size(graph_of(self), &size, name), "Graph");
    return done ? PyLong_FromLongLong(size) : NULL;
}

static PyObject *combine_sizes(PyObject *self, PyObject *arguments) {
    int op = 0;
    long long left = 0;
    long long right = 0;
    mf_size size = 0;
    if (!PyArg_ParseTuple(arguments, "iLL", &op, &left, &right) || !may_change(self)) return NULL;
    mf_status status = mf_graph_combine_sizes(graph_of(self), &size, (mf_size_op)op, left, right);
    return succeeded(status, "Graph") ? PyLong_FromLongLong(size) : NULL;
}

static PyObject *add_input(PyObject *self, PyObject *arguments) {
    const char *name = NULL;
    PyObject *type = NULL;
    PyObject *shape = NULL;
    mf_dtype dtype = MF_DTYPE_NONE;
    mf_size sizes[MF_MAX_RANK];
    int32_t rank = 0;
    if (!PyArg_ParseTuple(arguments, "sOO!:input", &name, &type, &PyTuple_Type, &shape) ||
        !read_dtype(type, (site){"Graph", "dtype"}, &dtype) ||
        !read_list(shape, (site){"Graph", name}, sizes, &rank) || !may_change(self))
        return NULL;
    return give_value(mf_graph_input(graph_of(self), name, dtype, rank, sizes));
}

static PyObject *add_constant(PyObject *self, PyObject *object) {
    site where = {"Graph", "the constant"};
    array view;
    int number = is_number(object);
    if (number < 0 ||
        !read_cpu_array(number ? read_operand_array : read_array, object, where, &view))
        return NULL;
    PyObject *value =
        may_change(self) ? give_value(mf_graph_constant(graph_of(self), &view.tensor)) : NULL;
    release_array(&view);
    return value;
}

static PyObject *add_weight(PyObject *self, PyObject *arguments) {
    PyObject *weight = NULL;
    if (!PyArg_ParseTuple(arguments, "O!", &weight_type, &weight) || !may_change(self) ||
        PyList_Append(((graph_handle *)self)->weights, weight) < 0)
        return NULL;
    return give_value(mf_graph_weight(graph_of(self), ((weight_handle *)weight)->weight));
}

static PyObject *mark_embedding(PyObject *self, PyObject *arguments) {
    int value = 0;
    bool done = PyArg_ParseTuple(arguments, "i", &value) && may_change(self) &&
                succeeded(mf_graph_mark_embedding(graph_of(self), value), "Graph");
    return done ? Py_NewRef(Py_None) : NULL;
}

static bool read_attributes(PyObject *keywords, const char *op, int64_t *list,
                            mf_attributes *attributes) {
    static char *names[] = {"axis",       "list",   "start", "stop",        "step",
                            "number",     "causal", "dtype", "transpose_x", "transpose_y",
                            "activation", "beta",   NULL};
    PyObject *axis = NULL;
    PyObject *tuple = NULL;
    PyObject *number = Py_None;
    PyObject *beta = Py_None;
    PyObject *causal = NULL;
    PyObject *type = NULL;
    PyObject *named = Py_None;
    long long range[3] = {0};
    int transpose[2] = {0};
    activation read = {0};
    PyObject *empty = PyTuple_New(0);
    bool done =
        empty &&
        PyArg_ParseTupleAndKeywords(empty, keywords, "|OO!LLLOOOppOO", names, &axis, &PyTuple_Type,
                                    &tuple, &range[0], &range[1], &range[2], &number, &causal,
                                    &type, &transpose[0], &transpose[1], &named, &beta) &&
        (!axis || read_axis(axis, (site){op, "axis"}, &attributes->axis)) &&
        (!tuple || read_list(tuple, (site){op, "the result"}, list, &attributes->count)) &&
        (!causal || read_causal(causal, (site){op, "is_causal"}, &attributes->causal)) &&
        (!type || read_dtype(type, (site){"Graph", "dtype"}, &attributes->dtype)) &&
        (named == Py_None || read_activation(named, (site){op, "activation"}, &read)) &&
        (number == Py_None || read_scalar(number, (site){op, "its number"}, read.parameters)) &&
        (beta == Py_None || read_scalar(beta, (site){op, "beta"}, &read.parameters[1]));
    Py_XDECREF(empty);
    attributes->list = list;
    attributes->start = range[0];
    attributes->stop = range[1];
    attributes->step = range[2];
    attributes->activation = read.kind;
    for (int i = 0; i < 2; i++) {
        attributes->numbers[i] = read.parameters[i];
        attributes->transpose[i] = transpose[i];
    }
    return done;
}

static PyObject *add_node(PyObject *self, PyObject *arguments, PyObject *keywords) {
    const char *name = NULL;
    const char *inputs = NULL; /* the bytes of an array of values */
    Py_ssize_t bytes = 0;
    int64_t list[MF_MAX_RANK];
    mf_attributes attributes = {0};
    if (!PyArg_ParseTuple(arguments, "sy#", &name, &inputs, &bytes) ||
        !read_attributes(keywords, name, list, &attributes) || !may_change(self))
        return NULL;
    mf_op op = MF_OP_INPUT;
    while (mf_op_name(op) && strcmp(mf_op_name(op), name) != 0) op++;
    int count = (int)Py_MIN((size_t)bytes / sizeof(mf_value), (size_t)INT_MAX);
    return give_value(mf_graph_node(graph_of(self), op, count, (const void *)inputs, &attributes));
}

static PyObject *add_output(PyObject *self, PyObject *arguments) {
    int value = 0;
    bool done = PyArg_ParseTuple(arguments, "i", &value) && may_change(self) &&
                succeeded(mf_graph_output(graph_of(self), value), "Graph");
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *optimize(PyObject *self, PyObject *arguments) {
    static const char function[] = "optimize";
    const char *passes = NULL; /* the bytes of an array of passes */
    Py_ssize_t bytes = 0;
    PyObject *quantize = NULL;
    PyObject *group = NULL;
    PyObject *input = NULL;
    PyObject *embeddings = NULL;
    int verify = 0;
    mf_optimize_options options = {0};
    if (!PyArg_ParseTuple(arguments, "y#OOOOp", &passes, &bytes, &quantize, &group, &input,
                          &embeddings, &verify) ||
        (quantize != Py_None &&
         !read_quantization(quantize, (site){function, "quantize"}, &options.pack.quantize)) ||
        (group != Py_None &&
         !read_group_size(group, (site){function, "group_size"}, &options.pack.group_size)) ||
        (input != Py_None && !read_input_quantization(input, (site){function, "quantize_input"},
                                                      &options.pack.quantize_input)) ||
        (embeddings != Py_None &&
         !read_quantization(embeddings, (site){function, "quantize_embeddings"},
                            &options.quantize_embeddings)))
        return NULL;
    options.passes = (const void *)passes;
    options.pass_count = (int32_t)Py_MIN((size_t)bytes / sizeof(mf_pass), (size_t)INT32_MAX);
    options.verify = verify;

    graph_handle *source = (graph_handle *)self;
    source->users++;
    graph_handle *made = make_handle(PySequence_List(source->weights));
    if (made) {
        mf_context context = settings;
        PyThreadState *thread = PyEval_SaveThread();
        mf_status status = mf_graph_optimize(&context, &made->graph, source->graph, &options);
        PyEval_RestoreThread(thread);
        if (!succeeded(status, function)) Py_CLEAR(made);
    }
    source->users--;
    return (PyObject *)made;
}

static PyObject *count_values(PyObject *self, PyObject *Py_UNUSED(none)) {
    mf_graph_info info;
    return succeeded(mf_graph_get_info(graph_of(self), &info), "Graph")
               ? PyLong_FromLong(info.value_count)
               : NULL;
}

static PyObject *describe_value(PyObject *self, PyObject *arguments) {
    int value = 0;
    mf_value_info info;
    mf_packed_info packed = {0};
    if (!PyArg_ParseTuple(arguments, "i", &value) ||
        !succeeded(mf_graph_get_value(graph_of(self), value, &info), "Graph") ||
        (info.weight && !succeeded(mf_get_packed_info(&packed, info.weight), "Graph")))
        return NULL;
    int64_t inputs[MF_MAX_NODE_INPUTS];
    for (int i = 0; i < info.input_count; i++) inputs[i] = info.inputs[i];
    return Py_BuildValue("(sisNNOzzz)", mf_op_name(info.op), info.label,
                         type_of_dtype(info.dtype)->name, make_tuple(info.rank, info.sizes),
                         make_tuple(info.input_count, inputs), info.packed ? Py_True : Py_False,
                         info.name, packed.format, quantization_name(packed.quantize_input));
}

/* What to write: a size if `size` is set, or else an explanation. */
typedef struct subject {
    const mf_graph *graph, *optimized;
    mf_format format;
    mf_size size;
} subject;

static bool write_subject(const subject *what, char *text, size_t capacity, size_t *length) {
    return succeeded(
        what->size
            ? mf_graph_format_size(what->graph, what->size, text, capacity, length)
            : mf_graph_explain(what->graph, what->optimized, what->format, text, capacity, length),
        "explain");
}

static PyObject *make_text(const subject *what) {
    size_t length = 0;
    if (!write_subject(what, NULL, 0, &length)) return NULL;
    char *text = PyMem_Malloc(length + 1);
    if (!text) return PyErr_NoMemory();
    PyObject *made = write_subject(what, text, length + 1, &length)
                         ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "replace")
                         : NULL;
    PyMem_Free(text);
    return made;
}

static PyObject *format_size(PyObject *self, PyObject *arguments) {
    long long size = 0;
    if (!PyArg_ParseTuple(arguments, "L", &size)) return NULL;
    return make_text(&(subject){.graph = graph_of(self), .size = size});
}

static PyObject *explain(PyObject *self, PyObject *arguments) {
    int format = 0;
    PyObject *optimized = NULL;
    if (!PyArg_ParseTuple(arguments, "i|O!", &format, &graph_type, &optimized)) return NULL;
    return make_text(&(subject){.graph = graph_of(self),
                                .optimized = optimized ? graph_of(optimized) : NULL,
                                .format = (mf_format)format});
}

static PyObject *run(PyObject *self, PyObject *arguments) {
    graph_handle *handle = (graph_handle *)self;
    handle->users++;
    PyObject *results = run_graph(handle->graph, arguments);
    handle->users--;
    return results;
}

static PyMethodDef methods[] = {
    {"size", add_size, METH_VARARGS, NULL},
    {"combine_sizes", combine_sizes, METH_VARARGS, NULL},
    {"format_size", format_size, METH_VARARGS, NULL},
    {"input", add_input, METH_VARARGS, NULL},
    {"constant", add_constant, METH_O, NULL},
    {"weight", add_weight, METH_VARARGS, NULL},
    {"mark_embedding", mark_embedding, METH_VARARGS, NULL},
    {"node", (PyCFunction)(void (*)(void))add_node, METH_VARARGS | METH_KEYWORDS, NULL},
    {"output", add_output, METH_VARARGS, NULL},
    {"optimize", optimize, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {"count", count_values, METH_NOARGS, NULL},
    {"describe", describe_value, METH_VARARGS, NULL},
    {"explain", explain, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject graph_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "matfuse._native.GraphHandle",
    .tp_basicsize = sizeof(graph_handle),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = new_graph,
    .tp_dealloc = destroy_graph,
    .tp_methods = methods,
};

static PyObject *name_passes(void) {
    int count = 0;
    while (mf_pass_name((mf_pass)(count + 1))) count++;
    PyObject *names = PyTuple_New(count);
    for (int i = 0; names && i < count; i++) {
        PyObject *name = PyUnicode_FromString(mf_pass_name((mf_pass)(i + 1)));
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    return names;
}

bool add_graphs(PyObject *module) {
    PyObject *passes = name_passes();
    bool done = passes && PyModule_AddObjectRef(module, "PASSES", passes) == 0 &&
                PyModule_AddType(module, &graph_type) == 0 &&
                PyModule_AddType(module, &weight_type) == 0;
    Py_XDECREF(passes);
    return done;
}
