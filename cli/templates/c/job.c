// Counts words. The combiner adds up each mapper's counts, so little is left to shuffle.

#include <ctype.h>
#include <shufflebox.h>

static void map(sb_slice line) {
    size_t start = 0;
    for (size_t at = 0; at <= line.length; at++) {
        if (at < line.length && !isspace((unsigned char)line.data[at])) continue;
        if (at > start) sb_emit(sb_bytes(line.data + start, at - start), sb_int(1));
        start = at + 1;
    }
}

static sb_item combine(sb_item a, sb_item b) { return sb_int(a.integer + b.integer); }

static void reduce(sb_item word) {
    int64_t total = 0;
    for (sb_item count; sb_next(&count);) total += count.integer;
    sb_emit(word, sb_int(total));
}

const sb_job sb_main = {
    .map = map,
    .combine = combine,
    .reduce = reduce,
    .columns = (sb_column[]){{"word", "text"}, {"count", "int"}, {0}},
};
