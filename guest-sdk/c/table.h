// Tables: from the host's arrays to the batch that `map_batch` gets.

#ifndef SHUFFLEBOX_TABLE_H
#define SHUFFLEBOX_TABLE_H

#include <string.h>

#include "host.h"

static inline bool sb_equals(sb_slice text, const char *other) {
    return text.length == strlen(other) && !memcmp(text.data, other, text.length);
}

// The length of a list that ends with an empty column. NULL is an empty list.
static inline size_t sb_column_count(const sb_column *columns) {
    size_t count = 0;
    while (columns && columns[count].name) count++;
    return count;
}

// Calls `map_batch` with the arrays of `input_columns`, and then frees all the arrays.
void sb_map_batch(const host_batch *batch);

#endif
