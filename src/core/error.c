#include "core/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[1024];

const char *mf_error_message(void) { return message; }

void mf_set_error(const char *function, const char *format, ...) {
    int length = snprintf(message, sizeof message, "%s: ", function);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message + length, sizeof message - (size_t)length, format, arguments);
    va_end(arguments);
}

void mf_copy_error(const char *text) { (void)snprintf(message, sizeof message, "%s", text); }

mf_list_text mf_format_list(int count, const int64_t *values) {
    mf_list_text list = {"("};
    size_t length = 1;
    for (int i = 0; i < count; i++)
        length += (size_t)snprintf(list.text + length, sizeof list.text - length, "%s%" PRId64,
                                   i ? ", " : "", values[i]);
    list.text[length] = ')';
    return list;
}
