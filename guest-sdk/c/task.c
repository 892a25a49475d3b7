// The component's exports: the loops of the tasks, and what they know.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec.h"
#include "emit.h"
#include "failure.h"
#include "host.h"
#include "table.h"

#define CONTRACT_VERSION 1
#define TEXT(string) sb_text(string, strlen(string))

// What lasts as long as the task.
static sb_pool task_pool;
// Names and values in turn, and then NULL.
static const char **params;
static const char *file = "";
static sb_pool file_pool;

// The latest batch of groups, and the index of its next value.
static host_groups groups;
static size_t next_value;
static sb_pool value_pool;

SB_EXPORT("cabi_realloc") void *sb_allocate(void *old, size_t old_size, size_t alignment, size_t size) {
    (void)old_size, (void)alignment;
    return sb_resize(old, size);
}

void sb_count(const char *name, int64_t amount) { host_count(name, strlen(name), amount); }

const char *sb_file(void) { return file; }

const char *sb_param(const char *name) {
    for (const char **at = params; *at; at += 2) {
        if (!strcmp(*at, name)) return at[1];
    }
    return NULL;
}

static const char *terminated(sb_slice text, sb_pool *pool) {
    char *copy = sb_pool_take(pool, text.length + 1);
    copy[text.length] = '\0';
    return memcpy(copy, text.data, text.length);
}

// NULL if the map has no such member.
static const sb_item *find_member(sb_item map, const char *name) {
    for (size_t i = 0; i < map.count; i += 2) {
        if (sb_equals(map.items[i].slice, name)) return &map.items[i + 1];
    }
    return NULL;
}

static sb_item member(sb_item map, const char *name) {
    const sb_item *found = find_member(map, name);
    if (!found) sb_fail("the host gave no %s", name);
    return *found;
}

static sb_slice column_item(const host_column *column, size_t index) {
    uint32_t start = index ? column->ends.items[index - 1] : 0;
    return (sb_slice){column->data.data + start, column->ends.items[index] - start};
}

static void free_groups(void) {
    sb_free_column(&groups.keys);
    free((void *)groups.ends.items);
    sb_free_column(&groups.orders);
    sb_free_column(&groups.values);
}

static sb_item as_map(sb_item tuple) {
    tuple.type = SB_MAP;
    return tuple;
}

static sb_item described_columns(const sb_column *declared) {
    size_t count = sb_column_count(declared);
    sb_item *columns = sb_pool_take(&task_pool, count * sizeof *columns);
    for (size_t i = 0; i < count; i++) {
        sb_item members[] = {TEXT("name"), TEXT(declared[i].name), TEXT("type"), TEXT(declared[i].type)};
        sb_item *kept = memcpy(sb_pool_take(&task_pool, sizeof members), members, sizeof members);
        columns[i] = (sb_item){.type = SB_MAP, .items = kept, .count = 4};
    }
    return (sb_item){.type = SB_TUPLE, .items = columns, .count = count};
}

SB_EXPORT("describe") sb_buffer *sb_describe(const char *encoded_params, size_t length) {
    (void)encoded_params, (void)length;
    if (!sb_main.map && !sb_main.map_batch) sb_fail("sb_main has no map function");
    if (sb_main.map && sb_main.map_batch) sb_fail("sb_main can't have both map and map_batch");
    if (!sb_main.map_batch != !sb_column_count(sb_main.input_columns)) {
        sb_fail("sb_main needs both map_batch and input_columns, or neither");
    }
    if (sb_main.partition && sb_main.total_order) sb_fail("sb_main can't have both partition and total_order");
    bool shuffles = sb_main.reduce || sb_main.combine || sb_main.partition || sb_main.total_order || sb_main.reducers;
    const char *partitioner = sb_main.partition ? "own" : sb_main.total_order ? "range" : "hash";
    sb_item reduce = {.type = SB_BOOL, .integer = shuffles};
    sb_item combine = {.type = SB_BOOL, .integer = !!sb_main.combine};
    sb_item stage = as_map(sb_tuple(TEXT("reduce"), reduce, TEXT("combine"), combine, TEXT("partitioner"),
                                    TEXT(partitioner), TEXT("columns"), described_columns(sb_main.columns),
                                    TEXT("reducers"), sb_main.reducers ? sb_int(sb_main.reducers) : sb_null()));
    sb_item table = as_map(sb_tuple(TEXT("columns"), described_columns(sb_main.input_columns)));
    // With no inputs listed, a job reads any input as lines.
    sb_item inputs = sb_main.map_batch ? as_map(sb_tuple(TEXT("main"), table)) : (sb_item){.type = SB_MAP};
    sb_item yes = {.type = SB_BOOL, .integer = true};
    sb_item job = as_map(sb_tuple(TEXT("version"), sb_int(CONTRACT_VERSION), TEXT("stages"), sb_tuple(stage),
                                  TEXT("inputs"), inputs, TEXT("short_context"), yes));
    static sb_buffer description;
    sb_write_value(&description, &job);
    return &description;
}

// Returns the decoded context.
static sb_item start_task(sb_slice encoded) {
    sb_item context = sb_read_value(encoded, &task_pool), given = member(context, "params");
    params = sb_pool_take(&task_pool, (given.count + 1) * sizeof *params);
    for (size_t i = 0; i < given.count; i++) params[i] = terminated(given.items[i].slice, &task_pool);
    params[given.count] = NULL;
    return context;
}

static void finish_task(void) {
    sb_finish_emitting();
    fflush(stdout);
}

static void start_file(sb_slice encoded) {
    sb_pool_free(&file_pool);
    sb_item source = sb_read_value(encoded, &file_pool);
    file = terminated(member(source, "file").slice, &file_pool);
    if (!sb_equals(member(source, "kind").slice, sb_main.map ? "bytes" : "rows")) {
        sb_fail("in C, map reads the formats lines, fixed and delimited, and map_batch reads tables");
    }
    free((void *)encoded.data);
}

static void free_records(const host_records *records) {
    sb_free_column(&records->keys);
    sb_free_column(&records->values);
    free((void *)records->offsets);
}

static void map_lines(void) {
    for (host_records records; host_read_records(&records), records.some; free_records(&records)) {
        if (records.source.some) start_file(records.source.map);
        for (sb_current_item = 0; sb_current_item < records.values.ends.count; sb_current_item++) {
            sb_main.map(column_item(&records.values, sb_current_item));
        }
        sb_current_item = SB_NO_ITEM;
    }
}

static void map_table(void) {
    for (host_batch batch; host_read_batch(false, 0, &batch), batch.records.some; free_records(&batch.records)) {
        if (batch.records.source.some) start_file(batch.records.source.map);
        sb_map_batch(&batch);
    }
}

// Under `combine_only` there are no records, so of the job's code only `set_up` runs.
SB_EXPORT("map") void sb_map(const char *encoded_context, size_t length) {
    sb_item context = start_task((sb_slice){encoded_context, length});
    // A host that does not know this key would leave one value from each map, and the job's output would be wrong.
    if (sb_main.combine && !find_member(context, "combine_only")) {
        sb_fail("a stage with a combiner needs a newer Shufflebox than 0.1.0: upgrade the cluster");
    }
    sb_start_shuffling((uint32_t)member(context, "reducers").integer, (uint64_t)member(context, "memory").integer);
    if (sb_main.set_up) sb_main.set_up();
    if (sb_main.map_batch) {
        map_table();
    } else {
        map_lines();
    }
    finish_task();
}

static void read_groups(void) {
    free_groups();
    sb_current_item = SB_NO_ITEM;
    host_read_groups(&groups);
    next_value = 0;
    if (groups.some) sb_current_item = 0;
}

// Whether the current key has another value, which may take the next batch.
static bool has_value(void) {
    if (next_value < groups.ends.items[sb_current_item]) return true;
    if (!groups.unfinished || sb_current_item + 1 < groups.ends.count) return false;
    read_groups();
    return true;
}

bool sb_next(sb_item *value) {
    if (!groups.some) sb_fail("sb_next is for reducers");
    if (!has_value()) return false;
    sb_pool_free(&value_pool);
    *value = sb_read_value(column_item(&groups.values, next_value++), &value_pool);
    return true;
}

// Emits the current key with each of its values, without decoding them.
static void identity_reduce(void) {
    while (has_value()) {
        sb_emit_encoded(column_item(&groups.keys, sb_current_item), column_item(&groups.values, next_value++));
    }
}

SB_EXPORT("reduce") void sb_reduce(const char *encoded_context, size_t length) {
    start_task((sb_slice){encoded_context, length});
    if (sb_main.set_up) sb_main.set_up();
    for (read_groups(); groups.some;) {
        if (sb_main.reduce) {
            sb_pool key_pool = NULL;
            sb_main.reduce(sb_read_key(column_item(&groups.keys, sb_current_item), &key_pool));
            sb_pool_free(&key_pool);
        } else {
            identity_reduce();
        }
        while (has_value()) next_value = groups.ends.items[sb_current_item];
        if (++sb_current_item == groups.ends.count) read_groups();
    }
    finish_task();
}

// Writes the merged values of the current key. A total is kept encoded, since the job may use its memory again.
static void combine_key(sb_buffer *to) {
    static sb_buffer totals[2];
    sb_slice total = column_item(&groups.values, next_value++);
    for (; next_value < groups.ends.items[sb_current_item]; next_value++) {
        sb_item more = sb_read_value(column_item(&groups.values, next_value), &value_pool);
        sb_item merged = sb_main.combine(sb_read_value(total, &value_pool), more);
        sb_buffer *spare = &totals[next_value % 2];
        spare->length = 0;
        sb_write_value(spare, &merged);
        total = (sb_slice){(char *)spare->data, spare->length};
        sb_pool_free(&value_pool);
    }
    sb_put_bytes(to, total.data, total.length);
}

SB_EXPORT("combine")
host_column *sb_combine(char *keys, size_t key_bytes, uint32_t *key_ends, size_t key_count, uint32_t *ends,
                        size_t count, char *orders, size_t order_bytes, uint32_t *order_ends, size_t order_count,
                        char *values, size_t value_bytes, uint32_t *value_ends, size_t value_count, bool unfinished) {
    groups = (host_groups){.keys = {{keys, key_bytes}, {key_ends, key_count}},
                           .ends = {ends, count},
                           .orders = {{orders, order_bytes}, {order_ends, order_count}},
                           .values = {{values, value_bytes}, {value_ends, value_count}},
                           .unfinished = unfinished};
    static sb_growing_column merged;
    merged.data.length = merged.ends.length = next_value = 0;
    for (sb_current_item = 0; sb_current_item < count; sb_current_item++) {
        combine_key(&merged.data);
        sb_end_item(&merged);
    }
    sb_current_item = SB_NO_ITEM;
    free_groups();
    static host_column result;
    result = (host_column){{(char *)merged.data.data, merged.data.length}, {(void *)merged.ends.data, count}};
    return &result;
}
