/* The kernels that matfuse.torch.enable() puts under PyTorch's operators. Each hands a call that it
 * does not take, which includes every faulty one, to the kernel that PyTorch had. */
#pragma once

#include "support.h"

/* Adds _make_aten_kernel(), and _switch_aten_kernels(), which turns them all on, given a
 * description of PyTorch's kernels, or off, given None. */
bool add_aten_kernels(PyObject *module);
