#include "aten_kernel.h"

#include "aten_memory.h"
#include "aten_operators.h"
#include "aten_rivals.h"
#include "openmp.h"
#include "settings.h"
#include "torch.h"

/* What a kernel needs of PyTorch. Its holder owns the references. */
typedef struct kernel {
    const aten_operator *row;
    int in_place;
    PyObject *redispatch;
    PyObject *keep_later; /* of a set of dispatch keys, those after ours */
    PyObject *make_range; /* gives a context manager that the profiler records */
    PyObject *profiler;   /* the dictionary of the module that says whether that is on */
    PyObject *resize;
    PyObject *empty_like;
    PyObject *count_threads;
    void *parallel;
} kernel;

static PyObject *rivals_tuple; /* NULL while the kernels are off */
static aten_rival rival;
static PyObject *is_profiling_name;

static struct {
    const char *text;
    aten_role role;
    PyObject *name; /* interned */
} keywords[] = {
    {"out", ATEN_OUT, NULL},           {"beta", ATEN_BETA, NULL},      {"alpha", ATEN_ALPHA, NULL},
    {"use_gelu", ATEN_USE_GELU, NULL}, {"attn_mask", ATEN_MASK, NULL}, {"scale", ATEN_SCALE, NULL},
};

static aten_role role_of(PyObject *keyword) {
    for (int i = 0; i < COUNT(keywords); i++)
        if (PyUnicode_Compare(keywords[i].name, keyword) == 0) return keywords[i].role;
    return ATEN_UNKNOWN;
}

static bool sort_arguments(const kernel *self, aten_call *call, PyObject *const *values,
                           Py_ssize_t positional, PyObject *names) {
    if (positional > MAX_ATEN_ARGUMENTS) return false;
    memset((void *)call->given, 0, sizeof call->given);
    for (Py_ssize_t i = 0; i < positional + (names ? PyTuple_GET_SIZE(names) : 0); i++) {
        aten_role role = i < positional ? self->row->positional[i]
                                        : role_of(PyTuple_GET_ITEM(names, i - positional));
        if (values[i] != Py_None) call->given[role] = values[i];
    }
    if (self->in_place) call->given[ATEN_OUT] = call->given[ATEN_ADDEND];
    return !call->given[ATEN_UNKNOWN] && call->given[ATEN_LEFT] && call->given[ATEN_RIGHT];
}

/* An empty input leaves nothing to speed up, and much for PyTorch to have rules of its own on. */
static bool view_tensors(aten_call *call) {
    for (int role = ATEN_OUT; role < ATEN_TENSORS; role++) {
        mf_tensor *tensor = &call->tensors[role];
        if (call->given[role] && (!view_plain_torch(call->given[role], role == ATEN_OUT, tensor) ||
                                  (role != ATEN_OUT && is_empty(tensor))))
            return false;
    }
    return true;
}

static bool have_same_sizes(const mf_tensor *one, const mf_tensor *other) {
    return one->rank == other->rank &&
           !memcmp(one->sizes, other->sizes, (size_t)one->rank * sizeof *one->sizes);
}

/* PyTorch warns before it resizes an `out` that has elements, and has its own answers where one
 * overlaps an input. So both are left to it. */
static bool prepare_out(const kernel *self, aten_call *call) {
    const mf_tensor *out = &call->tensors[ATEN_OUT];
    if (out->dtype != call->result.dtype) return false;
    if (is_empty(out) && self->row->resizes) {
        PyObject *resized =
            PyObject_CallFunction(self->resize, "ON", call->given[ATEN_OUT],
                                  make_tuple(call->result.rank, call->result.sizes));
        Py_XDECREF(resized);
        if (!resized || !view_tensors(call)) return false;
    }
    return have_same_sizes(out, &call->result) && !out_overlaps(call);
}

/* Row-major. PyTorch refuses sizes for which the strides wrap. */
static void describe_dense(mf_tensor *tensor, mf_dtype dtype, int rank, const int64_t *sizes) {
    begin_tensor(tensor, NULL, type_of_dtype(dtype), rank, (site){0});
    uint64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; stride *= (uint64_t)sizes[axis--]) {
        tensor->sizes[axis] = sizes[axis];
        tensor->strides[axis] = (int64_t)stride;
    }
}

static void pad_rows(mf_tensor *tensor) {
    int64_t length = tensor->sizes[tensor->rank - 1];
    int64_t unit = GROUPED_ALIGNMENT / (int64_t)mf_dtype_size(tensor->dtype);
    uint64_t stride = (uint64_t)((length + unit - 1) / unit * unit);
    for (int axis = tensor->rank - 2; axis >= 0; stride *= (uint64_t)tensor->sizes[axis--])
        tensor->strides[axis] = (int64_t)stride;
}

/* With the strides that PyTorch gives them, on which its backward pass and its compiler rely. */
static PyObject *make_attentions_results(const kernel *self, aten_call *call) {
    mf_tensor *sums = &call->log_sum_exp;
    describe_dense(sums, MF_F32, 3, call->result.sizes);
    sums->strides[1] = 1; /* the heads are innermost */
    sums->strides[2] = sums->sizes[1];
    PyObject *out = PyObject_CallOneArg(self->empty_like, call->given[ATEN_LEFT]);
    if (out && view_plain_torch(out, true, &call->tensors[ATEN_OUT]))
        return Py_BuildValue("(NN)", out, make_ordinary_torch(sums));
    Py_XDECREF(out);
    return NULL;
}

/* What the call is to return, once it has been filled. */
static PyObject *find_results(const kernel *self, aten_call *call) {
    const mf_tensor *result = &call->result;
    if (call->work.is_attention) return make_attentions_results(self, call);
    if (call->given[ATEN_OUT])
        return prepare_out(self, call) ? Py_NewRef(call->given[ATEN_OUT]) : NULL;
    mf_tensor *out = &call->tensors[ATEN_OUT];
    describe_dense(out, result->dtype, result->rank, result->sizes);
    if (self->row->pads) pad_rows(out);
    return make_ordinary_torch(out);
}

static bool run(aten_call *call) {
    PyThreadState *thread = count_work(&call->work) >= LONG_WORK ? PyEval_SaveThread() : NULL;
    mf_status status = run_aligned(call, call->row->run);
    if (thread) PyEval_RestoreThread(thread);
    return status == MF_OK;
}

static bool run_in_range(const kernel *self, aten_call *call) {
    PyObject *range = PyObject_CallNoArgs(self->make_range);
    bool done = false;
    if (range && truth(PyObject_CallMethod(range, "__enter__", NULL)) >= 0) {
        done = run(call);
        done &=
            truth(PyObject_CallMethod(range, "__exit__", "OOO", Py_None, Py_None, Py_None)) >= 0;
    }
    Py_XDECREF(range);
    return done;
}

/* Gives NULL with no exception, and has changed no value, if the call is left to PyTorch. */
static PyObject *try_call(const kernel *self, PyObject *const *values, Py_ssize_t positional,
                          PyObject *names) {
    aten_call call; /* no initialiser, which would clear every tensor */
    call.row = self->row;
    call.context = settings;
    if (!sort_arguments(self, &call, values, positional, names) || !view_tensors(&call) ||
        !self->row->accepts(&call) || !can_align(&call) || is_left_to_rival(&rival, &call) ||
        !use_counted_openmp(&call.context, self->count_threads, self->parallel))
        return NULL;
    PyObject *results = find_results(self, &call);
    bool profiling = PyDict_GetItem(self->profiler, is_profiling_name) == Py_True;
    if (results && !(profiling ? run_in_range(self, &call) : run(&call))) Py_CLEAR(results);
    return results;
}

static PyObject *pass_on(const kernel *self, PyObject *const *values, Py_ssize_t positional,
                         PyObject *names) {
    PyObject *passed = PyTuple_New(positional + (names ? PyTuple_GET_SIZE(names) : 0));
    PyObject *keys = passed ? PyObject_CallOneArg(self->keep_later, values[0]) : NULL;
    PyObject *results = NULL;
    if (keys) {
        PyTuple_SET_ITEM(passed, 0, keys);
        for (Py_ssize_t i = 1; i < PyTuple_GET_SIZE(passed); i++)
            PyTuple_SET_ITEM(passed, i, Py_NewRef(values[i]));
        results = PyObject_Vectorcall(self->redispatch, PySequence_Fast_ITEMS(passed),
                                      (size_t)positional, names);
    }
    Py_XDECREF(passed);
    return results;
}

/* The first value is the call's set of dispatch keys. */
static PyObject *enter(PyObject *holder, PyObject *const *values, Py_ssize_t positional,
                       PyObject *names) {
    const kernel *self = PyModule_GetState(holder);
    PyObject *results = rivals_tuple ? try_call(self, values + 1, positional - 1, names) : NULL;
    return results || PyErr_Occurred() ? results : pass_on(self, values, positional, names);
}

static PyObject *make_kernel(PyObject *Py_UNUSED(module), PyObject *given) {
    static PyMethodDef definition = {"aten_kernel", (PyCFunction)(void (*)(void))enter,
                                     METH_FASTCALL | METH_KEYWORDS, NULL};
    static PyModuleDef holder_definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "matfuse._native.aten_kernel",
        .m_size = sizeof(kernel),
    };
    kernel made = {0};
    const char *name = NULL;
    PyObject *address = NULL;
    if (!PyArg_ParseTuple(given, "spOOOO!OOOO", &name, &made.in_place, &made.redispatch,
                          &made.keep_later, &made.make_range, &PyDict_Type, &made.profiler,
                          &made.resize, &made.empty_like, &made.count_threads, &address))
        return NULL;
    made.row = find_aten_operator(name);
    if (!made.row) return PyErr_Format(PyExc_ValueError, "matfuse has no kernel for %s", name);
    made.parallel = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred() || !start_torch()) return NULL;
    PyObject *holder = PyModule_Create(&holder_definition);
    PyObject *function = NULL;
    if (holder && PyModule_AddObjectRef(holder, "parts", given) == 0) {
        *(kernel *)PyModule_GetState(holder) = made;
        function = PyCFunction_New(&definition, holder);
    }
    Py_XDECREF(holder);
    return function;
}

static PyObject *switch_kernels(PyObject *Py_UNUSED(module), PyObject *described) {
    Py_CLEAR(rivals_tuple);
    if (described == Py_None) Py_RETURN_NONE;
    if (!read_rival(described, &rival)) return NULL;
    rivals_tuple = Py_NewRef(described);
    Py_RETURN_NONE;
}

bool add_aten_kernels(PyObject *module) {
    static PyMethodDef functions[] = {
        {"_make_aten_kernel", make_kernel, METH_VARARGS,
         "_make_aten_kernel($module, name, in_place, redispatch, keep_later, make_range, profiler, "
         "resize, "
         "empty_like, count_threads, parallel, /)\n--\n\n"},
        {"_switch_aten_kernels", switch_kernels, METH_O,
         "_switch_aten_kernels($module, rival, /)\n--\n\n"},
        {0},
    };
    for (int i = 0; i < COUNT(keywords); i++) {
        keywords[i].name = PyUnicode_InternFromString(keywords[i].text);
        if (!keywords[i].name) return false;
    }
    is_profiling_name = PyUnicode_InternFromString("_is_profiler_enabled");
    return is_profiling_name && PyModule_AddFunctions(module, functions) == 0;
}
