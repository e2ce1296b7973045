#include "torch_shortcut.h"

#include <dlfcn.h>

enum { TYPE_CODES = 64 };

/* A handle is the address of a pointer to a TensorImpl. Each function returns 0 for success. */
static struct {
    bool usable;
    void *library;
    Py_ssize_t handle_offset;
    Py_ssize_t keys_offset;
    unsigned long long ordinary_keys;
    unsigned long long inference_keys;
    unsigned long long cuda_change;
    unsigned long long negate_key;
    unsigned long long conjugate_key;
    unsigned long long tracer_keys;
    int32_t (*get_device_index)(void *handle, int32_t *index);
    int32_t (*get_dtype)(void *handle, int32_t *code);
    int32_t (*get_dim)(void *handle, int64_t *rank);
    int32_t (*get_sizes)(void *handle, int64_t **sizes);
    int32_t (*get_strides)(void *handle, int64_t **strides);
    int32_t (*get_data_ptr)(void *handle, void **data);
    int32_t (*get_const_data_ptr)(void *handle, void **data);
    const element_type *types[TYPE_CODES];
} shortcut;

/* ISO C has no cast from dlsym's result to a function, so the pointer's bytes are copied. */
static bool find(const char *group, const char *name, void *pointer) {
    char symbol[64];
    PyOS_snprintf(symbol, sizeof symbol, "%s_%s", group, name);
    void *address = dlsym(shortcut.library, symbol);
    memcpy(pointer, (void *)&address, sizeof address);
    return address;
}

static bool find_functions(void) {
    for (mf_dtype dtype = MF_F32; mf_dtype_size(dtype); dtype++) {
        const element_type *type = type_of_dtype(dtype);
        int32_t (*get_code)(void) = NULL;
        int32_t code = find("aoti_torch_dtype", type->name, (void *)&get_code) ? get_code() : -1;
        if (code >= 0 && code < TYPE_CODES) shortcut.types[code] = type;
    }
    static const char get[] = "aoti_torch_get";
    /* An older PyTorch has only the pointer that may be written through. */
    return (find("torch_get", "const_data_ptr", (void *)&shortcut.get_const_data_ptr) ||
            find(get, "data_ptr", (void *)&shortcut.get_const_data_ptr)) &&
           find(get, "dtype", (void *)&shortcut.get_dtype) &&
           find(get, "device_index", (void *)&shortcut.get_device_index) &&
           find(get, "dim", (void *)&shortcut.get_dim) &&
           find(get, "sizes", (void *)&shortcut.get_sizes) &&
           find(get, "strides", (void *)&shortcut.get_strides) &&
           find(get, "data_ptr", (void *)&shortcut.get_data_ptr);
}

bool start_shortcut(PyObject *found) {
    if (found == Py_None) return true;
    const char *path = NULL;
    if (!PyArg_ParseTuple(found, "snnKKKKKK", &path, &shortcut.handle_offset, &shortcut.keys_offset,
                          &shortcut.ordinary_keys, &shortcut.inference_keys, &shortcut.cuda_change,
                          &shortcut.negate_key, &shortcut.conjugate_key, &shortcut.tracer_keys))
        return false;
    shortcut.library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD); /* never closed */
    shortcut.usable = shortcut.library && find_functions();
    return true;
}

/* A tracer has its thread add a key to every operator's. Those are the first word of a thread-local
 * variable, c10::impl::raw_local_dispatch_key_set, of which dlsym gives the caller's own. */
bool may_be_traced(void) {
    static _Thread_local const uint64_t *added;
    if (!added && shortcut.usable)
        added = dlsym(shortcut.library, "_ZN3c104impl26raw_local_dispatch_key_setE");
    return !added || *added & shortcut.tracer_keys;
}

static uint64_t read_keys(void *handle) {
    const char *implementation = *(char **)handle;
    uint64_t keys = 0;
    memcpy(&keys, implementation + shortcut.keys_offset, sizeof keys);
    return keys;
}

/* All else that a tensor can be has a dispatch key: another device or layout, or a
 * transform's wrapper. The functions would log an error for some of those. */
static bool is_ordinary(uint64_t keys) {
    keys &= ~(shortcut.negate_key | shortcut.conjugate_key);
    return keys == shortcut.ordinary_keys || keys == shortcut.inference_keys;
}

bool read_by_shortcut(PyObject *object, bool to_write, mf_tensor *tensor) {
    void *handle = (char *)object + shortcut.handle_offset;
    if (!shortcut.usable) return false;
    uint64_t keys = read_keys(handle);
    int32_t gpu = -1;
    if (!is_ordinary(keys) && (!is_ordinary(keys ^ shortcut.cuda_change) ||
                               shortcut.get_device_index(handle, &gpu) || gpu < 0))
        return false;
    int32_t code = 0;
    int64_t rank = 0;
    int64_t *sizes = NULL;
    int64_t *strides = NULL;
    void *data = NULL;
    if (shortcut.get_dtype(handle, &code) || (uint32_t)code >= TYPE_CODES ||
        !shortcut.types[code] || shortcut.get_dim(handle, &rank) || rank > MF_MAX_RANK ||
        shortcut.get_sizes(handle, &sizes) || shortcut.get_strides(handle, &strides) ||
        (to_write ? shortcut.get_data_ptr : shortcut.get_const_data_ptr)(handle, &data))
        return false;
    for (int axis = 0; axis < rank; axis++) {
        tensor->sizes[axis] = sizes[axis];
        tensor->strides[axis] = strides[axis];
    }
    if (!begin_tensor(tensor, data, shortcut.types[code], (int)rank, (site){0})) return false;
    if (keys & shortcut.negate_key) tensor->flags |= MF_NEGATE;
    if (keys & shortcut.conjugate_key) tensor->flags |= MF_CONJUGATE;
    if (gpu >= 0) place_on_gpu(tensor, gpu);
    return true;
}
