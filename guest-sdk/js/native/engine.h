// What the SDK needs of QuickJS beyond its public API. `engine.c` is the only file that sees its internals.

#ifndef SHUFFLEBOX_ENGINE_H
#define SHUFFLEBOX_ENGINE_H

#include "quickjs.h"

// Makes the runtime and its one context.
JSContext *engine_start(void);

// Seeds `Math.random` from WASI.
void engine_seed(JSContext *ctx);

// The bytes that JavaScript's objects take.
size_t engine_heap_bytes(JSContext *ctx);

// The content of a typed array, or null for any other value. It is valid until JavaScript next runs.
void *engine_view(JSValueConst array, size_t *bytes);

// The elements of an array that has no holes. They are valid until JavaScript next runs.
bool engine_elements(JSContext *ctx, JSValueConst array, JSValue **elements, uint32_t *count);

// The prototype of an ordinary object, with no new reference. Undefined for arrays, functions, dates and the like.
JSValueConst engine_prototype(JSValueConst object);

// Appends to a newly made array, and takes ownership of `item`.
bool engine_push(JSContext *ctx, JSValueConst array, JSValue item);

// As `for (item of iterable) visit(state, item)`. Both this and `visit` return false if an exception is pending.
bool engine_for_each(JSContext *ctx, JSValueConst iterable, bool (*visit)(void *, JSValueConst), void *state);

#endif
