/* Mends a fault of PyTorch 2.13. To resize a storage clears its copy-on-write mark, but leaves the
 * hook that acts on the mark, and every later write then fails in that hook. */
#pragma once

#include "support.h"

/* Adds _guard_mark_hook(hook, deleter, place). It gives the address of a hook to put in PyTorch's
 * place, which calls `hook` only if the StorageImpl's word at `place` is still `deleter`. */
bool add_mark_guard(PyObject *module);
