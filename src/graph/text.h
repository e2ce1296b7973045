/* Writes text into a buffer as snprintf does: what does not fit is counted, and dropped. */
#pragma once

#include "core/error.h"

typedef struct mf_text {
    char *bytes;
    size_t capacity, length;
    bool quoted; /* within a string of Graphviz's */
} mf_text;

static inline mf_text mf_begin_text(char *bytes, size_t capacity) {
    if (capacity) *bytes = 0;
    return (mf_text){.bytes = bytes, .capacity = capacity};
}

/* Text for a message, in a buffer that lasts to the end of the block. */
#define MF_LOCAL_TEXT(capacity) mf_begin_text((char[capacity]){0}, capacity)

MF_PRINTF(2) void mf_write(mf_text *text, const char *format, ...);

/* Writes a user's name so that it stays text: it can end neither a line nor a string. */
void mf_write_name(mf_text *text, const char *name);
