// The host's functions, as `Host` in `../src/host.ts` has them. Only the SDK calls these, with the right types.

#include "host.h"

typedef struct {
    bool is_some;
    struct {
        bool is_some;
        List bytes;
    } source;
    Column keys, values;
    List offsets;
} OptionalRecords;

typedef struct {
    bool is_some;
    Groups groups;
} OptionalGroups;

typedef struct {
    bool is_some;
    uint64_t size;
} OptionalSize;

// Arguments are passed flat: a list as its address and its length.
#define LIST const void *, size_t
#define COLUMN LIST, LIST
#define FLAT(slice) (slice).data, (slice).length
#define FLAT_COLUMN(column) FLAT((column).data), (column).ends.data, (column).ends.length / 4

IMPORT("job/host", "read-records") void host_read_records(OptionalRecords *);
IMPORT("job/host", "read-groups") void host_read_groups(OptionalGroups *);
IMPORT("job/host", "emit") void host_emit(COLUMN, COLUMN, COLUMN, LIST);
IMPORT("job/host", "emit-to") void host_emit_to(LIST, COLUMN, COLUMN, COLUMN);
IMPORT("job/host", "combined") void host_combined(uint64_t, uint64_t);
IMPORT("job/host", "count") void host_count(LIST, int64_t);
IMPORT("job/host", "side-file-size") void host_side_file_size(LIST, OptionalSize *);
IMPORT("job/host", "read-side-file") void host_read_side_file(LIST, uint64_t, uint32_t, List *);
IMPORT("job/host", "open-side-records") uint32_t host_open_side_records(LIST, LIST);
IMPORT("job/host", "read-side-records") void host_read_side_records(uint32_t, OptionalRecords *);
IMPORT("job/host", "skip") void host_skip(bool, uint32_t, const char *, size_t, const char *, size_t);
IMPORT("task/info", "index") uint32_t host_index(void);
IMPORT("graphs/planning", "sizes") void host_sizes(List *);
IMPORT("graphs/spill", "write-block") void host_write_block(LIST);
IMPORT("graphs/spill", "read-block") void host_read_block(uint32_t, List *);
IMPORT("graphs/spill", "clear-blocks") void host_clear_blocks(void);
IMPORT("runtime/interpreter", "set-stack") void host_set_stack(LIST);

static JSValue adopt(JSTypedArrayEnum type, List list, size_t item_bytes) {
    JSValue array = new_array(type, (Slice){list.items, list.count * item_bytes});
    if (list.count) free(list.items);
    return array;
}

JSValue adopt_bytes(List bytes) {
    return adopt(JS_TYPED_ARRAY_UINT8, bytes, 1);
}

static JSValue adopt_column(Column column) {
    JSValue object = JS_NewObject(js);
    JS_SetProperty(js, object, names.data, adopt_bytes(column.data));
    JS_SetProperty(js, object, names.ends, adopt(JS_TYPED_ARRAY_UINT32, column.ends, 4));
    return object;
}

static JSValue adopt_records(const OptionalRecords *records) {
    if (!records->is_some) return JS_UNDEFINED;
    JSValue object = JS_NewObject(js);
    if (records->source.is_some) JS_SetPropertyStr(js, object, "source", adopt_bytes(records->source.bytes));
    JS_SetPropertyStr(js, object, "keys", adopt_column(records->keys));
    JS_SetPropertyStr(js, object, "values", adopt_column(records->values));
    JS_SetPropertyStr(js, object, "offsets", adopt(JS_TYPED_ARRAY_BIG_UINT64, records->offsets, 8));
    return object;
}

JSValue adopt_groups(const Groups *groups) {
    JSValue object = JS_NewObject(js);
    JS_SetPropertyStr(js, object, "keys", adopt_column(groups->keys));
    JS_SetPropertyStr(js, object, "ends", adopt(JS_TYPED_ARRAY_UINT32, groups->ends, 4));
    JS_SetPropertyStr(js, object, "orders", adopt_column(groups->orders));
    JS_SetPropertyStr(js, object, "values", adopt_column(groups->values));
    JS_SetPropertyStr(js, object, "unfinished", JS_NewBool(js, groups->unfinished));
    return object;
}

// The two arrays of a column that JavaScript holds.
typedef struct {
    Slice data, ends;
} ColumnView;

static ColumnView column_of(JSValueConst column) {
    ColumnView view;
    open_column(column, &view.data, &view.ends);
    return view;
}

static void free_text(Slice *text) {
    JS_FreeCString(js, (const char *)text->data);
}

// Declares the slice `name`, which holds a string's UTF-8 and is freed when it goes out of scope.
#define TEXT(name, string)                                                    \
    [[gnu::cleanup(free_text)]] Slice name = {0};                             \
    name.data = (const uint8_t *)JS_ToCStringLen(js, &name.length, (string)); \
    if (!name.data) return JS_EXCEPTION

// A number or a bigint, modulo 2^64.
static uint64_t integer_of(JSValueConst number) {
    int64_t integer = 0;
    JS_ToInt64Ext(js, &integer, number);
    return (uint64_t)integer;
}

NATIVE(read_records) {
    OptionalRecords records;
    host_read_records(&records);
    return adopt_records(&records);
}

NATIVE(read_groups) {
    OptionalGroups next;
    host_read_groups(&next);
    return next.is_some ? adopt_groups(&next.groups) : JS_UNDEFINED;
}

NATIVE(emit) {
    ColumnView keys = column_of(argv[0]), orders = column_of(argv[1]), values = column_of(argv[2]);
    Slice partitions = view_of(argv[3]);
    host_emit(FLAT_COLUMN(keys), FLAT_COLUMN(orders), FLAT_COLUMN(values), partitions.data, partitions.length / 4);
    return JS_UNDEFINED;
}

NATIVE(emit_to) {
    TEXT(output, argv[0]);
    ColumnView folders = column_of(argv[1]), keys = column_of(argv[2]), values = column_of(argv[3]);
    host_emit_to(FLAT(output), FLAT_COLUMN(folders), FLAT_COLUMN(keys), FLAT_COLUMN(values));
    return JS_UNDEFINED;
}

NATIVE(combined) {
    host_combined(integer_of(argv[0]), integer_of(argv[1]));
    return JS_UNDEFINED;
}

NATIVE(count) {
    TEXT(name, argv[0]);
    host_count(FLAT(name), (int64_t)integer_of(argv[1]));
    return JS_UNDEFINED;
}

NATIVE(side_file_size) {
    TEXT(name, argv[0]);
    OptionalSize file;
    host_side_file_size(FLAT(name), &file);
    return file.is_some ? JS_NewBigUint64(js, file.size) : JS_UNDEFINED;
}

NATIVE(read_side_file) {
    TEXT(name, argv[0]);
    List bytes;
    host_read_side_file(FLAT(name), integer_of(argv[1]), (uint32_t)integer_of(argv[2]), &bytes);
    return adopt_bytes(bytes);
}

NATIVE(open_side_records) {
    TEXT(name, argv[0]);
    Slice description = view_of(argv[1]);
    return JS_NewUint32(js, host_open_side_records(FLAT(name), FLAT(description)));
}

NATIVE(read_side_records) {
    OptionalRecords records;
    host_read_side_records((uint32_t)integer_of(argv[0]), &records);
    return adopt_records(&records);
}

// Borrows a field of an object. The object keeps the field alive.
static JSValueConst field_of(JSValueConst object, const char *name) {
    JSValue field = JS_GetPropertyStr(js, object, name);
    JS_FreeValue(js, field);
    return field;
}

static JSValue report(JSValueConst problem, typeof(host_fail) *to) {
    TEXT(message, field_of(problem, "message"));
    TEXT(stack, field_of(problem, "stack"));
    JSValueConst item = field_of(problem, "item");
    to(JS_IsNumber(item), (uint32_t)integer_of(item), (const char *)FLAT(message), (const char *)FLAT(stack));
    return JS_UNDEFINED;
}

NATIVE(skip) {
    return report(argv[0], host_skip);
}

NATIVE(fail) {
    return report(argv[0], host_fail);
}

NATIVE(task_index) {
    return JS_NewUint32(js, host_index());
}

NATIVE(sizes) {
    List bytes;
    host_sizes(&bytes);
    return adopt_bytes(bytes);
}

NATIVE(write_block) {
    Slice block = view_of(argv[0]);
    host_write_block(FLAT(block));
    return JS_UNDEFINED;
}

NATIVE(read_block) {
    List block;
    host_read_block((uint32_t)integer_of(argv[0]), &block);
    return adopt_bytes(block);
}

NATIVE(clear_blocks) {
    host_clear_blocks();
    return JS_UNDEFINED;
}

NATIVE(set_stack) {
    TEXT(stack, argv[0]);
    host_set_stack(FLAT(stack));
    return JS_UNDEFINED;
}

void define_host(JSValueConst native) {
    static const JSCFunctionListEntry functions[] = {
        JS_CFUNC_DEF("readRecords", 0, read_records),
        JS_CFUNC_DEF("readGroups", 0, read_groups),
        JS_CFUNC_DEF("emit", 4, emit),
        JS_CFUNC_DEF("emitTo", 4, emit_to),
        JS_CFUNC_DEF("combined", 2, combined),
        JS_CFUNC_DEF("count", 2, count),
        JS_CFUNC_DEF("sideFileSize", 1, side_file_size),
        JS_CFUNC_DEF("readSideFile", 3, read_side_file),
        JS_CFUNC_DEF("openSideRecords", 2, open_side_records),
        JS_CFUNC_DEF("readSideRecords", 1, read_side_records),
        JS_CFUNC_DEF("skip", 1, skip),
        JS_CFUNC_DEF("fail", 1, fail),
        JS_CFUNC_DEF("index", 0, task_index),
        JS_CFUNC_DEF("sizes", 0, sizes),
        JS_CFUNC_DEF("writeBlock", 1, write_block),
        JS_CFUNC_DEF("readBlock", 1, read_block),
        JS_CFUNC_DEF("clearBlocks", 0, clear_blocks),
        JS_CFUNC_DEF("setStack", 1, set_stack),
    };
    JSValue host = JS_NewObject(js);
    JS_SetPropertyFunctionList(js, host, functions, COUNT(functions));
    JS_SetPropertyStr(js, native, "host", host);
}
