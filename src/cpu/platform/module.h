/* Loads the CUDA module. */
#pragma once

#include "core/backend.h"

/* The module is loaded at the first call that succeeds. */
mf_status mf_load_backend(const char *function, const mf_backend **backend);

/* Returns the status of a back end's function, and takes over its message. */
mf_status mf_relay(const mf_backend *backend, mf_status status);
