// Values: MessagePack, with everything in its shortest form but floats, which take 64 bits.

#include "codec.h"

enum {
    FIX_MAP = 0x80,
    FIX_ARRAY = 0x90,
    FIX_STR = 0xa0,
    NIL = 0xc0,
    FALSE = 0xc2,
    TRUE = 0xc3,
    BIN_8 = 0xc4,
    EXT_8 = 0xc7,
    FLOAT_32 = 0xca,
    FLOAT_64 = 0xcb,
    UINT_8 = 0xcc,
    INT_8 = 0xd0,
    FIX_EXT_1 = 0xd4,
    STR_8 = 0xd9,
    ARRAY_16 = 0xdc,
    MAP_16 = 0xde,
    FIX_NEGATIVE = 0xe0,
};

enum { DATE = 1, DECIMAL = 2, WIDE_INTEGER = 3, TIMESTAMP = 0xff };

// How many bits hold the seconds in MessagePack's 64-bit timestamp.
#define SECONDS_BITS 34

// Writes `number` in 1, 2, 4 or 8 bytes, after the marker for that width. Markers count up from `first`.
static void write_sized(sb_buffer *to, unsigned first, uint64_t number) {
    unsigned step = (unsigned)((number > UINT8_MAX) + (number > UINT16_MAX) + (number > UINT32_MAX));
    sb_put(to, first + step);
    sb_put_big_endian(to, number, 1u << step);
}

static void write_extension(sb_buffer *to, unsigned kind, unsigned length) {
    if (length <= 16 && !(length & (length - 1))) {
        sb_put(to, FIX_EXT_1 + (unsigned)__builtin_ctz(length));
    } else {
        write_sized(to, EXT_8, length);
    }
    sb_put(to, kind);
}

static void write_digits(sb_buffer *to, unsigned kind, __int128 units, unsigned scale) {
    char text[UINT8_MAX + 4], *end = text + sizeof text, *at = end;
    sb_u128 rest = units < 0 ? -(sb_u128)units : (sb_u128)units;
    for (unsigned digits = 0; rest || digits <= scale; digits++, rest /= 10) {
        if (scale && digits == scale) *--at = '.';
        *--at = (char)('0' + rest % 10);
    }
    if (units < 0) *--at = '-';
    write_extension(to, kind, (unsigned)(end - at));
    sb_put_bytes(to, at, (size_t)(end - at));
}

static void write_integer(sb_buffer *to, __int128 number) {
    if (number < INT64_MIN || number > UINT64_MAX) {
        write_digits(to, WIDE_INTEGER, number, 0);
    } else if (number >= -32 && number <= INT8_MAX) {
        sb_put(to, (unsigned)number);
    } else if (number > 0) {
        write_sized(to, UINT_8, (uint64_t)number);
    } else {
        unsigned step = (unsigned)((number < INT8_MIN) + (number < INT16_MIN) + (number < INT32_MIN));
        sb_put(to, INT_8 + step);
        sb_put_big_endian(to, (sb_u128)number, 1u << step);
    }
}

static void write_timestamp(sb_buffer *to, __int128 since_1970) {
    __int128 whole = since_1970 / SB_NANOS_PER_SECOND - (since_1970 % SB_NANOS_PER_SECOND < 0);
    sb_u128 seconds = (uint64_t)whole, nanos = (sb_u128)(since_1970 - whole * SB_NANOS_PER_SECOND);
    unsigned length = seconds >> SECONDS_BITS ? 12 : nanos || seconds >> 32 ? 8 : 4;
    write_extension(to, TIMESTAMP, length);
    sb_put_big_endian(to, nanos << (length == 12 ? 64 : SECONDS_BITS) | seconds, length);
}

static void write_items(sb_buffer *to, const sb_item *all, unsigned fixed, unsigned longer, size_t length) {
    if (length < 16) {
        sb_put(to, fixed + (unsigned)length);
    } else {
        sb_put(to, longer + (length > UINT16_MAX));
        sb_put_big_endian(to, length, length > UINT16_MAX ? 4 : 2);
    }
    for (size_t i = 0; i < all->count; i++) sb_write_value(to, &all->items[i]);
}

void sb_write_value(sb_buffer *to, const sb_item *value) {
    switch (value->type) {
    case SB_NULL: sb_put(to, NIL); break;
    case SB_BOOL: sb_put(to, value->integer ? TRUE : FALSE); break;
    case SB_INT: write_integer(to, value->integer); break;
    case SB_WIDE: write_integer(to, value->wide); break;
    case SB_FLOAT:
        sb_put(to, FLOAT_64);
        sb_put_big_endian(to, (uint64_t)value->integer, 8);
        break;
    case SB_BYTES:
    case SB_TEXT:
        if (value->type == SB_TEXT && value->slice.length < 32) {
            sb_put(to, FIX_STR + (unsigned)value->slice.length);
        } else {
            write_sized(to, value->type == SB_TEXT ? STR_8 : BIN_8, value->slice.length);
        }
        sb_put_bytes(to, value->slice.data, value->slice.length);
        break;
    case SB_TUPLE: write_items(to, value, FIX_ARRAY, ARRAY_16, value->count); break;
    case SB_MAP: write_items(to, value, FIX_MAP, MAP_16, value->count / 2); break;
    case SB_DESCENDING: sb_write_value(to, value->items); break;
    case SB_TIMESTAMP: write_timestamp(to, value->wide); break;
    case SB_DATE:
        write_extension(to, DATE, 4);
        sb_put_big_endian(to, (uint32_t)value->integer, 4);
        break;
    case SB_DECIMAL: write_digits(to, DECIMAL, value->wide, value->scale); break;
    case SB_ENCODED: sb_fail("SB_ENCODED is the type of an array, not of an item");
    }
}

// A position in a value that is being decoded.
typedef struct {
    const uint8_t *at;
    sb_pool *pool;
} reader;

static uint64_t take(reader *from, unsigned length) {
    uint64_t number = 0;
    while (length--) number = number << 8 | *from->at++;
    return number;
}

// Reads a length field that is 2^step bytes wide.
static size_t take_length(reader *from, unsigned step) { return (size_t)take(from, 1u << step); }

static sb_item read_string(reader *from, sb_type type, size_t length) {
    from->at += length;
    return (sb_item){.type = type, .slice = {(const char *)from->at - length, length}};
}

static sb_item read_digits(reader *from, sb_type type, size_t length) {
    bool negative = *from->at == '-';
    sb_u128 units = 0;
    uint8_t scale = 0;
    while (length--) {
        uint8_t digit = *from->at++;
        if (digit == '.') scale = (uint8_t)length;
        if (digit >= '0') units = units * 10 + digit - '0';
    }
    return (sb_item){.type = type, .scale = scale, .wide = (__int128)(negative ? -units : units)};
}

static sb_item read_extension(reader *from, size_t length) {
    uint8_t kind = *from->at++;
    if (kind == DATE) return (sb_item){.type = SB_DATE, .integer = (int32_t)take(from, 4)};
    if (kind != TIMESTAMP) return read_digits(from, kind == DECIMAL ? SB_DECIMAL : SB_WIDE, length);
    uint64_t first = take(from, length == 8 ? 8 : 4), nanos = length == 12 ? first : first >> SECONDS_BITS;
    __int128 seconds = (int64_t)(length == 12 ? take(from, 8) : first % (UINT64_C(1) << SECONDS_BITS));
    return (sb_item){.type = SB_TIMESTAMP, .wide = seconds * SB_NANOS_PER_SECOND + nanos};
}

static sb_item read_item(reader *from);

static sb_item read_items(reader *from, sb_type type, size_t count) {
    sb_item *items = sb_pool_take(from->pool, count * sizeof *items);
    for (size_t i = 0; i < count; i++) items[i] = read_item(from);
    return (sb_item){.type = type, .items = items, .count = count};
}

static sb_item read_item(reader *from) {
    unsigned marker = *from->at++;
    if (marker < FIX_MAP || marker >= FIX_NEGATIVE) return sb_int((int8_t)marker);
    if (marker < FIX_ARRAY) return read_items(from, SB_MAP, 2 * (marker - FIX_MAP));
    if (marker < FIX_STR) return read_items(from, SB_TUPLE, marker - FIX_ARRAY);
    if (marker < NIL) return read_string(from, SB_TEXT, marker - FIX_STR);
    if (marker == NIL) return sb_null();
    if (marker <= TRUE) return (sb_item){.type = SB_BOOL, .integer = marker == TRUE};
    if (marker < EXT_8) return read_string(from, SB_BYTES, take_length(from, marker - BIN_8));
    if (marker < FLOAT_32) return read_extension(from, take_length(from, marker - EXT_8));
    if (marker == FLOAT_32) return sb_float((union { uint32_t bits; float real; }){(uint32_t)take(from, 4)}.real);
    if (marker == FLOAT_64) return (sb_item){.type = SB_FLOAT, .integer = (int64_t)take(from, 8)};
    if (marker < INT_8) return sb_integer(take(from, 1u << (marker - UINT_8)));
    if (marker < FIX_EXT_1) {
        unsigned length = 1u << (marker - INT_8), unused = 64 - 8 * length;
        return sb_int((int64_t)(take(from, length) << unused) >> unused);
    }
    if (marker < STR_8) return read_extension(from, 1u << (marker - FIX_EXT_1));
    if (marker < ARRAY_16) return read_string(from, SB_TEXT, take_length(from, marker - STR_8));
    if (marker < MAP_16) return read_items(from, SB_TUPLE, take_length(from, marker - ARRAY_16 + 1));
    return read_items(from, SB_MAP, 2 * take_length(from, marker - MAP_16 + 1));
}

sb_item sb_read_value(sb_slice from, sb_pool *pool) {
    return read_item(&(reader){(const uint8_t *)from.data, pool});
}
