// Counts words. The combiner adds up each word's counts, first in each map and then across them.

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

const sb_job sb_main = {
    .map = map,
    .combine = combine,
    .columns = (sb_column[]){{"word", "text"}, {"count", "int"}, {0}},
};
