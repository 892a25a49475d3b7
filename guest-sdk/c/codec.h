// The encodings of docs/contract.md. This is for the SDK, not for jobs.

#ifndef SHUFFLEBOX_CODEC_H
#define SHUFFLEBOX_CODEC_H

#include "buffer.h"

#define SB_NANOS_PER_SECOND 1000000000

// An SB_INT if it fits, or else an SB_WIDE.
static inline sb_item sb_integer(__int128 number) {
    return number == (int64_t)number ? sb_int((int64_t)number) : (sb_item){.type = SB_WIDE, .wide = number};
}

// The host checks what it hands over, so the readers trust their input.
void sb_write_key(sb_buffer *to, const sb_item *key);
sb_item sb_read_key(sb_slice from, sb_pool *pool);
void sb_write_value(sb_buffer *to, const sb_item *value);
sb_item sb_read_value(sb_slice from, sb_pool *pool);

#endif
