#include "settings.h"

#include "values.h"

mf_context settings;

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *count) {
    site where = {"set_num_threads", "n"};
    Py_ssize_t threads = 0;
    if (!read_index(count, where, &threads)) return NULL;
    if (threads != (int)threads || mf_set_num_threads((int)threads) != MF_OK) {
        refuse(PyExc_ValueError, where, "is %R, but must be from 1 to %d, or 0 for the default",
               count, MF_MAX_THREADS);
        return NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLong(mf_get_num_threads());
}

static PyObject *trim_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    mf_trim_memory();
    Py_RETURN_NONE;
}

static PyObject *set_flag(bool *flag, PyObject *value) {
    int truth = PyObject_IsTrue(value);
    if (truth < 0) return NULL;
    *flag = truth;
    Py_RETURN_NONE;
}

static PyObject *set_reproducible(PyObject *Py_UNUSED(module), PyObject *value) {
    return set_flag(&settings.reproducible, value);
}

static PyObject *set_flush_denormal(PyObject *Py_UNUSED(module), PyObject *value) {
    return set_flag(&settings.flush_denormal, value);
}

static PyObject *set_allow_tf32(PyObject *Py_UNUSED(module), PyObject *value) {
    return set_flag(&settings.allow_tf32, value);
}

static PyObject *set_allow_narrow_sums(PyObject *Py_UNUSED(module), PyObject *value) {
    return set_flag(&settings.allow_narrow_sums, value);
}

static PyObject *list_kinds(const mf_info *found) {
    PyObject *kinds = PyTuple_New(found->kind_count);
    for (int i = 0; kinds && i < found->kind_count; i++) {
        const mf_core_kind *kind = &found->kinds[i];
        /* clang-format off */
        PyObject *fields = Py_BuildValue("{si sd sL sL sL si}",
                                         "cores", kind->cores,
                                         "speed", (double)kind->speed,
                                         "l1_bytes", (long long)kind->l1_bytes,
                                         "l2_bytes", (long long)kind->l2_bytes,
                                         "l3_bytes", (long long)kind->l3_bytes,
                                         "l2_cores", kind->l2_cores);
        /* clang-format on */
        if (fields)
            PyTuple_SET_ITEM(kinds, i, fields);
        else
            Py_CLEAR(kinds);
    }
    return kinds;
}

static PyObject *info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    mf_info found = {0};
    mf_status status = mf_get_info(&settings, &found);
    if (status != MF_OK) {
        raise_status(status, (site){"info", "out"});
        return NULL;
    }
    /* clang-format off */
    return Py_BuildValue("{ss ss ss ss si si si sL sL si si si sN sO sO sO sO}",
                         "version", mf_version(),
                         "cpu", found.cpu,
                         "features", found.features,
                         "kernels", found.kernels,
                         "threads", found.threads,
                         "affinity", found.affinity,
                         "quota", found.quota,
                         "l1_bytes", (long long)found.l1_bytes,
                         "l2_bytes", (long long)found.l2_bytes,
                         "cores", found.cores,
                         "last_caches", found.last_caches,
                         "nodes", found.nodes,
                         "kinds", list_kinds(&found),
                         "reproducible", settings.reproducible ? Py_True : Py_False,
                         "flush_denormal", settings.flush_denormal ? Py_True : Py_False,
                         "allow_tf32", settings.allow_tf32 ? Py_True : Py_False,
                         "allow_narrow_sums", settings.allow_narrow_sums ? Py_True : Py_False);
    /* clang-format on */
}

PyMethodDef settings_functions[] = {
    {"set_num_threads", set_num_threads, METH_O,
     "set_num_threads($module, n, /)\n--\n\n"
     "Set the most threads that a call uses.\n\n"
     "0 restores the default: MATFUSE_NUM_THREADS, or else OMP_NUM_THREADS, or\n"
     "else one for each physical core. Those last two are held to the affinity mask\n"
     "and the cgroup's quota."},
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads($module, /)\n--\n\n"
     "The most threads that a call uses."},
    {"trim_memory", trim_memory, METH_NOARGS,
     "trim_memory($module, /)\n--\n\n"
     "Give back, at once, the blocks of working memory over 4 MiB that are kept\n"
     "between calls."},
    {"set_reproducible", set_reproducible, METH_O,
     "set_reproducible($module, flag, /)\n--\n\n"
     "Give a product the same bits for every batch size, and in float32 and float64 for every "
     "memory layout and instruction set."},
    {"set_flush_denormal", set_flush_denormal, METH_O,
     "set_flush_denormal($module, flag, /)\n--\n\n"
     "Read and write subnormal numbers as zero, in matfuse's calls only."},
    {"set_allow_tf32", set_allow_tf32, METH_O,
     "set_allow_tf32($module, flag, /)\n--\n\n"
     "On a GPU, let float32 and complex64 factors be rounded to TF32."},
    {"set_allow_narrow_sums", set_allow_narrow_sums, METH_O,
     "set_allow_narrow_sums($module, flag, /)\n--\n\n"
     "On a GPU, let parts of a sum be added in a 16-bit result's type."},
    {"info", info, METH_NOARGS,
     "info($module, /)\n--\n\n"
     "A dict that describes the CPU, the kernels in use, the threads and the modes."},
    {0},
};
