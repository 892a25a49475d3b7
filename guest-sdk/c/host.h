// The parts of the interfaces in wit/ that the SDK uses, as the component model's canonical ABI lays them out.

#ifndef SHUFFLEBOX_HOST_H
#define SHUFFLEBOX_HOST_H

#include <stdlib.h>

#include "shufflebox.h"

#define SB_IMPORT(name) __attribute__((import_module("shufflebox:job/host@1.0.0"), import_name(name)))
#define SB_EXPORT(name) __attribute__((export_name(name)))

// A `list<u32>`.
typedef struct {
    const uint32_t *items;
    size_t count;
} host_numbers;

// A `column`: byte strings laid end to end.
typedef struct {
    sb_slice data;
    host_numbers ends;
} host_column;

// An `option<records>`.
typedef struct {
    bool some;
    struct {
        bool some;
        sb_slice map;
    } source;
    host_column keys, values;
    const uint64_t *offsets;
    size_t offset_count;
} host_records;

// An `array`: one column of a batch of rows.
typedef struct {
    sb_slice name;
    uint8_t layout, scale;
    sb_slice validity;
    host_column values;
} host_array;

// An `option<batch>`. `records.some` doubles as this option's tag.
typedef struct {
    host_records records;
    const host_array *arrays;
    size_t array_count;
} host_batch;

// An `option<groups>`.
typedef struct {
    bool some;
    host_column keys;
    host_numbers ends;
    host_column orders, values;
    bool unfinished;
} host_groups;

SB_IMPORT("read-records") void host_read_records(host_records *records);
SB_IMPORT("read-groups") void host_read_groups(host_groups *groups);
SB_IMPORT("emit")
void host_emit(const void *keys, size_t, const void *key_ends, size_t, const void *orders, size_t,
               const void *order_ends, size_t, const void *values, size_t, const void *value_ends, size_t,
               const void *partitions, size_t);
SB_IMPORT("combined") void host_combined(uint64_t inputs, uint64_t outputs);
SB_IMPORT("count") void host_count(const char *name, size_t, int64_t amount);
SB_IMPORT("fail") void host_fail(bool has_item, uint32_t item, const char *message, size_t, const char *stack, size_t);

__attribute__((import_module("shufflebox:tables/columns@1.0.0"), import_name("read-batch")))
void host_read_batch(bool has_side_reader, uint32_t side_reader, host_batch *batch);

static inline void sb_free_column(const host_column *column) {
    free((void *)column->data.data);
    free((void *)column->ends.items);
}

#endif
