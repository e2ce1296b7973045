#include "types.h"

#include <string.h>

static element_type types[] = {
    {.dtype = MF_F32, .name = "float32", .dlpack = {DL_FLOAT, 32, 1}},
    {.dtype = MF_F64, .name = "float64", .dlpack = {DL_FLOAT, 64, 1}},
    {.dtype = MF_F16, .name = "float16", .dlpack = {DL_FLOAT, 16, 1}},
    {.dtype = MF_BF16, .name = "bfloat16", .dlpack = {DL_BFLOAT, 16, 1}},
    {.dtype = MF_F8_E4M3FN, .name = "float8_e4m3fn", .dlpack = {DL_FLOAT8_E4M3FN, 8, 1}},
    {.dtype = MF_F8_E5M2, .name = "float8_e5m2", .dlpack = {DL_FLOAT8_E5M2, 8, 1}},
    {.dtype = MF_C64, .name = "complex64", .dlpack = {DL_COMPLEX, 64, 1}},
    {.dtype = MF_C128, .name = "complex128", .dlpack = {DL_COMPLEX, 128, 1}},
    {.dtype = MF_I8, .name = "int8", .dlpack = {DL_INT, 8, 1}},
    {.dtype = MF_I16, .name = "int16", .dlpack = {DL_INT, 16, 1}},
    {.dtype = MF_I32, .name = "int32", .dlpack = {DL_INT, 32, 1}},
    {.dtype = MF_I64, .name = "int64", .dlpack = {DL_INT, 64, 1}},
    {.dtype = MF_U8, .name = "uint8", .dlpack = {DL_UINT, 8, 1}},
    {.dtype = MF_U16, .name = "uint16", .dlpack = {DL_UINT, 16, 1}},
    {.dtype = MF_U32, .name = "uint32", .dlpack = {DL_UINT, 32, 1}},
    {.dtype = MF_U64, .name = "uint64", .dlpack = {DL_UINT, 64, 1}},
};

/* Maps each type object that has been met to its row's index. */
static PyObject *rows;

bool start_types(void) {
    rows = PyDict_New();
    for (int i = 0; rows && i < COUNT(types); i++) {
        PyObject *none =
            call_exchange("add_type_name", "(ss)", mf_dtype_name(types[i].dtype), types[i].name);
        if (!none) return false;
        Py_DECREF(none);
    }
    return rows;
}

element_type *type_of_dtype(mf_dtype dtype) {
    element_type *type = types;
    while (type->dtype != dtype && type < &types[COUNT(types) - 1]) type++;
    return type;
}

static void refuse_type(site where, const char *verb, const char *name) {
    PyObject *known = PyUnicode_FromString(types[0].name);
    for (int i = 1; known && i < COUNT(types); i++)
        Py_SETREF(known, PyUnicode_FromFormat("%U, %s", known, types[i].name));
    if (!known) return;
    refuse(PyExc_TypeError, where, "%s %s; convert it to one of %U", verb, name, known);
    Py_DECREF(known);
}

element_type *type_of_name(const char *name, site where, const char *verb) {
    for (int i = 0; i < COUNT(types); i++)
        if (strcmp(name, types[i].name) == 0) return &types[i];
    refuse_type(where, verb, name);
    return NULL;
}

element_type *type_of_object(PyObject *object, site where, const char *verb) {
    /* An object with no hash is no type, and dtype_name says so better than the dictionary. */
    PyObject *known = PyDict_GetItem(rows, object);
    if (known) return &types[PyLong_AsLong(known)];

    PyObject *name = ask_exchange("dtype_name", object, where);
    const char *text = name ? PyUnicode_AsUTF8(name) : NULL;
    element_type *type = text ? type_of_name(text, where, verb) : NULL;
    Py_XDECREF(name);
    PyObject *row = type ? PyLong_FromSsize_t(type - types) : NULL;
    if (!row || PyDict_SetItem(rows, object, row) < 0) type = NULL;
    Py_XDECREF(row);
    return type;
}

bool read_dtype(PyObject *object, site where, mf_dtype *dtype) {
    const element_type *type = type_of_object(object, where, "is");
    if (type) *dtype = type->dtype;
    return type;
}

element_type *type_of_dlpack(dl_type dlpack, site where) {
    for (int i = 0; i < COUNT(types); i++)
        if (memcmp(&dlpack, &types[i].dlpack, sizeof dlpack) == 0) return &types[i];

    static const char *const kinds[] = {
        [DL_INT] = "int",       [DL_UINT] = "uint",       [DL_FLOAT] = "float",
        [DL_BFLOAT] = "bfloat", [DL_COMPLEX] = "complex", [DL_BOOL] = "bool",
    };
    char name[64];
    if (dlpack.code < COUNT(kinds) && kinds[dlpack.code] && dlpack.lanes == 1)
        PyOS_snprintf(name, sizeof name, "%s%d", kinds[dlpack.code], dlpack.bits);
    else
        PyOS_snprintf(name, sizeof name, "(DLPack code %d, bits %d, lanes %d)", dlpack.code,
                      dlpack.bits, dlpack.lanes);
    refuse_type(where, "has type", name);
    return NULL;
}

PyObject *numpy_dtype(element_type *type) {
    if (!type->descr) type->descr = call_exchange("numpy_dtype", "(s)", type->name);
    return type->descr;
}
