/* Reads an ordinary PyTorch tensor through PyTorch's stable C functions. DLPack's would take each
 * read for a write, and omit the lazy bits, to ask for which costs more than a small operator. */
#pragma once

#include "view.h"

/* Takes what matfuse._torch.find_shortcut found. With None, or if PyTorch lacks one of the
 * functions, every tensor takes the long way. */
bool start_shortcut(PyObject *found);

/* Views a dense CPU or CUDA tensor, or else returns false with no exception. A view that is not
 * `to_write` leaves memory that is marked copy-on-write as it is. */
bool read_by_shortcut(PyObject *object, bool to_write, mf_tensor *tensor);

/* False if it is certain that nothing records this thread's PyTorch operators. */
bool may_be_traced(void);
