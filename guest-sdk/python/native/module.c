// The module's functions, and its set-up.

#include "native.h"

Imports py;

void free_instance(PyObject *self) {
    // An instance holds a reference to its class.
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_Free(self);
    Py_XDECREF(type);
}

static PyObject *encode_key(PyObject *module, PyObject *key) {
    (void)module;
    Buffer buffer;
    buffer_open(&buffer);
    PyObject *bytes = put_key(&buffer, key) ? buffer_to_bytes(&buffer) : NULL;
    buffer_close(&buffer);
    return bytes;
}

static PyObject *encode_value(PyObject *module, PyObject *value) {
    (void)module;
    Buffer buffer;
    buffer_open(&buffer);
    PyObject *bytes = put_value(&buffer, value, 0) ? buffer_to_bytes(&buffer) : NULL;
    buffer_close(&buffer);
    return bytes;
}

static PyObject *decode_key(PyObject *module, PyObject *bytes) {
    (void)module;
    Reader reader;
    return reader_open(&reader, bytes) ? read_key(&reader) : NULL;
}

static PyObject *decode_value(PyObject *module, PyObject *bytes) {
    (void)module;
    Reader reader;
    return reader_open(&reader, bytes) ? read_value(&reader, 0) : NULL;
}

static PyObject *decode_values(PyObject *module, PyObject *bytes) {
    (void)module;
    Reader reader;
    PyObject *values = reader_open(&reader, bytes) ? PyList_New(0) : NULL;
    while (values && has(&reader, 1)) {
        if (!append_result(values, read_value(&reader, 0))) Py_CLEAR(values);
    }
    return values;
}

static PyObject *unpack(PyObject *module, PyObject *column) {
    (void)module;
    PyObject *data = PyObject_GetAttrString(column, "data"), *ends = data ? PyObject_GetAttrString(column, "ends") : NULL;
    Reader reader;
    Py_ssize_t count = ends && reader_open(&reader, data) ? PyList_Size(ends) : -1;
    PyObject *items = count < 0 ? NULL : PyList_New(count);
    for (Py_ssize_t i = 0; items && i < count; i++) {
        Py_ssize_t end = PyLong_AsSsize_t(PyList_GET_ITEM(ends, i)), length = end - (Py_ssize_t)reader.at;
        PyObject *item = length >= 0 && has(&reader, (size_t)length)
                             ? PyBytes_FromStringAndSize((const char *)reader.data + reader.at, length)
                             : PyErr_Format(PyExc_ValueError, "a column's ends do not fit its data");
        if (!item || PyList_SetItem(items, i, item) < 0) Py_CLEAR(items);
        reader.at = (size_t)end;
    }
    Py_XDECREF(data);
    Py_XDECREF(ends);
    return items;
}

static PyMethodDef functions[] = {
    {"encode_key", encode_key, METH_O, NULL},
    {"encode_value", encode_value, METH_O, NULL},
    {"decode_key", decode_key, METH_O, NULL},
    {"decode_value", decode_value, METH_O, NULL},
    {"decode_values", decode_values, METH_O, NULL},
    {"unpack", unpack, METH_O, NULL},
    {"fill_heap", fill_heap, METH_NOARGS, NULL},
    {0},
};

static bool import(PyObject **object, const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    *object = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *object;
}

static bool import_all(void) {
    return import(&py.Decimal, "decimal", "Decimal") &&
           import(&py.date, "datetime", "date") &&
           (py.toordinal = PyObject_GetAttrString(py.date, "toordinal")) &&
           import(&py.add, "operator", "add") &&
           import(&py.from_days, "shufflebox._scalars", "from_days") &&
           import(&py.encode_key, "shufflebox._keys", "encode_key") &&
           import(&py.encode_element, "shufflebox._keys", "encode_element") &&
           import(&py.read_element, "shufflebox._keys", "read_element") &&
           import(&py.encode_value, "shufflebox._values", "encode_value") &&
           import(&py.read_item, "shufflebox._values", "read_item") &&
           import(&py.Each, "shufflebox._pairs", "Each") &&
           import(&py.regular_pairs, "shufflebox._pairs", "regular_pairs") &&
           import(&py.check_returned, "shufflebox._pairs", "check_returned") &&
           import(&py.Row, "shufflebox._rows", "Row") &&
           import(&py.cell, "shufflebox._rows", "cell");
}

static bool add_class(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    bool is_added = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return is_added;
}

PyMODINIT_FUNC PyInit__shufflebox(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_shufflebox", .m_size = -1, .m_methods = functions};
    reuse_small_blocks();
    PyObject *module = import_all() ? PyModule_Create(&definition) : NULL;
    if (module && add_class(module, &pairs_class) && add_class(module, &rows_class) && add_class(module, &table_class)) return module;
    Py_XDECREF(module);
    return NULL;
}
