// The exports that run tasks: the map, reduce and combine loops, and the task's state.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec.h"
#include "emit.h"
#include "failure.h"
#include "host.h"
#include "stage.h"
#include "table.h"

// Allocations that last as long as the task.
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

// Stores the task's parameters, selects its stage, and returns the decoded context.
static sb_item start_task(sb_slice encoded) {
    sb_item context = sb_read_value(encoded, &task_pool), given = member(context, "params");
    params = sb_pool_take(&task_pool, (given.count + 1) * sizeof *params);
    for (size_t i = 0; i < given.count; i++) params[i] = terminated(given.items[i].slice, &task_pool);
    params[given.count] = NULL;
    sb_select_stage((size_t)member(context, "stage").integer);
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
    const char *kind = sb_stage()->map ? "bytes" : sb_stage()->map_batch ? "rows" : "pairs";
    if (!sb_equals(member(source, "kind").slice, kind)) {
        sb_fail("in C, map reads the formats lines, fixed and delimited, and map_batch reads tables");
    }
    free((void *)encoded.data);
}

static void free_records(const host_records *records) {
    sb_free_column(&records->keys);
    sb_free_column(&records->values);
    free((void *)records->offsets);
}

static void map_pair(sb_slice key, sb_slice value) {
    const sb_job *stage = sb_stage();
    if (!stage->map_pair && !stage->partition) {
        sb_emit_encoded(key, value);
        return;
    }
    (stage->map_pair ? stage->map_pair : sb_emit)(sb_read_key(key, &value_pool), sb_read_value(value, &value_pool));
    sb_pool_free(&value_pool);
}

// Maps lines, or the pairs of the stage before.
static void map_records(void) {
    for (host_records records; host_read_records(&records), records.some; free_records(&records)) {
        if (records.source.some) start_file(records.source.map);
        for (sb_current_item = 0; sb_current_item < records.values.ends.count; sb_current_item++) {
            sb_slice value = column_item(&records.values, sb_current_item);
            if (sb_stage() == &sb_main) {
                sb_main.map(value);
            } else {
                map_pair(column_item(&records.keys, sb_current_item), value);
            }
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
    // A host too old to send `combine_only` would not combine across maps, so the job's output would be wrong.
    if (sb_stage()->combine && !find_member(context, "combine_only")) {
        sb_fail("a stage with a combiner needs a newer Shufflebox than 0.1.0: upgrade the cluster");
    }
    sb_start_shuffling((uint32_t)member(context, "reducers").integer, (uint64_t)member(context, "memory").integer);
    if (sb_stage()->set_up) sb_stage()->set_up();
    if (sb_stage()->map_batch) {
        map_table();
    } else {
        map_records();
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

// Returns true if the current key has another value. Reads the next batch if the key continues there.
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
    if (sb_stage()->set_up) sb_stage()->set_up();
    for (read_groups(); groups.some;) {
        if (sb_stage()->reduce) {
            sb_pool key_pool = NULL;
            sb_stage()->reduce(sb_read_key(column_item(&groups.keys, sb_current_item), &key_pool));
            sb_pool_free(&key_pool);
        } else {
            identity_reduce();
        }
        while (has_value()) next_value = groups.ends.items[sb_current_item];
        if (++sb_current_item == groups.ends.count) read_groups();
    }
    finish_task();
}

// Combines the current key's values, and writes the result. The running total is kept encoded, since the job may
// reuse the memory that its returned item points to.
static void combine_key(sb_buffer *to) {
    static sb_buffer totals[2];
    sb_slice total = column_item(&groups.values, next_value++);
    for (; next_value < groups.ends.items[sb_current_item]; next_value++) {
        sb_item more = sb_read_value(column_item(&groups.values, next_value), &value_pool);
        sb_item merged = sb_stage()->combine(sb_read_value(total, &value_pool), more);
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
