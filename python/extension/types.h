/* The element types, as the library, DLPack, NumPy and PyTorch name them. */
#pragma once

#include "dlpack_abi.h"
#include "support.h"

typedef struct element_type {
    mf_dtype dtype;
    dl_type dlpack;
    const char *name;      /* in NumPy or ml_dtypes, and in PyTorch */
    PyObject *descr;       /* NumPy's dtype, once numpy_dtype has found it */
    PyObject *torch_dtype; /* likewise, once a tensor has been made */
} element_type;

/* The row of a type that the library has. */
element_type *type_of_dtype(mf_dtype dtype);

/* The row of a NumPy or PyTorch type. `verb` joins the argument to the type in an error. */
element_type *type_of_object(PyObject *object, site where, const char *verb);

/* The same, by its name. */
element_type *type_of_name(const char *name, site where, const char *verb);

/* Reads an argument that is such a type. */
bool read_dtype(PyObject *object, site where, mf_dtype *dtype);

element_type *type_of_dlpack(dl_type dlpack, site where);

/* A borrowed reference. */
PyObject *numpy_dtype(element_type *type);

bool start_types(void);
