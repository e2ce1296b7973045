#include "core/context.h"

const mf_context mf_default_context = {0};
