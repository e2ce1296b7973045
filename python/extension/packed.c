#include "packed.h"

#include "values.h"

typedef struct packed_weight {
    PyObject ob_base;
    mf_tensor tensor;
    mf_packed_info info;
    PyObject *base; /* in a transposed view, the weight that owns the memory */
} packed_weight;

static mf_tensor *tensor_of(PyObject *self) { return &((packed_weight *)self)->tensor; }

static mf_packed_info *info_of(PyObject *self) { return &((packed_weight *)self)->info; }

PyObject *make_packed(mf_tensor *tensor) {
    PyObject *self = PyType_GenericAlloc(&packed_type, 0);
    if (!self) {
        mf_free(tensor);
        return NULL;
    }
    *tensor_of(self) = *tensor;
    mf_status status = mf_get_packed_info(info_of(self), tensor);
    if (status == MF_OK) return self;
    raise_status(status, (site){"PackedWeight", "the result"});
    Py_DECREF(self);
    return NULL;
}

bool read_packed(PyObject *object, site Py_UNUSED(where), bool Py_UNUSED(to_write), array *view) {
    view->tensor = *tensor_of(object);
    view->tensor.owner = NULL;
    return true;
}

static void destroy(PyObject *self) {
    mf_free(tensor_of(self));
    Py_XDECREF(((packed_weight *)self)->base);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return make_tuple(2, tensor_of(self)->sizes);
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_XNewRef(numpy_dtype(type_of_dtype(tensor_of(self)->dtype)));
}

static PyObject *get_format(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(info_of(self)->format);
}

static PyObject *get_nbytes(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLongLong(info_of(self)->bytes);
}

static PyObject *get_quantize(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_BuildValue("z", quantization_name(info_of(self)->quantize));
}

static PyObject *get_quantize_input(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_BuildValue("z", quantization_name(info_of(self)->quantize_input));
}

static PyObject *get_group_size(PyObject *self, void *Py_UNUSED(closure)) {
    int64_t size = info_of(self)->group_size;
    return size ? PyLong_FromLongLong(size) : Py_NewRef(Py_None);
}

static PyObject *get_transpose(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *base = ((packed_weight *)self)->base;
    if (base) return Py_NewRef(base);
    mf_tensor transposed = mf_transpose(tensor_of(self), 0, 1);
    PyObject *view = make_packed(&transposed);
    if (view) ((packed_weight *)view)->base = Py_NewRef(self);
    return view;
}

static PyObject *describe(PyObject *self) {
    const mf_tensor *tensor = tensor_of(self);
    const mf_packed_info *info = info_of(self);
    PyObject *text = PyUnicode_FromFormat("PackedWeight(shape=(%lld, %lld), dtype=%s",
                                          (long long)tensor->sizes[0], (long long)tensor->sizes[1],
                                          type_of_dtype(tensor->dtype)->name);
    if (text && (info->quantize || strcmp(info->format, mf_dtype_name(tensor->dtype)) != 0))
        Py_SETREF(text, PyUnicode_FromFormat("%U, %s=%s", text,
                                             info->quantize ? "quantize" : "format", info->format));
    if (text && info->quantize_input)
        Py_SETREF(text, PyUnicode_FromFormat("%U, quantize_input=%s", text,
                                             quantization_name(info->quantize_input)));
    if (text) Py_SETREF(text, PyUnicode_FromFormat("%U)", text));
    return text;
}

static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}

/* A pickle holds load_packed(bytes), or for a view getattr(weight, "T"). So it names nothing
 * private, and a weight and its views are stored once. */
static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *base = ((packed_weight *)self)->base;
    if (base) return Py_BuildValue("N(Os)", import_from("builtins", "getattr"), base, "T");
    PyObject *save = import_from("matfuse", "save_packed");
    PyObject *bytes = save ? PyObject_CallOneArg(save, self) : NULL;
    Py_XDECREF(save);
    return bytes ? Py_BuildValue("N(N)", import_from("matfuse", "load_packed"), bytes) : NULL;
}

/* A packed weight never changes, so it can be its own copy. */
static PyObject *copy(PyObject *self, PyObject *Py_UNUSED(memo)) { return Py_NewRef(self); }

static PyGetSetDef attributes[] = {
    {.name = "shape", .get = get_shape, .doc = "The sizes of the two axes."},
    {.name = "T", .get = get_transpose, .doc = "A transposed view, for a product's second factor."},
    {.name = "dtype", .get = get_dtype, .doc = "The weight's type, as a NumPy dtype."},
    {.name = "format", .get = get_format, .doc = "How it is stored, such as 'int4' or 'q4_K'."},
    {.name = "nbytes", .get = get_nbytes, .doc = "The bytes of memory that it holds."},
    {.name = "quantize", .get = get_quantize, .doc = "The name that pack() was given, or None."},
    {.name = "quantize_input", .get = get_quantize_input, .doc = "'int8', or None."},
    {.name = "group_size", .get = get_group_size, .doc = "The inputs to a stored scale, or None."},
    {0},
};

static PyMethodDef methods[] = {
    {"__copy__", copy, METH_NOARGS, NULL},
    {"__deepcopy__", copy, METH_O, NULL},
    {"__reduce__", reduce, METH_NOARGS, NULL},
    {0},
};

PyTypeObject packed_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "matfuse.PackedWeight",
    .tp_doc = "A weight in the kernels' layout, from pack() or its like, for linear().",
    .tp_basicsize = sizeof(packed_weight),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = destroy,
    .tp_repr = describe,
    .tp_getset = attributes,
    .tp_methods = methods,
};
