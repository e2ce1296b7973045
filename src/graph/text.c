#include "graph/text.h"

#include <stdarg.h>
#include <stdio.h>

void mf_write(mf_text *text, const char *format, ...) {
    size_t room = text->length < text->capacity ? text->capacity - text->length : 0;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(room ? text->bytes + text->length : NULL, room, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

void mf_write_name(mf_text *text, const char *name) {
    for (const unsigned char *letter = (const unsigned char *)name; *letter; letter++) {
        if (*letter < ' ' || *letter == 0x7f)
            mf_write(text, "%s\\x%02x", text->quoted ? "\\" : "", *letter);
        else if (text->quoted && *letter == '&')
            mf_write(text, "&amp;");
        else
            mf_write(text, "%s%c", text->quoted && (*letter == '"' || *letter == '\\') ? "\\" : "",
                     *letter);
    }
}
