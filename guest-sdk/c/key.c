// Keys: FoundationDB tuples, whose bytes sort as the values do.

#include <string.h>

#include "codec.h"

enum {
    END = 0x00,
    BYTES = 0x01,
    TEXT = 0x02,
    NESTED = 0x05,
    WIDE_NEGATIVE = 0x0b,
    ZERO = 0x14,
    WIDE_POSITIVE = 0x1d,
    FLOAT = 0x21,
    FALSE = 0x26,
    TRUE = 0x27,
    DESCENDING = 0x40,
    TIMESTAMP = 0x41,
    DATE = 0x42,
    DECIMAL = 0x43,
    ESCAPE = 0xff,
};

#define SIGN (UINT64_C(1) << 63)
#define DECIMALS 38

static __int128 ten_to(unsigned power) { return power ? 10 * ten_to(power - 1) : 1; }

static void write_integer(sb_buffer *to, __int128 number) {
    sb_u128 magnitude = number < 0 ? -(sb_u128)number : (sb_u128)number;
    unsigned length = 0;
    while (length < 16 && magnitude >> 8 * length) length++;
    if (length > 8) {
        sb_put(to, number < 0 ? WIDE_NEGATIVE : WIDE_POSITIVE);
        sb_put(to, number < 0 ? ~length : length);
    } else {
        sb_put(to, number < 0 ? ZERO - length : ZERO + length);
    }
    sb_put_big_endian(to, number < 0 ? ~magnitude : magnitude, length);
}

// Writes the floor of `number / one`, and the remainder times `factor`.
static void write_fraction(sb_buffer *to, unsigned code, __int128 number, __int128 one, __int128 factor) {
    bool below = number % one < 0;
    sb_put(to, code);
    write_integer(to, number / one - below);
    write_integer(to, (number % one + (below ? one : 0)) * factor);
}

static void write_string(sb_buffer *to, unsigned code, sb_slice content) {
    uint8_t *at = sb_extend(to, 2 * content.length + 2);
    *at++ = (uint8_t)code;
    for (size_t i = 0; i < content.length; i++) {
        if (!(*at++ = (uint8_t)content.data[i])) *at++ = ESCAPE;
    }
    *at++ = END;
    to->length = (size_t)(at - to->data);
}

static void write_element(sb_buffer *to, const sb_item *item, bool nested) {
    switch (item->type) {
    case SB_NULL:
        sb_put(to, END);
        if (nested) sb_put(to, ESCAPE);
        break;
    case SB_BOOL: sb_put(to, item->integer ? TRUE : FALSE); break;
    case SB_INT: write_integer(to, item->integer); break;
    case SB_WIDE: write_integer(to, item->wide); break;
    case SB_FLOAT: {
        uint64_t bits = item->real == item->real ? (uint64_t)item->integer : UINT64_C(0x7ff8) << 48;
        // -0.0 and 0.0 are the same key.
        if (bits == SIGN) bits = 0;
        sb_put(to, FLOAT);
        sb_put_big_endian(to, bits & SIGN ? ~bits : bits ^ SIGN, 8);
        break;
    }
    case SB_BYTES: write_string(to, BYTES, item->slice); break;
    case SB_TEXT: write_string(to, TEXT, item->slice); break;
    case SB_TUPLE:
        sb_put(to, NESTED);
        for (size_t i = 0; i < item->count; i++) write_element(to, &item->items[i], true);
        sb_put(to, END);
        break;
    case SB_MAP: sb_fail("a key can't hold a map");
    case SB_ENCODED: sb_fail("SB_ENCODED is the type of an array, not of an item");
    case SB_DESCENDING: {
        sb_put(to, DESCENDING);
        size_t at = to->length;
        write_element(to, item->items, false);
        sb_put(to, END);
        while (at < to->length) to->data[at++] ^= 0xff;
        break;
    }
    case SB_TIMESTAMP: write_fraction(to, TIMESTAMP, item->wide, SB_NANOS_PER_SECOND, 1); break;
    case SB_DATE:
        sb_put(to, DATE);
        write_integer(to, item->integer);
        break;
    case SB_DECIMAL:
        if (item->scale > DECIMALS) sb_fail("a decimal has at most 38 decimals");
        write_fraction(to, DECIMAL, item->wide, ten_to(item->scale), ten_to(DECIMALS - item->scale));
        break;
    }
}

void sb_write_key(sb_buffer *to, const sb_item *key) {
    if (key->type == SB_TUPLE) {
        for (size_t i = 0; i < key->count; i++) write_element(to, &key->items[i], false);
    } else if (key->type != SB_NULL) {
        write_element(to, key, false);
    }
}

// A position in a key that is being decoded.
typedef struct {
    const uint8_t *at, *end;
    // An XOR mask for each byte read, which undoes the bit inversion of the enclosing descending elements.
    uint8_t flip;
    sb_pool *pool;
} reader;

static uint8_t take(reader *from) { return *from->at++ ^ from->flip; }

// Whether the next byte ends a string or a nested tuple: a zero that ESCAPE does not follow.
static bool at_end(const reader *from) {
    return from->at[0] == from->flip && (from->at + 1 == from->end || (from->at[1] ^ from->flip) != ESCAPE);
}

static __int128 read_integer(reader *from, unsigned code) {
    uint8_t flip = code < ZERO ? 0xff : 0;
    unsigned length = code < ZERO ? ZERO - code : code - ZERO;
    if (length > 8) length = take(from) ^ flip;
    sb_u128 magnitude = 0;
    while (length--) magnitude = magnitude << 8 | (take(from) ^ flip);
    return (__int128)(flip ? -magnitude : magnitude);
}

static sb_item read_string(reader *from, sb_type type) {
    char *content = sb_pool_take(from->pool, (size_t)(from->end - from->at));
    size_t length = 0;
    while (!at_end(from)) {
        if (!(content[length++] = (char)take(from))) from->at++;
    }
    from->at++;
    return (sb_item){.type = type, .slice = {content, length}};
}

static sb_item read_decimal(reader *from) {
    __int128 floor = read_integer(from, take(from)), rest = read_integer(from, take(from));
    uint8_t scale = DECIMALS;
    for (; scale && rest % 10 == 0; scale--) rest /= 10;
    return (sb_item){.type = SB_DECIMAL, .scale = scale, .wide = floor * ten_to(scale) + rest};
}

static sb_item read_tuple(reader *from, bool nested);

static sb_item read_element(reader *from, bool nested) {
    unsigned code = take(from);
    switch (code) {
    case END: from->at += nested; return sb_null();
    case BYTES: return read_string(from, SB_BYTES);
    case TEXT: return read_string(from, SB_TEXT);
    case NESTED: return read_tuple(from, true);
    case FALSE:
    case TRUE: return (sb_item){.type = SB_BOOL, .integer = code == TRUE};
    case FLOAT: {
        uint64_t bits = (uint64_t)read_integer(from, ZERO + 8);
        return (sb_item){.type = SB_FLOAT, .integer = (int64_t)(bits & SIGN ? bits ^ SIGN : ~bits)};
    }
    case DESCENDING: {
        sb_item *inner = sb_pool_take(from->pool, sizeof *inner);
        from->flip ^= 0xff;
        *inner = read_element(from, false);
        from->flip ^= 0xff;
        from->at++;
        return (sb_item){.type = SB_DESCENDING, .items = inner, .count = 1};
    }
    case TIMESTAMP: {
        __int128 nanos = read_integer(from, take(from)) * SB_NANOS_PER_SECOND;
        return (sb_item){.type = SB_TIMESTAMP, .wide = nanos + read_integer(from, take(from))};
    }
    case DATE: return (sb_item){.type = SB_DATE, .integer = (int64_t)read_integer(from, take(from))};
    case DECIMAL: return read_decimal(from);
    default: return sb_integer(read_integer(from, code));
    }
}

static sb_item read_tuple(reader *from, bool nested) {
    sb_item *items = NULL;
    size_t count = 0, room = 0;
    while (nested ? !at_end(from) : from->at < from->end) {
        if (count == room) {
            room = 2 * room + 2;
            sb_item *more = sb_pool_take(from->pool, room * sizeof *more);
            items = count ? memcpy(more, items, count * sizeof *more) : more;
        }
        items[count++] = read_element(from, nested);
    }
    from->at += nested;
    return (sb_item){.type = SB_TUPLE, .items = items, .count = count};
}

sb_item sb_read_key(sb_slice bytes, sb_pool *pool) {
    reader from = {(const uint8_t *)bytes.data, (const uint8_t *)bytes.data + bytes.length, 0, pool};
    sb_item key = read_tuple(&from, false);
    if (key.count == 0) return sb_null();
    // A lone value is encoded as a tuple of one, so unwrap it. A tuple or a null stays wrapped, since alone it would
    // encode as a different key.
    return key.count == 1 && key.items->type != SB_TUPLE && key.items->type != SB_NULL ? *key.items : key;
}
