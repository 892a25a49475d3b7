// The encodings of docs/contract.md. This is for the SDK, not for jobs.

#ifndef SHUFFLEBOX_CODEC_H
#define SHUFFLEBOX_CODEC_H

#include "shufflebox.h"

#define SB_NANOS_PER_SECOND 1000000000

typedef unsigned __int128 sb_u128;

typedef struct {
    uint8_t *data;
    size_t length, capacity;
} sb_buffer;

// What decoded items point to. It is freed all at once.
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

// An SB_INT if it fits, or else an SB_WIDE.
sb_item sb_integer(__int128 number);

// The host checks what it hands over, so the readers trust their input.
void sb_write_key(sb_buffer *to, const sb_item *key);
sb_item sb_read_key(sb_slice from, sb_pool *pool);
void sb_write_value(sb_buffer *to, const sb_item *value);
sb_item sb_read_value(sb_slice from, sb_pool *pool);

#endif
