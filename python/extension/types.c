#include "types.h"

#include <string.h>

static element_type types[] = {
    {.dtype = MF_F32, .name = "float32", .dlpack = {DL_FLOAT, 32, 1}},
    {.dtype = MF_F64, .name = "float64", .dlpack = {DL_FLOAT, 64, 1}},
};

/* Maps each type object that has been met to its row's index. */
static PyObject *rows;

bool start_types(void) {
    rows = PyDict_New();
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

static element_type *type_of_name(const char *name, site where, const char *verb) {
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
