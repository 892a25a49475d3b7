// The class `Pairs`: an iterator over what a mapper's or a reducer's calls yield. The twin is in `shufflebox/_pairs.py`.

#include "native.h"

typedef struct {
    PyObject head;
    // An iterator over generators, one for each call.
    PyObject *calls;
    // The generator that is being read, or NULL.
    PyObject *generator;
    // An iterator over the remaining pairs of a yielded item that was not a plain tuple (such as `Each`), or NULL.
    PyObject *pending;
    Py_ssize_t width;
} Pairs;

static PyObject *pairs_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *calls;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "On", &calls, &width) || !(calls = PyObject_GetIter(calls))) return NULL;
    Pairs *self = (Pairs *)PyType_GenericAlloc(type, 0);
    if (!self) {
        Py_XDECREF(calls);
        return NULL;
    }
    self->calls = calls;
    self->width = width;
    return &self->head;
}

static void pairs_free(PyObject *object) {
    Pairs *self = (Pairs *)object;
    Py_XDECREF(self->calls);
    Py_XDECREF(self->generator);
    Py_XDECREF(self->pending);
    free_instance(object);
}

static bool check_returned(PyObject *value) {
    PyObject *outcome = value == Py_None ? Py_NewRef(value) : PyObject_Vectorcall(py.check_returned, &value, 1, NULL);
    Py_XDECREF(outcome);
    return outcome;
}

static PyObject *pairs_next(PyObject *object) {
    Pairs *self = (Pairs *)object;
    for (;;) {
        PyObject *item;
        if (self->pending) {
            if ((item = PyIter_Next(self->pending)) || PyErr_Occurred()) return item;
            Py_CLEAR(self->pending);
        }
        if (!self->generator && !(self->generator = PyIter_Next(self->calls))) return NULL;
        PySendResult outcome = PyIter_Send(self->generator, Py_None, &item);
        if (outcome == PYGEN_ERROR) return NULL;
        bool goes_on;
        if (outcome == PYGEN_RETURN) {
            goes_on = check_returned(item);
            if (goes_on) Py_CLEAR(self->generator);
        } else if (is_exactly(item, &PyTuple_Type) && Py_SIZE(item) == self->width && !is_exactly(PyTuple_GET_ITEM(item, 0), py.Each)) {
            return item;
        } else {
            goes_on = (self->pending = PyObject_CallFunction(py.regular_pairs, "On", item, self->width));
        }
        Py_XDECREF(item);
        if (!goes_on) return NULL;
    }
}

static PyObject *pairs_current(PyObject *object, PyObject *unused) {
    (void)unused;
    PyObject *generator = ((Pairs *)object)->generator;
    return Py_NewRef(generator ? generator : Py_None);
}

static PyMethodDef methods[] = {{"current", pairs_current, METH_NOARGS, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, pairs_new},       {Py_tp_dealloc, pairs_free}, {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, pairs_next}, {Py_tp_methods, methods},    {0},
};

PyType_Spec pairs_class = {.name = "_shufflebox.Pairs", .basicsize = sizeof(Pairs), .slots = slots};
