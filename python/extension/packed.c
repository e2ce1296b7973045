#include "packed.h"

#include "values.h"

typedef struct packed_weight {
    PyObject ob_base;
    mf_tensor tensor;
    mf_quantization quantize;
    PyObject *base; /* in a transposed view, the weight that owns the memory */
} packed_weight;

static mf_tensor *tensor_of(PyObject *self) { return &((packed_weight *)self)->tensor; }

static mf_quantization quantize_of(PyObject *self) { return ((packed_weight *)self)->quantize; }

PyObject *make_packed(mf_tensor *tensor, mf_quantization quantize) {
    PyObject *self = PyType_GenericAlloc(&packed_type, 0);
    if (!self) {
        mf_free(tensor);
        return NULL;
    }
    *tensor_of(self) = *tensor;
    ((packed_weight *)self)->quantize = quantize;
    return self;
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

static PyObject *get_quantize(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_BuildValue("z", quantization_name(quantize_of(self)));
}

static PyObject *get_transpose(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *base = ((packed_weight *)self)->base;
    if (base) return Py_NewRef(base);
    mf_tensor transposed = mf_transpose(tensor_of(self), 0, 1);
    PyObject *view = make_packed(&transposed, quantize_of(self));
    if (view) ((packed_weight *)view)->base = Py_NewRef(self);
    return view;
}

static PyObject *describe(PyObject *self) {
    const mf_tensor *tensor = tensor_of(self);
    const char *quantize = quantization_name(quantize_of(self));
    return PyUnicode_FromFormat("PackedWeight(shape=(%lld, %lld), dtype=%s%s%s)",
                                (long long)tensor->sizes[0], (long long)tensor->sizes[1],
                                type_of_dtype(tensor->dtype)->name, quantize ? ", quantize=" : "",
                                quantize ? quantize : "");
}

/* A packed weight never changes, so it can be its own copy. */
static PyObject *copy(PyObject *self, PyObject *Py_UNUSED(memo)) { return Py_NewRef(self); }

static PyGetSetDef attributes[] = {
    {.name = "shape", .get = get_shape, .doc = "The sizes of the two axes."},
    {.name = "T", .get = get_transpose, .doc = "A transposed view, for a product's second factor."},
    {.name = "dtype", .get = get_dtype, .doc = "The weight's type, as a NumPy dtype."},
    {.name = "quantize", .get = get_quantize, .doc = "The name that pack() was given, or None."},
    {0},
};

static PyMethodDef methods[] = {
    {"__copy__", copy, METH_NOARGS, NULL},
    {"__deepcopy__", copy, METH_O, NULL},
    {0},
};

PyTypeObject packed_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "matfuse.PackedWeight",
    .tp_doc = "A weight that pack() has copied into the kernels' layout, for linear().",
    .tp_basicsize = sizeof(packed_weight),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = destroy,
    .tp_repr = describe,
    .tp_getset = attributes,
    .tp_methods = methods,
};
