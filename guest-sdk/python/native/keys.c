// Keys as FoundationDB tuples. The twin is `shufflebox/_keys.py`.

#include "native.h"

enum { NONE, BYTES, TEXT, NESTED = 0x05, ZERO = 0x14, FLOAT = 0x21, NO = 0x26, YES = 0x27, DATE = 0x42 };

static const uint64_t SIGN = 1ull << 63;

static inline bool put_escaped(Buffer *to, uint8_t code, const char *content, size_t length) {
    if (!buffer_reserve(to, 2 * length + 2)) return false;
    uint8_t *end = to->data + to->length;
    *end++ = code;
    for (size_t i = 0; i < length; i++) {
        *end++ = (uint8_t)content[i];
        if (!content[i]) *end++ = 0xff;
    }
    *end++ = 0;
    to->length = (size_t)(end - to->data);
    return true;
}

static bool put_integer(Buffer *to, int64_t number) {
    uint64_t magnitude = number < 0 ? -(uint64_t)number : (uint64_t)number;
    unsigned size = magnitude ? (unsigned)(71 - __builtin_clzll(magnitude)) / 8 : 0;
    return number < 0 ? put_coded(to, ZERO - size, ~magnitude, size) : put_coded(to, ZERO + size, magnitude, size);
}

static bool put_float(Buffer *to, double number) {
    // All NaNs are one key, and so are both zeros.
    uint64_t bits = number != number ? 0x7ff8000000000000 : 0;
    if (number < 0 || number > 0) memcpy(&bits, &number, sizeof bits);
    return put_coded(to, FLOAT, bits & SIGN ? ~bits : bits | SIGN, sizeof bits);
}

static bool put_element(Buffer *to, PyObject *value, int depth);

static bool put_nested(Buffer *to, PyObject *tuple, int depth) {
    if (!put_byte(to, NESTED)) return false;
    for (Py_ssize_t i = 0, count = Py_SIZE(tuple); i < count; i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        if (!(item == Py_None ? put_coded(to, NONE, 0xff, 1) : put_element(to, item, depth + 1))) return false;
    }
    return put_byte(to, 0);
}

static inline bool put_text(Buffer *to, PyObject *value) {
    Py_ssize_t length = PyUnicode_GET_LENGTH(value);
    const char *text = PyUnicode_IS_COMPACT_ASCII(value) ? PyUnicode_DATA(value) : PyUnicode_AsUTF8AndSize(value, &length);
    return text && put_escaped(to, TEXT, text, (size_t)length);
}

static inline bool put_binary(Buffer *to, PyObject *value) {
    return put_escaped(to, BYTES, PyBytes_AS_STRING(value), (size_t)Py_SIZE(value));
}

static bool put_element(Buffer *to, PyObject *value, int depth) {
    if (is_exactly(value, &PyUnicode_Type)) return put_text(to, value);
    if (is_exactly(value, &PyBytes_Type)) return put_binary(to, value);
    if (is_exactly(value, &PyLong_Type)) {
        int overflows;
        int64_t number = PyLong_AsLongLongAndOverflow(value, &overflows);
        if (!overflows) return put_integer(to, number);
    }
    if (is_exactly(value, &PyFloat_Type)) return put_float(to, PyFloat_AS_DOUBLE(value));
    if (is_exactly(value, &PyBool_Type)) return put_byte(to, PyObject_IsTrue(value) ? YES : NO);
    if (value == Py_None) return put_byte(to, NONE);
    if (is_exactly(value, py.date)) {
        int64_t days;
        return days_of(value, &days) && put_byte(to, DATE) && put_integer(to, days);
    }
    if (is_exactly(value, &PyTuple_Type) && depth < MAX_NESTING) return put_nested(to, value, depth);
    return put_result(to, PyObject_CallFunction(py.encode_element, "Oi", value, depth));
}

bool put_key(Buffer *to, PyObject *key) {
    if (is_exactly(key, &PyUnicode_Type)) return put_text(to, key);
    if (is_exactly(key, &PyBytes_Type)) return put_binary(to, key);
    if (is_exactly(key, &PyLong_Type) || is_exactly(key, &PyFloat_Type) || is_exactly(key, py.date)) return put_element(to, key, 0);
    if (!PyType_IsSubtype(Py_TYPE(key), &PyTuple_Type)) return put_result(to, PyObject_Vectorcall(py.encode_key, &key, 1, NULL));
    for (Py_ssize_t i = 0, count = Py_SIZE(key); i < count; i++) {
        if (!put_element(to, PyTuple_GET_ITEM(key, i), 0)) return false;
    }
    return true;
}

// False, with no exception, unless an integer of at most 7 bytes comes next.
static bool read_small_integer(Reader *reader, int64_t *number) {
    int size = has(reader, 1) ? reader->data[reader->at] - ZERO : 8;
    unsigned length = (unsigned)(size < 0 ? -size : size);
    if (length > 7 || !has(reader, 1 + length)) return false;
    reader->at++;
    *number = (int64_t)read_big_endian(reader, length);
    if (size < 0) *number += 1 - ((int64_t)1 << 8 * length);
    return true;
}

// Whether the zero at `at` is the first half of an escaped one.
static bool is_escape(const Reader *reader, size_t at) { return at + 1 < reader->end && reader->data[at + 1] == 0xff; }

static PyObject *read_element(Reader *reader, int depth);

// Reads elements to the end of the key, or of a nested tuple if `depth` is above 0.
static PyObject *read_tuple(Reader *reader, int depth) {
    PyObject *items = PyList_New(0);
    bool is_read = items;
    while (is_read && (depth || has(reader, 1))) {
        if (depth && has(reader, 1) && reader->data[reader->at] == NONE) {
            if (!is_escape(reader, reader->at++)) break;
            reader->at++;
            is_read = PyList_Append(items, Py_None) == 0;
        } else {
            is_read = append_result(items, read_element(reader, depth));
        }
    }
    PyObject *tuple = is_read ? PyList_AsTuple(items) : NULL;
    Py_XDECREF(items);
    return tuple;
}

static PyObject *read_element(Reader *reader, int depth) {
    size_t start = reader->at;
    int64_t number;
    if (read_small_integer(reader, &number)) return PyLong_FromLongLong(number);
    int code = has(reader, 1) ? reader->data[reader->at++] : -1;
    if (code == TEXT || code == BYTES) {
        const char *content = (const char *)reader->data + reader->at;
        const char *zero = memchr(content, 0, reader->end - reader->at);
        if (zero && !is_escape(reader, reader->at + (size_t)(zero - content))) {
            Py_ssize_t length = zero - content;
            reader->at += (size_t)length + 1;
            return code == TEXT ? PyUnicode_DecodeUTF8(content, length, NULL) : PyBytes_FromStringAndSize(content, length);
        }
    }
    if (code == FLOAT && has(reader, sizeof(double))) {
        uint64_t bits = read_big_endian(reader, sizeof bits);
        bits = bits & SIGN ? bits ^ SIGN : ~bits;
        double value;
        memcpy(&value, &bits, sizeof value);
        return PyFloat_FromDouble(value);
    }
    if (code == DATE && read_small_integer(reader, &number) && number == (int32_t)number) return date_of((int32_t)number);
    if (code == NO || code == YES) return PyBool_FromLong(code == YES);
    if (code == NESTED && depth < MAX_NESTING) return read_tuple(reader, depth + 1);
    return read_in_python(py.read_element, reader, start);
}

PyObject *read_key(Reader *reader) {
    PyObject *tuple = read_tuple(reader, 0);
    if (!tuple || Py_SIZE(tuple) != 1 || is_exactly(PyTuple_GET_ITEM(tuple, 0), &PyTuple_Type)) return tuple;
    PyObject *only = Py_NewRef(PyTuple_GET_ITEM(tuple, 0));
    Py_XDECREF(tuple);
    return only;
}
