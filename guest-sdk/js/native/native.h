// The runtime's native half: the host's functions, the codec and the combining table. `../src/codec.ts` says what
// JavaScript sees of it.
//
// The codec handles the common types itself, and hands the rest to the portable one in `../src`. So the rules for
// rare types, and the wording of errors, are in one place.
//
// A function that returns false or `JS_EXCEPTION` has left an exception pending. Allocation cannot fail: the host
// ends a task that outgrows its memory.

#ifndef SHUFFLEBOX_NATIVE_H
#define SHUFFLEBOX_NATIVE_H

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define MAX_NESTING 64
#define MAX_SAFE_INTEGER 9007199254740991

// Defines a function that JavaScript calls. QuickJS pads `argv` to the length that it is declared with.
#define NATIVE(name)                                                                   \
    static JSValue name([[maybe_unused]] JSContext *caller, [[maybe_unused]] JSValueConst self, \
                        [[maybe_unused]] int argc, [[maybe_unused]] JSValueConst *argv)

// The one context.
extern JSContext *js;

// Bytes that something else owns. It is also a `list<u8>` or a `string` in the canonical ABI.
typedef struct {
    const uint8_t *data;
    size_t length;
} Slice;

// A growable byte buffer.
typedef struct {
    uint8_t *data;
    size_t length, capacity;
} Buffer;

// What `setUp` was given: `hooks` in `codec.ts`. For each class, this holds its prototype.
typedef struct {
    JSValue object, descending, date, decimal;
    JSValue encode_element, encode_value, decode_key, decode_value, from_epoch, check_shape;
} Hooks;

// The names of properties that are read for each record.
typedef struct {
    JSAtom data, ends, value, days, text;
} Names;

extern Hooks hooks;
extern Names names;

// An item is encoded here first, so that a failure leaves nothing in the output. It is a stack, because a getter may
// emit in the middle of an item: each user notes the length, and cuts it back to that.
extern Buffer scratch;

// bytes.c

void grow(Buffer *buffer, size_t more);
bool is_utf8(Slice text);
// The bytes of a typed array, which are valid until JavaScript next runs. Anything else has none.
Slice view_of(JSValueConst array);
JSValue new_bytes(Slice bytes);
// A typed array with a copy of the bytes.
JSValue new_array(JSTypedArrayEnum type, Slice bytes);
JSValue new_column(Slice data, Slice ends);
// The two arrays of a `Column`.
void open_column(JSValueConst column, Slice *data, Slice *ends);
// Item `index` of the arrays of a column, and no bytes if there is no such item.
Slice item_of(Slice data, Slice ends, size_t index);
// Appends the bytes that a hook returns.
bool put_from_hook(Buffer *out, JSValueConst hook, int argc, JSValueConst *argv);
JSValue decode_by_hook(JSValueConst hook, Slice bytes);
// An instance of one of the SDK's classes, which has one field. It takes the reference to `content`.
JSValue new_wrapper(JSValueConst prototype, JSAtom field, JSValue content);

static inline uint8_t *extend(Buffer *buffer, size_t more) {
    if (more > buffer->capacity - buffer->length) grow(buffer, more);
    buffer->length += more;
    return buffer->data + buffer->length - more;
}

static inline void put_byte(Buffer *buffer, unsigned byte) {
    *extend(buffer, 1) = (uint8_t)byte;
}

static inline void put(Buffer *buffer, Slice bytes) {
    if (bytes.length) memcpy(extend(buffer, bytes.length), bytes.data, bytes.length);
}

static inline void put_big_endian(Buffer *buffer, uint64_t number, unsigned size) {
    for (uint8_t *at = extend(buffer, size); size--; number >>= 8) at[size] = (uint8_t)number;
}

// Ends an item of a column, whose `ends` are 32 bits each.
static inline void put_u32(Buffer *buffer, size_t number) {
    memcpy(extend(buffer, 4), &number, 4);
}

static inline Slice bytes_from(const Buffer *buffer, size_t start) {
    return (Slice){buffer->data + start, buffer->length - start};
}

// Whether a number is whole and below 2^53, as `Number.isSafeInteger` has it.
static inline bool is_safe_integer(double number) {
    return __builtin_fabs(number) <= MAX_SAFE_INTEGER && number == __builtin_trunc(number);
}

// The bits of a float, with one pattern for all NaNs.
static inline uint64_t bits_of(double number) {
    uint64_t bits = 0x7ff8ull << 48;
    if (number == number) memcpy(&bits, &number, 8);
    return bits;
}

// What a decoder returns for an item that it leaves to the portable one.
#define RARE JS_UNINITIALIZED

static inline bool is_decoded(JSValueConst item) {
    return !JS_IsException(item) && !JS_IsUninitialized(item);
}

// keys.c. A key that is `sortable` has the form for shuffles: see `../src/keys.ts`.

bool put_key(Buffer *out, JSValueConst key, bool sortable);
JSValue decode_key(Slice key);
void put_recoded_key(Buffer *out, Slice key, bool sortable);

// values.c

bool put_value(Buffer *out, JSValueConst value, int depth);
JSValue decode_value(Slice value);

// pairs.c

typedef struct PairBuffer PairBuffer;

// Gives new references to the items of what a job yielded, if that is an array of `count`.
bool open_pair(JSValueConst pair, uint32_t count, JSValue *items);
PairBuffer *pair_buffer_of(JSValueConst object);
// Adds a pair whose key is encoded.
bool add_keyed(PairBuffer *pairs, Slice key, JSValueConst value);

// Each adds its file's functions to the object `shuffleboxNative`.
void define_codec(JSValueConst native);
void define_pairs(JSValueConst native);
void define_table(JSValueConst native);
void define_host(JSValueConst native);

// Registers a class whose instances wrap a pointer, and live until the task ends.
JSClassID define_class(const char *name, const JSCFunctionListEntry *methods, int count);

#endif
