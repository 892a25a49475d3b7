// The runtime's libc++ cannot unwind the stack, and so has no way to throw. With these functions, C++ that
// contains a `throw` still links and runs. Only reaching the `throw` ends the task.

#include <stdio.h>
#include <stdlib.h>

static _Noreturn void refuse(void) {
    fputs("An extension module threw a C++ exception, which cannot be caught in WebAssembly.\n", stderr);
    abort();
}

void *__cxa_allocate_exception(size_t size) { refuse(); }

void __cxa_free_exception(void *exception) { refuse(); }

void *__cxa_init_primary_exception(void *exception, void *type, void *(*destroy)(void *)) { refuse(); }

void __cxa_throw(void *exception, void *type, void *(*destroy)(void *)) { refuse(); }

void __cxa_rethrow(void) { refuse(); }
