// Encoded pairs on their way to the host. `PairBuffer` in `../src/pair-buffer.ts` is the portable twin.

#include "native.h"

#define BATCH_BYTES (256 << 10)
#define BATCH_ITEMS 8192

enum { KEYS, ORDERS, VALUES, COLUMNS };

struct PairBuffer {
    Buffer data[COLUMNS], ends[COLUMNS], partitions;
    bool is_ordered, is_sortable;
    JSValue partition, on_full;
};

static JSClassID class_id;

PairBuffer *pair_buffer_of(JSValueConst object) {
    return JS_GetOpaque(object, class_id);
}

bool open_pair(JSValueConst pair, uint32_t count, JSValue *items) {
    JSValue *elements;
    uint32_t length;
    if (engine_elements(js, pair, &elements, &length) && length == count) {
        for (uint32_t index = 0; index < count; index++) items[index] = JS_DupValue(js, elements[index]);
        return true;
    }
    // The hook throws, or gives a plain copy of an unusual array.
    JSValue arguments[] = {pair, JS_NewUint32(js, count)};
    JSValue copy = JS_Call(js, hooks.check_shape, JS_UNDEFINED, COUNT(arguments), arguments);
    if (JS_IsException(copy)) return false;
    for (uint32_t index = 0; index < count; index++) items[index] = JS_GetPropertyUint32(js, copy, index);
    JS_FreeValue(js, copy);
    return true;
}

static bool choose_partition(PairBuffer *pairs, size_t key_start, size_t key_end) {
    // Decoding uses the scratch buffer, which may then move.
    JSValue bytes = new_bytes((Slice){scratch.data + key_start, key_end - key_start});
    JSValue key = decode_key(view_of(bytes));
    JSValue chosen = JS_IsException(key) ? key : JS_Call(js, pairs->partition, JS_UNDEFINED, 1, &key);
    uint32_t partition;
    bool ok = !JS_IsException(chosen) && !JS_ToUint32(js, &partition, chosen);
    if (ok) put_u32(&pairs->partitions, partition);
    JS_FreeValue(js, key);
    JS_FreeValue(js, bytes);
    return ok;
}

// Moves a pair from the scratch buffer to the columns. Column `i` has the bytes from `cuts[i]` to `cuts[i + 1]`.
// If the pair is not `ok`, it is only dropped.
static bool commit(PairBuffer *pairs, const size_t cuts[COLUMNS + 1], bool ok) {
    ok = ok && (JS_IsUndefined(pairs->partition) || choose_partition(pairs, cuts[KEYS], cuts[ORDERS]));
    scratch.length = cuts[KEYS];
    if (!ok) return false;
    size_t bytes = 0;
    for (int column = 0; column < COLUMNS; column++) {
        if (column == ORDERS && !pairs->is_ordered) continue;
        put(&pairs->data[column], (Slice){scratch.data + cuts[column], cuts[column + 1] - cuts[column]});
        put_u32(&pairs->ends[column], pairs->data[column].length);
        bytes += pairs->data[column].length;
    }
    if (bytes <= BATCH_BYTES && pairs->ends[KEYS].length / 4 <= BATCH_ITEMS) return true;
    return !JS_IsException(JS_Call(js, pairs->on_full, JS_UNDEFINED, 0, NULL));
}

static bool add_pair(void *state, JSValueConst pair) {
    PairBuffer *pairs = state;
    uint32_t count = pairs->is_ordered ? 3 : 2;
    JSValue items[3];
    if (!open_pair(pair, count, items)) return false;
    size_t cuts[COLUMNS + 1] = {scratch.length};
    bool ok = put_key(&scratch, items[0], pairs->is_sortable);
    cuts[ORDERS] = scratch.length;
    ok = ok && (!pairs->is_ordered || put_key(&scratch, items[1], pairs->is_sortable));
    cuts[VALUES] = scratch.length;
    ok = ok && put_value(&scratch, items[count - 1], 0);
    cuts[COLUMNS] = scratch.length;
    while (count--) JS_FreeValue(js, items[count]);
    return commit(pairs, cuts, ok);
}

bool add_keyed(PairBuffer *pairs, Slice key, JSValueConst value) {
    size_t start = scratch.length, key_end = start + key.length;
    put(&scratch, key);
    bool ok = put_value(&scratch, value, 0);
    return commit(pairs, (size_t[]){start, key_end, key_end, scratch.length}, ok);
}

NATIVE(add) {
    if (JS_IsUndefined(argv[0]) || JS_IsNull(argv[0])) return JS_UNDEFINED;
    return engine_for_each(js, argv[0], add_pair, pair_buffer_of(self)) ? JS_UNDEFINED : JS_EXCEPTION;
}

NATIVE(add_encoded) {
    size_t start = scratch.length;
    put(&scratch, view_of(argv[0]));
    size_t key_end = scratch.length;
    put(&scratch, view_of(argv[1]));
    bool ok = commit(pair_buffer_of(self), (size_t[]){start, key_end, key_end, scratch.length}, true);
    return ok ? JS_UNDEFINED : JS_EXCEPTION;
}

NATIVE(count) {
    return JS_NewUint32(js, pair_buffer_of(self)->ends[KEYS].length / 4);
}

static void keep_first(PairBuffer *pairs, size_t count) {
    for (int column = 0; column < COLUMNS; column++) {
        Buffer *ends = &pairs->ends[column];
        if (ends->length <= 4 * count) continue;
        ends->length = 4 * count;
        pairs->data[column].length = count ? ((uint32_t *)ends->data)[count - 1] : 0;
    }
    if (pairs->partitions.length > 4 * count) pairs->partitions.length = 4 * count;
}

NATIVE(truncate_to) {
    uint32_t kept;
    if (JS_ToUint32(js, &kept, argv[0])) return JS_EXCEPTION;
    keep_first(pair_buffer_of(self), kept);
    return JS_UNDEFINED;
}

NATIVE(take) {
    PairBuffer *pairs = pair_buffer_of(self);
    JSValue batch[COLUMNS + 1];
    for (int column = 0; column < COLUMNS; column++) {
        batch[column] = new_column(bytes_from(&pairs->data[column], 0), bytes_from(&pairs->ends[column], 0));
    }
    batch[COLUMNS] = new_array(JS_TYPED_ARRAY_UINT32, bytes_from(&pairs->partitions, 0));
    keep_first(pairs, 0);
    return JS_NewArrayFrom(js, COUNT(batch), batch);
}

NATIVE(new_pair_buffer) {
    PairBuffer *pairs = calloc(1, sizeof *pairs);
    pairs->is_ordered = JS_ToBool(js, JS_GetPropertyStr(js, argv[0], "isOrdered"));
    pairs->is_sortable = JS_ToBool(js, JS_GetPropertyStr(js, argv[0], "isSortable"));
    pairs->partition = JS_GetPropertyStr(js, argv[0], "partition");
    pairs->on_full = JS_GetPropertyStr(js, argv[0], "onFull");
    JSValue object = JS_NewObjectClass(js, class_id);
    JS_SetOpaque(object, pairs);
    return object;
}

void define_pairs(JSValueConst native) {
    static const JSCFunctionListEntry methods[] = {
        JS_CFUNC_DEF("add", 1, add),     JS_CFUNC_DEF("addEncoded", 2, add_encoded),
        JS_CFUNC_DEF("count", 0, count), JS_CFUNC_DEF("truncate", 1, truncate_to),
        JS_CFUNC_DEF("take", 0, take),
    };
    class_id = define_class("PairBuffer", methods, COUNT(methods));
    JS_SetPropertyStr(js, native, "newPairBuffer", JS_NewCFunction(js, new_pair_buffer, "newPairBuffer", 1));
}
