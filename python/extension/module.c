/* matfuse._native. */
#include "aten_kernel.h"
#include "einsum.h"
#include "function.h"
#include "graph.h"
#include "numpy.h"
#include "openmp.h"
#include "packed.h"
#include "settings.h"
#include "torch_mark.h"

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "matfuse._native",
    .m_doc = "The binding of the C library. Use it through the matfuse package.",
    .m_size = -1,
    .m_methods = settings_functions,
};

/* By this, threadpoolctl tells the file from other packages' that are called _native. */
MF_API extern const char matfuse_extension;
const char matfuse_extension = 1;

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    if (!start_support() || !start_types() || !start_numpy()) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "__version__", mf_version()) < 0 ||
                   !add_packed(module) || !add_operators(module) || !add_graphs(module) ||
                   !add_mark_guard(module) || !add_openmp(module) || !add_aten_kernels(module) ||
                   !add_einsum(module)))
        Py_CLEAR(module);
    return module;
}
