// For each word's length, the number of such words and the last of them in byte order. Odd lengths go to reducer 1.
// The words `fail` and `trap` do that.

#include <shufflebox.h>
#include <stdio.h>
#include <string.h>

static void set_up(void) { printf("set up for %s\n", sb_param("name")); }

static void map(sb_slice word) {
    sb_emit(sb_tuple(sb_descending(sb_int((int64_t)word.length)), sb_text("letters", 7)),
            sb_tuple(sb_int(1), sb_bytes(word.data, word.length)));
    sb_count("words", 1);
    if (word.length == 4 && !memcmp(word.data, "fail", 4)) sb_fail("as asked in %s", sb_file());
    if (word.length == 4 && !memcmp(word.data, "trap", 4)) __builtin_trap();
}

static sb_item combine(sb_item a, sb_item b) {
    static sb_item merged[2];
    sb_slice first = a.items[1].slice, second = b.items[1].slice;
    merged[0] = sb_int(a.items[0].integer + b.items[0].integer);
    merged[1] = memcmp(first.data, second.data, first.length) > 0 ? a.items[1] : b.items[1];
    return (sb_item){.type = SB_TUPLE, .items = merged, .count = 2};
}

static uint32_t partition(sb_item key, uint32_t reducers) { return (uint32_t)key.items[0].items->integer % reducers; }

static void reduce(sb_item key) {
    for (sb_item value; sb_next(&value);) sb_emit(key, value);
}

const sb_job sb_main = {
    .set_up = set_up, .map = map, .combine = combine, .partition = partition, .reduce = reduce, .reducers = 2};
