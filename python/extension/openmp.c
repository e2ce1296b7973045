#include "openmp.h"

#include <stdatomic.h>
#include <string.h>

typedef struct team {
    void (*task)(void *, int);
    void *argument;
    int count;
    atomic_int next;
} team;

static bool forsaken;

static void take_tasks(void *shared) {
    team *self = shared;
    for (int index; (index = self->next++) < self->count;) self->task(self->argument, index);
}

/* It asks for the default team, as PyTorch does, since a runtime ends the threads that a smaller
 * one leaves out. */
static void run_on_openmp(void *parallel, int count, void (*task)(void *, int), void *argument) {
    void (*start)(void (*)(void *), void *, unsigned threads, unsigned flags) = NULL;
    memcpy((void *)&start, (void *)&parallel, sizeof start);
    start(take_tasks, &(team){task, argument, count, 0}, 0, 0);
}

void use_openmp(mf_context *context, long threads, void *parallel) {
    context->threads = threads < MF_MAX_THREADS ? (int32_t)threads : MF_MAX_THREADS;
    if (parallel && !forsaken) context->executor = (mf_executor){run_on_openmp, parallel};
}

bool use_counted_openmp(mf_context *context, PyObject *count_threads, void *parallel) {
    PyObject *count = PyObject_CallNoArgs(count_threads);
    long threads = count ? PyLong_AsLong(count) : -1;
    Py_XDECREF(count);
    use_openmp(context, threads, parallel);
    return !PyErr_Occurred();
}

static PyObject *forsake(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    forsaken = true;
    Py_RETURN_NONE;
}

bool add_openmp(PyObject *module) {
    static PyMethodDef functions[] = {
        {"_forsake_openmp", forsake, METH_NOARGS, "_forsake_openmp($module, /)\n--\n\n"},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
