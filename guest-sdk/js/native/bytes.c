// Bytes between C and JavaScript.

#include "native.h"

Buffer scratch;

void grow(Buffer *buffer, size_t more) {
    uint64_t needed = (uint64_t)buffer->length + more, capacity = needed + needed / 2 + 64;
    if (capacity > SIZE_MAX || !(buffer->data = realloc(buffer->data, (size_t)capacity))) abort();
    buffer->capacity = (size_t)capacity;
}

// The length of the character that starts with a byte beyond ASCII, or 0 if it is malformed.
static size_t character_length(const uint8_t *at, size_t left) {
    size_t length = at[0] < 0xc2 ? 0 : at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : at[0] < 0xf5 ? 4 : 0;
    if (!length || length > left) return 0;
    // These limits on the second byte reject overlong encodings, surrogates, and all beyond U+10FFFF.
    uint8_t lowest = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t highest = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    if (at[1] < lowest || at[1] > highest) return 0;
    for (size_t index = 2; index < length; index++) {
        if ((at[index] & 0xc0) != 0x80) return 0;
    }
    return length;
}

bool is_utf8(Slice text) {
    for (size_t at = 0, step; at < text.length; at += step) {
        uint64_t word = ~0ull;
        if (text.length - at >= 8) memcpy(&word, text.data + at, 8);
        if (!(word & 0x8080808080808080)) step = 8;
        else if (text.data[at] < 0x80) step = 1;
        else if (!(step = character_length(text.data + at, text.length - at))) return false;
    }
    return true;
}

Slice view_of(JSValueConst array) {
    Slice bytes = {0};
    bytes.data = engine_view(array, &bytes.length);
    return bytes;
}

JSValue new_bytes(Slice bytes) {
    return JS_NewUint8ArrayCopy(js, bytes.data, bytes.length);
}

JSValue new_array(JSTypedArrayEnum type, Slice bytes) {
    JSValue arguments[] = {JS_NewArrayBufferCopy(js, bytes.data, bytes.length), JS_UNDEFINED, JS_UNDEFINED};
    JSValue array = JS_NewTypedArray(js, COUNT(arguments), arguments, type);
    JS_FreeValue(js, arguments[0]);
    return array;
}

JSValue new_column(Slice data, Slice ends) {
    JSValue column = JS_NewObject(js);
    JS_SetProperty(js, column, names.data, new_bytes(data));
    JS_SetProperty(js, column, names.ends, new_array(JS_TYPED_ARRAY_UINT32, ends));
    return column;
}

// The column keeps the array alive.
static Slice field_of(JSValueConst column, JSAtom name) {
    JSValue array = JS_GetProperty(js, column, name);
    Slice bytes = view_of(array);
    JS_FreeValue(js, array);
    return bytes;
}

void open_column(JSValueConst column, Slice *data, Slice *ends) {
    *data = field_of(column, names.data);
    *ends = field_of(column, names.ends);
}

Slice item_of(Slice data, Slice ends, size_t index) {
    if (index >= ends.length / 4) return (Slice){data.data, 0};
    const uint32_t *end = (const uint32_t *)ends.data + index;
    uint32_t start = index ? end[-1] : 0;
    return (Slice){data.data + start, *end - start};
}

bool put_from_hook(Buffer *out, JSValueConst hook, int argc, JSValueConst *argv) {
    JSValue bytes = JS_Call(js, hook, JS_UNDEFINED, argc, argv);
    put(out, view_of(bytes));
    JS_FreeValue(js, bytes);
    return !JS_IsException(bytes);
}

JSValue decode_by_hook(JSValueConst hook, Slice bytes) {
    JSValue copy = new_bytes(bytes), item = JS_Call(js, hook, JS_UNDEFINED, 1, &copy);
    JS_FreeValue(js, copy);
    return item;
}

JSValue new_wrapper(JSValueConst prototype, JSAtom field, JSValue content) {
    if (!is_decoded(content)) return content;
    JSValue wrapper = JS_NewObjectProto(js, prototype);
    JS_DefinePropertyValue(js, wrapper, field, content, JS_PROP_C_W_E);
    return wrapper;
}
