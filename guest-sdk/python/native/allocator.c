// Keeps small freed blocks for reuse, in a list for each size.
//
// On WASI, CPython is built without its own allocator for small objects, and `malloc` and `free` take an eighth of a
// typical task. The blocks here are `malloc`'s own, so it does not matter which of the two allocated or frees one.

#include "native.h"

#ifdef __wasi__

#include <malloc.h>

// `malloc` gives blocks of 12, 28, 44 and so on usable bytes. The list `n` has those of at least `16 * n + 12`.
enum { STEP = 16, SMALLEST = 12, LISTS = 16, MOST_BLOCKS_IN_A_LIST = 512 };

typedef struct Block {
    struct Block *next;
    // The length of the list from here on.
    size_t count;
} Block;

static Block *lists[LISTS];

static void *allocate(void *context, size_t size) {
    (void)context;
    if (size > STEP * (LISTS - 1) + SMALLEST) return malloc(size);
    size_t list = (size + STEP - 1 - SMALLEST) / STEP;
    Block *block = lists[list];
    if (!block) return malloc(STEP * list + SMALLEST);
    lists[list] = block->next;
    return block;
}

static void release(void *context, void *memory) {
    (void)context;
    // A smaller block wraps round to a large number. That includes NULL, whose size is 0.
    size_t list = (malloc_usable_size(memory) - SMALLEST) / STEP;
    size_t count = list < LISTS && lists[list] ? lists[list]->count : 0;
    if (list >= LISTS || count == MOST_BLOCKS_IN_A_LIST) return free(memory);
    *(Block *)memory = (Block){lists[list], count + 1};
    lists[list] = memory;
}

void reuse_small_blocks(void) {
    PyMemAllocatorEx allocator;
    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &allocator);
    allocator.malloc = allocate;
    allocator.free = release;
    PyMem_SetAllocator(PYMEM_DOMAIN_MEM, &allocator);
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &allocator);
}

#else

void reuse_small_blocks(void) {}

#endif
