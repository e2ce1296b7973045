#include "cpu/platform/files.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

FILE *mf_open_under(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && length < PATH_MAX ? fopen(path, "re") : NULL;
}

bool mf_line_of_file(const char *folder, const char *name, char *line, int capacity) {
    FILE *file = mf_open_under(folder, name);
    if (!file) return false;
    bool whole = fgets(line, capacity, file) && strchr(line, '\n');
    (void)fclose(file);
    return whole;
}

long long mf_number_in_file(const char *folder, const char *name, bool second) {
    char line[64];
    if (!mf_line_of_file(folder, name, line, sizeof line)) return 0;
    const char *word = second ? strchr(line, ' ') : line;
    return word ? strtoll(word, NULL, 10) : 0;
}
