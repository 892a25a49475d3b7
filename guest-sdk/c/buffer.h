// The SDK's memory: growing buffers, columns made of them, and pools.

#ifndef SHUFFLEBOX_BUFFER_H
#define SHUFFLEBOX_BUFFER_H

#include "shufflebox.h"

typedef unsigned __int128 sb_u128;

// Bytes that grow as they are written. All zeros is an empty buffer.
typedef struct {
    uint8_t *data;
    size_t length, capacity;
} sb_buffer;

// A list of allocations that are freed all at once, which decoded items point into. NULL is an empty pool.
typedef struct sb_block {
    struct sb_block *next;
    _Alignas(sb_item) char room[];
} *sb_pool;

// Like `realloc`, but fails the task when there is no memory.
void *sb_resize(void *memory, size_t size);
void *sb_pool_take(sb_pool *pool, size_t size);
void sb_pool_free(sb_pool *pool);

// Makes the buffer longer, and returns the new part.
static inline uint8_t *sb_extend(sb_buffer *to, size_t length) {
    if (to->capacity - to->length < length) {
        to->capacity = 2 * to->length + length;
        to->data = sb_resize(to->data, to->capacity);
    }
    to->length += length;
    return to->data + to->length - length;
}

static inline void sb_put(sb_buffer *to, unsigned byte) { *sb_extend(to, 1) = (uint8_t)byte; }

void sb_put_bytes(sb_buffer *to, const void *bytes, size_t length);
void sb_put_big_endian(sb_buffer *to, sb_u128 number, unsigned length);

// A column that is being written.
typedef struct {
    sb_buffer data, ends;
} sb_growing_column;

static inline void sb_put_number(sb_buffer *to, size_t number) {
    *(uint32_t *)(void *)sb_extend(to, sizeof(uint32_t)) = (uint32_t)number;
}

static inline void sb_end_item(sb_growing_column *column) { sb_put_number(&column->ends, column->data.length); }

#endif
