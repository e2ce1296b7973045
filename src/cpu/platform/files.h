/* The small text files in which Linux describes the machine and the process. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Opens a file for reading, or returns NULL. */
FILE *mf_open_under(const char *folder, const char *name);

/* Reads a file's first line, with its newline. Returns false if it has no whole line that fits. */
bool mf_line_of_file(const char *folder, const char *name, char *line, int capacity);

/* The number that starts a file's first or second word, or 0 if there is none. */
long long mf_number_in_file(const char *folder, const char *name, bool second);
