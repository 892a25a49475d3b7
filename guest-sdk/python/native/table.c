// The class `Table`: a hash table from encoded keys to their combined values. The twin is in `shufflebox/_table.py`.
//
// It uses linear probing, and an entry holds a short key and a sum of integers itself. So counting a word touches one
// cache line, and makes no object. Such pairs wait in a short queue, so that their cache lines are fetched together.

#include "native.h"

enum { INLINE_KEY_BYTES = 12, FIRST_CAPACITY = 256, QUEUE_LENGTH = 32 };
// The budget charged for each entry. While the table doubles, there are up to four slots for each entry.
enum { ENTRY_BYTES = 128 };

// One slot of the table.
typedef struct {
    uint32_t hash;
    // The key's length plus one. It is 0 in an empty slot.
    uint32_t size;
    // The key, padded with zeros, if it fits. Otherwise its offset in `long_keys`, as a `size_t`.
    uint8_t key[INLINE_KEY_BYTES];
    // NULL if the value is the integer `sum`.
    PyObject *value;
    int64_t sum;
} Entry;

// An encoded key and its hash. A short one is padded with zeros to `INLINE_KEY_BYTES`.
typedef struct {
    const uint8_t *data;
    uint32_t length, hash;
} Key;

// A short key and an integer to add to its sum.
typedef struct {
    uint8_t bytes[INLINE_KEY_BYTES];
    Key key;
    int32_t number;
} Addend;

// The pairs that wait to be added.
typedef struct {
    Addend addends[QUEUE_LENGTH];
    size_t length;
} Queue;

typedef struct {
    PyObject head;
    PyObject *combine;
    Entry *slots;
    // `capacity` is a power of two, or 0. `drained` is the number of slots that `drain` has passed.
    size_t capacity, count, drained;
    uint64_t inputs;
    int64_t budget, bytes_left;
    Buffer long_keys;
    // Whether the combiner is `add`, and all values are small integers. Only then are pairs queued: adding one cannot
    // fail, so no error is blamed on a later record.
    bool only_counts;
} Table;

static const uint8_t *key_of(const Table *self, const Entry *entry) {
    if (entry->size - 1 <= INLINE_KEY_BYTES) return entry->key;
    size_t offset;
    memcpy(&offset, entry->key, sizeof offset);
    return self->long_keys.data + offset;
}

// The key must be followed by at least 8 zeros.
static inline uint32_t hash_of(const Buffer *key) {
    uint64_t hash = key->length, word;
    for (size_t at = 0; at < key->length; at += sizeof word) {
        memcpy(&word, key->data + at, sizeof word);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    return (uint32_t)(hash * 0x9e3779b97f4a7c15 >> 32);
}

static bool grow(Table *self) {
    size_t capacity = self->capacity ? 2 * self->capacity : FIRST_CAPACITY;
    Entry *slots = PyMem_Calloc(capacity, sizeof(Entry));
    if (!slots) return PyErr_NoMemory();
    for (size_t old = 0; old < self->capacity; old++) {
        if (!self->slots[old].size) continue;
        size_t at = self->slots[old].hash & (capacity - 1);
        while (slots[at].size) at = (at + 1) & (capacity - 1);
        slots[at] = self->slots[old];
    }
    PyMem_Free(self->slots);
    self->slots = slots;
    self->capacity = capacity;
    return true;
}

// Compares by words, because `memcmp` would be a call into another module.
static bool are_inline_keys_equal(const uint8_t *one, const uint8_t *other) {
    uint32_t difference = 0, words[2];
    for (size_t at = 0; at < INLINE_KEY_BYTES; at += sizeof *words) {
        memcpy(&words[0], one + at, sizeof *words);
        memcpy(&words[1], other + at, sizeof *words);
        difference |= words[0] ^ words[1];
    }
    return !difference;
}

// The key's entry. A new one has the sum 0.
static inline Entry *find_or_insert(Table *self, const Key *key, bool *is_new) {
    if (self->count >= self->capacity / 4 * 3 && !grow(self)) return NULL;
    uint32_t hash = key->hash, size = key->length + 1;
    bool is_inline = key->length <= INLINE_KEY_BYTES;
    Entry *entry;
    for (size_t at = hash; (entry = &self->slots[at & (self->capacity - 1)])->size; at++) {
        if (entry->hash != hash || entry->size != size) continue;
        if (is_inline ? are_inline_keys_equal(entry->key, key->data) : !memcmp(key_of(self, entry), key->data, key->length)) {
            *is_new = false;
            return entry;
        }
    }
    size_t offset = self->long_keys.length;
    if (!is_inline && !put_bytes(&self->long_keys, key->data, key->length)) return NULL;
    *entry = (Entry){.hash = hash, .size = size};
    if (is_inline) memcpy(entry->key, key->data, INLINE_KEY_BYTES);
    else memcpy(entry->key, &offset, sizeof offset);
    self->count++;
    // While the long keys' buffer doubles, it takes three times their size.
    self->bytes_left -= ENTRY_BYTES + (is_inline ? 0 : 3 * (int64_t)key->length);
    *is_new = true;
    return entry;
}

static bool is_number(PyObject *value) {
    return is_exactly(value, &PyLong_Type) || is_exactly(value, &PyFloat_Type) || is_exactly(value, py.Decimal);
}

// Returns the value as the combiner would get it after a shuffle: a decoded copy, unless it is a number or a tuple of
// numbers. Also charges the budget for the memory that the value may add to an entry.
static PyObject *own(Table *self, PyObject *value) {
    if (is_number(value)) return Py_NewRef(value);
    if (is_exactly(value, &PyTuple_Type)) {
        Py_ssize_t numbers = 0;
        while (numbers < Py_SIZE(value) && is_number(PyTuple_GET_ITEM(value, numbers))) numbers++;
        if (numbers == Py_SIZE(value)) {
            self->bytes_left -= 64 * (int64_t)numbers;
            return Py_NewRef(value);
        }
    }
    Buffer encoded;
    buffer_open(&encoded);
    PyObject *bytes = put_value(&encoded, value, 0) ? buffer_to_bytes(&encoded) : NULL;
    self->bytes_left -= 16 * (int64_t)encoded.length;
    buffer_close(&encoded);
    Reader reader;
    PyObject *copy = bytes && reader_open(&reader, bytes) ? read_value(&reader, 0) : NULL;
    Py_XDECREF(bytes);
    return copy;
}

// Merges a value into an entry by calling the combiner.
static bool merge(Table *self, Entry *entry, PyObject *value) {
    PyObject *both[] = {entry->value ? Py_NewRef(entry->value) : PyLong_FromLongLong(entry->sum), value};
    PyObject *merged = both[0] ? PyObject_Vectorcall(self->combine, both, 2, NULL) : NULL;
    Py_XDECREF(both[0]);
    if (!merged) return false;
    Py_XDECREF(entry->value);
    entry->value = merged;
    return true;
}

// Adds the queue's pairs to their sums, which fewer than 2^32 numbers of 32 bits cannot overflow.
static bool flush(Table *self, Queue *queue) {
    size_t length = queue->length;
    queue->length = 0;
    // WebAssembly has no prefetch, but loads that do not depend on each other overlap.
    for (size_t i = 0; i < length && self->slots; i++) {
        (void)*(volatile uint32_t *)&self->slots[queue->addends[i].key.hash & (self->capacity - 1)].size;
    }
    for (size_t i = 0; i < length; i++) {
        bool is_new;
        Entry *entry = find_or_insert(self, &queue->addends[i].key, &is_new);
        if (!entry) return false;
        entry->sum += queue->addends[i].number;
    }
    return true;
}

static bool enqueue(Table *self, Queue *queue, const Key *key, int32_t number) {
    Addend *addend = &queue->addends[queue->length++];
    memcpy(addend->bytes, key->data, INLINE_KEY_BYTES);
    addend->key = (Key){addend->bytes, key->length, key->hash};
    addend->number = number;
    return queue->length < QUEUE_LENGTH || flush(self, queue);
}

// The value of an `int`, unless that takes more than 64 bits.
static inline int64_t integer_of(PyObject *value, int *overflows) {
#if PY_VERSION_HEX >= 0x030c0000
    if (PyUnstable_Long_IsCompact((PyLongObject *)value)) return PyUnstable_Long_CompactValue((PyLongObject *)value);
#endif
    return PyLong_AsLongLongAndOverflow(value, overflows);
}

static bool add_pair(Table *self, Queue *queue, Buffer *encoded, PyObject *pair) {
    if (!is_exactly(pair, &PyTuple_Type) || Py_SIZE(pair) != 2) return PyErr_Format(PyExc_TypeError, "expected a pair");
    PyObject *given = PyTuple_GET_ITEM(pair, 1);
    encoded->length = 0;
    if (!put_key(encoded, PyTuple_GET_ITEM(pair, 0)) || !buffer_reserve(encoded, INLINE_KEY_BYTES)) return false;
    memset(encoded->data + encoded->length, 0, INLINE_KEY_BYTES);
    Key key = {encoded->data, (uint32_t)encoded->length, hash_of(encoded)};
    self->inputs++;

    int is_object = self->combine != py.add || !is_exactly(given, &PyLong_Type);
    int64_t number = is_object ? 0 : integer_of(given, &is_object), sum;
    self->only_counts &= !is_object && number == (int32_t)number && self->inputs < UINT32_MAX;
    if (self->only_counts && key.length <= INLINE_KEY_BYTES) return enqueue(self, queue, &key, (int32_t)number);
    if (!self->only_counts && queue->length && !flush(self, queue)) return false;

    PyObject *value = is_object ? own(self, given) : given;
    bool is_new, is_added = true;
    Entry *entry = value ? find_or_insert(self, &key, &is_new) : NULL;
    if (!entry) {
        is_added = false;
    } else if (!is_object && !entry->value && !__builtin_add_overflow(entry->sum, number, &sum)) {
        entry->sum = sum;
    } else if (is_new) {
        entry->value = Py_NewRef(value);
        self->bytes_left -= 64;
    } else {
        is_added = merge(self, entry, value);
    }
    if (is_object) Py_XDECREF(value);
    return is_added;
}

static PyObject *table_add(PyObject *object, PyObject *pairs) {
    Table *self = (Table *)object;
    Buffer key;
    buffer_open(&key);
    Queue queue;
    queue.length = 0;
    bool is_added = true;
    for (PyObject *pair; is_added && self->bytes_left > 0 && (pair = PyIter_Next(pairs));) {
        is_added = add_pair(self, &queue, &key, pair);
        Py_XDECREF(pair);
        // Near the end of the budget, flush after every pair, so that the loop stops at the pair that fills the table.
        if (is_added && self->bytes_left <= QUEUE_LENGTH * ENTRY_BYTES) is_added = flush(self, &queue);
    }
    buffer_close(&key);
    flush(self, &queue);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(self->bytes_left <= 0);
}

static void empty(Table *self) {
    for (size_t at = self->drained; at < self->capacity; at++) Py_XDECREF(self->slots[at].value);
    PyMem_Free(self->slots);
    self->slots = NULL;
    self->capacity = self->count = self->drained = self->inputs = 0;
    self->bytes_left = self->budget;
    self->only_counts = true;
    buffer_close(&self->long_keys);
    buffer_open(&self->long_keys);
}

// Moves an entry's key and value to the lists, encoded, and adds their size to `bytes`.
static bool take(Table *self, Entry *entry, PyObject *keys, PyObject *values, size_t *bytes) {
    PyObject *value = entry->value ? entry->value : PyLong_FromLongLong(entry->sum);
    entry->value = NULL;
    Buffer encoded;
    buffer_open(&encoded);
    bool is_taken = value && put_value(&encoded, value, 0) && append_result(values, buffer_to_bytes(&encoded)) &&
                    append_result(keys, PyBytes_FromStringAndSize((const char *)key_of(self, entry), (Py_ssize_t)entry->size - 1));
    *bytes += sizeof(Entry) + entry->size + encoded.length;
    buffer_close(&encoded);
    Py_XDECREF(value);
    return is_taken;
}

static PyObject *table_drain(PyObject *object, PyObject *limit) {
    Table *self = (Table *)object;
    Py_ssize_t most_bytes = PyLong_AsSsize_t(limit);
    PyObject *keys = PyErr_Occurred() ? NULL : PyList_New(0), *values = keys ? PyList_New(0) : NULL;
    bool is_taken = values;
    for (size_t bytes = 0; is_taken && self->drained < self->capacity && bytes < (size_t)most_bytes;) {
        Entry *entry = &self->slots[self->drained++];
        if (entry->size) is_taken = take(self, entry, keys, values, &bytes);
    }
    if (self->drained == self->capacity) empty(self);
    PyObject *batch = is_taken ? Py_BuildValue("OO", keys, values) : NULL;
    Py_XDECREF(keys);
    Py_XDECREF(values);
    return batch;
}

static PyObject *table_counts(PyObject *object, PyObject *unused) {
    (void)unused;
    Table *self = (Table *)object;
    return Py_BuildValue("Kn", (unsigned long long)self->inputs, (Py_ssize_t)self->count);
}

static PyObject *table_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *combine;
    long long budget;
    Table *self = PyArg_ParseTuple(arguments, "OL", &combine, &budget) ? (Table *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self) return NULL;
    self->combine = Py_NewRef(combine);
    self->budget = self->bytes_left = budget;
    self->only_counts = true;
    buffer_open(&self->long_keys);
    return &self->head;
}

static void table_free(PyObject *object) {
    Table *self = (Table *)object;
    empty(self);
    Py_XDECREF(self->combine);
    free_instance(object);
}

static PyMethodDef methods[] = {
    {"add", table_add, METH_O, NULL},
    {"drain", table_drain, METH_O, NULL},
    {"counts", table_counts, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_new, table_new}, {Py_tp_dealloc, table_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec table_class = {.name = "_shufflebox.Table", .basicsize = sizeof(Table), .slots = slots};
