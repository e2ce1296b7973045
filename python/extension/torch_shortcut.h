/* Reads an ordinary PyTorch tensor through PyTorch's stable C functions. Asking through DLPack and
 * Python's methods costs more for one tensor than a small operator does. */
#pragma once

#include "arrays.h"

/* Takes what matfuse._torch.find_shortcut found. With None, or if PyTorch lacks one of the
 * functions, every tensor takes the long way. */
bool start_shortcut(PyObject *found);

/* Views a dense CPU or CUDA tensor, or else returns false with no exception. A view that is not
 * `to_write` leaves memory that is marked copy-on-write as it is. */
bool read_by_shortcut(PyObject *object, bool to_write, mf_tensor *tensor);

/* False if it is certain that nothing records this thread's PyTorch operators. */
bool may_be_traced(void);
