// Writing bytes into a `Buffer`, and reading them from a `bytes` object.

#include "native.h"

bool buffer_grow(Buffer *buffer, size_t more) {
    bool is_on_stack = buffer->data == buffer->first;
    uint64_t capacity = 2 * (uint64_t)buffer->length + more;
    uint8_t *data = capacity > SIZE_MAX ? NULL : PyMem_Realloc(is_on_stack ? NULL : buffer->data, (size_t)capacity);
    if (!data) return PyErr_NoMemory();
    if (is_on_stack) memcpy(data, buffer->first, buffer->length);
    buffer->data = data;
    buffer->capacity = (size_t)capacity;
    return true;
}

void buffer_close(Buffer *buffer) {
    if (buffer->data != buffer->first) PyMem_Free(buffer->data);
}

bool put_bytes(Buffer *to, const void *bytes, size_t length) {
    if (!buffer_reserve(to, length)) return false;
    memcpy(to->data + to->length, bytes, length);
    to->length += length;
    return true;
}

bool put_result(Buffer *to, PyObject *bytes) {
    Reader reader;
    bool is_written = bytes && reader_open(&reader, bytes) && put_bytes(to, reader.data, reader.end);
    Py_XDECREF(bytes);
    return is_written;
}

bool reader_open(Reader *reader, PyObject *bytes) {
    char *data;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(bytes, &data, &length) < 0) return false;
    *reader = (Reader){.bytes = bytes, .data = (const uint8_t *)data, .end = (size_t)length};
    return true;
}

PyObject *read_in_python(PyObject *function, Reader *reader, size_t start) {
    PyObject *result = PyObject_CallFunction(function, "On", reader->bytes, (Py_ssize_t)start), *item = NULL;
    Py_ssize_t next;
    if (result && PyArg_ParseTuple(result, "On", &item, &next)) {
        Py_INCREF(item);
        reader->at = (size_t)next < reader->end ? (size_t)next : reader->end;
    } else {
        item = NULL;
    }
    Py_XDECREF(result);
    return item;
}

bool append_result(PyObject *list, PyObject *item) {
    bool is_appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return is_appended;
}
