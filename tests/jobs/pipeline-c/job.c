// Counts words, counts the words that have each count, and lists those from the highest count down, over two reducers.
// The stage `census` fails on the word `fail`.

#include <shufflebox.h>
#include <string.h>

static void count_word(sb_slice word) { sb_emit(sb_bytes(word.data, word.length), sb_int(1)); }

static sb_item add(sb_item a, sb_item b) { return sb_int(a.integer + b.integer); }

static void start_census(void) { sb_count("census tasks", 1); }

static void by_count(sb_item word, sb_item count) {
    if (word.slice.length == 4 && !memcmp(word.slice.data, "fail", 4)) sb_fail("as asked");
    sb_emit(sb_descending(count), sb_tuple(sb_int(1), word));
}

// Keeps the number of words, and the word whose first letter comes last.
static sb_item merge(sb_item a, sb_item b) {
    static sb_item merged[2];
    merged[0] = add(a.items[0], b.items[0]);
    merged[1] = *a.items[1].slice.data > *b.items[1].slice.data ? a.items[1] : b.items[1];
    return (sb_item){.type = SB_TUPLE, .items = merged, .count = 2};
}

static uint32_t by_parity(sb_item count, uint32_t reducers) { return (uint32_t)count.items->integer % reducers; }

static const sb_job split = {
    .partition = by_parity,
    .reducers = 2,
    .columns = (sb_column[]){{"count", "int"}, {"words", "int"}, {"last", "text"}, {0}},
};
static const sb_job copy = {.then = &split};
static const sb_job census = {
    .name = "census", .set_up = start_census, .map_pair = by_count, .combine = merge, .reducers = 1, .then = &copy};

const sb_job sb_main = {.map = count_word, .combine = add, .reducers = 1, .then = &census};
