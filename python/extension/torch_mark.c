#include "torch_mark.h"

typedef void storage_hook(const uintptr_t *storage);

static struct {
    storage_hook *hook;
    uintptr_t deleter;
    Py_ssize_t place;
} mark;

static void call_hook_if_marked(const uintptr_t *storage) {
    if (storage[mark.place] == mark.deleter) mark.hook(storage);
}

static PyObject *guard_mark_hook(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long hook = 0;
    unsigned long long deleter = 0;
    if (!PyArg_ParseTuple(arguments, "KKn", &hook, &deleter, &mark.place)) return NULL;
    memcpy((void *)&mark.hook, &(uintptr_t){hook}, sizeof mark.hook);
    mark.deleter = deleter;
    return PyLong_FromUnsignedLongLong((uintptr_t)call_hook_if_marked);
}

bool add_mark_guard(PyObject *module) {
    static PyMethodDef functions[] = {
        {"_guard_mark_hook", guard_mark_hook, METH_VARARGS,
         "_guard_mark_hook($module, hook, deleter, place, /)\n--\n\n"},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
