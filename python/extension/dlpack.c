#include "dlpack.h"

static bool read_dl_view(const dl_view *view, site where, mf_tensor *tensor) {
    int32_t device = view->device.device_type;
    bool is_cuda = device == DL_CUDA || device == DL_CUDA_MANAGED;
    if (!is_cuda && device != DL_CPU && device != DL_CUDA_HOST) {
        refuse(PyExc_ValueError, where,
               "is on a device of DLPack type %d; move it to the CPU or a CUDA device", device);
        return false;
    }
    const element_type *type = type_of_dlpack(view->dtype, where);
    char *data = view->data ? (char *)view->data + view->byte_offset : NULL;
    if (!type || !begin_tensor(tensor, data, type, view->ndim, where)) return false;
    if (is_cuda) place_on_gpu(tensor, view->device.device_id);

    /* Unsigned, so that sizes which the library is about to refuse cannot overflow. */
    uint64_t dense = 1;
    for (int axis = view->ndim - 1; axis >= 0; axis--) {
        tensor->sizes[axis] = view->shape[axis];
        tensor->strides[axis] = view->strides ? view->strides[axis] : (int64_t)dense;
        dense *= (uint64_t)view->shape[axis];
    }
    return true;
}

bool read_capsule(PyObject *capsule, site where, mf_tensor *tensor) {
    const dl_view *view = NULL;
    bool writable = false; /* before DLPack 1.0, a producer had no way to forbid writing */
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const dl_versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->version.major != DL_MAJOR_VERSION) {
            refuse(PyExc_TypeError, where, "was exported as DLPack %u.%u, but 1.x was asked for",
                   managed->version.major, managed->version.minor);
            return false;
        }
        view = &managed->dl_tensor;
        writable = !(managed->flags & (DL_READ_ONLY | DL_IS_COPIED));
    } else if (PyCapsule_IsValid(capsule, "dltensor")) {
        view = PyCapsule_GetPointer(capsule, "dltensor");
    } else {
        refuse(PyExc_TypeError, where, "has a __dlpack__ that gave %R, not a new DLPack capsule",
               capsule);
        return false;
    }
    if (!read_dl_view(view, where, tensor)) return false;
    if (!writable) tensor->flags = MF_READ_ONLY;
    return true;
}
