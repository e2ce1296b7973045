#include "values.h"

static bool read_builtin_number(PyObject *object, site where, mf_scalar *scalar) {
    if (PyFloat_Check(object)) {
        *scalar = mf_real(PyFloat_AS_DOUBLE(object));
        return true;
    }
    if (PyComplex_Check(object)) {
        *scalar = mf_complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
        return true;
    }
    int overflow = 0;
    long long integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    *scalar = overflow ? mf_real(PyLong_AsDouble(object)) : mf_integer(integer);
    if (!PyErr_Occurred()) return true;
    PyErr_Clear();
    refuse(PyExc_ValueError, where, "is an integer too large for float64");
    return false;
}

static bool is_builtin_number(PyObject *object) {
    return PyLong_Check(object) || PyFloat_Check(object) || PyComplex_Check(object);
}

int is_number(PyObject *object) {
    return is_builtin_number(object) ? 1 : truth(call_exchange("is_number", "(O)", object));
}

bool read_scalar(PyObject *object, site where, mf_scalar *scalar) {
    if (is_builtin_number(object)) return read_builtin_number(object, where, scalar);
    PyObject *number = ask_exchange("builtin_number", object, where);
    bool done = number && read_builtin_number(number, where, scalar);
    Py_XDECREF(number);
    return done;
}

/* PyTorch's spellings, with its defaults where they differ from the library's. */
static const struct {
    const char *name;
    activation meaning;
} aliases[] = {
    {"hardsigmoid", {.kind = MF_HARD_SIGMOID}},
    {"hardswish", {.kind = MF_HARD_SWISH}},
    {"clamp", {.kind = MF_CLIP}},
    {"hardtanh",
     {MF_CLIP,
      {{.kind = MF_SCALAR_INTEGER, .integer = -1}, {.kind = MF_SCALAR_INTEGER, .integer = 1}}}},
};

static bool find_activation(PyObject *name, site where, activation *result) {
    for (mf_activation kind = MF_RELU; mf_activation_name(kind); kind++) {
        if (PyUnicode_CompareWithASCIIString(name, mf_activation_name(kind)) != 0) continue;
        *result = (activation){.kind = kind};
        return true;
    }
    for (int i = 0; i < COUNT(aliases); i++) {
        if (PyUnicode_CompareWithASCIIString(name, aliases[i].name) != 0) continue;
        *result = aliases[i].meaning;
        return true;
    }
    PyObject *known = PyUnicode_FromString(mf_activation_name(MF_RELU));
    for (mf_activation kind = MF_RELU + 1; known && mf_activation_name(kind); kind++)
        Py_SETREF(known, PyUnicode_FromFormat("%U, %s", known, mf_activation_name(kind)));
    if (known) refuse(PyExc_ValueError, where, "%R is unknown; use one of %U", name, known);
    Py_XDECREF(known);
    return false;
}

bool read_activation(PyObject *object, site where, activation *result) {
    if (PyUnicode_Check(object)) return find_activation(object, where, result);
    Py_ssize_t length = PyTuple_Check(object) ? PyTuple_GET_SIZE(object) : 0;
    if (length == 0 || !PyUnicode_Check(PyTuple_GET_ITEM(object, 0))) {
        refuse(PyExc_TypeError, where,
               "is %R, but must be a name such as 'relu' or a tuple such as ('leaky_relu', 0.1)",
               object);
        return false;
    }
    if (!find_activation(PyTuple_GET_ITEM(object, 0), where, result)) return false;
    if (length - 1 > COUNT(result->parameters)) {
        refuse(PyExc_ValueError, where, "%R has too many parameters", object);
        return false;
    }
    where.name = "a parameter of the activation";
    for (Py_ssize_t i = 1; i < length; i++) {
        PyObject *item = PyTuple_GET_ITEM(object, i);
        if (item != Py_None && !read_scalar(item, where, &result->parameters[i - 1])) return false;
    }
    return true;
}

bool read_approximate(PyObject *object, site where, mf_activation *kind) {
    bool is_name = PyUnicode_Check(object);
    bool tanh_form = is_name && PyUnicode_CompareWithASCIIString(object, "tanh") == 0;
    *kind = tanh_form ? MF_GELU_TANH : MF_GELU;
    if (tanh_form || (is_name && PyUnicode_CompareWithASCIIString(object, "none") == 0))
        return true;
    refuse(is_name ? PyExc_ValueError : PyExc_TypeError, where,
           "is %R, but must be 'none' or 'tanh'", object);
    return false;
}

static const char *const arithmetic_steps[] = {
    [MF_STEP_ADD] = "add",
    [MF_STEP_SUB] = "sub",
    [MF_STEP_MUL] = "mul",
    [MF_STEP_DIV] = "div",
};

bool read_step(PyObject *object, site where, mf_step *step, PyObject **operand) {
    Py_ssize_t length = PyTuple_Check(object) ? PyTuple_GET_SIZE(object) : 0;
    PyObject *name = length ? PyTuple_GET_ITEM(object, 0) : object;
    for (int kind = 0; PyUnicode_Check(name) && kind < COUNT(arithmetic_steps); kind++) {
        const char *known = arithmetic_steps[kind];
        if (!known || PyUnicode_CompareWithASCIIString(name, known) != 0) continue;
        if (length != 2) {
            refuse(PyExc_ValueError, where, "must have one operand, as in (%R, x)", name);
            return false;
        }
        *step = (mf_step){.kind = (mf_step_kind)kind};
        *operand = PyTuple_GET_ITEM(object, 1);
        return true;
    }
    activation read;
    if (!read_activation(object, where, &read)) return false;
    *step = (mf_step){.kind = MF_STEP_ACTIVATION,
                      .activation = read.kind,
                      .activation_parameters = {read.parameters[0], read.parameters[1]}};
    *operand = NULL;
    return true;
}

bool read_index(PyObject *object, site where, Py_ssize_t *value) {
    if (!PyIndex_Check(object)) {
        refuse(PyExc_TypeError, where, "is %R, but must be an integer", object);
        return false;
    }
    *value = PyNumber_AsSsize_t(object, NULL);
    return *value != -1 || !PyErr_Occurred();
}

bool read_axis(PyObject *object, site where, int *axis) {
    Py_ssize_t value = 0;
    if (!read_index(object, where, &value)) return false;
    *axis = (int)value;
    if (value == *axis) return true;
    refuse(PyExc_ValueError, where, "is %R, but no array has such an axis", object);
    return false;
}

static bool check_row_shape(PyObject *sizes, site where, const mf_tensor *input) {
    Py_ssize_t count = PyTuple_GET_SIZE(sizes);
    bool fits = count >= 1 && count <= input->rank;
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_ssize_t size = 0;
        site item = {where.function, "a size in normalized_shape"};
        if (!read_index(PyTuple_GET_ITEM(sizes, i), item, &size)) return false;
        fits = fits && size == input->sizes[input->rank - count + i];
    }
    if (fits) return true;
    PyObject *shape = make_tuple(input->rank, input->sizes);
    if (shape)
        refuse(PyExc_ValueError, where,
               "is %R, but must be one or more of the last sizes of input, which has shape %R",
               sizes, shape);
    Py_XDECREF(shape);
    return false;
}

bool read_row_shape(PyObject *object, site where, const mf_tensor *input, int *rank) {
    PyObject *sizes = PySequence_Check(object) ? PySequence_Tuple(object) : PyTuple_Pack(1, object);
    bool fits = sizes && check_row_shape(sizes, where, input);
    if (fits) *rank = (int)PyTuple_GET_SIZE(sizes);
    Py_XDECREF(sizes);
    return fits;
}

bool read_scale(PyObject *object, site where, float *scale) {
    mf_scalar scalar;
    if (!read_scalar(object, where, &scalar)) return false;
    if (scalar.kind == MF_SCALAR_COMPLEX && scalar.imaginary != 0) {
        refuse(PyExc_TypeError, where, "is the complex number %R, but must be real", object);
        return false;
    }
    *scale = scalar.kind == MF_SCALAR_INTEGER ? (float)scalar.integer : (float)scalar.real;
    return true;
}

bool read_flag(PyObject *object, site where, bool *flag) {
    int value = PyObject_IsTrue(object);
    *flag = value > 0;
    if (value >= 0 || !PyErr_ExceptionMatches(PyExc_Exception)) return value >= 0;
    PyErr_Clear();
    refuse(PyExc_TypeError, where, "is a %s, but must be True or False", Py_TYPE(object)->tp_name);
    return false;
}

bool read_causal(PyObject *object, site where, mf_causal *causal) {
    if (!PyUnicode_Check(object)) {
        bool flag = false;
        if (!read_flag(object, where, &flag)) return false;
        *causal = flag ? MF_CAUSAL_UPPER_LEFT : MF_CAUSAL_NONE;
        return true;
    }
    *causal = MF_CAUSAL_LOWER_RIGHT;
    if (PyUnicode_CompareWithASCIIString(object, "lower_right") == 0) return true;
    refuse(PyExc_ValueError, where, "is %R, but must be True, False or 'lower_right'", object);
    return false;
}

static const char *const quantizations[] = {
    [MF_QUANTIZE_BF16] = "bf16",
    [MF_QUANTIZE_INT8] = "int8",
    [MF_QUANTIZE_INT4] = "int4",
};

const char *quantization_name(mf_quantization quantize) { return quantizations[quantize]; }

bool read_quantization(PyObject *object, site where, mf_quantization *quantize) {
    bool is_name = PyUnicode_Check(object);
    for (int i = MF_QUANTIZE_NONE + 1; is_name && i < COUNT(quantizations); i++) {
        if (PyUnicode_CompareWithASCIIString(object, quantizations[i]) != 0) continue;
        *quantize = (mf_quantization)i;
        return true;
    }
    refuse(is_name ? PyExc_ValueError : PyExc_TypeError, where,
           "is %R, but must be None, 'bf16', 'int8' or 'int4'", object);
    return false;
}

bool read_input_quantization(PyObject *object, site where, mf_quantization *quantize) {
    bool is_name = PyUnicode_Check(object);
    *quantize = MF_QUANTIZE_INT8;
    if (is_name && PyUnicode_CompareWithASCIIString(object, quantization_name(*quantize)) == 0)
        return true;
    refuse(is_name ? PyExc_ValueError : PyExc_TypeError, where, "is %R, but must be None or 'int8'",
           object);
    return false;
}

/* Refuses only what the library would misread: 0, its sign for the default, and what does not fit.
 * It checks the rest. */
static bool read_option(PyObject *object, site where, const char *allowed, int32_t *option) {
    Py_ssize_t value = 0;
    if (!read_index(object, where, &value)) return false;
    *option = (int32_t)value;
    if (value && value == *option) return true;
    refuse(PyExc_ValueError, where, "is %R, but must be %s", object, allowed);
    return false;
}

bool read_group_size(PyObject *object, site where, int32_t *size) {
    return read_option(object, where, "32, 64, 128, 256 or 512", size);
}

bool read_code_group_size(PyObject *object, site where, int32_t *size) {
    return read_option(object, where, "a positive multiple of 32, below 2 ** 31", size);
}

bool read_bits(PyObject *object, site where, int32_t *bits) {
    return read_option(object, where, "from 2 to 8", bits);
}

static void refuse_block_format(PyObject *exception, PyObject *object, site where) {
    PyObject *known = PyUnicode_FromString(mf_block_format_name(MF_Q4_0));
    for (int number = MF_Q4_0 + 1; known && number < MF_BLOCK_FORMAT_LIMIT; number++) {
        const char *name = mf_block_format_name((mf_block_format)number);
        if (name) Py_SETREF(known, PyUnicode_FromFormat("%U, %s", known, name));
    }
    if (known) refuse(exception, where, "is %R, but must be one of %U", object, known);
    Py_XDECREF(known);
}

static bool is_in_any_case(PyObject *text, const char *name) {
    return PyUnicode_IS_ASCII(text) && (size_t)PyUnicode_GET_LENGTH(text) == strlen(name) &&
           PyOS_stricmp(PyUnicode_DATA(text), name) == 0;
}

bool read_block_format(PyObject *object, site where, mf_block_format *format) {
    bool is_name = PyUnicode_Check(object);
    bool is_code = PyIndex_Check(object);
    Py_ssize_t code = -1;
    if (is_code && !read_index(object, where, &code)) return false;
    for (int number = 0; number < MF_BLOCK_FORMAT_LIMIT; number++) {
        *format = (mf_block_format)number;
        const char *name = mf_block_format_name(*format);
        if (name && (is_name ? is_in_any_case(object, name) : code == number)) return true;
    }
    refuse_block_format(is_name || is_code ? PyExc_ValueError : PyExc_TypeError, object, where);
    return false;
}
