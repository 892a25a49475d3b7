// Keeps small freed blocks for reuse, in a list for each size.
//
// On WASI, CPython is built without its own allocator for small objects, and `malloc` and `free` take an eighth of a
// typical task. The blocks here are `malloc`'s own, so it does not matter which of the two allocated or frees one.

#include "native.h"

#ifdef __wasi__

#include <malloc.h>
#include <string.h>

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
    // For a block under `SMALLEST`, the subtraction wraps round to a large number. That includes NULL, whose size is 0.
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

// Permanently allocates the heap's free blocks before the interpreter's memory is snapshotted. They are scattered over
// pages that all instances share, so allocating from them would copy a page for every few objects. They are zeroed,
// because zeros are left out of the snapshot.
PyObject *fill_heap(PyObject *module, PyObject *no_arguments) {
    (void)module, (void)no_arguments;
    memset(lists, 0, sizeof lists);
    char *end = (char *)(__builtin_wasm_memory_size(0) << 16);
    for (char *block; (block = malloc(SMALLEST)) && block < end;) explicit_bzero(block, malloc_usable_size(block));
    Py_RETURN_NONE;
}

#else

void reuse_small_blocks(void) {}

PyObject *fill_heap(PyObject *module, PyObject *no_arguments) {
    (void)module, (void)no_arguments;
    Py_RETURN_NONE;
}

#endif
