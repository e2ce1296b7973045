#include "matfuse.h"

#define QUOTE(number) #number
#define VERSION(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *mf_version(void) {
    return VERSION(MF_VERSION_MAJOR, MF_VERSION_MINOR, MF_VERSION_PATCH);
}
