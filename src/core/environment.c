/* Nothing here depends on the locale. */
#include "core/environment.h"

#include <stdio.h>
#include <string.h>

bool mf_strip(const char *value, char *text, size_t capacity) {
    static const char blanks[] = " \t\r\n";
    if (!value) return false;
    value += strspn(value, blanks);
    size_t length = strlen(value);
    while (length > 0 && strchr(blanks, value[length - 1])) length--;
    (void)snprintf(text, capacity, "%.*s", (int)length, value);
    return length > 0;
}

static bool is_word(const char *text, const char *word, const char *end) {
    for (const char *start = text; *text; text++) {
        if (text > start && (*text == '-' || *text == '_')) continue;
        int letter = *text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text;
        if (word == end || letter != *word++) return false;
    }
    return word == end;
}

bool mf_is_among(const char *text, const char *words) {
    while (*words) {
        const char *end = strchrnul(words, ' ');
        if (is_word(text, words, end)) return true;
        words = end + (*end == ' ');
    }
    return false;
}
