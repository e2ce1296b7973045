#include "cpu/platform/module.h"

#include "core/environment.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char module_name[] = "libmatfuse_cuda.so";

static _Atomic(const mf_backend *) loaded;

/* Where the module would be if it lay beside the file that holds this code. */
static bool find_beside(char path[PATH_MAX]) {
    Dl_info info;
    struct link_map *map = NULL;
    if (!dladdr1(module_name, &info, (void **)&map, RTLD_DL_LINKMAP)) return false;
    /* The program itself has no name in the map. */
    if (!realpath(*map->l_name ? map->l_name : "/proc/self/exe", path)) return false;
    char *name = strrchr(path, '/') + 1;
    if (name + sizeof module_name > path + PATH_MAX) return false;
    memcpy(name, module_name, sizeof module_name);
    return access(path, F_OK) == 0;
}

static MF_COLD mf_status load(const char *function, const mf_backend **backend) {
    char file[PATH_MAX];
    bool named = mf_strip(secure_getenv("MATFUSE_CUDA_MODULE"), file, sizeof file);
    const char *path = named || find_beside(file) ? file : module_name;
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module) {
        const char *cause = dlerror();
        return MF_FAIL(MF_ERROR_DEVICE, function, "%s: %s",
                       strstr(cause, "libcublas")
                           ? "cuBLAS is missing, and the CUDA module needs it"
                           : "the CUDA module is missing: build matfuse where the CUDA toolkit is, "
                             "or name the module in MATFUSE_CUDA_MODULE",
                       cause);
    }
    const mf_backend *found = dlsym(module, "mf_cuda_backend");
    if (!found || found->stamp != MF_BACKEND_STAMP) {
        (void)dlclose(module);
        return MF_FAIL(MF_ERROR_DEVICE, function,
                       "%s is not the CUDA module of this build of matfuse", path);
    }
    atomic_store_explicit(&loaded, found, memory_order_release);
    *backend = found;
    return MF_OK;
}

mf_status mf_load_backend(const char *function, const mf_backend **backend) {
    *backend = atomic_load_explicit(&loaded, memory_order_acquire);
    return *backend ? MF_OK : load(function, backend);
}

mf_status mf_relay(const mf_backend *backend, mf_status status) {
    if (status != MF_OK) mf_copy_error(backend->message());
    return status;
}
