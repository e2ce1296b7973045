/* The process's settings, and the functions that show and change them. */
#pragma once

#include "support.h"

/* Every call starts from a copy of this, taken while it holds the GIL. */
extern mf_context settings;

extern PyMethodDef settings_functions[];
