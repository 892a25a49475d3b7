// The parts of wit/job.wit that the SDK uses, as the component model's canonical ABI lays them out.

#ifndef SHUFFLEBOX_HOST_H
#define SHUFFLEBOX_HOST_H

#include "codec.h"

#define SB_IMPORT(name) __attribute__((import_module("shufflebox:job/host@1.0.0"), import_name(name)))
#define SB_EXPORT(name) __attribute__((export_name(name)))

// A `list<u32>`.
typedef struct {
    const uint32_t *items;
    size_t count;
} host_numbers;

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

// A column that is being written.
typedef struct {
    sb_buffer data, ends;
} sb_growing_column;

static inline void sb_put_number(sb_buffer *to, size_t number) {
    *(uint32_t *)(void *)sb_extend(to, sizeof(uint32_t)) = (uint32_t)number;
}

static inline void sb_end_item(sb_growing_column *column) { sb_put_number(&column->ends, column->data.length); }

#define NO_ITEM SIZE_MAX
// Sets which line or key a failure names, as an index into the latest batch, and returns the one before.
size_t sb_blame(size_t index);

// In a mapper of a stage that shuffles, turns on the job's combiner and partitioner.
void sb_start_shuffling(uint32_t reducers, uint64_t memory);
void sb_finish_emitting(void);

#endif
