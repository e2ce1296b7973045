/* Hands a benchmark's figures to measure.py. record.py does the same for Python. */
#ifndef BENCH_RECORD_H
#define BENCH_RECORD_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* A time is in seconds, under its contender's name. `format` and the rest make the case's label. */
__attribute__((format(printf, 3, 4))) static inline void record(const char *name, double value,
                                                                const char *format, ...) {
    const char *path = getenv("BENCH_RECORD");
    if (!path) return;
    FILE *file = fopen(path, "a");
    if (!file) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fprintf(file, "\t%s\t%g\n", name, value);
    fclose(file);
}

#endif
