#include "function.h"

#include "attention.h"
#include "call.h"
#include "packing.h"
#include "pointwise.h"
#include "products.h"
#include "torch.h"

static int find_keyword(const function *self, PyObject *keyword) {
    for (int i = 0; i < self->count; i++)
        if (self->keywords[i] == keyword) return i;
    /* A name that was built at run time is not interned. */
    for (int i = 0; i < self->count; i++)
        if (PyUnicode_Compare(self->keywords[i], keyword) == 0) return i;
    return -1;
}

/* `values` holds the positional arguments, and `named` has one for each keyword. */
static PyObject *finish_call(const function *self, PyObject **values, PyObject *const *named,
                             PyObject *keywords) {
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        int place = find_keyword(self, keyword);
        if (place < 0 || values[place])
            return PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", self->name,
                                place < 0 ? "an unexpected keyword" : "multiple values for",
                                keyword);
        values[place] = named[i];
    }
    for (int i = 0; i < self->count; i++) {
        const parameter *expected = &self->parameters[i];
        if (!expected->shown_default && !values[i])
            return PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'", self->name,
                                expected->name);
        if (expected->shown_default && values[i] == Py_None) values[i] = NULL;
    }
    return call_operator(self, values);
}

static PyObject *enter(PyObject *holder, PyObject *const *given, Py_ssize_t positional,
                       PyObject *keywords) {
    const function *self = PyModule_GetState(holder);
    if (positional > self->positional && !self->variadic)
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments, not %zd",
                            self->name, self->positional, positional);
    PyObject *values[MAX_PARAMETERS] = {0};
    Py_ssize_t single = Py_MIN(positional, self->positional - self->variadic);
    for (Py_ssize_t i = 0; i < single; i++) values[i] = given[i];
    PyObject *rest = NULL;
    if (self->variadic) {
        rest = values[self->positional - 1] = PyTuple_New(positional - single);
        if (!rest) return NULL;
        for (Py_ssize_t i = single; i < positional; i++)
            PyTuple_SET_ITEM(rest, i - single, Py_NewRef(given[i]));
    }
    PyObject *result = finish_call(self, values, keywords ? given + positional : NULL, keywords);
    Py_XDECREF(rest);
    return result;
}

static bool list_parameters(function *self) {
    const operator_row *row = self->row;
    const family *kin = row->family;
    for (int i = 0; i < MAX_OPERANDS && row->operands[i]; i++)
        self->parameters[self->count++] =
            (parameter){row->operands[i], kin->numbers >> i & 1 ? OPERAND : TENSOR, NULL};
    if (self->in_place) self->parameters[0].kind = IN_OUT;
    self->positional = self->count + kin->positional_options;
    for (int i = 0; i < MAX_OPTIONS && kin->options[i].name; i++)
        self->parameters[self->count++] = kin->options[i];
    outputs keywords = self->in_place ? NO_OUT : kin->outputs;
    if (keywords != NO_OUT) self->parameters[self->count++] = (parameter){"out", OUT, "None"};
    if (keywords == OUT_AND_DTYPE)
        self->parameters[self->count++] = (parameter){"out_dtype", OUT_DTYPE, "None"};
    int tensors = 0;
    int scalars = 0;
    for (int i = 0; i < self->count; i++) {
        parameter_kind kind = self->parameters[i].kind;
        if (kind == TENSOR || kind == SCALE || kind == OPERAND || kind == MASK || kind == INDICES ||
            kind == IN_OUT)
            self->places[i] = tensors++;
        if (kind == STEPS) self->variadic = true;
        if (kind == SCALAR) self->places[i] = scalars++;
        self->keywords[i] = PyUnicode_InternFromString(self->parameters[i].name);
        if (!self->keywords[i]) return false;
    }
    return true;
}

/* The docstring, led by the signature in the form that `inspect` reads. */
static PyObject *write_doc(const function *self) {
    PyObject *text = PyUnicode_FromFormat("%s($module, /", self->name);
    for (int i = 0; text && i < self->count; i++) {
        const char *shown = self->parameters[i].shown_default;
        Py_SETREF(text, PyUnicode_FromFormat("%U, %s%s%s%s", text,
                                             i == self->positional && !self->variadic ? "*, " : "",
                                             self->parameters[i].name, shown ? "=" : "",
                                             shown ? shown : ""));
    }
    const char *result = "\n\nThe result is written to `out`, or is a new array of the first "
                         "array's kind.";
    if (self->in_place) result = "\n\nThe result is written to `input`, which is returned.";
    if (self->row->family->outputs == NO_OUT) result = "";
    if (text)
        Py_SETREF(text, PyUnicode_FromFormat("%U)\n--\n\n%s%s", text, self->row->doc, result));
    return text;
}

/* A built-in function's only state is its `self`. With a module there, Python shows and pickles it
 * as a plain function, so each gets a small one of its own. */
static PyModuleDef holder_definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "matfuse._native.operator",
    .m_size = sizeof(function),
};

/* Gives `value` to the holder, and returns its text, which lasts as long. */
static const char *keep_text(PyObject *holder, const char *key, PyObject *value) {
    bool kept = value && PyModule_AddObjectRef(holder, key, value) == 0;
    const char *text = kept ? PyUnicode_AsUTF8(value) : NULL;
    Py_XDECREF(value);
    return text;
}

static PyObject *make_function(PyObject *holder, const operator_row *row, bool in_place) {
    function *self = PyModule_GetState(holder);
    const char *name =
        keep_text(holder, "name", PyUnicode_FromFormat(in_place ? "%s_" : "%s", row->name));
    *self = (function){.row = row, .name = name, .in_place = in_place};
    if (!name || !list_parameters(self)) return NULL;
    const char *doc = keep_text(holder, "doc", write_doc(self));
    self->definition =
        (PyMethodDef){name, (PyCFunction)(void (*)(void))enter, METH_FASTCALL | METH_KEYWORDS, doc};
    PyObject *package = doc ? PyUnicode_FromString("matfuse") : NULL;
    PyObject *made = package ? PyCFunction_NewEx(&self->definition, holder, package) : NULL;
    Py_XDECREF(package);
    return made;
}

static bool add_function(PyObject *module, const operator_row *row, bool in_place) {
    PyObject *holder = PyModule_Create(&holder_definition);
    PyObject *made = holder ? make_function(holder, row, in_place) : NULL;
    bool added = made && PyModule_AddObjectRef(
                             module, ((function *)PyModule_GetState(holder))->name, made) == 0;
    Py_XDECREF(made);
    Py_XDECREF(holder);
    return added;
}

static bool add_table(PyObject *module, const operator_row *table) {
    for (const operator_row *row = table; row->name; row++) {
        if (!add_function(module, row, false)) return false;
        if (row->family->has_in_place && !add_function(module, row, true)) return false;
    }
    return true;
}

static PyObject *on_torch_threads(PyObject *Py_UNUSED(module), PyObject *given) {
    PyObject *original = NULL;
    PyObject *count_threads = NULL;
    PyObject *address = NULL;
    if (!PyArg_ParseTuple(given, "OOO", &original, &count_threads, &address)) return NULL;
    if (!PyCFunction_Check(original) ||
        PyCFunction_GET_FUNCTION(original) != (PyCFunction)(void (*)(void))enter)
        return PyErr_Format(PyExc_TypeError, "%R is not one of matfuse's operators", original);
    void *parallel = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred() || !start_torch()) return NULL;
    const function *model = PyModule_GetState(PyCFunction_GET_SELF(original));
    PyObject *holder = PyModule_Create(&holder_definition);
    if (!holder) return NULL;
    PyObject *made = NULL;
    if (PyModule_AddObjectRef(holder, "count_threads", count_threads) == 0)
        made = make_function(holder, model->row, model->in_place);
    function *self = PyModule_GetState(holder);
    self->count_threads = count_threads;
    self->parallel = parallel;
    Py_DECREF(holder);
    return made;
}

bool add_operators(PyObject *module) {
    static PyMethodDef functions[] = {
        {"_on_torch_threads", on_torch_threads, METH_VARARGS,
         "_on_torch_threads($module, function, count_threads, parallel, /)\n--\n\n"},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0 && add_table(module, product_operators) &&
           add_table(module, packing_operators) && add_table(module, pointwise_operators) &&
           add_table(module, attention_operators);
}
