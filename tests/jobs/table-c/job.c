// Copies a table that has a column of each layout, and counts what it reads from the arrays themselves.
// A row whose name is `fail` or `trap` does that.

#include <shufflebox.h>
#include <string.h>

enum { ID, NAME, PRICE, OK, RATIO, DAY, SEEN, BLOB, TAGS, COLUMN_COUNT };

static const sb_column table[] = {
    {"id", "int"}, {"name", "text"}, {"price", "decimal(38,2)"}, {"ok", "bool"}, {"ratio", "float"},
    {"day", "date"}, {"seen", "timestamp"}, {"blob", "bytes"}, {"tags", "list<int>"}, {0},
};

static void map_batch(const sb_array *columns, size_t rows) {
    int64_t cents = 0, nameless = 0;
    for (size_t row = 0; row < rows; row++) {
        sb_item fields[COLUMN_COUNT];
        for (size_t i = 0; i < COLUMN_COUNT; i++) fields[i] = sb_get(&columns[i], row);
        sb_emit(sb_null(), (sb_item){.type = SB_TUPLE, .items = fields, .count = COLUMN_COUNT});

        cents += (int64_t)columns[PRICE].decimals[row];
        nameless += sb_is_null(&columns[NAME], row);
        sb_slice name = sb_string(&columns[NAME], row);
        if (name.length != 4) continue;
        if (!memcmp(name.data, "fail", 4)) sb_fail("as asked by %lld in %s", columns[ID].integers[row], sb_file());
        if (!memcmp(name.data, "trap", 4)) __builtin_trap();
    }
    sb_count("cents", cents);
    sb_count("nameless", nameless);
}

const sb_job sb_main = {.map_batch = map_batch, .input_columns = table, .columns = table};
