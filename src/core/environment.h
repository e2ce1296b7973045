/* The values of environment variables, as people type them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Copies as much of a value as fits, without the blanks round it. Returns false if that leaves
 * nothing, or if `value` is NULL: the variable then counts as not set. */
bool mf_strip(const char *value, char *text, size_t capacity);

/* Whether the text is one of `words`, which are in lower case with a space between them. Its letter
 * case does not count, nor do hyphens and underscores within it. */
bool mf_is_among(const char *text, const char *words);
