// The codec functions that JavaScript calls, on single items and on columns.

#include "native.h"

Hooks hooks;
Names names;

static JSValue prototype_of(JSValueConst owner, const char *class_name) {
    JSValue constructor = JS_GetPropertyStr(js, owner, class_name);
    JSValue prototype = JS_GetPropertyStr(js, constructor, "prototype");
    JS_FreeValue(js, constructor);
    return prototype;
}

NATIVE(set_up) {
    hooks = (Hooks){
        .object = prototype_of(argv[0], "Object"),
        .descending = prototype_of(argv[0], "Descending"),
        .date = prototype_of(argv[0], "CalendarDate"),
        .decimal = prototype_of(argv[0], "Decimal"),
        .encode_element = JS_GetPropertyStr(js, argv[0], "encodeElement"),
        .encode_value = JS_GetPropertyStr(js, argv[0], "encodeValue"),
        .decode_key = JS_GetPropertyStr(js, argv[0], "decodeKey"),
        .decode_value = JS_GetPropertyStr(js, argv[0], "decodeValue"),
        .from_epoch = JS_GetPropertyStr(js, argv[0], "fromEpoch"),
        .check_shape = JS_GetPropertyStr(js, argv[0], "checkShape"),
    };
    return JS_UNDEFINED;
}

// Copies the scratch buffer's bytes from `start` into a new array, and truncates the buffer to `start`.
static JSValue take_scratch(size_t start, bool ok) {
    JSValue bytes = ok ? new_bytes(bytes_from(&scratch, start)) : JS_EXCEPTION;
    scratch.length = start;
    return bytes;
}

NATIVE(encode_key) {
    size_t start = scratch.length;
    return take_scratch(start, put_key(&scratch, argv[0], JS_ToBool(js, argv[1])));
}

NATIVE(encode_value) {
    size_t start = scratch.length;
    return take_scratch(start, put_value(&scratch, argv[0], 0));
}

NATIVE(key_id) {
    size_t start = scratch.length;
    bool ok = put_key(&scratch, argv[0], true);
    size_t end = scratch.length;
    for (size_t at = start; at < end; at++) {
        uint8_t byte = scratch.data[at];
        if (byte < 0x80) put_byte(&scratch, byte);
        else put_big_endian(&scratch, 0xc080u | (byte & 0xc0u) << 2 | (byte & 0x3fu), 2);
    }
    JSValue id = ok ? JS_NewStringLen(js, (const char *)scratch.data + end, scratch.length - end) : JS_EXCEPTION;
    scratch.length = start;
    return id;
}

NATIVE(decode_whole_value) {
    return decode_value(view_of(argv[0]));
}

// The item that the arguments `column, index` name.
static Slice item_at(JSValueConst *argv) {
    Slice data, ends;
    uint32_t index = 0;
    JS_ToUint32(js, &index, argv[1]);
    open_column(argv[0], &data, &ends);
    return item_of(data, ends, index);
}

static JSValue text_or_undefined(Slice text) {
    return is_utf8(text) ? JS_NewStringLen(js, (const char *)text.data, text.length) : JS_UNDEFINED;
}

NATIVE(key_at) {
    return decode_key(item_at(argv));
}

NATIVE(value_at) {
    return decode_value(item_at(argv));
}

NATIVE(text_at) {
    return text_or_undefined(item_at(argv));
}

NATIVE(from_utf8) {
    return text_or_undefined(view_of(argv[0]));
}

NATIVE(to_utf8) {
    size_t length;
    const char *data = JS_ToCStringLen(js, &length, argv[0]);
    JSValue bytes = data ? new_bytes((Slice){(const uint8_t *)data, length}) : JS_EXCEPTION;
    JS_FreeCString(js, data);
    return bytes;
}

NATIVE(recode_keys) {
    Slice data, ends;
    Buffer keys = {0}, key_ends = {0};
    open_column(argv[0], &data, &ends);
    for (size_t index = 0; index < ends.length / 4; index++) {
        put_recoded_key(&keys, item_of(data, ends, index), JS_ToBool(js, argv[1]));
        put_u32(&key_ends, keys.length);
    }
    JSValue column = new_column(bytes_from(&keys, 0), bytes_from(&key_ends, 0));
    free(keys.data);
    free(key_ends.data);
    return column;
}

void define_codec(JSValueConst native) {
    static const JSCFunctionListEntry functions[] = {
        JS_CFUNC_DEF("setUp", 1, set_up),
        JS_CFUNC_DEF("encodeKey", 2, encode_key),
        JS_CFUNC_DEF("encodeValue", 1, encode_value),
        JS_CFUNC_DEF("keyId", 1, key_id),
        JS_CFUNC_DEF("decodeValue", 1, decode_whole_value),
        JS_CFUNC_DEF("keyAt", 2, key_at),
        JS_CFUNC_DEF("valueAt", 2, value_at),
        JS_CFUNC_DEF("textAt", 2, text_at),
        JS_CFUNC_DEF("fromUtf8", 1, from_utf8),
        JS_CFUNC_DEF("toUtf8", 1, to_utf8),
        JS_CFUNC_DEF("recodeKeys", 2, recode_keys),
    };
    names = (Names){
        .data = JS_NewAtom(js, "data"),
        .ends = JS_NewAtom(js, "ends"),
        .value = JS_NewAtom(js, "value"),
        .days = JS_NewAtom(js, "days"),
        .text = JS_NewAtom(js, "text"),
    };
    JS_SetPropertyFunctionList(js, native, functions, COUNT(functions));
}
