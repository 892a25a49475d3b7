// Values as MessagePack, always in the shortest form. The twin is `shufflebox/_values.py`.

#include "native.h"

enum {
    FIXMAP = 0x80, FIXARRAY = 0x90, FIXSTR = 0xa0, NIL = 0xc0, NO = 0xc2, YES = 0xc3, BIN8 = 0xc4, EXT8 = 0xc7,
    FLOAT64 = 0xcb, UINT8 = 0xcc, INT8 = 0xd0, FIXEXT1 = 0xd4, STR8 = 0xd9, ARRAY16 = 0xdc, MAP16 = 0xde,
    NEGATIVE_FIXINT = 0xe0,
};
enum { DATE = 1, DECIMAL = 2 };

// Encodes `code` and a 16-bit length, or `code + 1` and a 32-bit length.
static bool put_wide(Buffer *to, unsigned code, size_t length) {
    return length < 1 << 16 ? put_coded(to, code, length, 2) : put_coded(to, code + 1, length, 4);
}

static bool put_sized(Buffer *to, unsigned code, size_t length) {
    return length < 256 ? put_coded(to, code, length, 1) : put_wide(to, code + 1, length);
}

static bool put_integer(Buffer *to, int64_t number) {
    if (number >= -32 && number < 128) return put_byte(to, (uint8_t)number);
    uint64_t bits = number > 0 ? (uint64_t)number : ~(uint64_t)number << 1;
    unsigned step = bits >> 32 ? 3 : bits >> 16 ? 2 : bits >> 8 ? 1 : 0;
    return put_coded(to, (number > 0 ? UINT8 : INT8) + step, (uint64_t)number, 1u << step);
}

static bool put_extension(Buffer *to, unsigned kind, const char *content, size_t length) {
    bool is_fixed = length && length <= 16 && (length & (length - 1)) == 0;
    bool has_head = is_fixed ? put_byte(to, FIXEXT1 + (unsigned)__builtin_ctz((unsigned)length)) : put_sized(to, EXT8, length);
    return has_head && put_byte(to, kind) && put_bytes(to, content, length);
}

static bool put_in_python(Buffer *to, PyObject *value, int depth) {
    return put_result(to, PyObject_CallFunction(py.encode_value, "Oi", value, depth));
}

static bool put_decimal(Buffer *to, PyObject *value) {
    PyObject *string = PyObject_Str(value);
    Py_ssize_t length;
    const char *text = string ? PyUnicode_AsUTF8AndSize(string, &length) : NULL;
    bool is_plain = text && strspn(text, "-.0123456789") == (size_t)length;
    bool is_written = is_plain ? put_extension(to, DECIMAL, text, (size_t)length) : text && put_in_python(to, value, 0);
    Py_XDECREF(string);
    return is_written;
}

static bool put_items(Buffer *to, PyObject *tuple, int depth) {
    for (Py_ssize_t i = 0, count = Py_SIZE(tuple); i < count; i++) {
        if (!put_value(to, PyTuple_GET_ITEM(tuple, i), depth + 1)) return false;
    }
    return true;
}

// Lists and dicts are copied first, since encoding an item may run Python code that changes them.
static bool put_array(Buffer *to, PyObject *items, int depth) {
    PyObject *tuple = PySequence_Tuple(items);
    if (!tuple) return false;
    size_t count = (size_t)Py_SIZE(tuple);
    bool has_head = count < 16 ? put_byte(to, FIXARRAY + (unsigned)count) : put_wide(to, ARRAY16, count);
    bool is_written = has_head && put_items(to, tuple, depth);
    Py_XDECREF(tuple);
    return is_written;
}

static bool put_map(Buffer *to, PyObject *dict, int depth) {
    PyObject *entries = PyDict_Items(dict);
    if (!entries) return false;
    size_t count = (size_t)Py_SIZE(entries);
    bool is_written = count < 16 ? put_byte(to, FIXMAP + (unsigned)count) : put_wide(to, MAP16, count);
    for (size_t i = 0; is_written && i < count; i++) is_written = put_items(to, PyList_GET_ITEM(entries, (Py_ssize_t)i), depth);
    Py_XDECREF(entries);
    return is_written;
}

bool put_value(Buffer *to, PyObject *value, int depth) {
    if (is_exactly(value, &PyLong_Type)) {
        int overflows;
        int64_t number = PyLong_AsLongLongAndOverflow(value, &overflows);
        if (!overflows) return put_integer(to, number);
    }
    if (is_exactly(value, &PyUnicode_Type)) {
        Py_ssize_t length;
        const char *text = PyUnicode_AsUTF8AndSize(value, &length);
        if (!text) return false;
        bool has_head = length < 32 ? put_byte(to, FIXSTR + (unsigned)length) : put_sized(to, STR8, (size_t)length);
        return has_head && put_bytes(to, text, (size_t)length);
    }
    if (is_exactly(value, &PyBytes_Type)) {
        size_t length = (size_t)Py_SIZE(value);
        return put_sized(to, BIN8, length) && put_bytes(to, PyBytes_AS_STRING(value), length);
    }
    if (is_exactly(value, &PyFloat_Type)) {
        double number = PyFloat_AS_DOUBLE(value);
        uint64_t bits;
        memcpy(&bits, &number, sizeof bits);
        return put_coded(to, FLOAT64, bits, sizeof bits);
    }
    if (value == Py_None) return put_byte(to, NIL);
    if (is_exactly(value, &PyBool_Type)) return put_byte(to, PyObject_IsTrue(value) ? YES : NO);
    if (is_exactly(value, py.Decimal)) return put_decimal(to, value);
    if (is_exactly(value, py.date)) {
        int64_t days;
        return days_of(value, &days) && put_byte(to, FIXEXT1 + 2) && put_coded(to, DATE, (uint64_t)days, 4);
    }
    if (depth < MAX_NESTING) {
        if (is_exactly(value, &PyDict_Type) || is_exactly(value, py.Row)) return put_map(to, value, depth);
        if (is_exactly(value, &PyList_Type) || PyType_IsSubtype(Py_TYPE(value), &PyTuple_Type)) return put_array(to, value, depth);
    }
    return put_in_python(to, value, depth);
}

static PyObject *read_array(Reader *reader, size_t count, int depth) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = read_value(reader, depth + 1);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *read_map(Reader *reader, size_t count, int depth) {
    PyObject *dict = PyDict_New();
    while (dict && count--) {
        PyObject *key = read_value(reader, depth + 1), *value = key ? read_value(reader, depth + 1) : NULL;
        if (!value || PyDict_SetItem(dict, key, value) < 0) Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

// The decoded first byte of a variable-length item.
typedef struct {
    enum { OTHER, TEXT, BYTES, ARRAY, MAP, EXTENSION } kind;
    // How many bytes after it hold the length. With none, the first byte implies `length`.
    unsigned width;
    uint64_t length;
} Head;

static Head head_of(unsigned code) {
    if (code < FIXARRAY) return (Head){MAP, 0, code - FIXMAP};
    if (code < FIXSTR) return (Head){ARRAY, 0, code - FIXARRAY};
    if (code < NIL) return (Head){TEXT, 0, code - FIXSTR};
    if (code - BIN8 < 3) return (Head){BYTES, 1u << (code - BIN8), 0};
    if (code - EXT8 < 3) return (Head){EXTENSION, 1u << (code - EXT8), 0};
    if (code - FIXEXT1 < 5) return (Head){EXTENSION, 0, 1u << (code - FIXEXT1)};
    if (code - STR8 < 3) return (Head){TEXT, 1u << (code - STR8), 0};
    if (code - ARRAY16 < 2) return (Head){ARRAY, 2u << (code - ARRAY16), 0};
    if (code - MAP16 < 2) return (Head){MAP, 2u << (code - MAP16), 0};
    return (Head){OTHER, 0, 0};
}

// Reads an item that has a length, after its first byte.
static PyObject *read_counted(Reader *reader, unsigned code, int depth) {
    size_t start = reader->at - 1;
    Head head = head_of(code);
    if (head.width && has(reader, head.width)) {
        head.length = read_big_endian(reader, head.width);
    } else if (head.width) {
        head.kind = OTHER;
    }
    // An array's or a map's items take at least a byte each, so this bounds them too.
    if (!has(reader, head.length + (head.kind == EXTENSION)) || depth >= MAX_NESTING) head.kind = OTHER;
    size_t length = (size_t)head.length;
    if (head.kind == ARRAY) return read_array(reader, length, depth);
    if (head.kind == MAP) return read_map(reader, length, depth);
    unsigned extension = head.kind == EXTENSION ? reader->data[reader->at++] : 0;
    if (extension == DATE && length == 4) return date_of((int32_t)read_big_endian(reader, 4));
    if (head.kind != TEXT && head.kind != BYTES && extension != DECIMAL) return read_in_python(py.read_item, reader, start);
    const char *content = (const char *)reader->data + reader->at;
    reader->at += length;
    if (head.kind == TEXT) return PyUnicode_DecodeUTF8(content, (Py_ssize_t)length, NULL);
    return head.kind == BYTES ? PyBytes_FromStringAndSize(content, (Py_ssize_t)length) : decimal_of(content, length);
}

PyObject *read_value(Reader *reader, int depth) {
    if (!has(reader, 1)) return read_in_python(py.read_item, reader, reader->at);
    unsigned code = reader->data[reader->at++];
    if (code < FIXMAP || code >= NEGATIVE_FIXINT) return PyLong_FromLongLong((int8_t)code);
    if (code == NIL) return Py_NewRef(Py_None);
    if (code == NO || code == YES) return PyBool_FromLong(code == YES);
    unsigned width = 1u << (code & 3), unused = 64 - 8 * width;
    if (code - UINT8 < 4 && has(reader, width)) return PyLong_FromUnsignedLongLong(read_big_endian(reader, width));
    if (code - INT8 < 4 && has(reader, width)) return PyLong_FromLongLong((int64_t)(read_big_endian(reader, width) << unused) >> unused);
    if (code == FLOAT64 && has(reader, sizeof(double))) {
        uint64_t bits = read_big_endian(reader, sizeof bits);
        double number;
        memcpy(&number, &bits, sizeof number);
        return PyFloat_FromDouble(number);
    }
    return read_counted(reader, code, depth);
}
