#include "packed.h"

#include "values.h"

typedef struct packed_weight {
    PyObject ob_base;
    mf_tensor tensor;
    mf_packed_info info;
    PyObject *base;  /* in a transposed view, the weight that it is of */
    PyObject *stack; /* in one of a stack's weights, that stack, which owns the memory */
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
    Py_XDECREF(((packed_weight *)self)->stack);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return make_tuple(tensor_of(self)->rank, tensor_of(self)->sizes);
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
    mf_tensor transposed = mf_transpose(tensor_of(self), -2, -1);
    PyObject *view = make_packed(&transposed);
    if (view) ((packed_weight *)view)->base = Py_NewRef(self);
    return view;
}

/* NumPy's T would reverse all three axes of a stack. */
static PyObject *get_reversed(PyObject *self, void *closure) {
    if (tensor_of(self)->rank == 2) return get_transpose(self, closure);
    return PyErr_Format(PyExc_ValueError,
                        "a packed stack has no T: use mT, which transposes each of its weights");
}

static PyObject *get_item(PyObject *self, PyObject *key) {
    const mf_tensor *stack = tensor_of(self);
    if (stack->rank == 2)
        return PyErr_Format(PyExc_TypeError,
                            "only a packed stack can be indexed: use unpack() for a weight's rows");
    Py_ssize_t index = PyNumber_AsSsize_t(key, PyExc_IndexError);
    if (index == -1 && PyErr_Occurred()) return NULL;
    Py_ssize_t count = stack->sizes[0];
    if (index < -count || index >= count)
        return PyErr_Format(PyExc_IndexError, "%zd is out of range for a stack of %zd weights",
                            index, count);
    /* A transposed view is always of a weight that is not, which is what a pickle holds. */
    PyObject *base = ((packed_weight *)self)->base;
    PyObject *upright = base ? base : self;
    mf_tensor selected = mf_select_packed(tensor_of(upright), index < 0 ? index + count : index);
    PyObject *weight = make_packed(&selected);
    if (!weight) return NULL;
    ((packed_weight *)weight)->stack = Py_NewRef(upright);
    if (base) Py_SETREF(weight, get_transpose(weight, NULL));
    return weight;
}

static PyObject *describe(PyObject *self) {
    const mf_tensor *tensor = tensor_of(self);
    const mf_packed_info *info = info_of(self);
    PyObject *text = get_shape(self, NULL);
    if (text)
        Py_SETREF(text, PyUnicode_FromFormat("PackedWeight(shape=%R, dtype=%s", text,
                                             type_of_dtype(tensor->dtype)->name));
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

/* A pickle holds load_packed(bytes), or for a view getattr(weight, "mT"). So it names nothing
 * private, and a weight and its views are stored once. */
static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *base = ((packed_weight *)self)->base;
    if (base) return Py_BuildValue("N(Os)", import_from("builtins", "getattr"), base, "mT");
    PyObject *save = import_from("matfuse", "save_packed");
    PyObject *bytes = save ? PyObject_CallOneArg(save, self) : NULL;
    Py_XDECREF(save);
    return bytes ? Py_BuildValue("N(N)", import_from("matfuse", "load_packed"), bytes) : NULL;
}

/* A packed weight never changes, so it can be its own copy. */
static PyObject *copy(PyObject *self, PyObject *Py_UNUSED(memo)) { return Py_NewRef(self); }

/* x @ weight. A packed weight is never a first factor, so weight @ x is left to x. */
static PyObject *multiply(PyObject *left, PyObject *right) {
    if (!Py_IS_TYPE(right, &packed_type)) Py_RETURN_NOTIMPLEMENTED;
    static PyObject *matmul;
    if (!matmul) matmul = import_from("matfuse._native", "matmul");
    return matmul ? PyObject_Vectorcall(matmul, (PyObject *[]){left, right}, 2, NULL) : NULL;
}

static PyGetSetDef attributes[] = {
    {.name = "shape", .get = get_shape, .doc = "The sizes of its two axes, or a stack's three."},
    {.name = "T", .get = get_reversed, .doc = "A transposed view, for a product's second factor."},
    {.name = "mT", .get = get_transpose, .doc = "The same, or a stack of such views."},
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
    .tp_doc = "A weight in the kernels' layout, from pack() or its like, for linear().\n\n"
              "Or a stack of them, for grouped_mm(). stack[i] is then a view of one.",
    .tp_basicsize = sizeof(packed_weight),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = destroy,
    .tp_repr = describe,
    .tp_as_number = &(PyNumberMethods){.nb_matrix_multiply = multiply},
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = get_item},
    .tp_getset = attributes,
    .tp_methods = methods,
};

bool add_packed(PyObject *module) {
    if (PyModule_AddType(module, &packed_type) < 0) return false;
    /* So that a NumPy array on the left leaves the operator to this class. */
    if (PyDict_SetItemString(packed_type.tp_dict, "__array_ufunc__", Py_None) < 0) return false;
    PyType_Modified(&packed_type);
    return true;
}
