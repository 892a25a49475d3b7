// Dates and decimals. Making one is slow, and a table's columns repeat a few of them, so the recent ones are kept.

#include "native.h"

enum { CACHE_BITS = 12, ORDINAL_OF_1970 = 719163 };

PyObject *date_of(int32_t days) {
    static struct {
        int32_t days;
        PyObject *date;
    } cache[1 << CACHE_BITS];
    size_t slot = (uint32_t)days % (1 << CACHE_BITS);
    if (!cache[slot].date || cache[slot].days != days) {
        PyObject *date = PyObject_CallFunction(py.from_days, "i", days);
        if (!date) return NULL;
        Py_XDECREF(cache[slot].date);
        cache[slot].date = date;
        cache[slot].days = days;
    }
    return Py_NewRef(cache[slot].date);
}

bool days_of(PyObject *date, int64_t *days) {
    PyObject *ordinal = PyObject_Vectorcall(py.toordinal, &date, 1, NULL);
    if (!ordinal) return false;
    *days = PyLong_AsSsize_t(ordinal) - ORDINAL_OF_1970;
    Py_XDECREF(ordinal);
    return true;
}

static PyObject *parse_decimal(const char *text, size_t length) {
    PyObject *string = PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, NULL);
    PyObject *decimal = string ? PyObject_Vectorcall(py.Decimal, &string, 1, NULL) : NULL;
    Py_XDECREF(string);
    return decimal;
}

PyObject *decimal_of(const char *text, size_t length) {
    static struct {
        uint64_t key;
        PyObject *decimal;
    } cache[1 << CACHE_BITS];
    if (length >= sizeof(uint64_t)) return parse_decimal(text, length);
    // The length and the text, in one number.
    uint64_t key = length;
    for (size_t i = 0; i < length; i++) key = key << 8 | (uint8_t)text[i];
    size_t slot = (size_t)(key * 0x9e3779b97f4a7c15 >> (64 - CACHE_BITS));
    if (!cache[slot].decimal || cache[slot].key != key) {
        PyObject *decimal = parse_decimal(text, length);
        if (!decimal) return NULL;
        Py_XDECREF(cache[slot].decimal);
        cache[slot].decimal = decimal;
        cache[slot].key = key;
    }
    return Py_NewRef(cache[slot].decimal);
}
