// Keys as FoundationDB tuples. `../src/keys.ts` is the portable twin, and explains the sortable form.

#include "native.h"

enum {
    END = 0x00,
    BYTES = 0x01,
    TEXT = 0x02,
    NESTED = 0x05,
    WIDE_NEGATIVE = 0x0b,
    ZERO = 0x14,
    WIDE_POSITIVE = 0x1d,
    FLOAT = 0x21,
    FALSE = 0x26,
    TRUE = 0x27,
    DESCENDING = 0x40,
    TIMESTAMP = 0x41,
    DATE = 0x42,
    DECIMAL = 0x43,
    FRACTION = 0x44,
    ESCAPE = 0xff,
};

#define SIGN (1ull << 63)

static void invert_from(Buffer *out, size_t start) {
    for (size_t at = start; at < out->length; at++) out->data[at] ^= 0xff;
}

static unsigned bytes_in(uint64_t number) {
    return number ? 8 - (unsigned)__builtin_clzll(number) / 8 : 0;
}

// The magnitude has 128 bits, in two halves.
static void put_integer(Buffer *out, bool is_negative, uint64_t high, uint64_t low) {
    unsigned size = high ? 8 + bytes_in(high) : bytes_in(low);
    uint64_t mask = is_negative ? ~0ull : 0;
    if (high) {
        put_byte(out, is_negative ? WIDE_NEGATIVE : WIDE_POSITIVE);
        put_big_endian(out, size ^ mask, 1);
        put_big_endian(out, high ^ mask, size - 8);
    } else {
        put_byte(out, is_negative ? ZERO - size : ZERO + size);
    }
    put_big_endian(out, low ^ mask, high ? 8 : size);
}

// Writes a float's prefix in the sortable form: its floor, then `FRACTION`.
static void put_floor(Buffer *out, double number) {
    double floor = __builtin_floor(number), magnitude = __builtin_fabs(floor);
    unsigned __int128 whole = magnitude < 0x1p128 ? (unsigned __int128)magnitude : ~(unsigned __int128)0;
    put_integer(out, floor < 0, (uint64_t)(whole >> 64), (uint64_t)whole);
    put_byte(out, FRACTION);
}

static void put_number(Buffer *out, double number, bool sortable) {
    if (is_safe_integer(number)) {
        put_integer(out, number < 0, 0, (uint64_t)__builtin_fabs(number));
        return;
    }
    if (sortable) put_floor(out, number);
    uint64_t bits = bits_of(number);
    put_byte(out, FLOAT);
    put_big_endian(out, bits & SIGN ? ~bits : bits | SIGN, 8);
}

// Writes a type code, the content with its zeros escaped, and `END`. Returns whether the content is all ASCII.
static bool put_escaped(Buffer *out, unsigned code, Slice content) {
    size_t start = out->length;
    uint8_t *at = extend(out, content.length + 2), seen = 0;
    bool has_zero = false;
    *at++ = (uint8_t)code;
    for (size_t index = 0; index < content.length; index++) {
        seen |= at[index] = content.data[index];
        has_zero |= !at[index];
    }
    at[content.length] = END;
    if (has_zero) {
        out->length = start + 1;
        for (size_t index = 0; index < content.length; index++) {
            put_byte(out, content.data[index]);
            if (!content.data[index]) put_byte(out, ESCAPE);
        }
        put_byte(out, END);
    }
    return seen < 0x80;
}

// False if the string has no UTF-8, and then nothing is written.
static bool put_text(Buffer *out, JSValueConst string) {
    size_t start = out->length, length;
    const char *data = JS_ToCStringLen(js, &length, string);
    Slice text = {(const uint8_t *)data, length};
    bool is_good = data && (put_escaped(out, TEXT, text) || is_utf8(text));
    JS_FreeCString(js, data);
    if (!is_good) out->length = start;
    return is_good;
}

static bool put_element(Buffer *out, JSValueConst item, int depth, bool sortable);

static bool put_elements(Buffer *out, JSValueConst array, int depth, bool sortable) {
    int64_t count;
    bool ok = !JS_GetLength(js, array, &count);
    for (uint32_t index = 0; ok && index < count; index++) {
        JSValue item = JS_GetPropertyUint32(js, array, index);
        ok = !JS_IsException(item) && put_element(out, item, depth, sortable);
        if (depth && JS_IsNull(item)) put_byte(out, ESCAPE);
        JS_FreeValue(js, item);
    }
    return ok;
}

static bool put_descending(Buffer *out, JSValueConst wrapper, int depth, bool sortable) {
    put_byte(out, DESCENDING);
    size_t start = out->length;
    JSValue item = JS_GetProperty(js, wrapper, names.value);
    bool ok = !JS_IsException(item) && put_element(out, item, depth + 1, sortable);
    JS_FreeValue(js, item);
    put_byte(out, END);
    invert_from(out, start);
    return ok;
}

static bool put_element(Buffer *out, JSValueConst item, int depth, bool sortable) {
    double number;
    if (JS_IsString(item) && put_text(out, item)) return true;
    if (JS_IsNumber(item) && !JS_ToFloat64(js, &number, item)) {
        put_number(out, number, sortable);
    } else if (JS_IsBool(item)) {
        put_byte(out, JS_ToBool(js, item) ? TRUE : FALSE);
    } else if (JS_IsNull(item)) {
        put_byte(out, END);
    } else if (JS_GetTypedArrayType(item) == JS_TYPED_ARRAY_UINT8) {
        put_escaped(out, BYTES, view_of(item));
    } else if (depth < MAX_NESTING && JS_IsArray(item)) {
        put_byte(out, NESTED);
        if (!put_elements(out, item, depth + 1, sortable)) return false;
        put_byte(out, END);
    } else if (depth < MAX_NESTING && engine_prototype(item) == hooks.descending) {
        return put_descending(out, item, depth, sortable);
    } else {
        JSValue arguments[] = {item, JS_NewInt32(js, depth), JS_NewBool(js, sortable)};
        return put_from_hook(out, hooks.encode_element, COUNT(arguments), arguments);
    }
    return true;
}

// As `Array.isArray`, which sees through proxies.
static bool is_array(JSValueConst item) {
    if (!JS_IsProxy(item)) return JS_IsArray(item);
    JSValue target = JS_GetProxyTarget(js, item);
    bool found = is_array(target);
    JS_FreeValue(js, target);
    return found;
}

bool put_key(Buffer *out, JSValueConst key, bool sortable) {
    return is_array(key) ? put_elements(out, key, 0, sortable) : put_element(out, key, 0, sortable);
}

// A position in a key. Each byte is XORed with `mask`, which is all ones within a descending element.
typedef struct {
    Slice key;
    size_t at;
    uint8_t mask;
} Reader;

// Reading past the key's end gives `END`.
static unsigned peek(const Reader *in, size_t ahead) {
    return in->at + ahead < in->key.length ? in->key.data[in->at + ahead] ^ in->mask : END;
}

static unsigned take(Reader *in) {
    unsigned byte = peek(in, 0);
    in->at++;
    return byte;
}

static uint64_t take_big_endian(Reader *in, unsigned size, unsigned mask) {
    uint64_t number = 0;
    while (size--) number = number << 8 | (take(in) ^ mask);
    return number;
}

static bool is_integer_code(unsigned code) {
    return code >= WIDE_NEGATIVE && code <= WIDE_POSITIVE;
}

// The bytes of the integer that starts here, with its code.
static size_t integer_length(const Reader *in) {
    unsigned code = peek(in, 0);
    if (code == WIDE_NEGATIVE || code == WIDE_POSITIVE) return 2 + (peek(in, 1) ^ (code < ZERO ? 0xff : 0));
    return 1 + (code < ZERO ? ZERO - code : code - ZERO);
}

// Passes over the floor of a float in the sortable form, if one starts here.
static void skip_floor(Reader *in) {
    if (is_integer_code(peek(in, 0)) && peek(in, integer_length(in)) == FRACTION) in->at += integer_length(in) + 1;
}

static double take_float(Reader *in) {
    uint64_t bits = take_big_endian(in, 8, 0);
    double number;
    bits = bits & SIGN ? bits ^ SIGN : ~bits;
    memcpy(&number, &bits, 8);
    return number;
}

// Takes the `END` of a string or a tuple, unless it is an escaped zero.
static bool take_end(Reader *in) {
    bool is_end = peek(in, 0) == END && peek(in, 1) != ESCAPE;
    in->at += is_end;
    return is_end;
}

static JSValue read_string(Reader *in, bool is_text) {
    size_t start = scratch.length;
    while (!take_end(in)) {
        unsigned byte = take(in);
        put_byte(&scratch, byte);
        in->at += byte == END;
    }
    Slice content = bytes_from(&scratch, start);
    scratch.length = start;
    if (!is_text) return new_bytes(content);
    return is_utf8(content) ? JS_NewStringLen(js, (const char *)content.data, content.length) : RARE;
}

static JSValue read_integer(Reader *in, unsigned code) {
    unsigned size = code < ZERO ? ZERO - code : code - ZERO;
    if (size > 7) return RARE;
    int64_t magnitude = (int64_t)take_big_endian(in, size, code < ZERO ? 0xff : 0);
    return magnitude > MAX_SAFE_INTEGER ? RARE : JS_NewInt64(js, code < ZERO ? -magnitude : magnitude);
}

static JSValue read_element(Reader *in);

// Reads elements into an array, up to the end of a nested tuple or of the key.
static JSValue read_elements(Reader *in, JSValue array, bool is_nested) {
    while (is_nested ? !take_end(in) : in->at < in->key.length) {
        JSValue item = read_element(in);
        in->at += is_nested && JS_IsNull(item);
        if (JS_IsUninitialized(item) || !engine_push(js, array, item)) {
            JS_FreeValue(js, array);
            return JS_IsUninitialized(item) ? RARE : JS_EXCEPTION;
        }
    }
    return array;
}

static JSValue read_descending(Reader *in) {
    in->mask ^= 0xff;
    JSValue item = read_element(in);
    in->at++;
    in->mask ^= 0xff;
    return new_wrapper(hooks.descending, names.value, item);
}

static JSValue read_element(Reader *in) {
    skip_floor(in);
    unsigned code = take(in);
    switch (code) {
    case END: return JS_NULL;
    case BYTES:
    case TEXT: return read_string(in, code == TEXT);
    case NESTED: return read_elements(in, JS_NewArray(js), true);
    case FLOAT: return JS_NewNumber(js, take_float(in));
    case FALSE:
    case TRUE: return JS_NewBool(js, code == TRUE);
    case DESCENDING: return read_descending(in);
    default: return is_integer_code(code) ? read_integer(in, code) : RARE;
    }
}

JSValue decode_key(Slice key) {
    if (!key.length) return JS_NewArray(js);
    Reader in = {key, 0, 0};
    JSValue item = read_element(&in);
    if (is_decoded(item) && (in.at < key.length || JS_IsArray(item))) {
        item = read_elements(&in, JS_NewArrayFrom(js, 1, &item), false);
    }
    return JS_IsUninitialized(item) ? decode_by_hook(hooks.decode_key, key) : item;
}

// Copies what has been read since `start`.
static void copy_since(Buffer *out, const Reader *in, size_t start) {
    size_t end = in->at < in->key.length ? in->at : in->key.length;
    if (start < end) put(out, (Slice){in->key.data + start, end - start});
}

// Skips the content of a string, timestamp, date or decimal, after its type code. Other codes skip nothing.
static void skip_content(Reader *in, unsigned code) {
    if (code == TEXT || code == BYTES) {
        while (!take_end(in)) in->at += peek(in, 0) == END ? 2 : 1;
    }
    int integers = code == TIMESTAMP || code == DECIMAL ? 2 : code == DATE;
    while (integers--) in->at += integer_length(in);
}

static void recode_element(Buffer *out, Reader *in, bool sortable) {
    skip_floor(in);
    size_t start = in->at, written = out->length;
    unsigned code = peek(in, 0);
    in->at += is_integer_code(code) ? integer_length(in) : 1;
    skip_content(in, code);
    if (code == FLOAT) {
        double number = take_float(in);
        if (sortable) put_floor(out, number);
        if (in->mask) invert_from(out, written);
    }
    copy_since(out, in, start);
    if (code == NESTED) {
        while (!take_end(in)) {
            bool is_null = peek(in, 0) == END;
            recode_element(out, in, sortable);
            if (is_null) put_byte(out, take(in) ^ in->mask);
        }
        put_byte(out, END ^ in->mask);
    } else if (code == DESCENDING) {
        in->mask ^= 0xff;
        recode_element(out, in, sortable);
        put_byte(out, take(in) ^ in->mask);
        in->mask ^= 0xff;
    }
}

void put_recoded_key(Buffer *out, Slice key, bool sortable) {
    for (Reader in = {key, 0, 0}; in.at < key.length;) recode_element(out, &in, sortable);
}
