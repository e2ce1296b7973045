/* PyTorch tensors. Their memory says nothing of gradients or lazy bits, so those are asked for. */
#pragma once

#include "view.h"

/* NULL until start_torch, which is for the first tensor that is met. */
extern PyTypeObject *torch_tensor_type;
extern PyTypeObject *torch_parameter_type;

extern const array_kind torch_kind;

bool start_torch(void);

bool read_torch(PyObject *object, site where, bool to_write, array *view);

/* Views a dense CPU tensor of a type that the library has, whatever its gradient. Of anything
 * else it returns false, with no exception. */
bool view_plain_torch(PyObject *object, bool to_write, mf_tensor *tensor);

/* The library's type for a torch.dtype, or MF_DTYPE_INVALID, with no exception. */
mf_dtype dtype_of_torch(PyObject *object);

/* The current one, as an integer. */
PyObject *torch_cuda_stream(int32_t device);

/* From PyTorch's own allocator, with the device, type, shape and strides of `tensor`, whose data it
 * sets. Unlike what torch_kind makes sooner, it can be resized. */
PyObject *make_ordinary_torch(mf_tensor *tensor);
