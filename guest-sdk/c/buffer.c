// Growing buffers and pools.

#include "buffer.h"

#include <stdlib.h>
#include <string.h>

void *sb_resize(void *memory, size_t size) {
    memory = realloc(memory, size ? size : 1);
    if (!memory) sb_fail("out of memory: raise --memory");
    return memory;
}

void *sb_pool_take(sb_pool *pool, size_t size) {
    struct sb_block *block = sb_resize(NULL, sizeof *block + size);
    block->next = *pool;
    *pool = block;
    return block->room;
}

void sb_pool_free(sb_pool *pool) {
    while (*pool) {
        struct sb_block *block = *pool;
        *pool = block->next;
        free(block);
    }
}

void sb_put_bytes(sb_buffer *to, const void *bytes, size_t length) {
    if (length) memcpy(sb_extend(to, length), bytes, length);
}

void sb_put_big_endian(sb_buffer *to, sb_u128 number, unsigned length) {
    for (uint8_t *bytes = sb_extend(to, length); length--; number >>= 8) bytes[length] = (uint8_t)number;
}

// Debian's routines for 128-bit division are built with a stack protector, which its wasi-libc lacks.
__attribute__((weak)) uintptr_t __stack_chk_guard = 0x5bd1e900;
__attribute__((weak)) void __stack_chk_fail(void) { abort(); }
