// The component's exports. The first call starts QuickJS and runs the bundled module, which holds the job and the SDK.
// That module puts `guest` and `explain` on the object `shuffleboxNative`, and the exports call those.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

#define EXPORT(name) __attribute__((export_name(name)))

// `check` compiles the source, so that tasks need not. `../src/stack.ts` knows this name.
#define SOURCE ".js/job.js"
#define BYTECODE ".js/job.bytecode"

JSContext *js;
static JSValue native;

// The host gives an empty list an address too, which is never freed.
EXPORT("cabi_realloc") void *cabi_realloc(void *old, size_t old_size, size_t alignment, size_t size) {
    void *memory = size ? realloc(old_size ? old : NULL, size) : (void *)alignment;
    if (!memory) abort();
    return memory;
}

JSClassID define_class(const char *name, const JSCFunctionListEntry *methods, int count) {
    JSClassID id = 0;
    JS_NewClassID(JS_GetRuntime(js), &id);
    JS_NewClass(JS_GetRuntime(js), id, &(JSClassDef){.class_name = name});
    JSValue prototype = JS_NewObject(js);
    JS_SetPropertyFunctionList(js, prototype, methods, count);
    JS_SetClassProto(js, id, prototype);
    return id;
}

// The content of a bundled file, with a zero after it. The caller frees it.
static bool read_file(const char *path, List *content) {
    struct stat status;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status)) {
        JS_ThrowReferenceError(js, "the file %s is not bundled with the job", path);
        return false;
    }
    *content = (List){calloc((size_t)status.st_size + 1, 1), (size_t)status.st_size};
    for (size_t at = 0; at < content->count;) {
        ssize_t length = read(file, (char *)content->items + at, content->count - at);
        if (length <= 0) abort();
        at += (size_t)length;
    }
    close(file);
    return true;
}

NATIVE(read_text) {
    const char *path = JS_ToCString(js, argv[0]);
    List content = {0};
    JSValue text = path && read_file(path, &content) ? JS_NewStringLen(js, content.items, content.count) : JS_EXCEPTION;
    free(content.items);
    JS_FreeCString(js, path);
    return text;
}

NATIVE(print) {
    for (Slice rest = view_of(argv[0]); rest.length;) {
        ssize_t length = write(STDERR_FILENO, rest.data, rest.length);
        if (length <= 0) break;
        rest = (Slice){rest.data + length, rest.length - (size_t)length};
    }
    return JS_UNDEFINED;
}

NATIVE(fill_randomly) {
    // `getentropy` gives at most 256 bytes.
    Slice array = view_of(argv[0]);
    for (size_t at = 0; at < array.length; at += 256) {
        if (getentropy((uint8_t *)array.data + at, array.length - at < 256 ? array.length - at : 256)) abort();
    }
    return JS_UNDEFINED;
}

static void start(void) {
    static const JSCFunctionListEntry functions[] = {
        JS_CFUNC_DEF("readText", 1, read_text),
        JS_CFUNC_DEF("print", 1, print),
        JS_CFUNC_DEF("fillRandomly", 1, fill_randomly),
    };
    js = engine_start();
    native = JS_NewObject(js);
    JS_SetPropertyFunctionList(js, native, functions, COUNT(functions));
    define_codec(native);
    define_pairs(native);
    define_table(native);
    define_host(native);
    JSValue global = JS_GetGlobalObject(js);
    JS_DefinePropertyValueStr(js, global, "shuffleboxNative", JS_DupValue(js, native), 0);
    JS_FreeValue(js, global);
}

// Runs a compiled module, and whatever it awaits at its top level.
static bool run_module(JSValue module) {
    if (JS_IsException(module) || JS_ResolveModule(js, module)) return false;
    JSValue promise = JS_EvalFunction(js, module);
    if (JS_IsException(promise)) return false;
    JSContext *failed;
    while (JS_ExecutePendingJob(JS_GetRuntime(js), &failed)) {}
    switch (JS_PromiseState(js, promise)) {
    case JS_PROMISE_REJECTED: JS_Throw(js, JS_PromiseResult(js, promise)); return false;
    case JS_PROMISE_PENDING: JS_ThrowTypeError(js, "a module awaits something that never happens"); return false;
    default: return true;
    }
}

// The pending exception, with the author's lines once the SDK has loaded.
static Slice explain(void) {
    JSValue error = JS_GetException(js), hook = JS_GetPropertyStr(js, native, "explain");
    JSValue words = JS_IsFunction(js, hook) ? JS_Call(js, hook, JS_UNDEFINED, 1, &error) : error;
    const char *text = JS_ToCString(js, JS_IsException(words) ? error : words);
    if (!text) text = "an exception that cannot be shown";
    return (Slice){(const uint8_t *)text, strlen(text)};
}

[[noreturn]] static void fail(void) {
    Slice text = explain();
    const char *message = (const char *)text.data;
    host_fail(false, 0, message, strcspn(message, "\n"), message, text.length);
    abort();
}

// Starts QuickJS and runs the job's bytecode, once. Random numbers drawn while loading are the same in every task.
static void load(void) {
    if (js) return;
    host_set_loading(true);
    start();
    List bytecode;
    if (!read_file(BYTECODE, &bytecode)) fail();
    JSValue module = JS_ReadObject(js, bytecode.items, bytecode.count, JS_READ_OBJ_BYTECODE);
    free(bytecode.items);
    if (!run_module(module)) fail();
    host_set_loading(false);
    engine_seed(js);
}

// Calls a method of the guest. The result lives until the next call, since the host reads it in place.
static JSValueConst call(const char *method, JSValue argument) {
    static JSValue result = JS_UNDEFINED;
    JS_FreeValue(js, result);
    JSValue guest = JS_GetPropertyStr(js, native, "guest"), function = JS_GetPropertyStr(js, guest, method);
    result = JS_Call(js, function, guest, 1, &argument);
    if (JS_IsException(result)) fail();
    JS_FreeValue(js, function);
    JS_FreeValue(js, guest);
    JS_FreeValue(js, argument);
    return result;
}

static JSValueConst load_and_call(const char *method, void *bytes, size_t length) {
    load();
    return call(method, adopt_bytes((List){bytes, length}));
}

EXPORT("describe") const Slice *describe(void *params, size_t length) {
    static Slice description;
    description = view_of(load_and_call("describe", params, length));
    return &description;
}

EXPORT("map") void map(void *context, size_t length) {
    load_and_call("map", context, length);
}

EXPORT("reduce") void reduce(void *context, size_t length) {
    load_and_call("reduce", context, length);
}

#define LIST(name) void *name, size_t name##_count
#define COLUMN(name) LIST(name), LIST(name##_ends)
#define COLUMN_OF(name) {{name, name##_count}, {name##_ends, name##_ends_count}}

EXPORT("combine") const Slice *combine(COLUMN(keys), LIST(ends), COLUMN(orders), COLUMN(values), bool unfinished) {
    static Slice merged[2];
    Groups groups = {COLUMN_OF(keys), {ends, ends_count}, COLUMN_OF(orders), COLUMN_OF(values), unfinished};
    open_column(call("combine", adopt_groups(&groups)), &merged[0], &merged[1]);
    merged[1].length /= 4;
    return merged;
}

// A `result<list<tuple<string, list<u8>>>, string>`. Either case is an address and a length.
typedef struct {
    bool is_error;
    Slice content;
} Checked;

static bool compile_and_run(Slice *bytecode) {
    List source;
    if (!read_file(SOURCE, &source)) return false;
    JSValue module = JS_Eval(js, source.items, source.count, SOURCE, JS_EVAL_TYPE_MODULE | JS_EVAL_FLAG_COMPILE_ONLY);
    if (JS_IsException(module)) return false;
    bytecode->data = JS_WriteObject(js, &bytecode->length, module, JS_WRITE_OBJ_BYTECODE);
    return bytecode->data && run_module(module);
}

EXPORT("check") const Checked *check(void) {
    static Slice file[2] = {{(const uint8_t *)BYTECODE, sizeof BYTECODE - 1}};
    static Checked checked;
    host_set_loading(true);
    start();
    checked = compile_and_run(&file[1]) ? (Checked){false, {(const uint8_t *)file, 1}} : (Checked){true, explain()};
    return &checked;
}
