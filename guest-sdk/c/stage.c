// Checks the job's stages, and describes them to the host.

#include "stage.h"

#include <string.h>

#include "codec.h"
#include "host.h"
#include "table.h"

#define CONTRACT_VERSION 1
// A job with filters declares this version, so that an older host refuses the job instead of ignoring them.
#define VERSION_WITH_FILTERS 2
#define TEXT(string) sb_text(string, strlen(string))
#define BOOL(value) ((sb_item){.type = SB_BOOL, .integer = !!(value)})
// Builds a map from alternating names and values. It is copied to a pool, so it outlives the calling function.
#define MAP(...) copy_to_pool(SB_MAP, sb_tuple(__VA_ARGS__))

const sb_job *sb_selected_stage = &sb_main;

static sb_pool description_pool;

void sb_select_stage(size_t index) {
    while (index--) sb_selected_stage = sb_selected_stage->then;
}

static sb_item copy_to_pool(sb_type type, sb_item tuple) {
    size_t bytes = tuple.count * sizeof *tuple.items;
    const sb_item *items = memcpy(sb_pool_take(&description_pool, bytes), tuple.items, bytes);
    return (sb_item){.type = type, .items = items, .count = tuple.count};
}

static size_t count_stages(void) {
    size_t count = 0;
    for (const sb_job *stage = &sb_main; stage; stage = stage->then, count++) {
        const sb_job *earlier = &sb_main;
        for (size_t i = 0; i < count; i++, earlier = earlier->then) {
            if (earlier == stage) sb_fail("the stages form a loop: stage %zu is followed by stage %zu", count - 1, i);
        }
    }
    return count;
}

static void check_first_stage(void) {
    if (sb_main.map_pair) sb_fail("sb_main can't have map_pair, which is for the stages that follow it");
    if (!sb_main.map && !sb_main.map_batch) sb_fail("sb_main has no map function");
    if (sb_main.map && sb_main.map_batch) sb_fail("sb_main can't have both map and map_batch");
    if (!sb_main.map_batch != !sb_column_count(sb_main.input_columns)) {
        sb_fail("sb_main needs both map_batch and input_columns, or neither");
    }
    if (sb_main.filters && !sb_main.map_batch) sb_fail("sb_main has filters, which need map_batch");
    if (sb_main.partition && sb_main.total_order) sb_fail("sb_main can't have both partition and total_order");
}

static void check_later_stage(const sb_job *stage, size_t index) {
    if (stage->map || stage->map_batch || stage->input_columns) {
        sb_fail("stage %zu reads the stage before it, so its mapper is map_pair, not map or map_batch", index);
    }
    if (stage->filters) sb_fail("stage %zu can't have filters, since it reads no table", index);
    if (stage->partition && stage->total_order) sb_fail("stage %zu can't have both partition and total_order", index);
}

static sb_item described_columns(const sb_column *declared) {
    size_t count = sb_column_count(declared);
    sb_item *columns = sb_pool_take(&description_pool, count * sizeof *columns);
    for (size_t i = 0; i < count; i++) {
        columns[i] = MAP(TEXT("name"), TEXT(declared[i].name), TEXT("type"), TEXT(declared[i].type));
    }
    return (sb_item){.type = SB_TUPLE, .items = columns, .count = count};
}

// A map from the input's name to its filters. The map is empty if there are no filters.
static sb_item described_filters(const sb_filter *declared) {
    size_t count = 0;
    while (declared && declared[count].column) count++;
    if (!count) return (sb_item){.type = SB_MAP};
    sb_item *filters = sb_pool_take(&description_pool, count * sizeof *filters);
    for (size_t i = 0; i < count; i++) {
        sb_filter filter = declared[i];
        if (!filter.comparison || !filter.value) sb_fail("the filter on %s needs a comparison and a value", filter.column);
        filters[i] = MAP(TEXT("column"), TEXT(filter.column), TEXT("operator"), TEXT(filter.comparison), TEXT("value"),
                         TEXT(filter.value));
    }
    sb_item list = {.type = SB_TUPLE, .items = filters, .count = count};
    return MAP(TEXT("main"), list);
}

static sb_item described_stage(const sb_job *stage) {
    bool shuffles = stage->reduce || stage->combine || stage->partition || stage->total_order || stage->reducers;
    const char *partitioner = stage->partition ? "own" : stage->total_order ? "range" : "hash";
    return MAP(TEXT("name"), stage->name ? TEXT(stage->name) : sb_null(), TEXT("reduce"), BOOL(shuffles),
               TEXT("combine"), BOOL(stage->combine), TEXT("partitioner"), TEXT(partitioner), TEXT("columns"),
               described_columns(stage->columns), TEXT("filters"), described_filters(stage->filters), TEXT("reducers"),
               stage->reducers ? sb_int(stage->reducers) : sb_null());
}

static sb_item described_stages(void) {
    size_t count = count_stages();
    sb_item *stages = sb_pool_take(&description_pool, count * sizeof *stages);
    const sb_job *stage = &sb_main;
    check_first_stage();
    for (size_t i = 0; i < count; i++, stage = stage->then) {
        if (i) check_later_stage(stage, i);
        stages[i] = described_stage(stage);
    }
    return (sb_item){.type = SB_TUPLE, .items = stages, .count = count};
}

SB_EXPORT("describe") sb_buffer *sb_describe(const char *encoded_params, size_t length) {
    (void)encoded_params, (void)length;
    sb_item table = MAP(TEXT("columns"), described_columns(sb_main.input_columns));
    // With no inputs listed, a job reads any input as lines.
    sb_item inputs = sb_main.map_batch ? MAP(TEXT("main"), table) : (sb_item){.type = SB_MAP};
    int version = sb_main.filters ? VERSION_WITH_FILTERS : CONTRACT_VERSION;
    sb_item job = MAP(TEXT("version"), sb_int(version), TEXT("stages"), described_stages(), TEXT("inputs"),
                      inputs, TEXT("short_context"), BOOL(true));
    static sb_buffer description;
    sb_write_value(&description, &job);
    return &description;
}
