// Pairs on their way to the host: in batches, and by way of a combining table if their value is a number.

#include "emit.h"

#include <string.h>

#include "codec.h"
#include "failure.h"
#include "host.h"
#include "stage.h"

#define BATCH_BYTES (128 << 10)
#define FIRST_SLOTS (1 << 12)

static sb_growing_column keys, values;
static sb_buffer partitions;
// The number of reducers if the job has its own partitioner, or else 0.
static uint32_t reducers;

// One key of the combining table, with its value. The key's bytes are at `start` in the table's `keys`.
typedef struct {
    uint32_t hash, start, length;
    // SB_NULL if the slot is empty.
    sb_type type;
    int64_t number;
} slot;

// The combining table: a hash table with linear probing, at most half full.
static struct {
    slot *slots;
    size_t size, used;
    uint64_t pairs;
    sb_buffer keys;
    // The most bytes that the slots may take. The keys may take as many again.
    uint64_t most_bytes;
} table;

static void flush(void) {
    size_t pairs = keys.ends.length / sizeof(uint32_t);
    if (!pairs) return;
    host_emit(keys.data.data, keys.data.length, keys.ends.data, pairs, NULL, 0, NULL, 0, values.data.data,
              values.data.length, values.ends.data, pairs, partitions.data, reducers ? pairs : 0);
    keys.data.length = keys.ends.length = values.data.length = values.ends.length = partitions.length = 0;
}

static void end_encoded_pair(void) {
    sb_end_item(&keys);
    sb_end_item(&values);
    if (keys.data.length + values.data.length >= BATCH_BYTES) flush();
}

// Ends the pair whose key was written from `start` on.
static void end_pair(size_t start, const sb_item *value) {
    if (reducers) {
        sb_pool pool = NULL;
        sb_item key = sb_read_key((sb_slice){(char *)keys.data.data + start, keys.data.length - start}, &pool);
        sb_put_number(&partitions, sb_stage()->partition(key, reducers));
        sb_pool_free(&pool);
    }
    sb_write_value(&values.data, value);
    end_encoded_pair();
}

// Emits every pair of the combining table.
static void drain(void) {
    // The table's keys are from many records, so a failure here is not the fault of the current one.
    size_t current = sb_current_item;
    sb_current_item = SB_NO_ITEM;
    for (slot *at = table.slots; at < table.slots + table.size; at++) {
        if (at->type == SB_NULL) continue;
        sb_put_bytes(&keys.data, table.keys.data + at->start, at->length);
        end_pair(keys.data.length - at->length, &(sb_item){.type = at->type, .integer = at->number});
    }
    host_combined(table.pairs, table.used);
    sb_current_item = current;
}

static void empty_table(size_t size) {
    table.slots = memset(sb_resize(table.slots, size * sizeof(slot)), 0, size * sizeof(slot));
    table.size = size;
    table.pairs = table.used = table.keys.length = 0;
}

static bool is_number(const sb_item *item) { return item->type == SB_INT || item->type == SB_FLOAT; }

// Merges a pair into the combining table. False if it must go to the host as it is.
static bool absorb(const sb_item *key, const sb_item *value) {
    if (table.used >= table.size / 2 || table.keys.length > table.most_bytes) {
        drain();
        empty_table(table.size * (4 * table.size * sizeof(slot) <= table.most_bytes ? 4 : 1));
    }
    uint32_t start = table.keys.length, hash = 0;
    sb_write_key(&table.keys, key);
    const uint8_t *all = table.keys.data;
    uint32_t length = table.keys.length - start;
    for (uint32_t i = 0; i < length; i++) hash = (hash ^ all[start + i]) * 0x9e3779b1;
    for (size_t index = (size_t)((uint64_t)hash * table.size >> 32);; index = (index + 1) & (table.size - 1)) {
        slot *at = &table.slots[index];
        if (at->type == SB_NULL) {
            *at = (slot){hash, start, length, value->type, value->integer};
            table.used++;
            break;
        }
        if (at->hash == hash && at->length == length && !memcmp(all + at->start, all + start, length)) {
            table.keys.length = start;
            sb_item total = sb_stage()->combine((sb_item){.type = at->type, .integer = at->number}, *value);
            if (!is_number(&total)) return false;
            at->type = total.type;
            at->number = total.integer;
            break;
        }
    }
    table.pairs++;
    return true;
}

void sb_emit(sb_item key, sb_item value) {
    if (table.size && is_number(&value) && absorb(&key, &value)) return;
    size_t start = keys.data.length;
    sb_write_key(&keys.data, &key);
    end_pair(start, &value);
}

void sb_emit_encoded(sb_slice key, sb_slice value) {
    sb_put_bytes(&keys.data, key.data, key.length);
    sb_put_bytes(&values.data, value.data, value.length);
    end_encoded_pair();
}

void sb_start_shuffling(uint32_t stage_reducers, uint64_t memory) {
    reducers = sb_stage()->partition ? stage_reducers : 0;
    table.most_bytes = memory / 8;
    if (sb_stage()->combine) empty_table(FIRST_SLOTS);
}

void sb_finish_emitting(void) {
    if (table.size) drain();
    flush();
}
