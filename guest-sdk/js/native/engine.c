// QuickJS itself, with the few functions that reach into it. They are written against the pinned version.

#include "quickjs.c"

#include "engine.h"

// QuickJS's stack limit. Exceeding it throws an error that can be caught, while overflowing WebAssembly's own stack
// traps. In plain calls, this limit is reached just before WebAssembly's.
#define STACK_BYTES (768 << 10)

// The spec has `match` and `split` call `exec` for each match, or even each position, and read back its array. For an
// unmodified RegExp those calls are unobservable, so the fast paths below run its bytecode directly.

#define MOST_REGISTERS 64

typedef struct {
    const uint8_t *bytecode;
    JSString *text;
    uint8_t *captures[MOST_REGISTERS];
} Search;

// False if the expression or the text needs the general path.
static bool start_search(JSContext *ctx, JSValueConst regexp, JSValueConst text, Search *search) {
    JSRegExp *compiled = js_get_regexp(ctx, regexp, false);
    if (!compiled || JS_VALUE_GET_TAG(text) != JS_TAG_STRING) return false;
    JSShape *shape = JS_VALUE_GET_OBJ(regexp)->shape;
    JSObject *prototype = JS_VALUE_GET_OBJ(ctx->class_proto[JS_CLASS_REGEXP]);
    // Its one own property is `lastIndex`.
    if (shape->prop_count != 1 || shape->proto != prototype) return false;
    if (js_is_standard_regexp(ctx, regexp) != 1) return false;
    search->bytecode = str8(compiled->bytecode);
    search->text = JS_VALUE_GET_STRING(text);
    return lre_get_alloc_count(search->bytecode) <= MOST_REGISTERS &&
           !(lre_get_flags(search->bytecode) & LRE_FLAG_STICKY);
}

// 1 for a match, 0 for none, and -1 with an exception.
static int search_from(JSContext *ctx, Search *search, int start) {
    JSString *text = search->text;
    if (start > text->len) return 0;
    int found = lre_exec(search->captures, search->bytecode, str8(text), start, text->len, text->is_wide_char, ctx);
    if (found >= 0) return found;
    JS_ThrowOutOfMemory(ctx);
    return -1;
}

static int position_of(const Search *search, int capture) {
    return (search->captures[capture] - str8(search->text)) >> search->text->is_wide_char;
}

static int next_character(const Search *search, int at) {
    bool is_unicode = lre_get_flags(search->bytecode) & (LRE_FLAG_UNICODE | LRE_FLAG_UNICODE_SETS);
    return string_advance_index(search->text, at, is_unicode);
}

static bool push_group(JSContext *ctx, JSValueConst array, const Search *search, int group) {
    if (!search->captures[2 * group] || !search->captures[2 * group + 1]) return engine_push(ctx, array, JS_UNDEFINED);
    int start = position_of(search, 2 * group), end = position_of(search, 2 * group + 1);
    return engine_push(ctx, array, js_sub_string(ctx, search->text, start, end));
}

static JSValue match(JSContext *ctx, JSValueConst regexp, int argc, JSValueConst *argv) {
    Search search;
    if (!start_search(ctx, regexp, argv[0], &search) || !(lre_get_flags(search.bytecode) & LRE_FLAG_GLOBAL)) {
        return js_regexp_Symbol_match(ctx, regexp, argc, argv);
    }
    if (JS_SetProperty(ctx, regexp, JS_ATOM_lastIndex, js_int32(0)) < 0) return JS_EXCEPTION;
    int found = search_from(ctx, &search, 0);
    if (found != 1) return found ? JS_EXCEPTION : JS_NULL;
    JSValue matches = JS_NewArray(ctx);
    while (found == 1) {
        int end = position_of(&search, 1);
        int next = end == position_of(&search, 0) ? next_character(&search, end) : end;
        found = push_group(ctx, matches, &search, 0) ? search_from(ctx, &search, next) : -1;
    }
    if (!found) return matches;
    JS_FreeValue(ctx, matches);
    return JS_EXCEPTION;
}

static JSValue split(JSContext *ctx, JSValueConst regexp, int argc, JSValueConst *argv) {
    Search search;
    if (!JS_IsUndefined(argv[1]) || !start_search(ctx, regexp, argv[0], &search) || !search.text->len) {
        return js_regexp_Symbol_split(ctx, regexp, argc, argv);
    }
    JSValue parts = JS_NewArray(ctx);
    int length = search.text->len, part_start = 0, at = 0, found;
    while ((found = search_from(ctx, &search, at)) == 1 && position_of(&search, 0) < length) {
        int start = position_of(&search, 0), end = position_of(&search, 1);
        if (end == part_start) {
            at = next_character(&search, at);
            continue;
        }
        if (!engine_push(ctx, parts, js_sub_string(ctx, search.text, part_start, start))) goto failed;
        for (int group = 1; group < lre_get_capture_count(search.bytecode); group++) {
            if (!push_group(ctx, parts, &search, group)) goto failed;
        }
        at = part_start = end;
    }
    if (found >= 0 && engine_push(ctx, parts, js_sub_string(ctx, search.text, part_start, length))) return parts;
failed:
    JS_FreeValue(ctx, parts);
    return JS_EXCEPTION;
}

JSContext *engine_start(void) {
    JSRuntime *runtime = JS_NewRuntime();
    JSContext *ctx = runtime ? JS_NewContext(runtime) : NULL;
    if (!ctx) abort();
    JS_SetMaxStackSize(runtime, STACK_BYTES);
    JSValueConst regexps = ctx->class_proto[JS_CLASS_REGEXP];
    JS_SetProperty(ctx, regexps, JS_ATOM_Symbol_match, JS_NewCFunction(ctx, match, "[Symbol.match]", 1));
    JS_SetProperty(ctx, regexps, JS_ATOM_Symbol_split, JS_NewCFunction(ctx, split, "[Symbol.split]", 2));
    return ctx;
}

void engine_seed(JSContext *ctx) {
    if (js_random_bytes(ctx->rt, &ctx->random_state, sizeof ctx->random_state)) abort();
    // Xorshift never leaves zero.
    ctx->random_state |= 1;
}

size_t engine_heap_bytes(JSContext *ctx) {
    return ctx->rt->malloc_state.malloc_size;
}

void *engine_view(JSValueConst array, size_t *bytes) {
    JSObject *object = JS_IsObject(array) ? JS_VALUE_GET_OBJ(array) : NULL;
    if (!object || !is_typed_array(object->class_id)) return NULL;
    *bytes = (size_t)object->u.array.count << typed_array_size_log2(object->class_id);
    return *bytes ? object->u.array.u.ptr : object;
}

bool engine_elements(JSContext *ctx, JSValueConst array, JSValue **elements, uint32_t *count) {
    return js_get_fast_array(ctx, array, elements, count) &&
           JS_VALUE_GET_OBJ(array)->prop[0].u.value == js_uint32(*count);
}

JSValueConst engine_prototype(JSValueConst value) {
    JSObject *object = JS_IsObject(value) ? JS_VALUE_GET_OBJ(value) : NULL;
    if (!object || object->class_id != JS_CLASS_OBJECT) return JS_UNDEFINED;
    return object->shape->proto ? JS_MKPTR(JS_TAG_OBJECT, object->shape->proto) : JS_NULL;
}

bool engine_push(JSContext *ctx, JSValueConst array, JSValue item) {
    if (JS_IsException(array) || JS_IsException(item)) {
        JS_FreeValue(ctx, item);
        return false;
    }
    return add_fast_array_element(ctx, JS_VALUE_GET_OBJ(array), item, JS_PROP_THROW) >= 0;
}

bool engine_for_each(JSContext *ctx, JSValueConst iterable, bool (*visit)(void *, JSValueConst), void *state) {
    JSValue iterator = JS_GetIterator(ctx, iterable, false);
    if (JS_IsException(iterator)) return false;
    JSValue next = JS_GetProperty(ctx, iterator, JS_ATOM_next);
    bool ok = !JS_IsException(next);
    for (int done = false; ok && !done;) {
        JSValue item = JS_IteratorNext(ctx, iterator, next, 0, NULL, &done);
        ok = !JS_IsException(item);
        if (ok && !done && !(ok = visit(state, item))) JS_IteratorClose(ctx, iterator, true);
        JS_FreeValue(ctx, item);
    }
    JS_FreeValue(ctx, next);
    JS_FreeValue(ctx, iterator);
    return ok;
}
