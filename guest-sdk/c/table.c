// Hands a table's columns to the job, after checking that each has the type that the job's code counts on.

#include "table.h"

#include <stdlib.h>
#include <string.h>

#include "codec.h"
#include "failure.h"

// Each layout of wit/tables/tables.wit, in order: how the names of its column types start, and its values' type.
static const struct {
    const char *prefix;
    sb_type type;
} layouts[] = {
    {"bool", SB_BOOL},           {"int", SB_INT},   {"float", SB_FLOAT}, {"decimal", SB_DECIMAL}, {"date", SB_DATE},
    {"timestamp", SB_TIMESTAMP}, {"text", SB_TEXT}, {"bytes", SB_BYTES}, {"", SB_ENCODED},
};

// Allocations that last until `map_batch` returns.
static sb_pool batch_pool;

// An array with no values, which has the type and scale that a column is declared with.
static sb_array declared_array(const char *type) {
    type += strspn(type, " ");
    if (!strncmp(type, "local_", strlen("local_"))) type += strlen("local_");
    size_t layout = 0;
    while (strncmp(type, layouts[layout].prefix, strlen(layouts[layout].prefix))) layout++;
    sb_array array = {.type = layouts[layout].type};
    // The host has checked the declaration, so a decimal type has a comma before its scale.
    if (array.type == SB_DECIMAL) array.scale = (uint8_t)atoi(strchr(type, ',') + 1);
    return array;
}

static const host_array *find_array(const host_batch *batch, const char *name) {
    for (size_t i = 0; i < batch->array_count; i++) {
        if (sb_equals(batch->arrays[i].name, name)) return &batch->arrays[i];
    }
    sb_fail("the input has no column \"%s\"", name);
}

// Decodes an integer column that the host sent as MessagePack, which it does if a value needs more than 64 bits.
// Fails the task at that value's row.
static void decode_integers(sb_array *array, size_t rows, const char *name) {
    int64_t *integers = sb_pool_take(&batch_pool, rows * sizeof *integers);
    for (size_t row = 0; row < rows; row++) {
        sb_item item = sb_get(array, row);
        if (item.type != SB_INT && item.type != SB_NULL) {
            sb_current_item = row;
            sb_fail("the column \"%s\" has a value that is not an integer of 64 bits", name);
        }
        integers[row] = item.type == SB_INT ? item.integer : 0;
    }
    *array = (sb_array){.type = SB_INT, .validity = array->validity, .integers = integers};
}

static sb_array checked_array(const host_batch *batch, const sb_column *column) {
    const host_array *given = find_array(batch, column->name);
    sb_array declared = declared_array(column->type);
    sb_array array = {.type = layouts[given->layout].type,
                      .scale = given->scale,
                      .validity = given->validity.length ? (const uint8_t *)given->validity.data : NULL,
                      .data = given->values.data.data,
                      .ends = given->values.ends.items};
    if (declared.type == SB_INT && array.type == SB_ENCODED) {
        decode_integers(&array, batch->records.offset_count, column->name);
    }
    if (array.type != declared.type || array.scale != declared.scale) {
        sb_fail("the column \"%s\" was read with another type than %s", column->name, column->type);
    }
    return array;
}

void sb_map_batch(const host_batch *batch) {
    size_t rows = batch->records.offset_count, count = sb_column_count(sb_main.input_columns);
    if (rows) {
        sb_array *columns = sb_pool_take(&batch_pool, count * sizeof *columns);
        for (size_t i = 0; i < count; i++) columns[i] = checked_array(batch, &sb_main.input_columns[i]);
        // After a failure that names no row, the host runs the task again with this batch's rows one by one.
        sb_current_item = rows == 1 ? 0 : SB_NO_ITEM;
        sb_main.map_batch(columns, rows);
        sb_current_item = SB_NO_ITEM;
    }
    sb_pool_free(&batch_pool);
    for (size_t i = 0; i < batch->array_count; i++) {
        free((void *)batch->arrays[i].name.data);
        free((void *)batch->arrays[i].validity.data);
        sb_free_column(&batch->arrays[i].values);
    }
    free((void *)batch->arrays);
}

sb_item sb_get(const sb_array *column, size_t row) {
    if (sb_is_null(column, row)) return sb_null();
    sb_item item = {.type = column->type, .scale = column->scale};
    switch (column->type) {
    case SB_BOOL: item.integer = column->bools[row]; break;
    case SB_INT: item.integer = column->integers[row]; break;
    case SB_FLOAT: item.real = column->reals[row]; break;
    case SB_DECIMAL: item.wide = column->decimals[row]; break;
    case SB_DATE: item.integer = column->days[row]; break;
    case SB_TIMESTAMP:
        item.wide = (__int128)column->times[row].seconds * SB_NANOS_PER_SECOND + column->times[row].nanos;
        break;
    case SB_ENCODED: return sb_read_value(sb_string(column, row), &batch_pool);
    default: item.slice = sb_string(column, row);
    }
    return item;
}
