// Values as MessagePack, always in the shortest form. `../src/values.ts` is the portable twin.

#include "native.h"

enum { TIMESTAMP = 0xff, DATE = 1, DECIMAL = 2 };

static void put_number(Buffer *out, double number) {
    if (!is_safe_integer(number) || bits_of(number) == bits_of(-0.0)) {
        put_byte(out, 0xcb);
        put_big_endian(out, bits_of(number), 8);
        return;
    }
    int64_t integer = (int64_t)number;
    unsigned step = 0;
    if (integer < -32 || integer > 127) {
        uint64_t needed = integer > 0 ? (uint64_t)integer : (uint64_t)~integer << 1;
        while (step < 3 && needed >> (8u << step)) step++;
        put_byte(out, (integer > 0 ? 0xcc : 0xd0) + step);
    }
    put_big_endian(out, (uint64_t)integer, 1u << step);
}

// Writes a type code and a length. `code` is for a length field of `size` bytes, and each later code doubles that.
static void put_length(Buffer *out, unsigned code, unsigned size, size_t length) {
    for (; size < 4 && length >> 8 * size; size *= 2) code++;
    put_byte(out, code);
    put_big_endian(out, length, size);
}

// Writes a string as text, or as a decimal. False if it has no UTF-8, and then nothing is written.
static bool put_string(Buffer *out, JSValueConst string, bool is_decimal) {
    size_t length;
    const char *data = JS_ToCStringLen(js, &length, string);
    Slice text = {(const uint8_t *)data, length};
    bool is_good = data && is_utf8(text);
    if (is_good && is_decimal) {
        if (length <= 16 && __builtin_popcountl(length) == 1) put_byte(out, 0xd4 + (unsigned)__builtin_ctzl(length));
        else put_length(out, 0xc7, 1, length);
        put_byte(out, DECIMAL);
    } else if (is_good) {
        if (length < 32) put_byte(out, 0xa0 + length);
        else put_length(out, 0xd9, 1, length);
    }
    if (is_good) put(out, text);
    JS_FreeCString(js, data);
    return is_good;
}

// Takes the reference to the item, which may be an exception.
static bool put_owned(Buffer *out, JSValue item, int depth) {
    bool ok = !JS_IsException(item) && put_value(out, item, depth);
    JS_FreeValue(js, item);
    return ok;
}

static bool put_array(Buffer *out, JSValueConst array, int depth) {
    int64_t count;
    if (JS_GetLength(js, array, &count)) return false;
    if (count < 16) put_byte(out, 0x90 + (unsigned)count);
    else put_length(out, 0xdc, 2, (size_t)count);
    for (uint32_t index = 0; index < count; index++) {
        if (!put_owned(out, JS_GetPropertyUint32(js, array, index), depth + 1)) return false;
    }
    return true;
}

static bool put_object(Buffer *out, JSValueConst object, int depth) {
    JSPropertyEnum *fields;
    uint32_t count;
    if (JS_GetOwnPropertyNames(js, &fields, &count, object, JS_GPN_STRING_MASK | JS_GPN_ENUM_ONLY)) return false;
    if (count < 16) put_byte(out, 0x80 + count);
    else put_length(out, 0xde, 2, count);
    bool ok = true;
    for (uint32_t index = 0; ok && index < count; index++) {
        ok = put_owned(out, JS_AtomToString(js, fields[index].atom), depth + 1) &&
             put_owned(out, JS_GetProperty(js, object, fields[index].atom), depth + 1);
    }
    JS_FreePropertyEnum(js, fields, count);
    return ok;
}

// Writes a `Decimal` or a `CalendarDate`. False for anything else, and then nothing is written.
static bool put_extension(Buffer *out, JSValueConst item, JSValueConst prototype) {
    if (prototype != hooks.decimal && prototype != hooks.date) return false;
    JSValue content = JS_GetProperty(js, item, prototype == hooks.date ? names.days : names.text);
    bool is_date = prototype == hooks.date && JS_VALUE_GET_TAG(content) == JS_TAG_INT;
    if (is_date) put_big_endian(out, (0xd600ull + DATE) << 32 | (uint32_t)JS_VALUE_GET_INT(content), 6);
    bool is_written = is_date || (prototype == hooks.decimal && JS_IsString(content) && put_string(out, content, true));
    JS_FreeValue(js, content);
    return is_written;
}

bool put_value(Buffer *out, JSValueConst item, int depth) {
    double number;
    if (JS_IsNumber(item) && !JS_ToFloat64(js, &number, item)) {
        put_number(out, number);
        return true;
    }
    if (JS_IsBool(item) || JS_IsNull(item)) {
        put_byte(out, JS_IsNull(item) ? 0xc0 : JS_ToBool(js, item) ? 0xc3 : 0xc2);
        return true;
    }
    if (JS_GetTypedArrayType(item) == JS_TYPED_ARRAY_UINT8) {
        put_length(out, 0xc4, 1, view_of(item).length);
        put(out, view_of(item));
        return true;
    }
    JSValueConst prototype = engine_prototype(item);
    if (JS_IsString(item) ? put_string(out, item, false) : put_extension(out, item, prototype)) return true;
    if (depth < MAX_NESTING && JS_IsArray(item)) return put_array(out, item, depth);
    if (depth < MAX_NESTING && prototype == hooks.object) return put_object(out, item, depth);
    JSValue arguments[] = {item, JS_NewInt32(js, depth)};
    return put_from_hook(out, hooks.encode_value, COUNT(arguments), arguments);
}

// Takes up to `length` bytes from the front of a slice. Truncated input gives fewer bytes, and no error.

static Slice take(Slice *in, size_t length) {
    Slice taken = {in->data, length < in->length ? length : in->length};
    *in = (Slice){in->data + taken.length, in->length - taken.length};
    return taken;
}

static uint64_t take_unsigned(Slice *in, size_t size) {
    Slice bytes = take(in, size);
    uint64_t number = 0;
    for (size_t index = 0; index < bytes.length; index++) number = number << 8 | bytes.data[index];
    return number;
}

static int64_t take_signed(Slice *in, unsigned size) {
    unsigned unused = 64 - 8 * size;
    return (int64_t)(take_unsigned(in, size) << unused) >> unused;
}

// Reads a length field that is `1 << step` bytes wide.
static size_t take_length(Slice *in, unsigned step) {
    return (size_t)take_unsigned(in, 1u << step);
}

static JSValue new_text(Slice text) {
    return is_utf8(text) ? JS_NewStringLen(js, (const char *)text.data, text.length) : RARE;
}

static JSValue new_integer(int64_t integer) {
    bool is_safe = integer >= -MAX_SAFE_INTEGER && integer <= MAX_SAFE_INTEGER;
    return is_safe ? JS_NewInt64(js, integer) : JS_NewBigInt64(js, integer);
}

static JSValue read_float(Slice *in) {
    uint64_t bits = take_unsigned(in, 8);
    double number;
    memcpy(&number, &bits, 8);
    return JS_NewNumber(js, number);
}

static JSValue read_timestamp(Slice *in, size_t length) {
    uint64_t first = take_unsigned(in, length == 12 ? 4 : length);
    int64_t nanoseconds = (int64_t)(length == 12 ? first : first >> 34);
    int64_t seconds = length == 12 ? take_signed(in, 8) : (int64_t)(first & ((1ull << 34) - 1));
    JSValue arguments[] = {JS_NewInt64(js, seconds), JS_NewInt64(js, nanoseconds)};
    return JS_Call(js, hooks.from_epoch, JS_UNDEFINED, COUNT(arguments), arguments);
}

static JSValue read_extension(Slice *in, size_t length) {
    switch (take_unsigned(in, 1)) {
    case TIMESTAMP: return read_timestamp(in, length);
    case DATE: return new_wrapper(hooks.date, names.days, new_integer(take_signed(in, 4)));
    case DECIMAL: return new_wrapper(hooks.decimal, names.text, new_text(take(in, length)));
    default: return RARE;
    }
}

static JSValue read_value(Slice *in);

static JSValue read_array(Slice *in, size_t count) {
    JSValue array = JS_NewArray(js);
    while (count--) {
        JSValue item = read_value(in);
        if (JS_IsUninitialized(item) || !engine_push(js, array, item)) {
            JS_FreeValue(js, array);
            return JS_IsUninitialized(item) ? RARE : JS_EXCEPTION;
        }
    }
    return array;
}

// A map with a name that is not text is left to the portable codec, which makes a `Map` of it.
static JSValue read_object(Slice *in, size_t count) {
    JSValue object = JS_NewObject(js);
    while (count--) {
        JSValue name = read_value(in), item = JS_IsString(name) ? read_value(in) : JS_IsException(name) ? name : RARE;
        if (is_decoded(item)) {
            JSAtom field = JS_ValueToAtom(js, name);
            JS_DefinePropertyValue(js, object, field, item, JS_PROP_C_W_E);
            JS_FreeAtom(js, field);
        }
        JS_FreeValue(js, name);
        if (!is_decoded(item)) {
            JS_FreeValue(js, object);
            return item;
        }
    }
    return object;
}

static JSValue read_value(Slice *in) {
    if (!in->length) return RARE;
    unsigned code = (unsigned)take_unsigned(in, 1);
    if (code < 0x80 || code >= 0xe0) return JS_NewInt32(js, (int8_t)code);
    if (code < 0x90) return read_object(in, code - 0x80);
    if (code < 0xa0) return read_array(in, code - 0x90);
    if (code < 0xc0) return new_text(take(in, code - 0xa0));
    if (code < 0xc4) return code == 0xc0 ? JS_NULL : JS_NewBool(js, code == 0xc3);
    if (code < 0xc7) return new_bytes(take(in, take_length(in, code - 0xc4)));
    if (code < 0xca) return read_extension(in, take_length(in, code - 0xc7));
    if (code < 0xcc) return code == 0xcb ? read_float(in) : RARE;
    if (code < 0xd0) {
        uint64_t number = take_unsigned(in, 1u << (code - 0xcc));
        return number > INT64_MAX ? JS_NewBigUint64(js, number) : new_integer((int64_t)number);
    }
    if (code < 0xd4) return new_integer(take_signed(in, 1u << (code - 0xd0)));
    if (code < 0xd9) return read_extension(in, 1u << (code - 0xd4));
    if (code < 0xdc) return new_text(take(in, take_length(in, code - 0xd9)));
    if (code < 0xde) return read_array(in, take_length(in, code - 0xdc + 1));
    return read_object(in, take_length(in, code - 0xde + 1));
}

JSValue decode_value(Slice value) {
    Slice rest = value;
    JSValue item = read_value(&rest);
    return JS_IsUninitialized(item) ? decode_by_hook(hooks.decode_value, value) : item;
}
