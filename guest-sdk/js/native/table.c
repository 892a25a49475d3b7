// The combining table: a hash table from encoded keys to JavaScript values. `../src/table.ts` is the portable twin.
//
// `slots` is open-addressed, and points into `entries`, where the entries lie end to end in the order of arrival:
//
//     | value (8) | key's length (4) | key | padding to 8 |

#include "native.h"

#define FIRST_SLOTS 1024

typedef struct {
    JSValue value;
    uint32_t key_length;
    uint8_t key[];
} Entry;

typedef struct {
    uint32_t hash;
    // The entry's offset plus one. 0 in a free slot.
    uint32_t place;
} Slot;

typedef struct {
    Slot *slots;
    // A power of two, and at least twice `size`.
    size_t slot_count, size;
    Buffer entries;
    // The heap's smallest size since the table was last empty. Growth above it is counted as the size of the values.
    size_t heap_floor;
    double merged, budget;
    JSValue combine, on_full;
} Table;

static JSClassID class_id;

static size_t entry_bytes(size_t key_length) {
    return (offsetof(Entry, key) + key_length + 7) & ~7u;
}

static uint32_t hash_of(Slice key) {
    uint64_t hash = key.length;
    size_t at = 0;
    for (uint64_t word; at + 8 <= key.length; at += 8) {
        memcpy(&word, key.data + at, 8);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    uint64_t rest = 0;
    for (; at < key.length; at++) rest = rest << 8 | key.data[at];
    hash = (hash ^ rest) * 0x9e3779b97f4a7c15;
    return (uint32_t)(((hash ^ hash >> 32) * 0x9e3779b97f4a7c15) >> 32);
}

static Entry *entry_in(const Table *table, const Slot *slot) {
    return (Entry *)(table->entries.data + slot->place - 1);
}

// The slot that has the key, or else the free one where it belongs.
static Slot *find(const Table *table, Slice key, uint32_t hash) {
    for (size_t index = hash;; index++) {
        Slot *slot = &table->slots[index & (table->slot_count - 1)];
        if (!slot->place) return slot;
        if (slot->hash != hash) continue;
        Entry *entry = entry_in(table, slot);
        if (entry->key_length == key.length && !memcmp(entry->key, key.data, key.length)) return slot;
    }
}

static void double_slots(Table *table) {
    size_t count = 2 * table->slot_count;
    Slot *slots = calloc(count, sizeof *slots);
    for (Slot *old = table->slots; old < table->slots + table->slot_count; old++) {
        if (!old->place) continue;
        size_t index = old->hash & (count - 1);
        while (slots[index].place) index = (index + 1) & (count - 1);
        slots[index] = *old;
    }
    free(table->slots);
    table->slots = slots;
    table->slot_count = count;
}

// `insert` and `merge` both take ownership of `value`.

static void insert(Table *table, Slot *slot, Slice key, uint32_t hash, JSValue value) {
    *slot = (Slot){hash, table->entries.length + 1};
    Entry *entry = (Entry *)extend(&table->entries, entry_bytes(key.length));
    entry->value = value;
    entry->key_length = key.length;
    memcpy(entry->key, key.data, key.length);
    if (2 * ++table->size > table->slot_count) double_slots(table);
}

static bool merge(Table *table, Entry *entry, JSValue value) {
    JSValue arguments[] = {entry->value, value};
    JSValue merged = JS_Call(js, table->combine, JS_UNDEFINED, COUNT(arguments), arguments);
    JS_FreeValue(js, value);
    if (JS_IsException(merged)) return false;
    JS_FreeValue(js, entry->value);
    entry->value = merged;
    table->merged++;
    return true;
}

// A copy, so that the combiner may change it, and sees the same types as it does after the shuffle.
static JSValue copy_of(JSValueConst value) {
    if (JS_IsNumber(value)) return value;
    // Decoding may run JavaScript, but none that encodes, so nothing moves this buffer meanwhile.
    size_t start = scratch.length;
    JSValue copy = put_value(&scratch, value, 0) ? decode_value(bytes_from(&scratch, start)) : JS_EXCEPTION;
    scratch.length = start;
    return copy;
}

static bool is_full(Table *table, bool is_first) {
    size_t heap = engine_heap_bytes(js);
    if (is_first || heap < table->heap_floor) table->heap_floor = heap;
    return table->entries.length + 2 * table->size * sizeof(Slot) + (heap - table->heap_floor) > table->budget;
}

static bool add_pair(void *state, JSValueConst pair) {
    Table *table = state;
    JSValue items[2];
    if (!open_pair(pair, 2, items)) return false;
    size_t start = scratch.length;
    JSValue value = put_key(&scratch, items[0], true) ? copy_of(items[1]) : JS_EXCEPTION;
    JS_FreeValue(js, items[0]);
    JS_FreeValue(js, items[1]);
    Slice key = bytes_from(&scratch, start);
    scratch.length = start;
    if (JS_IsException(value)) return false;

    bool is_first = !table->size;
    uint32_t hash = hash_of(key);
    Slot *slot = find(table, key, hash);
    if (!slot->place) insert(table, slot, key, hash, value);
    else if (!merge(table, entry_in(table, slot), value)) return false;
    return !is_full(table, is_first) || !JS_IsException(JS_Call(js, table->on_full, JS_UNDEFINED, 0, NULL));
}

NATIVE(add) {
    if (JS_IsUndefined(argv[0]) || JS_IsNull(argv[0])) return JS_UNDEFINED;
    return engine_for_each(js, argv[0], add_pair, JS_GetOpaque(self, class_id)) ? JS_UNDEFINED : JS_EXCEPTION;
}

NATIVE(drain) {
    Table *table = JS_GetOpaque(self, class_id);
    bool ok = true;
    for (size_t at = 0; at < table->entries.length;) {
        Entry *entry = (Entry *)(table->entries.data + at);
        ok = ok && add_keyed(pair_buffer_of(argv[0]), (Slice){entry->key, entry->key_length}, entry->value);
        JS_FreeValue(js, entry->value);
        at += entry_bytes(entry->key_length);
    }
    JSValue counts[] = {JS_NewUint32(js, table->size), JS_NewNumber(js, table->merged)};
    memset(table->slots, 0, table->slot_count * sizeof(Slot));
    table->entries.length = table->size = 0;
    table->merged = 0;
    return ok ? JS_NewArrayFrom(js, COUNT(counts), counts) : JS_EXCEPTION;
}

NATIVE(new_table) {
    Table *table = calloc(1, sizeof *table);
    table->slots = calloc(table->slot_count = FIRST_SLOTS, sizeof(Slot));
    table->combine = JS_DupValue(js, argv[0]);
    JS_ToFloat64(js, &table->budget, argv[1]);
    table->on_full = JS_DupValue(js, argv[2]);
    JSValue object = JS_NewObjectClass(js, class_id);
    JS_SetOpaque(object, table);
    return object;
}

void define_table(JSValueConst native) {
    static const JSCFunctionListEntry methods[] = {JS_CFUNC_DEF("add", 1, add), JS_CFUNC_DEF("drain", 1, drain)};
    class_id = define_class("Table", methods, COUNT(methods));
    JS_SetPropertyStr(js, native, "newTable", JS_NewCFunction(js, new_table, "newTable", 3));
}
