// The class `Rows`: makes a table's rows from a batch of columns. The twin is in `shufflebox/_rows.py`.

#include "native.h"

// As in `wit/tables/tables.wit`.
typedef enum { BOOL, INT, FLOAT, DECIMAL, DATE, TIMESTAMP, TEXT, BYTES, ENCODED } Layout;

// The fields of one `Array`. They are borrowed from it.
typedef struct {
    PyObject *array, *name, *ends;
    int layout, scale;
    Reader validity, values;
} Column;

typedef struct {
    PyObject head;
    // A tuple of `Array`s, which keeps them alive.
    PyObject *arrays;
    Column *columns;
} Rows;

static void rows_free(PyObject *object) {
    Rows *self = (Rows *)object;
    Py_XDECREF(self->arrays);
    PyMem_Free(self->columns);
    free_instance(object);
}

static bool open_column(Column *column, PyObject *array) {
    PyObject *validity, *values;
    column->array = array;
    return PyArg_ParseTuple(array, "UiiSSO", &column->name, &column->layout, &column->scale, &validity, &values, &column->ends) &&
           reader_open(&column->validity, validity) && reader_open(&column->values, values);
}

static PyObject *rows_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *arrays;
    Rows *self = PyArg_ParseTuple(arguments, "O", &arrays) ? (Rows *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self) return NULL;
    bool is_open = (self->arrays = PySequence_Tuple(arrays));
    Py_ssize_t count = is_open ? Py_SIZE(self->arrays) : 0;
    is_open = is_open && ((self->columns = PyMem_Calloc((size_t)count, sizeof(Column))) || PyErr_NoMemory());
    for (Py_ssize_t i = 0; is_open && i < count; i++) is_open = open_column(&self->columns[i], PyTuple_GET_ITEM(self->arrays, i));
    if (is_open) return &self->head;
    Py_XDECREF(&self->head);
    return NULL;
}

// Copies a row's value out of a column whose values all have one size. False if the column is too short.
static bool fixed_value(const Column *column, size_t row, void *value, size_t size) {
    if (row >= column->values.end / size) return false;
    memcpy(value, column->values.data + row * size, size);
    return true;
}

// Narrows `values` to one row's bytes. False, with no exception, if `ends` does not fit them.
static bool variable_value(const Column *column, size_t row, Reader *values) {
    if (!is_exactly(column->ends, &PyList_Type) || row >= (size_t)Py_SIZE(column->ends)) return false;
    Py_ssize_t start = row ? PyLong_AsSsize_t(PyList_GET_ITEM(column->ends, (Py_ssize_t)row - 1)) : 0;
    Py_ssize_t end = start < 0 ? -1 : PyLong_AsSsize_t(PyList_GET_ITEM(column->ends, (Py_ssize_t)row));
    if (end < 0 || start > end || (size_t)end > values->end) {
        PyErr_Clear();
        return false;
    }
    values->at = (size_t)start;
    values->end = (size_t)end;
    return true;
}

// The decimal `number / 10^scale`, with exactly `scale` digits after its point.
static PyObject *scaled_decimal(int64_t number, int scale) {
    char text[sizeof "-0." + UINT8_MAX], *const end = text + sizeof text, *start = end;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    for (int digits = 0; rest || digits <= scale; digits++, rest /= 10) {
        if (digits == scale && scale) *--start = '.';
        *--start = (char)('0' + rest % 10);
    }
    if (number < 0) *--start = '-';
    return decimal_of(start, (size_t)(end - start));
}

static PyObject *cell(const Column *column, size_t row) {
    if (row / 8 < column->validity.end && !(column->validity.data[row / 8] >> row % 8 & 1)) return Py_NewRef(Py_None);
    Reader values = column->values;
    union {
        uint8_t truth;
        int32_t days;
        int64_t halves[2];
        double number;
    } it;
    switch ((Layout)column->layout) {
    case BOOL:
        if (fixed_value(column, row, &it, sizeof it.truth)) return PyBool_FromLong(it.truth);
        break;
    case INT:
        if (fixed_value(column, row, &it, sizeof *it.halves)) return PyLong_FromLongLong(it.halves[0]);
        break;
    case FLOAT:
        if (fixed_value(column, row, &it, sizeof it.number)) return PyFloat_FromDouble(it.number);
        break;
    case DECIMAL:
        if (fixed_value(column, row, &it, sizeof it.halves) && it.halves[1] == it.halves[0] >> 63) {
            return scaled_decimal(it.halves[0], (uint8_t)column->scale);
        }
        break;
    case DATE:
        if (fixed_value(column, row, &it, sizeof it.days)) return date_of(it.days);
        break;
    case TIMESTAMP:
        break;
    case TEXT:
    case BYTES:
        if (variable_value(column, row, &values)) {
            const char *content = (const char *)values.data + values.at;
            Py_ssize_t length = (Py_ssize_t)(values.end - values.at);
            return column->layout == TEXT ? PyUnicode_DecodeUTF8(content, length, NULL) : PyBytes_FromStringAndSize(content, length);
        }
        break;
    case ENCODED:
        if (variable_value(column, row, &values)) return read_value(&values, 0);
        break;
    }
    return PyObject_CallFunction(py.cell, "On", column->array, (Py_ssize_t)row);
}

static PyObject *rows_row(PyObject *object, PyObject *index) {
    Rows *self = (Rows *)object;
    Py_ssize_t at = PyLong_AsSsize_t(index);
    PyObject *row = at == -1 && PyErr_Occurred() ? NULL : PyObject_CallNoArgs(py.Row);
    for (Py_ssize_t i = 0; row && i < Py_SIZE(self->arrays); i++) {
        PyObject *value = cell(&self->columns[i], (size_t)at);
        if (!value || PyDict_SetItem(row, self->columns[i].name, value) < 0) Py_CLEAR(row);
        Py_XDECREF(value);
    }
    return row;
}

static PyMethodDef methods[] = {{"row", rows_row, METH_O, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_new, rows_new}, {Py_tp_dealloc, rows_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec rows_class = {.name = "_shufflebox.Rows", .basicsize = sizeof(Rows), .slots = slots};
