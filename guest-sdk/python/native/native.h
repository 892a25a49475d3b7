// The module `_shufflebox`: the SDK's work for each record, in C.
//
// `shufflebox/_accelerated.py` lists what it offers. Each function has a twin in Python, which defines its behaviour.
// The C handles the common types and well-formed bytes. It hands anything else to the twin, and so raises the same errors.
//
// As in CPython, a function that returns NULL or false has set an exception.

#ifndef SHUFFLEBOX_NATIVE_H
#define SHUFFLEBOX_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { MAX_NESTING = 64 };

// The Python objects that this module uses. They are looked up when it is imported.
typedef struct {
    PyObject *Decimal, *date, *add, *Each, *Row;
    PyObject *encode_key, *encode_element, *read_element, *encode_value, *read_item;
    PyObject *from_days, *regular_pairs, *check_returned, *cell, *toordinal;
} Imports;

extern Imports py;

static inline bool is_exactly(PyObject *value, const void *type) { return (const void *)Py_TYPE(value) == type; }

// A growable byte buffer. `data` starts out pointing at `first`, so a buffer must not be moved.
typedef struct {
    uint8_t *data;
    size_t length, capacity;
    uint8_t first[256];
} Buffer;

static inline void buffer_open(Buffer *buffer) {
    buffer->data = buffer->first;
    buffer->length = 0;
    buffer->capacity = sizeof buffer->first;
}

bool buffer_grow(Buffer *buffer, size_t more);
void buffer_close(Buffer *buffer);

static inline bool buffer_reserve(Buffer *buffer, size_t more) {
    return buffer->capacity - buffer->length >= more || buffer_grow(buffer, more);
}

// Writes one byte, and then the low `length` bytes of a number, big-endian.
static inline bool put_coded(Buffer *to, unsigned code, uint64_t number, unsigned length) {
    if (!buffer_reserve(to, 1 + length)) return false;
    to->data[to->length++] = (uint8_t)code;
    while (length--) to->data[to->length++] = (uint8_t)(number >> 8 * length);
    return true;
}

static inline bool put_byte(Buffer *to, unsigned byte) { return put_coded(to, byte, 0, 0); }

static inline PyObject *buffer_to_bytes(const Buffer *buffer) {
    return PyBytes_FromStringAndSize((const char *)buffer->data, (Py_ssize_t)buffer->length);
}

bool put_bytes(Buffer *to, const void *bytes, size_t length);
// Writes the `bytes` that a call returned, and releases it.
bool put_result(Buffer *to, PyObject *bytes);

// A position in a `bytes` object.
typedef struct {
    PyObject *bytes;
    const uint8_t *data;
    size_t at, end;
} Reader;

bool reader_open(Reader *reader, PyObject *bytes);

static inline bool has(const Reader *reader, uint64_t length) { return reader->end - reader->at >= length; }

// The caller has checked that the bytes are there.
static inline uint64_t read_big_endian(Reader *reader, unsigned length) {
    uint64_t number = 0;
    while (length--) number = number << 8 | reader->data[reader->at++];
    return number;
}

// Reads the item at `start` by calling the Python `function(bytes, position)`, which returns `(item, next position)`.
PyObject *read_in_python(PyObject *function, Reader *reader, size_t start);

// Appends an item that a call returned to a list, and releases it.
bool append_result(PyObject *list, PyObject *item);

// allocator.c
void reuse_small_blocks(void);
PyObject *fill_heap(PyObject *module, PyObject *no_arguments);

// scalars.c
PyObject *date_of(int32_t days);
PyObject *decimal_of(const char *text, size_t length);
bool days_of(PyObject *date, int64_t *days);

// keys.c
bool put_key(Buffer *to, PyObject *key);
PyObject *read_key(Reader *reader);

// values.c
bool put_value(Buffer *to, PyObject *value, int depth);
PyObject *read_value(Reader *reader, int depth);

// The classes, each in the file of its name.
extern PyType_Spec pairs_class, rows_class, table_class;

// Frees an instance of one of these classes, once its fields are released.
void free_instance(PyObject *self);

#endif
