// Write Shufflebox jobs in C. Define `sb_main`; docs/c.md is the guide.

#ifndef SHUFFLEBOX_H
#define SHUFFLEBOX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Bytes that need not end in a zero.
typedef struct {
    const char *data;
    size_t length;
} sb_slice;

// The type of an item. Each comment names the members of `sb_item` that hold it.
typedef enum {
    SB_NULL,
    SB_BOOL,       // integer
    SB_INT,        // integer
    SB_WIDE,       // wide: an integer beyond 64 bits
    SB_FLOAT,      // real
    SB_BYTES,      // slice
    SB_TEXT,       // slice, in UTF-8
    SB_TUPLE,      // items, count
    SB_MAP,        // items, count: names and values in turn. Not in keys.
    SB_DESCENDING, // items: a single item, which sorts from the largest to the smallest
    SB_TIMESTAMP,  // wide: nanoseconds since 1970, UTC
    SB_DATE,       // integer: days since 1970
    SB_DECIMAL,    // wide, scale: 12.50 is 1250 and 2
    SB_ENCODED,    // Never an item. It is the type of an `sb_array` of lists, maps, structs or `any`: use `sb_get`.
} sb_type;

// A key or a value. It owns nothing: emitting copies it, and one that you are given lasts until you return.
typedef struct sb_item {
    sb_type type;
    uint8_t scale;
    union {
        int64_t integer;
        __int128 wide;
        double real;
        sb_slice slice;
        struct {
            const struct sb_item *items;
            size_t count;
        };
    };
} sb_item;

#define sb_null() ((sb_item){.type = SB_NULL})
#define sb_int(number) ((sb_item){.type = SB_INT, .integer = (number)})
#define sb_float(number) ((sb_item){.type = SB_FLOAT, .real = (number)})
#define sb_bytes(data, length) ((sb_item){.type = SB_BYTES, .slice = {(data), (length)}})
#define sb_text(data, length) ((sb_item){.type = SB_TEXT, .slice = {(data), (length)}})
#define sb_descending(item) ((sb_item){.type = SB_DESCENDING, .items = (sb_item[]){item}, .count = 1})
#define sb_tuple(...)                                                                                   \
    ((sb_item){.type = SB_TUPLE,                                                                        \
               .items = (sb_item[]){__VA_ARGS__},                                                       \
               .count = sizeof((sb_item[]){__VA_ARGS__}) / sizeof(sb_item)})

// A column of a table: its name, and its type as docs/contract.md spells it.
typedef struct {
    const char *name;
    const char *type;
} sb_column;

// A comparison of a column with a constant, as `--where` has it: {"day", ">=", "2026-01-01"}.
typedef struct {
    const char *column;
    const char *comparison;
    const char *value;
} sb_filter;

// An instant in a table: seconds since 1970 in UTC, and the nanoseconds after that second.
typedef struct __attribute__((packed, aligned(4))) {
    int64_t seconds;
    uint32_t nanos;
} sb_time;

// One column of a batch of rows. Its type is always the declared one, and says which member holds the values.
// A null's value is zero or empty. The array and its data are valid until `map_batch` returns.
typedef struct {
    sb_type type;
    // The digits after a decimal's point.
    uint8_t scale;
    // For `sb_is_null`: a bit for each row, which is 0 for a null. NULL if there are no nulls.
    const uint8_t *validity;
    union {
        const bool *bools;        // SB_BOOL
        const int64_t *integers;  // SB_INT
        const double *reals;      // SB_FLOAT
        const __int128 *decimals; // SB_DECIMAL: with a scale of 2, 12.50 is 1250
        const int32_t *days;      // SB_DATE: since 1970
        const sb_time *times;     // SB_TIMESTAMP
        const char *data;         // SB_TEXT, SB_BYTES and SB_ENCODED: the values end to end
    };
    // For `sb_string`: where each row's value ends in `data`.
    const uint32_t *ends;
} sb_array;

static inline bool sb_is_null(const sb_array *column, size_t row) {
    return column->validity && !(column->validity[row / 8] >> row % 8 & 1);
}

// A row's value in a column of text or bytes.
static inline sb_slice sb_string(const sb_array *column, size_t row) {
    uint32_t start = row ? column->ends[row - 1] : 0;
    return (sb_slice){column->data + start, column->ends[row] - start};
}

// A row's value in a column of any type, as an item that can be emitted. It lasts until `map_batch` returns.
sb_item sb_get(const sb_array *column, size_t row);

// A stage, linked to the next by `then`. The first stage needs `map`, or else `map_batch` and `input_columns`.
// A stage shuffles if it has `combine`, `partition`, `reduce`, `reducers` or `total_order`.
typedef struct sb_job {
    // Gets each line, without its terminator.
    void (*map)(sb_slice line);
    // Merges two values of one key, until each key has exactly one. It must be associative and commutative.
    sb_item (*combine)(sb_item a, sb_item b);
    // Picks a key's reducer, in place of a hash.
    uint32_t (*partition)(sb_item key, uint32_t reducers);
    // Gets each key, in order, and reads its values with `sb_next`. Without it, pairs go on as they are.
    void (*reduce)(sb_item key);
    // Runs at the start of each of the stage's tasks.
    void (*set_up)(void);
    // Fixes the number of reducers, whatever `--reducers` says.
    uint32_t reducers;
    // Gives each reducer a range of keys, in place of a hash.
    bool total_order;
    // In the last stage: the output's columns, for tables. The list ends with an empty one.
    const sb_column *columns;
    // Gets each batch of a table's rows, as an array for each of `input_columns`, in their order.
    void (*map_batch)(const sb_array *columns, size_t rows);
    // The columns that `map_batch` reads. The list ends with an empty one.
    const sb_column *input_columns;
    // The next stage, which reads this one's pairs. The last stage's pairs are the job's output.
    const struct sb_job *then;
    // In a stage after the first: gets each pair of the stage before. Without it, pairs go on as they are.
    void (*map_pair)(sb_item key, sb_item value);
    // The stage's name, for status and failures.
    const char *name;
    // What a row must pass to reach `map_batch`. The list ends with an empty one.
    const sb_filter *filters;
} sb_job;

// The first stage.
extern const sb_job sb_main;

// Emits a pair. A null key or value is left out of the output.
void sb_emit(sb_item key, sb_item value);

// In `reduce`: takes the key's next value, which lasts until the next call. False if there are no more.
bool sb_next(sb_item *value);

// The value of `--param NAME=VALUE`, or NULL.
const char *sb_param(const char *name);

// In a mapper: the path of the current file, relative to the input.
const char *sb_file(void);

// Adds to one of the job's own counters.
void sb_count(const char *name, int64_t amount);

// Fails the task at the current line, row, pair or key, with a message made as by `printf`.
__attribute__((noreturn, format(printf, 1, 2))) void sb_fail(const char *format, ...);

#endif
